//! Cinder: volumes, snapshots, types and limits.

use std::time::Duration;

use serde_json::{Value, json};

use super::http::{Answer, Json, Reply, Request, assign, merged, only};
use super::{Caller, Cloud, Table, new_id, now_without_zone};

const OWNER: &str = "os-vol-tenant-attr:tenant_id";

#[derive(Default)]
pub struct Cinder {
    pub(super) volumes: Table,
    snapshots: Table,
    /// A volume is a clone of the snapshot or image that it was made from, and holds it.
    clones: bool,
    /// Unless they are Nova's.
    zones: Option<Vec<&'static str>>,
}

pub(super) struct Pages {
    root: String,
    size: usize,
}

/// A list of Cinder's or Manila's: plain or detailed, and filtered by name, status, parent and metadata.
pub(super) fn listing<'a>(
    key: &str,
    items: impl Iterator<Item = &'a Value>,
    pages: &Pages,
    request: &Request,
) -> Reply {
    let metadata = request.query.get("metadata").map(|text| text.replace('\'', "\""));
    let metadata: Value = metadata.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let found = items.filter(|item| {
        item["id"].text() > request.query.get("marker").unwrap_or_default()
            && request.query.selects(item, &["name", "status", "volume_id", "share_id"])
            && metadata.as_object().into_iter().flatten().all(|(key, value)| item["metadata"][key] == *value)
    });
    let (page, next) = request.page(found, pages.size, |item| item["id"].text());
    let detailed = request.path().ends_with("/detail") || (request.service.name(), key) == ("volumev3", "snapshots");
    let shown = page.into_iter().map(|item| if detailed { item.clone() } else { only(item, &["id", "name"]) });
    Reply::list(key, shown.collect(), &pages.root, next)
}

impl Cloud {
    pub(super) fn pages(&self, request: &Request) -> Pages {
        Pages { root: self.root(request.service), size: self.options.page_size }
    }

    pub(super) fn cinder(&mut self, caller: &Caller, request: &Request) -> Answer {
        let parts = request.parts();
        let ["v3", project, rest @ ..] = parts.as_slice() else { return Err(Reply::fault(404, "Not found")) };
        if *project != caller.project {
            return Err(Reply::fault(400, "Malformed request url"));
        }
        let everyone = caller.admin && request.query.flag("all_tenants");
        let own = |item: &&Value| everyone || item[OWNER] == caller.project;
        let pages = self.pages(request);
        match (request.method.as_str(), rest) {
            ("GET", ["volumes"] | ["volumes", "detail"]) => {
                Ok(listing("volumes", self.cinder.volumes.values().filter(own), &pages, request))
            }
            ("GET", ["snapshots"] | ["snapshots", "detail"]) => {
                Ok(listing("snapshots", self.cinder.snapshots.values().filter(own), &pages, request))
            }
            ("POST", ["volumes"]) => Ok(Reply::wrap(202, "volume", self.add_volume(caller, &request.json["volume"])?)),
            ("POST", ["snapshots"]) => self.add_snapshot(caller, &request.json["snapshot"]),
            ("GET", ["types"]) => {
                let types = self.options.volume_types.iter();
                let types = types.map(|name| json!({"id": format!("{name}-id"), "name": name, "is_public": true}));
                Ok(Reply::wrap(200, "volume_types", types.collect::<Value>()))
            }
            ("GET", ["os-availability-zone"]) => {
                let zone = |name| json!({"zoneName": name, "zoneState": {"available": true}});
                Ok(Reply::wrap(200, "availabilityZoneInfo", self.volume_zones().iter().map(zone).collect::<Value>()))
            }
            ("GET", ["os-quota-sets", _]) => Ok(Reply::wrap(200, "quota_set", self.quota_by_type(project))),
            ("GET", ["limits"]) => {
                let (volumes, gigabytes) = self.volume_usage(project);
                let absolute = json!({
                    "maxTotalVolumes": self.limit(project, "volumes"), "totalVolumesUsed": volumes,
                    "maxTotalVolumeGigabytes": self.limit(project, "gigabytes"), "totalGigabytesUsed": gigabytes,
                });
                Ok(Reply::wrap(200, "limits", json!({"rate": [], "absolute": absolute})))
            }
            ("PUT", ["os-quota-sets", project]) => self.set_quotas(caller, project, "quota_set", request),
            (_, ["volumes", id, rest @ ..]) => self.one_volume(caller, id, rest, request),
            (method, ["snapshots", id]) => {
                let found = self.cinder.snapshots.get(*id).filter(|it| caller.may_touch(&it[OWNER])).cloned();
                let found = found.ok_or_else(|| Reply::fault(404, &format!("Snapshot {id} could not be found.")))?;
                if method == "DELETE" {
                    // The API has answered by the time that the back end finds it busy and makes it available again.
                    if !self.has_clone(|volume| volume["snapshot_id"] == *id) {
                        self.cinder.snapshots.remove(*id);
                    }
                    return Ok(Reply::empty(202));
                }
                Ok(Reply::wrap(200, "snapshot", found))
            }
            _ => Err(Reply::fault(404, "The resource could not be found.")),
        }
    }

