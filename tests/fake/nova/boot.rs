//! A server's life: the checks on its request, its boot or failure, and its deletion.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::servers::Server;
use super::{Call, invalid, unexpected};
use crate::fake::http::{Answer, Json, Reply, assign, keys, merged, only};
use crate::fake::neutron::Kind;
use crate::fake::{Caller, Cloud, new_id, now, now_without_zone};

const LONGEST_USER_DATA: usize = 65535;

/// Each attribute of the request, and the first microversion that takes it.
const ATTRIBUTES: [(&str, u32); 16] = [
    ("name", 1),
    ("imageRef", 1),
    ("flavorRef", 1),
    ("networks", 1),
    ("metadata", 1),
    ("user_data", 1),
    ("key_name", 1),
    ("config_drive", 1),
    ("availability_zone", 1),
    ("security_groups", 1),
    ("block_device_mapping_v2", 1),
    ("min_count", 1),
    ("max_count", 1),
    ("description", 19),
    ("tags", 52),
    ("hostname", 90),
];

pub fn check_metadata(metadata: &Value) -> Answer<()> {
    let fits = |key: &str| key.len() <= 255 && metadata[key].as_str().is_some_and(|text| text.chars().count() <= 255);
    keys(metadata)
        .all(fits)
        .then_some(())
        .ok_or_else(|| invalid("metadata", "Values are strings of at most 255 characters"))
}

pub fn check_tags(tags: &Value) -> Answer<()> {
    let fits = |tag: &Value| (1..=60).contains(&tag.text().len()) && !tag.text().contains([',', '/']);
    tags.items()
        .iter()
        .all(fits)
        .then_some(())
        .ok_or_else(|| invalid("tags", "A tag has at most 60 characters, and no , or /"))
}

pub fn user_data(asked: &Value) -> Answer<Vec<u8>> {
    let decoded = BASE64_STANDARD.decode(asked.text()).ok().filter(|_| asked.text().len() <= LONGEST_USER_DATA);
    // Nova's message quotes the value, which a client must not pass on.
    decoded.ok_or_else(|| invalid("user_data", &format!("Value: {0}. '{0}' is too long or not base64", asked.text())))
}

fn boot_device(asked: &Value) -> Option<&Value> {
    let mut devices = asked["block_device_mapping_v2"].items().iter();
    devices.find(|device| device["destination_type"] == "volume" && device["boot_index"].number() == 0)
}

impl Cloud {
    pub(super) fn create_server(&mut self, call: &Call) -> Answer {
        let Call { caller, request, version } = *call;
        let asked = &request.json["server"];
        check_schema(asked, version)?;
        let flavor = self.nova.flavors.get(asked["flavorRef"].text()).cloned();
        let flavor = flavor
            .ok_or_else(|| Reply::fault(400, &format!("Flavor {} could not be found.", asked["flavorRef"].text())))?;
        let hints = request.json.get("os:scheduler_hints").unwrap_or(&request.json["OS-SCH-HNT:scheduler_hints"]);
        let group = hints["group"].as_str();
        let image = self.check_disk(caller, asked, &flavor)?;
        self.check_placement(caller, asked, group)?;
        self.check_compute_quota(&caller.project, &flavor)?;
        for port in asked["networks"].items().iter().filter_map(|network| network["port"].as_str()) {
            self.check_port(caller, port, 400)?;
        }

        let id = new_id();
        let defaults = json!({
            "id": id, "status": "BUILD", "tenant_id": caller.project, "user_id": caller.user, "metadata": {},
            "hostId": "", "image": if boot_device(asked).is_some() { json!("") } else { json!({"id": image}) },
            "created": now(), "updated": now(), "accessIPv4": "", "accessIPv6": "", "links": [], "key_name": null,
            "OS-EXT-AZ:availability_zone": asked["availability_zone"].as_str().unwrap_or("nova"),
            "config_drive": if asked["config_drive"] == true { "True" } else { "" },
            "OS-SRV-USG:launched_at": null, "OS-EXT-STS:task_state": "scheduling", "OS-EXT-STS:vm_state": "building",
            "OS-EXT-STS:power_state": 0, "os-extended-volumes:volumes_attached": [], "locked": false,
            "description": null, "tags": [],
        });
        let server = Server {
            fields: merged(defaults, &only(asked, &["name", "metadata", "key_name", "description", "tags"])),
            number: self.next_number(),
            hostname: asked["name"].text().into(),
            flavor,
            image,
            group: group.map(String::from),
            user_data: user_data(&asked["user_data"])?.into(),
            ports: Vec::new(),
            own_ports: Vec::new(),
            actions: Vec::new(),
            console: "FAKE CONSOLE OUTPUT\nANOTHER\nLAST LINE".into(),
        };
        self.nova.order.insert(server.number, id.clone());
        self.nova.servers.insert(id.clone(), server);
        let reply = Reply::wrap(202, "server", json!({"id": id, "links": [], "adminPass": "PjDEB9tJTB9T"}));
        let (caller, asked) = (caller.clone(), only(asked, &["name", "networks", "block_device_mapping_v2"]));
        self.later(Duration::ZERO, move |cloud| cloud.build(&caller, id, &asked));
        Ok(reply)
    }

