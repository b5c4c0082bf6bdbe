//! Octavia: load balancers, each with its VIP port. Listeners exist only to make `cascade` necessary.

use serde_json::{Value, json};

use super::http::{Answer, Json, Reply, Request, assign, merged, only, push};
use super::neutron::Kind;
use super::{Caller, Cloud, new_id, now_without_zone};

const FILTERS: [&str; 8] = [
    "id",
    "name",
    "description",
    "project_id",
    "vip_network_id",
    "vip_subnet_id",
    "vip_port_id",
    "provisioning_status",
];

fn error(status: u16, message: &str) -> Box<Reply> {
    Reply::json(status, json!({"faultcode": "Client", "faultstring": message, "debuginfo": null})).into()
}

impl Cloud {
    pub(super) fn octavia(&mut self, caller: &Caller, request: &Request) -> Answer {
        let parts = request.parts();
        let ["v2" | "v2.0", "lbaas", rest @ ..] = parts.as_slice() else { return Err(error(404, "Not Found")) };
        match (request.method.as_str(), rest) {
            ("GET", ["loadbalancers"]) => {
                let found = self.balancers.values().filter(|balancer| {
                    balancer["id"].text() > request.query.get("marker").unwrap_or_default()
                        && caller.may_touch(&balancer["project_id"])
                        && request.query.selects(balancer, &FILTERS)
                        && request.query.selects_tags(&balancer["tags"])
                });
                let (page, next) = request.page(found.cloned(), 1000, |balancer| balancer["id"].text());
                Ok(Reply::list("loadbalancers", page, &self.root(request.service), next))
            }
            ("POST", ["loadbalancers"]) => self.add_balancer(caller, &request.json["loadbalancer"]),
            ("GET", ["loadbalancers", id]) => Ok(Reply::wrap(200, "loadbalancer", self.balancer(caller, id)?.clone())),
            ("PUT", ["loadbalancers", id]) => {
                let balancer = self.settled_balancer(caller, id)?;
                assign(balancer, &only(&request.json["loadbalancer"], &["name", "description", "tags"]));
                Ok(Reply::wrap(200, "loadbalancer", balancer.clone()))
            }
            ("POST", ["listeners"]) => {
                let listener = json!({"id": new_id()});
                let balancer = self.settled_balancer(caller, request.json["listener"]["loadbalancer_id"].text())?;
                push(&mut balancer["listeners"], listener.clone());
                Ok(Reply::wrap(201, "listener", listener))
            }
            ("DELETE", ["loadbalancers", id]) => {
                let balancer = self.settled_balancer(caller, id)?;
                if !balancer["listeners"].items().is_empty() && !request.query.flag("cascade") {
                    return Err(error(400, &format!("Cannot delete Load Balancer {id} with children")));
                }
                balancer["provisioning_status"] = "PENDING_DELETE".into();
                let id = id.to_string();
                self.later(self.options.balancer_delay, move |cloud| {
                    let gone = cloud.balancers.remove(&id).unwrap_or_default();
                    cloud.remove(Kind::Port, gone["vip_port_id"].text());
                });
                Ok(Reply::empty(204))
            }
            _ => Err(error(404, "Not Found")),
        }
    }

    fn balancer(&mut self, caller: &Caller, id: &str) -> Answer<&mut Value> {
        let found = self.balancers.get_mut(id).filter(|balancer| caller.may_touch(&balancer["project_id"]));
        found.ok_or_else(|| error(404, &format!("Load Balancer {id} not found.")))
    }

    fn settled_balancer(&mut self, caller: &Caller, id: &str) -> Answer<&mut Value> {
        let balancer = self.balancer(caller, id)?;
        match balancer["provisioning_status"].text() {
            state if state.starts_with("PENDING") => {
                Err(error(409, &format!("Invalid state {state} of loadbalancer resource {id}")))
            }
            _ => Ok(balancer),
        }
    }

    fn add_balancer(&mut self, caller: &Caller, asked: &Value) -> Answer {
        let id = new_id();
        let subnet = self.find(caller, Kind::Subnet, asked["vip_subnet_id"].text());
        let network = subnet.map_err(|_| error(400, "Validation failure: Subnet not found."))?["network_id"].clone();
        let mut address = json!({"subnet_id": asked["vip_subnet_id"]});
        if let Some(fixed) = asked.get("vip_address") {
            address["ip_address"] = fixed.clone();
        }
        let port = json!({
            "name": format!("octavia-lb-{id}"), "network_id": network, "fixed_ips": [address],
            "device_owner": "Octavia", "device_id": format!("lb-{id}"),
        });
        let port = self.create(caller, Kind::Port, &port)?;
        let defaults = json!({
            "id": id, "name": "", "description": "", "tags": [], "listeners": [], "pools": [], "provider": "amphora",
            "project_id": caller.project, "provisioning_status": "PENDING_CREATE", "operating_status": "OFFLINE",
            "vip_port_id": port, "vip_network_id": network, "created_at": &now_without_zone()[..19],
            "vip_address": self.find(caller, Kind::Port, &port)?["fixed_ips"][0]["ip_address"],
        });
        let balancer = self.balancers.entry(id.clone()).or_insert(merged(defaults, asked)).clone();
        self.later(self.options.balancer_delay, move |cloud| {
            if let Some(balancer) = cloud.balancers.get_mut(&id) {
                assign(balancer, &json!({"provisioning_status": "ACTIVE", "operating_status": "ONLINE"}));
            }
        });
        Ok(Reply::wrap(201, "loadbalancer", balancer))
    }
}