    pub fn set_volume_zones(&mut self, zones: &[&'static str]) {
        self.cinder.zones = Some(zones.to_vec());
    }

    fn volume_zones(&self) -> &[&'static str] {
        self.cinder.zones.as_ref().unwrap_or(&self.options.zones)
    }

    /// The limits that `/limits` leaves out. They are shown, and not enforced.
    fn quota_by_type(&self, project: &str) -> Value {
        let entry = |name: String, used: i64| {
            let figures = json!({"limit": self.limit(project, &name), "in_use": used, "reserved": 0});
            (name, figures)
        };
        let by_type = self.options.volume_types.iter().flat_map(|kind| {
            let own = self.cinder.volumes.values().filter(|it| it[OWNER] == project && it["volume_type"] == *kind);
            let sizes: Vec<i64> = own.map(|volume| volume["size"].number()).collect();
            [
                entry(format!("volumes_{kind}"), sizes.len() as i64),
                entry(format!("gigabytes_{kind}"), sizes.iter().sum()),
            ]
        });
        by_type.chain([entry("per_volume_gigabytes".into(), 0)]).collect()
    }

    pub fn store_on_ceph(&mut self) {
        self.cinder.clones = true;
    }

    pub(super) fn has_clone(&self, is_made_from_it: impl Fn(&Value) -> bool) -> bool {
        self.cinder.clones && self.cinder.volumes.values().any(is_made_from_it)
    }

    fn volume_usage(&self, project: &str) -> (i64, i64) {
        let own = self.cinder.volumes.values().filter(|volume| volume[OWNER] == project);
        own.fold((0, 0), |(count, size), volume| (count + 1, size + volume["size"].number()))
    }

    pub(super) fn add_volume(&mut self, caller: &Caller, asked: &Value) -> Answer<Value> {
        let (size, project) = (asked["size"].number(), caller.project.as_str());
        if size < 1 {
            return Err(Reply::fault(400, "Invalid input for field/attribute size."));
        }
        let kind = asked["volume_type"].as_str().unwrap_or("__DEFAULT__").trim_end_matches("-id");
        if !asked["volume_type"].is_null() && !self.options.volume_types.contains(&kind) {
            return Err(Reply::fault(404, &format!("Volume type with name {kind} could not be found.")));
        }
        if let Some(zone) = asked["availability_zone"].as_str().filter(|zone| !self.volume_zones().contains(zone)) {
            return Err(Reply::fault(400, &format!("Availability zone '{zone}' is invalid.")));
        }
        if self.exceeds(project, "volumes", || self.volume_usage(project).0 + 1)
            || self.exceeds(project, "gigabytes", || self.volume_usage(project).1 + size)
        {
            return Err(Reply::fault(413, "VolumeLimitExceeded: Requested volume exceeds allowed quota."));
        }
        let id = new_id();
        let defaults = json!({
            "id": id, "status": "creating", "size": size, "availability_zone": self.volume_zones()[0], "name": null,
            "created_at": now_without_zone(), "description": null, "volume_type": kind, "metadata": {},
            "snapshot_id": asked["snapshot_id"],
            "bootable": asked["imageRef"].is_string().to_string(), "attachments": [], "user_id": caller.user, OWNER: project,
        });
        let mut volume = merged(defaults, &only(asked, &["name", "description", "metadata", "availability_zone"]));
        if let Some(image) = self.glance.images.get(asked["imageRef"].text()) {
            volume["volume_image_metadata"] = json!({"image_id": image["id"], "image_name": image["name"]});
        }
        self.cinder.volumes.insert(id.clone(), volume.clone());
        self.later(Duration::ZERO, move |cloud| {
            if let Some(volume) = cloud.cinder.volumes.get_mut(&id).filter(|volume| volume["status"] == "creating") {
                volume["status"] = "available".into();
            }
        });
        Ok(volume)
    }

    fn add_snapshot(&mut self, caller: &Caller, asked: &Value) -> Answer {
        let volume = self.cinder.volumes.get(asked["volume_id"].text()).filter(|it| caller.may_touch(&it[OWNER]));
        let volume = volume.ok_or_else(|| Reply::fault(404, "Volume could not be found."))?;
        let id = new_id();
        let defaults = json!({
            "id": id, "status": "available", "size": volume["size"], "name": null, "description": null,
            "metadata": {}, "created_at": now_without_zone(), OWNER: caller.project,
        });
        Ok(Reply::wrap(202, "snapshot", self.cinder.snapshots.entry(id).or_insert(merged(defaults, asked)).clone()))
    }

    pub(super) fn has_snapshots(&self, volume: &str) -> bool {
        self.cinder.snapshots.values().any(|snapshot| snapshot["volume_id"] == volume)
    }

    fn one_volume(&mut self, caller: &Caller, id: &str, rest: &[&str], request: &Request) -> Answer {
        let held = self.has_snapshots(id) && !request.query.flag("cascade");
        let volume = self.cinder.volumes.get_mut(id).filter(|volume| caller.may_touch(&volume[OWNER]));
        let volume = volume.ok_or_else(|| Reply::fault(404, &format!("Volume {id} could not be found.")))?;
        match (request.method.as_str(), rest) {
            ("GET", []) => Ok(Reply::wrap(200, "volume", volume.clone())),
            ("PUT", []) => {
                assign(volume, &only(&request.json["volume"], &["name", "description", "metadata"]));
                Ok(Reply::wrap(200, "volume", volume.clone()))
            }
            ("POST", ["metadata"]) => {
                assign(&mut volume["metadata"], &request.json["metadata"]);
                Ok(Reply::wrap(200, "metadata", volume["metadata"].clone()))
            }
            ("DELETE", []) if held || volume["status"] != "available" => {
                let message = "Invalid volume: Volume status must be available or error or error_restoring or \
                    error_extending or error_managing and must not be migrating, attached, belong to a group, \
                    have snapshots, awaiting a transfer, or be disassociated from snapshots after volume transfer.";
                Err(Reply::fault(400, message))
            }
            ("DELETE", []) => {
                self.cinder.volumes.remove(id);
                self.cinder.snapshots.retain(|_, snapshot| snapshot["volume_id"] != id);
                Ok(Reply::empty(202))
            }
            _ => Err(Reply::fault(404, "The resource could not be found.")),
        }
    }
}