    /// Returns the image's ID.
    fn check_disk(&self, caller: &Caller, asked: &Value, flavor: &Value) -> Answer<String> {
        let device = boot_device(asked);
        let id = device.map_or(&asked["imageRef"], |device| &device["uuid"]).text();
        if device.is_some_and(|device| device["source_type"] == "volume") {
            let volume =
                self.cinder.volumes.get(id).filter(|it| it["status"] == "available" && it["bootable"] == "true");
            let volume = volume.ok_or_else(|| Reply::fault(400, &format!("Volume {id} cannot be booted from.")))?;
            return Ok(volume["volume_image_metadata"]["image_id"].text().into());
        }
        let image = self
            .visible_image(caller, id)
            .ok_or_else(|| Reply::fault(400, &format!("Image {id} could not be found.")))?;
        if image["status"] != "active" {
            return Err(Reply::fault(400, &format!("Image {id} is not active.")));
        }
        if device.is_none() && flavor["disk"] == 0 {
            return Err(Reply::fault(403, "Only volume-backed servers are allowed for flavors with zero disk."));
        }
        match device.and_then(|device| device["volume_type"].as_str()) {
            Some(kind) if !self.options.volume_types.contains(&kind.trim_end_matches("-id")) => {
                Err(Reply::fault(400, &format!("Volume type {kind} could not be found.")))
            }
            _ => Ok(id.into()),
        }
    }

    fn check_placement(&self, caller: &Caller, asked: &Value, group: Option<&str>) -> Answer<()> {
        if asked["availability_zone"].as_str().is_some_and(|zone| !self.options.zones.contains(&zone)) {
            return Err(Reply::fault(400, "The requested availability zone is not available"));
        }
        if asked["key_name"]
            .as_str()
            .is_some_and(|name| !self.nova.key_pairs.contains_key(&(caller.user.clone(), name.into())))
        {
            return Err(Reply::fault(400, "Invalid key_name provided."));
        }
        match group {
            Some(id) if !self.nova.groups.contains_key(id) => {
                Err(Reply::fault(400, &format!("Instance group {id} could not be found.")))
            }
            Some(id)
                if self.exceeds(&caller.project, "server_group_members", || self.members(id).count() as i64 + 1) =>
            {
                Err(Reply::fault(403, "Quota exceeded, too many servers in group"))
            }
            _ => Ok(()),
        }
    }

    fn check_compute_quota(&self, project: &str, flavor: &Value) -> Answer<()> {
        for (name, field) in [("instances", None), ("cores", Some("vcpus")), ("ram", Some("ram"))] {
            let needed = field.map_or(1, |field| flavor[field].number());
            if self.exceeds(project, name, || self.compute_used(project, field) + needed) {
                let (used, limit) = (self.compute_used(project, field), self.limit(project, name));
                let message =
                    format!("Quota exceeded for {name}: Requested {needed}, but already used {used} of {limit} {name}");
                return Err(Reply::fault(403, &message));
            }
        }
        Ok(())
    }

    pub(super) fn check_port(&self, caller: &Caller, id: &str, if_missing: u16) -> Answer<()> {
        match self.find(caller, Kind::Port, id) {
            Ok(port) if port["device_id"] == "" => Ok(()),
            Ok(_) => Err(Reply::fault(409, &format!("Port {id} is still in use."))),
            Err(_) => Err(Reply::fault(if_missing, &format!("Port id {id} could not be found."))),
        }
    }

    pub(super) fn plug(&mut self, id: &str, port: &str) {
        let Some(server) = self.nova.servers.get_mut(id) else { return };
        server.ports.push(port.into());
        let owner = format!("compute:{}", server.fields["OS-EXT-AZ:availability_zone"].text());
        self.change(Kind::Port, port, |port| {
            assign(port, &json!({"device_id": id, "device_owner": owner, "status": "ACTIVE"}))
        });
    }

    pub(super) fn unplug(&mut self, id: &str, wanted: impl Fn(&str) -> bool) {
        let Some(server) = self.nova.servers.get_mut(id) else { return };
        let own = server.own_ports.clone();
        for port in server.ports.extract_if(.., |port| wanted(port)).collect::<Vec<_>>() {
            match own.contains(&port) {
                true => self.remove(Kind::Port, &port),
                false => self.change(Kind::Port, &port, |port| {
                    assign(port, &json!({"device_id": "", "device_owner": "", "status": "DOWN"}))
                }),
            }
        }
    }

    pub(super) fn set_server(&mut self, id: &str, changes: Value) {
        if let Some(server) = self.nova.servers.get_mut(id) {
            assign(&mut server.fields, &merged(changes, &json!({"updated": now()})));
        }
    }

