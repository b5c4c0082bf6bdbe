//! Reading and changing servers that exist.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use regex::Regex;
use serde_json::{Value, json};

use super::boot::{check_metadata, check_tags, user_data};
use super::{Call, not_found};
use crate::fake::Cloud;
use crate::fake::http::{Answer, Json, Reply, assign, merged, only, push, retain};
use crate::fake::neutron::Kind;

pub struct Server {
    /// What every microversion shows alike.
    pub fields: Value,
    pub number: u64,
    /// Its first name. A guest never learns of a rename.
    pub hostname: String,
    pub flavor: Value,
    pub image: String,
    pub group: Option<String>,
    pub user_data: Bytes,
    pub ports: Vec<String>,
    /// The ports that Nova made, and so deletes.
    pub own_ports: Vec<String>,
    pub console: String,
    /// Its power actions, newest first.
    pub actions: Vec<Value>,
}

/// A server as its guest sees it.
#[derive(Clone, PartialEq)]
pub struct Machine {
    pub id: String,
    pub name: String,
    pub active: bool,
    pub image_name: String,
    pub user_data: Bytes,
    pub fixed_ips: Vec<String>,
    pub floating_ips: Vec<String>,
}

impl Cloud {
    /// The servers whose first names start with `prefix`, oldest first.
    pub fn machines(&mut self, prefix: &str) -> Vec<Machine> {
        self.catch_up();
        let servers = self.nova.order.values().map(|id| &self.nova.servers[id]);
        let machine = |server: &Server| {
            let addresses: Vec<Value> = self.addresses(server).into_values().flatten().collect();
            let of_type = |kind| {
                addresses.iter().filter(move |it| it["OS-EXT-IPS:type"] == kind).map(|it| it["addr"].text().into())
            };
            Machine {
                id: server.fields["id"].text().into(),
                name: server.hostname.clone(),
                active: server.fields["status"] == "ACTIVE",
                image_name: self
                    .glance
                    .images
                    .get(&server.image)
                    .map(|image| image["name"].text().into())
                    .unwrap_or_default(),
                user_data: server.user_data.clone(),
                fixed_ips: of_type("fixed").collect(),
                floating_ips: of_type("floating").collect(),
            }
        };
        servers.filter(|server| server.hostname.starts_with(prefix)).map(machine).collect()
    }

    /// Sets what the console of the servers called `name` shows.
    pub fn set_console(&mut self, name: &str, text: &str) {
        let named = self.nova.servers.values_mut().filter(|server| server.fields["name"] == name);
        named.for_each(|server| server.console = text.into());
    }

    fn ports_of(&self, server: &Server) -> impl Iterator<Item = &Value> {
        server.ports.clone().into_iter().map(|id| self.get(Kind::Port, &id)).filter(|port| !port.is_null())
    }

    /// By the network's name.
    fn addresses(&self, server: &Server) -> BTreeMap<&str, Vec<Value>> {
        let mut addresses: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        for port in self.ports_of(server).filter(|_| server.fields["status"] != "BUILD") {
            let fixed = port["fixed_ips"].items().iter().map(|entry| ("fixed", entry["ip_address"].text()));
            let bound = self.all(Kind::FloatingIP).filter(|ip| ip["port_id"] == port["id"]);
            let entries = fixed.chain(bound.map(|ip| ("floating", ip["floating_ip_address"].text()))).map(|(kind, address)| {
                let version = if address.contains(':') { 6 } else { 4 };
                json!({"version": version, "addr": address, "OS-EXT-IPS:type": kind, "OS-EXT-IPS-MAC:mac_addr": port["mac_address"]})
            });
            addresses
                .entry(self.get(Kind::Network, port["network_id"].text())["name"].text())
                .or_default()
                .extend(entries);
        }
        addresses
    }

    fn show_server(&self, call: &Call, server: &Server) -> Value {
        let mut shown = server.fields.clone();
        shown["addresses"] =
            Value::Object(self.addresses(server).into_iter().map(|(name, list)| (name.into(), list.into())).collect());
        shown["flavor"] = match call.version {
            47.. => merged(
                only(&server.flavor, &["vcpus", "ram", "disk", "swap", "extra_specs"]),
                &json!({"original_name": server.flavor["name"], "ephemeral": 0}),
            ),
            _ => only(&server.flavor, &["id"]),
        };
        if call.caller.admin {
            shown["OS-EXT-SRV-ATTR:user_data"] = BASE64_STANDARD.encode(&server.user_data).into();
        }
        shown.as_object_mut().filter(|_| call.version < 26).map(|fields| fields.remove("tags"));
        shown
    }

