//! Octavia: load balancers, each with its VIP port. Every change leaves its balancer PENDING, and then others get 409.

mod parts;

use std::collections::HashMap;

use serde_json::{Value, json};

use super::http::{Answer, Json, Reply, Request, merged, only};
use super::neutron::Kind;
use super::{Caller, Cloud, Table, new_id, now_without_zone};

const BALANCERS: &str = "loadbalancers";
/// Each collection, and its name in the quota.
const QUOTAS: [(&str, &str); 5] = [
    (BALANCERS, "load_balancer"),
    ("listeners", "listener"),
    ("pools", "pool"),
    ("healthmonitors", "health_monitor"),
    ("members", "member"),
];
const FILTERS: [&str; 9] = [
    "id",
    "name",
    "description",
    "project_id",
    "vip_network_id",
    "vip_subnet_id",
    "vip_port_id",
    "provisioning_status",
    "loadbalancer_id",
];

#[derive(Default)]
pub struct Octavia {
    /// By collection. Each part has a `loadbalancer_id`, which no reply shows.
    tables: HashMap<String, Table>,
    /// How many of the next balancers end in ERROR.
    pub failing: usize,
}

impl Octavia {
    fn all(&self, collection: &str) -> impl Iterator<Item = &Value> {
        self.tables.get(collection).into_iter().flat_map(Table::values)
    }

    fn table(&mut self, collection: &str) -> &mut Table {
        self.tables.entry(collection.into()).or_default()
    }

    /// As when an amphora's failover has failed.
    pub fn break_balancer(&mut self, id: &str) {
        self.table(BALANCERS).get_mut(id).unwrap()["provisioning_status"] = "ERROR".into();
    }

    /// With the references to its parent and its children.
    fn shown(&self, collection: &str, item: &Value) -> Value {
        let ids = |collection: &str, key: &str| -> Value {
            self.all(collection).filter(|it| it[key] == item["id"]).map(|it| only(it, &["id"])).collect()
        };
        let mut shown = item.clone();
        let parent = json!([{"id": shown.as_object_mut().unwrap().remove("loadbalancer_id")}]);
        let references = match collection {
            BALANCERS => {
                json!({"listeners": ids("listeners", "loadbalancer_id"), "pools": ids("pools", "loadbalancer_id")})
            }
            "listeners" => json!({ "loadbalancers": parent }),
            "pools" => json!({
                "loadbalancers": parent, "listeners": ids("listeners", "default_pool_id"), "members": ids("members", "pool_id"),
                "healthmonitor_id": ids("healthmonitors", "pool_id")[0]["id"],
            }),
            _ => json!({}),
        };
        merged(shown, &references)
    }
}

fn error(status: u16, message: &str) -> Box<Reply> {
    Reply::json(status, json!({"faultcode": "Client", "faultstring": message, "debuginfo": null})).into()
}

fn singular(collection: &str) -> &str {
    collection.trim_end_matches('s')
}

impl Cloud {
    pub(super) fn octavia(&mut self, caller: &Caller, request: &Request) -> Answer {
        let (method, parts) = (request.method.as_str(), request.parts());
        let ["v2" | "v2.0", "lbaas", rest @ ..] = parts.as_slice() else { return Err(error(404, "Not Found")) };
        let is_denied = |what| self.options.denied.contains(what) && !caller.admin;
        if is_denied("read_balancers") || (method != "GET" && is_denied("write_balancers")) {
            return Err(error(403, "Policy does not allow this request to be performed."));
        }
        let is_listed = |collection: &str| QUOTAS[..4].iter().any(|(known, _)| *known == collection);
        match (method, rest) {
            ("GET", ["providers"]) => Ok(Reply::wrap(
                200,
                "providers",
                Value::from_iter(self.options.providers.iter().map(|it| json!({"name": it}))),
            )),
            ("GET", ["quotas", project]) => Ok(Reply::wrap(
                200,
                "quota",
                Value::from_iter(QUOTAS.map(|(_, name)| (name, self.limit(project, name)))),
            )),
            ("PUT", ["quotas", project]) => self.set_quotas(caller, project, "quota", request),
            ("GET", ["pools", pool, "members"]) => {
                self.balancers_part(caller, "pools", pool)?;
                Ok(self.list_in_octavia(caller, "members", Some(pool), request))
            }
            ("PUT", ["pools", pool, "members"]) => self.set_members(caller, pool, request),
            ("GET", [collection]) if is_listed(collection) => {
                Ok(self.list_in_octavia(caller, collection, None, request))
            }
            ("POST", [BALANCERS]) => self.add_balancer(caller, &request.json["loadbalancer"]),
            ("POST", [collection]) if is_listed(collection) => {
                self.add_part(caller, collection, &request.json[singular(collection)])
            }
            ("GET", [collection, id]) if is_listed(collection) => {
                let item = self.balancers_part(caller, collection, id)?;
                Ok(Reply::wrap(200, singular(collection), self.octavia.shown(collection, &item)))
            }
            ("PUT", [collection, id]) if is_listed(collection) => {
                self.update_part(caller, collection, id, &request.json[singular(collection)])
            }
            ("DELETE", [BALANCERS, id]) => self.delete_balancer(caller, id, request.query.flag("cascade")),
            ("DELETE", [collection, id]) if is_listed(collection) => self.delete_part(caller, collection, id),
            _ => Err(error(404, "Not Found")),
        }
    }