    /// What the compute host does once the API has answered. Ports are bound only now.
    fn build(&mut self, caller: &Caller, id: String, asked: &Value) {
        let mut failures = self.hypervisor.fail.iter_mut();
        let doomed = failures
            .find(|(suffix, left)| **left > 0 && asked["name"].text().ends_with(*suffix))
            .map(|(_, left)| *left -= 1);
        let failure = match (doomed, self.equip(caller, &id, asked)) {
            (Some(()), _) => "the hypervisor failed",
            (None, Err(_)) => "Failed to allocate the network(s) or block devices, not rescheduling.",
            (None, Ok(())) => return self.boot(id),
        };
        self.unplug(&id, |_| true);
        let fault =
            json!({"code": 500, "created": now(), "message": format!("Build of instance {id} aborted: {failure}")});
        self.set_server(
            &id,
            json!({"status": "ERROR", "OS-EXT-STS:vm_state": "error", "OS-EXT-STS:task_state": null, "fault": fault}),
        );
    }

    fn equip(&mut self, caller: &Caller, id: &str, asked: &Value) -> Answer<()> {
        for network in asked["networks"].items() {
            let port = match network["port"].as_str() {
                Some(port) => self.check_port(caller, port, 400).map(|()| port.to_string())?,
                None => self.create(caller, Kind::Port, &json!({"network_id": network["uuid"]}))?,
            };
            if let Some(server) = self.nova.servers.get_mut(id).filter(|_| network["port"].is_null()) {
                server.own_ports.push(port.clone());
            }
            self.plug(id, &port);
        }
        if let Some(device) = boot_device(asked) {
            let fields = json!({"name": "", "size": device["volume_size"], "volume_type": device["volume_type"], "imageRef": device["uuid"]});
            let mut volume = match self.cinder.volumes.get(device["uuid"].text()) {
                Some(prepared) => prepared.clone(),
                None => self.add_volume(caller, &fields)?,
            };
            let attached =
                json!({"id": volume["id"], "delete_on_termination": device["delete_on_termination"] == true});
            assign(&mut volume, &json!({"status": "in-use", "attachments": [{"server_id": id, "device": "/dev/sda"}]}));
            self.cinder.volumes.insert(volume["id"].text().into(), volume);
            self.set_server(id, json!({"os-extended-volumes:volumes_attached": [attached]}));
        }
        Ok(())
    }

    pub(super) fn boot(&mut self, id: String) {
        self.later(Duration::from_secs_f64(self.hypervisor.boot_seconds), move |cloud| {
            if cloud.nova.servers.get(&id).is_some_and(|server| server.fields["OS-EXT-STS:task_state"] != "deleting") {
                let running = json!({
                    "status": "ACTIVE", "OS-EXT-STS:vm_state": "active", "OS-EXT-STS:task_state": null,
                    "OS-EXT-STS:power_state": 1, "OS-SRV-USG:launched_at": now_without_zone(), "hostId": "c0ffee",
                });
                cloud.set_server(&id, running);
            }
        });
    }

    pub(super) fn delete_server(&mut self, id: String) {
        self.set_server(&id, json!({"OS-EXT-STS:task_state": "deleting"}));
        self.later(Duration::from_secs_f64(self.hypervisor.delete_seconds), move |cloud| {
            cloud.unplug(&id, |_| true);
            let Some(server) = cloud.nova.servers.remove(&id) else { return };
            cloud.nova.order.remove(&server.number);
            for attached in server.fields["os-extended-volumes:volumes_attached"].items() {
                let volume = attached["id"].text();
                if attached["delete_on_termination"] == true && !cloud.has_snapshots(volume) {
                    cloud.cinder.volumes.remove(volume);
                } else if let Some(volume) = cloud.cinder.volumes.get_mut(volume) {
                    assign(volume, &json!({"status": "available", "attachments": []}));
                }
            }
        });
    }
}

fn check_schema(asked: &Value, version: u32) -> Answer<()> {
    if let Some(key) = keys(asked).find(|key| !ATTRIBUTES.iter().any(|(name, since)| name == key && version >= *since))
    {
        return Err(unexpected("server", key));
    }
    if let Some(key) = keys(asked).find(|key| asked[key].is_null() && *key != "description") {
        return Err(invalid(key, "Value: None. None is not of type 'string'"));
    }
    if !(1..=255).contains(&asked["name"].text().len()) {
        return Err(invalid("name", "A name has 1 to 255 characters"));
    }
    if version >= 37 && asked["networks"].is_null() {
        return Err(invalid("server", "'networks' is a required property"));
    }
    if version < 67 && boot_device(asked).is_some_and(|device| device.get("volume_type").is_some()) {
        return Err(unexpected("block_device_mapping_v2", "volume_type"));
    }
    check_metadata(&asked["metadata"]).and_then(|()| check_tags(&asked["tags"]))
}