    /// Newest first. As in Nova, a filter that it does not know is ignored.
    pub(super) fn list_servers(&self, call: &Call, detailed: bool) -> Answer {
        let Call { caller, request, version } = *call;
        let query = &request.query;
        let name = query.get("name").map(Regex::new).transpose();
        let name = name.map_err(|_| Reply::fault(400, "Invalid input for query parameters name."))?;
        let before = match query.get("marker") {
            Some(id) => {
                self.nova.servers.get(id).ok_or_else(|| Reply::fault(400, &format!("marker [{id}] not found")))?.number
            }
            None => u64::MAX,
        };
        let everyone = query.flag("all_tenants");
        if everyone && !caller.admin {
            return Err(Reply::fault(
                403,
                "Policy doesn't allow os_compute_api:servers:detail:get_all_tenants to be performed.",
            ));
        }
        let found = self.nova.order.range(..before).rev().map(|(_, id)| &self.nova.servers[id]).filter(|server| {
            let fields = &server.fields;
            (everyone || fields["tenant_id"] == caller.project)
                && fields["status"] != "SOFT_DELETED"
                && name.as_ref().is_none_or(|name| name.is_match(fields["name"].text()))
                && query.selects(fields, &["status"])
                && query.get("changes-since").is_none_or(|since| fields["updated"].text().get(..19) >= since.get(..19))
                && (version < 26 || query.selects_tags(&fields["tags"]))
        });
        let (page, next) = request.page(found, self.options.page_size, |server| server.fields["id"].text());
        let show = |server: &Server| {
            if detailed { self.show_server(call, server) } else { only(&server.fields, &["id", "name", "links"]) }
        };
        Ok(Reply::list("servers", page.into_iter().map(show).collect(), &self.root(request.service), next))
    }

    pub(super) fn one_server(&mut self, call: &Call, id: &str, rest: &[&str]) -> Answer {
        let Call { caller, request, version } = *call;
        let server = self.nova.servers.get(id).filter(|server| caller.may_touch(&server.fields["tenant_id"]));
        let server = server.ok_or_else(|| Reply::fault(404, &format!("Instance {id} could not be found.")))?;
        let (method, state) = (request.method.as_str(), server.fields["OS-EXT-STS:vm_state"].text());
        let needs_to_run = method != "GET" && rest.first().is_some_and(|part| *part != "action");
        if needs_to_run && ["building", "error"].contains(&state) {
            return Err(Reply::fault(
                409,
                &format!("Cannot 'update {}' instance {id} while it is in vm_state {state}", rest[0]),
            ));
        }
        match (method, rest) {
            ("GET", []) => {
                let mut shown = self.show_server(call, server);
                if version >= 71 {
                    shown["server_groups"] = server.group.iter().map(String::as_str).collect();
                }
                Ok(Reply::wrap(200, "server", shown))
            }
            ("PUT", []) => {
                self.set_server(id, only(&request.json["server"], &["name", "description"]));
                Ok(Reply::wrap(200, "server", self.show_server(call, &self.nova.servers[id])))
            }
            ("DELETE", []) if server.fields["locked"] == true => {
                Err(Reply::fault(409, &format!("Instance {id} is locked")))
            }
            ("DELETE", []) if self.options.defers_deletion && server.fields["OS-SRV-USG:launched_at"].is_string() => {
                self.set_server(id, json!({"status": "SOFT_DELETED", "OS-EXT-STS:vm_state": "soft-delete"}));
                Ok(Reply::empty(204))
            }
            ("DELETE", []) => {
                self.delete_server(id.into());
                Ok(Reply::empty(204))
            }
            (_, ["metadata", key @ ..]) => self.metadata(id, key, call),
            (_, ["tags", tag @ ..]) if version >= 26 => self.server_tags(id, tag, call),
            ("GET", ["os-interface"]) => {
                Ok(Reply::wrap(200, "interfaceAttachments", self.ports_of(server).map(interface).collect::<Value>()))
            }
            ("POST", ["os-interface"]) => {
                let port = request.json["interfaceAttachment"]["port_id"].text();
                self.check_port(caller, port, 404)?;
                self.plug(id, port);
                Ok(Reply::wrap(200, "interfaceAttachment", interface(self.get(Kind::Port, port))))
            }
            ("DELETE", ["os-interface", port]) => {
                self.unplug(id, |other| other == *port);
                Ok(Reply::empty(202))
            }
            ("GET", ["os-instance-actions"]) => Ok(Reply::wrap(200, "instanceActions", server.actions.clone())),
            ("POST", ["action"]) => self.act(id, call),
            _ => Err(not_found()),
        }
    }