    fn list_in_octavia(&self, caller: &Caller, collection: &str, pool: Option<&str>, request: &Request) -> Reply {
        let found = self.octavia.all(collection).filter(|item| {
            item["id"].text() > request.query.get("marker").unwrap_or_default()
                && caller.may_touch(&item["project_id"])
                && pool.is_none_or(|pool| item["pool_id"] == pool)
                && request.query.selects(item, &FILTERS)
                && request.query.selects_tags(&item["tags"])
        });
        let shown = found.map(|item| self.octavia.shown(collection, item));
        let (page, next) = request.page(shown, 1000, |item| item["id"].text());
        Reply::list(collection, page, &self.root(request.service), next)
    }

    /// A balancer, or a part of one.
    fn balancers_part(&self, caller: &Caller, collection: &str, id: &str) -> Answer<Value> {
        let found = self.octavia.all(collection).find(|it| it["id"] == id && caller.may_touch(&it["project_id"]));
        found.cloned().ok_or_else(|| error(404, &format!("{} {id} not found.", singular(collection))))
    }

    /// The balancer, if it can take a change now.
    fn mutable_balancer(&self, caller: &Caller, id: &str) -> Answer<Value> {
        let balancer = self.balancers_part(caller, BALANCERS, id)?;
        match balancer["provisioning_status"].text() {
            "ACTIVE" => Ok(balancer),
            _ => Err(error(409, &format!("Load Balancer {id} is immutable and cannot be updated."))),
        }
    }

    /// Puts it into the state `pending`, and a while later into `end`.
    fn occupy_balancer(&mut self, id: &str, pending: &str, end: &'static str) {
        self.octavia.table(BALANCERS).get_mut(id).unwrap()["provisioning_status"] = pending.into();
        let id = id.to_owned();
        self.later(self.options.balancer_delay, move |cloud| {
            cloud.octavia.table(BALANCERS).get_mut(&id).unwrap()["provisioning_status"] = end.into();
        });
    }

    fn check_balancers_quota(&self, caller: &Caller, collection: &str, more: i64) -> Answer<()> {
        let (_, name) = QUOTAS.into_iter().find(|(known, _)| *known == collection).unwrap();
        let used = || self.octavia.all(collection).filter(|it| it["project_id"] == caller.project).count() as i64;
        match more > 0 && self.exceeds(&caller.project, name, || used() + more) {
            true => Err(error(403, &format!("Quota has been met for resources: {name}"))),
            false => Ok(()),
        }
    }

    fn delete_balancer(&mut self, caller: &Caller, id: &str, cascade: bool) -> Answer {
        let balancer = self.octavia.shown(BALANCERS, &self.balancers_part(caller, BALANCERS, id)?);
        let state = balancer["provisioning_status"].text();
        if state.starts_with("PENDING") {
            return Err(error(409, &format!("Invalid state {state} of loadbalancer resource {id}")));
        }
        if !cascade && ["listeners", "pools"].iter().any(|key| !balancer[key].items().is_empty()) {
            return Err(error(400, &format!("Cannot delete Load Balancer {id} with children")));
        }
        self.octavia.table(BALANCERS).get_mut(id).unwrap()["provisioning_status"] = "PENDING_DELETE".into();
        self.later(self.options.balancer_delay, move |cloud| {
            for table in cloud.octavia.tables.values_mut() {
                table.retain(|_, item| item["loadbalancer_id"] != balancer["id"]);
            }
            cloud.remove(Kind::Port, balancer["vip_port_id"].text());
        });
        Ok(Reply::empty(204))
    }

    fn add_balancer(&mut self, caller: &Caller, asked: &Value) -> Answer {
        let id = new_id();
        let subnet = self.find(caller, Kind::Subnet, asked["vip_subnet_id"].text());
        let network = subnet.map_err(|_| error(400, "Validation failure: Subnet not found."))?["network_id"].clone();
        let provider = asked["provider"].as_str().unwrap_or(self.options.providers[0]);
        if !self.options.providers.contains(&provider) {
            return Err(error(400, &format!("Provider '{provider}' is not enabled.")));
        }
        self.check_balancers_quota(caller, BALANCERS, 1)?;
        let mut address = json!({"subnet_id": asked["vip_subnet_id"]});
        if let Some(fixed) = asked.get("vip_address") {
            address["ip_address"] = fixed.clone();
        }
        let port = match provider {
            "ovn" => json!({"name": format!("ovn-lb-vip-{id}")}),
            _ => {
                json!({"name": format!("octavia-lb-{id}"), "device_owner": "Octavia", "device_id": format!("lb-{id}")})
            }
        };
        let port = merged(port, &json!({"network_id": network, "fixed_ips": [address], "security_groups": []}));
        // Octavia makes it in the project's name, with rights of its own.
        let port = self.create(&Caller { admin: true, ..caller.clone() }, Kind::Port, &port)?;
        let defaults = json!({
            "id": id, "loadbalancer_id": id, "name": "", "description": "", "tags": [], "provider": provider,
            "project_id": caller.project, "provisioning_status": "PENDING_CREATE", "admin_state_up": true,
            "vip_port_id": port, "vip_network_id": network, "created_at": &now_without_zone()[..19],
            "vip_address": self.find(caller, Kind::Port, &port)?["fixed_ips"][0]["ip_address"],
        });
        let balancer = self.octavia.table(BALANCERS).entry(id.clone()).or_insert(merged(defaults, asked)).clone();
        let fails = self.octavia.failing > 0;
        self.octavia.failing -= usize::from(fails);
        self.occupy_balancer(&id, "PENDING_CREATE", if fails { "ERROR" } else { "ACTIVE" });
        Ok(Reply::wrap(201, "loadbalancer", self.octavia.shown(BALANCERS, &balancer)))
    }
}
