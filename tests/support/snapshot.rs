//! Everything that a project owns, one sorted line a fact, as the lab's `snapshot.py` writes it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;

use serde_json::Value;

use super::api::Api;
use super::env::{Env, Tier};
use crate::fake::http::Service::{self, Compute, Image, LoadBalancer, Network, ObjectStore, Volume};
use crate::fake::http::{Json, keys};

const NEUTRON: [&str; 8] =
    ["security_groups", "networks", "subnets", "subnetpools", "routers", "ports", "trunks", "floatingips"];

/// A value as Python prints it.
fn python(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|it| format!("'{}'", it.text())).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

fn sorted(items: impl Iterator<Item = String>) -> String {
    let mut items: Vec<String> = items.collect();
    items.sort();
    python(&items.into())
}

struct Facts {
    owned: HashMap<&'static str, Vec<Value>>,
    names: HashMap<String, String>,
    lines: Vec<String>,
}

impl Facts {
    fn name(&self, id: &Value) -> String {
        self.names.get(id.text()).cloned().unwrap_or_else(|| "None".into())
    }

    /// An address that Neutron chose prints as `pool`.
    fn address(&self, text: &Value) -> String {
        let parse = |text: &Value| text.text().split('/').next().unwrap().parse::<IpAddr>().unwrap();
        let mut pools = self.owned["subnets"].iter().flat_map(|subnet| subnet["allocation_pools"].items());
        let pooled = pools.any(|pool| (parse(&pool["start"])..=parse(&pool["end"])).contains(&parse(text)));
        if pooled { "pool".into() } else { parse(text).to_string() }
    }

    fn describe(&self, kind: &str, item: &Value) -> Vec<String> {
        let field = |key: &str| python(&item[key]);
        let (name, network) = (item["name"].text(), self.name(&item["network_id"]));
        let line = match kind {
            "security_groups" if name == "default" => return Vec::new(),
            "security_groups" => {
                let rules = item["security_group_rules"].items().iter().map(|rule| self.rule(name, rule));
                return rules.chain([format!("security-group {name}")]).collect();
            }
            "ports" if field("device_owner").starts_with("network:") => {
                let addresses = item["fixed_ips"]
                    .items()
                    .iter()
                    .filter(|_| field("device_owner").starts_with("network:router_interface"));
                return addresses
                    .map(|ip| {
                        format!("router-interface {} {}", self.name(&item["device_id"]), self.name(&ip["subnet_id"]))
                    })
                    .collect();
            }
            "ports" => {
                let own = item["fixed_ips"]
                    .items()
                    .iter()
                    .filter(|ip| self.owned["subnets"].iter().any(|it| it["id"] == ip["subnet_id"]));
                format!(
                    "port {name} on={network} ips={} groups={} pairs={} type={} server={}",
                    sorted(own.map(|ip| self.address(&ip["ip_address"]))),
                    sorted(item["security_groups"].items().iter().map(|group| self.name(group))),
                    sorted(item["allowed_address_pairs"].items().iter().map(|pair| self.address(&pair["ip_address"]))),
                    field("binding:vnic_type"),
                    self.name(&item["device_id"]),
                )
            }
            "networks" => format!("network {name}"),
            "subnets" => format!(
                "subnet {name} on={network} {} gateway={} pools={} dhcp={} dns={} v6={}",
                field("cidr"),
                field("gateway_ip"),
                sorted(item["allocation_pools"].items().iter().map(|pool| format!(
                    "{}-{}",
                    pool["start"].text(),
                    pool["end"].text()
                ))),
                field("enable_dhcp"),
                field("dns_nameservers"),
                field("ipv6_address_mode"),
            ),
            "subnetpools" => format!("subnet-pool {name} {} length={}", field("prefixes"), field("default_prefixlen")),
            "routers" => format!("router {name} gateway={}", self.name(&item["external_gateway_info"]["network_id"])),
            "trunks" => format!("trunk {name} parent={}", self.name(&item["port_id"])),
            _ => format!("floating-ip bound={}", self.name(&item["port_id"])),
        };
        vec![line]
    }

    fn rule(&self, group: &str, rule: &Value) -> String {
        let field = |key: &str| python(&rule[key]);
        let source =
            rule["remote_ip_prefix"].as_str().or(self.names.get(rule["remote_group_id"].text()).map(String::as_str));
        let source = source.filter(|source| !source.ends_with("/0")).unwrap_or("any");
        let (protocol, ports) = (
            field("protocol").replace("vrrp", "112"),
            format!("{}-{}", field("port_range_min"), field("port_range_max")),
        );
        format!("rule {group} {} {} {protocol} {ports} {source}", field("direction"), field("ethertype"))
    }

    fn add_network_facts(&mut self) {
        for (kind, item) in self.owned.iter().flat_map(|(kind, items)| items.iter().map(move |item| (kind, item))) {
            let tags = item["tags"].items().iter().filter(|_| !item["device_owner"].text().starts_with("network:"));
            self.lines.extend(tags.map(|tag| format!("tag {kind} {} {}", item["name"].text(), tag.text())));
            self.lines.extend(self.describe(kind, item));
        }
    }
}

