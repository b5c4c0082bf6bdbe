//! What a run wrote to OpenStack and Kubernetes, in a plan's words.

use std::collections::HashMap;

use super::front::Logged;
use super::prelude::*;
use crate::fake::kube::Place;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Write {
    pub verb: &'static str,
    pub kind: String,
    pub name: String,
}

impl Write {
    pub fn new(verb: &'static str, kind: &str, name: &str) -> Self {
        Self { verb, kind: kind.to_owned(), name: name.to_owned() }
    }
}

/// The name that each thing was made with, by ID. A floating IP has its address, and a rule its group's name.
pub struct Names(HashMap<String, String>);

impl Names {
    /// Of what exists, for what `upi` has not made.
    pub fn listed(env: &Env) -> Self {
        let mut names = Self(HashMap::new());
        for collection in ["security-groups", "security-group-rules", "ports", "floatingips", "routers", "subnets"] {
            env.api().list(Network, &format!("/v2.0/{collection}")).iter().for_each(|item| names.learn(item));
        }
        names
    }

    pub fn and_made(mut self, requests: &[Logged]) -> Self {
        for request in requests {
            let mut reply: Value = serde_json::from_slice(&request.created).unwrap_or_default();
            if reply["server"].is_object() {
                reply["server"]["name"] = request.body["server"]["name"].clone();
            }
            self.learn(&reply);
        }
        self
    }

    fn learn(&mut self, value: &Value) {
        let own = value["floating_ip_address"].as_str().or(value["name"].as_str());
        let name = own.map(str::to_owned).or_else(|| self.0.get(value["security_group_id"].text()).cloned());
        self.0.extend(value["id"].as_str().map(str::to_owned).zip(name));
        value
            .items()
            .iter()
            .chain(value.as_object().into_iter().flat_map(|it| it.values()))
            .for_each(|it| self.learn(it));
    }

    pub fn of<'a>(&'a self, id: &'a str) -> &'a str {
        self.0.get(id).map_or(id, String::as_str)
    }
}

fn verb(method: &str) -> &'static str {
    match method {
        "POST" => "create",
        "DELETE" => "delete",
        _ => "update",
    }
}

/// Empty for the lease and the record, which are the master group's tags that start with `upi-`.
pub fn to_openstack(request: &Logged, names: &Names) -> Vec<Write> {
    let path = crate::fake::http::decode(request.path.split('?').next().unwrap());
    let parts: Vec<&str> = path.split('/').skip(if request.service == Volume { 3 } else { 2 }).collect();
    let (method, body) = (request.method.as_str(), &request.body);
    let kind = |collection: &str| match collection {
        "security-group-rules" => "rule".to_owned(),
        "loadbalancers" => "load-balancer".to_owned(),
        "pools" => "member-pool".to_owned(),
        "healthmonitors" => "health-monitor".to_owned(),
        "subnetpools" => "subnet-pool".to_owned(),
        "floatingips" => "floating-ip".to_owned(),
        collection => collection.trim_start_matches("os-").trim_end_matches('s').to_owned(),
    };
    let one = |verb, kind: &str, id| vec![Write::new(verb, kind, names.of(id))];
    match (request.service, parts.as_slice()) {
        (Identity, _) => one(verb(method), "token", ""),
        (ObjectStore, [_, container, ..]) => one(verb(method), "container", container),
        (LoadBalancer, [_, "pools", pool, "members"]) => one("update", "members", pool),
        (LoadBalancer, [_, collection]) => {
            one("create", &kind(collection), body[collection.trim_end_matches('s')]["name"].text())
        }
        (LoadBalancer, [_, collection, id]) => one(verb(method), &kind(collection), id),
        (Image, ["images"]) => one("create", "image", body["name"].text()),
        (_, ["security-groups", _, "tags", tag]) if tag.starts_with("upi-") => Vec::new(),
        (_, ["security-groups", _, "tags"]) if body["tags"].items().iter().all(|it| it.text().starts_with("upi-")) => {
            Vec::new()
        }
        (_, ["routers", _, "add_router_interface"]) => one("create", "router-interface", body["subnet_id"].text()),
        (_, ["routers", router, "remove_router_interface"]) => one("delete", "interface-of", router),
        (_, [collection]) => {
            let made = body.as_object().unwrap().values().next().unwrap();
            let write = |item: &Value| {
                let purpose = item["description"].text().rsplit_once('(').map(|(_, it)| it.trim_end_matches(')'));
                let name = item["name"].as_str().or(purpose).unwrap_or(names.of(item["security_group_id"].text()));
                Write::new("create", &kind(collection), name)
            };
            if made.is_array() { made.items().iter().map(write).collect() } else { vec![write(made)] }
        }
        (_, [collection, id]) => one(verb(method), &kind(collection), id),
        (_, [collection, id, ..]) => one("update", &kind(collection), id),
        _ => panic!("what does {request:?} write?"),
    }
}

/// `None` for an approval, and for the ConfigMaps that are `upi`'s journals.
pub fn to_kubernetes((method, place): &(String, Place)) -> Option<Write> {
    let is_journal = place.resource == "configmaps" && place.name.starts_with("upi-");
    let verb = if method == "PATCH" && place.resource != "nodes" { "apply" } else { verb(method) };
    let kind = if place.subresource == "eviction" { "eviction" } else { &place.resource };
    (place.subresource != "approval" && !is_journal).then(|| Write::new(verb, kind, &place.name))
}