    fn metadata(&mut self, id: &str, key: &[&str], call: &Call) -> Answer {
        let (mut metadata, asked) = (self.nova.servers[id].fields["metadata"].clone(), &call.request.json);
        match (call.request.method.as_str(), key) {
            ("GET", []) => return Ok(Reply::wrap(200, "metadata", metadata)),
            ("POST", []) => assign(&mut metadata, &asked["metadata"]),
            ("PUT", []) => metadata = asked["metadata"].clone(),
            ("PUT", [_]) => assign(&mut metadata, &asked["meta"]),
            ("DELETE", [key]) => drop(metadata.as_object_mut().and_then(|all| all.remove(*key)).ok_or_else(not_found)?),
            _ => return Err(not_found()),
        }
        check_metadata(&metadata)?;
        self.set_server(id, json!({"metadata": metadata}));
        Ok(if call.request.method == "DELETE" { Reply::empty(204) } else { Reply::wrap(200, "metadata", metadata) })
    }

    fn server_tags(&mut self, id: &str, named: &[&str], call: &Call) -> Answer {
        let (mut tags, method) = (self.nova.servers[id].fields["tags"].clone(), call.request.method.as_str());
        retain(&mut tags, |tag| !named.contains(&tag.text()));
        match (method, named) {
            ("GET", []) | ("DELETE", [_]) => {}
            ("PUT", []) => tags = call.request.json["tags"].clone(),
            ("PUT", [tag]) => push(&mut tags, *tag),
            _ => return Err(not_found()),
        }
        check_tags(&tags)?;
        self.set_server(id, json!({"tags": tags}));
        Ok(if named.is_empty() {
            Reply::wrap(200, "tags", tags)
        } else {
            Reply::empty(if method == "PUT" { 201 } else { 204 })
        })
    }

    fn act(&mut self, id: &str, call: &Call) -> Answer {
        let action = call.request.json.as_object().and_then(|body| body.iter().next()).ok_or_else(not_found)?;
        let state = |status: &str, vm_state: &str| json!({"status": status, "OS-EXT-STS:vm_state": vm_state});
        match (action.0.as_str(), action.1) {
            ("os-getConsoleOutput", _) => {
                return Ok(Reply::wrap(200, "output", self.nova.servers[id].console.as_str()));
            }
            ("forceDelete", _) => self.delete_server(id.into()),
            ("reboot", _) => self.set_server(id, state("ACTIVE", "active")),
            ("os-resetState", asked) if call.caller.admin => {
                self.set_server(id, state(&asked["state"].text().to_uppercase(), asked["state"].text()));
            }
            (name @ ("lock" | "unlock"), _) => self.set_server(id, json!({"locked": name == "lock"})),
            ("rebuild", asked) => {
                let data = asked.get("user_data").map(user_data).transpose()?;
                let server = self.nova.servers.get_mut(id).ok_or_else(not_found)?;
                server.image = asked["imageRef"].text().into();
                server.user_data = data.map_or(server.user_data.clone(), Bytes::from);
                self.set_server(
                    id,
                    merged(
                        only(asked, &["metadata"]),
                        &json!({"status": "REBUILD", "image": {"id": asked["imageRef"]}}),
                    ),
                );
                self.boot(id.into());
            }
            (name, _) => self.switch(id, name)?,
        }
        Ok(Reply::empty(202))
    }
}

fn interface(port: &Value) -> Value {
    json!({
        "port_id": port["id"], "net_id": port["network_id"], "mac_addr": port["mac_address"],
        "port_state": port["status"], "fixed_ips": port["fixed_ips"],
    })
}