fn facts(api: &Api, list: impl Fn(Service, &str) -> Vec<Value>) -> Vec<String> {
    let mut owned: HashMap<_, _> =
        NEUTRON.map(|kind| (kind, list(Network, &format!("/v2.0/{}", kind.replace('_', "-"))))).into();
    let (servers, images) = (list(Compute, "/servers/detail"), list(Image, "/v2/images"));
    let names = owned
        .values()
        .flatten()
        .chain(&servers)
        .chain(&images)
        .map(|it| (it["id"].text().into(), it["name"].text().into()))
        .collect();
    owned.values_mut().for_each(|items| items.retain(|item| item["project_id"] == api.project_id));
    let mut facts = Facts { owned, names, lines: Vec::new() };
    facts.add_network_facts();
    let mut lines = std::mem::take(&mut facts.lines);
    for server in &servers {
        let image = if server["image"].is_object() { facts.name(&server["image"]["id"]) } else { "volume".into() };
        let (name, status, flavor) =
            (server["name"].text(), server["status"].text(), server["flavor"]["original_name"].text());
        lines.push(format!("server {name} {status} flavor={flavor} image={image}"));
        lines.extend(
            keys(&server["metadata"]).map(|key| format!("metadata {name} {key}={}", server["metadata"][key].text())),
        );
    }
    for group in list(Compute, "/os-server-groups") {
        let members = sorted(group["members"].items().iter().filter_map(|id| facts.names.get(id.text()).cloned()));
        lines.push(format!("server-group {} {} {members}", group["name"].text(), group["policy"].text()));
    }
    let own_images = images.iter().filter(|image| image["owner"] == api.project_id);
    lines.extend(own_images.map(|image| format!("image {} {}", python(&image["name"]), image["status"].text())));
    for (label, service, path) in [
        ("volume", Volume, "/volumes"),
        ("volume-snapshot", Volume, "/snapshots"),
        ("load-balancer", LoadBalancer, "/v2/lbaas/loadbalancers"),
        ("container", ObjectStore, "?format=json"),
    ] {
        lines.extend(list(service, path).iter().map(|item| format!("{label} {}", python(&item["name"]))));
    }
    lines
}

/// The lines of `tests/golden/<kind>.txt`, sorted.
pub fn golden(kind: &str) -> Vec<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/golden/{kind}.txt"));
    let mut lines: Vec<String> = std::fs::read_to_string(path).unwrap().lines().map(String::from).collect();
    lines.sort();
    lines
}

/// Asserts that two snapshots are equal, repeated lines included, and shows only what differs.
#[track_caller]
pub fn assert_same(actual: &[String], expected: &[String]) {
    let (mut extra, mut missing) = (actual.to_vec(), Vec::new());
    for line in expected {
        match extra.iter().position(|other| other == line) {
            Some(at) => drop(extra.remove(at)),
            None => missing.push(line),
        }
    }
    assert!(
        extra.is_empty() && missing.is_empty(),
        "the snapshots differ\nunexpected: {extra:#?}\nmissing: {missing:#?}"
    );
}

impl Env {
    /// The services that the cloud has. On the lab they depend on its release.
    pub fn services(&self) -> Vec<Service> {
        if self.tier == Tier::Fake {
            return self.fake().options.services.clone();
        }
        let catalog = self.api().list(Service::Identity, "/v3/auth/catalog");
        Service::ALL.into_iter().filter(|service| catalog.iter().any(|entry| entry["type"] == service.name())).collect()
    }

    /// The project's snapshot, with this cluster's infra ID replaced by `ID`.
    pub fn snapshot(&self) -> Vec<String> {
        let services = self.services();
        let list = |service, path: &str| {
            let absent = !services.contains(&service)
                || self.tier == Tier::Fake && {
                    let options = &self.fake().options;
                    path.ends_with("trunks") && !options.extensions.contains("trunk")
                        || service == ObjectStore && options.denied.contains("swift")
                };
            if absent { Vec::new() } else { self.api().list(service, path) }
        };
        let mut lines: Vec<String> =
            facts(self.api(), list).iter().map(|line| line.replace(&self.infra_id, "ID")).collect();
        lines.sort();
        lines
    }

    /// Asserts that the project equals a golden file, apart from further tags and metadata.
    #[track_caller]
    pub fn assert_golden(&self, kind: &str) {
        let (mut actual, expected) = (self.snapshot(), golden(kind));
        actual.retain(|line| expected.contains(line) || !(line.starts_with("tag ") || line.starts_with("metadata ")));
        assert_same(&actual, &expected);
    }

    /// Asserts that nothing is left but the user's three floating IPs, unbound.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_same(&self.snapshot(), &vec!["floating-ip bound=None".to_string(); 3]);
        for kind in ["application_credentials", "access_rules"] {
            let left = self.api().list(Service::Identity, &format!("/v3/users/{}/{kind}", self.api().user_id));
            assert!(left.is_empty(), "{kind} are left: {left:#?}");
        }
    }
}
