//! Clusters that the playbooks built. Raw calls stand in for them, held to the golden file that they left.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::prelude::*;
use crate::support::snapshot::{assert_same, golden};

scenarios! {
    fake: [
        a_whole_cluster_is_adopted_and_removed,
        a_half_built_cluster_is_finished,
        what_a_second_run_of_the_playbooks_strips_is_restored,
        the_down_playbooks_can_find_what_upi_built,
    ],
}

/// The 4.14 playbooks, one method each.
struct Playbooks<'a>(&'a Env);

impl Playbooks<'_> {
    fn id(&self, collection: &str, suffix: &str) -> Value {
        self.0.api().named(Network, &format!("/v2.0/{collection}"), &self.0.name(suffix))["id"].clone()
    }

    fn tagged(&self, kind: &str, suffix: &str, mut fields: Value) -> String {
        let (env, path) = (self.0, format!("/v2.0/{}s", kind.replace('_', "-")));
        fields["name"] = json!(env.name(suffix));
        let id = env.api().create(Network, &path, json!({kind: fields}))["id"].text().to_owned();
        let primary = (kind == "network").then(|| env.name("primaryClusterNetwork"));
        let tags: Vec<String> = primary.into_iter().chain([format!("openshiftClusterID={}", env.infra_id)]).collect();
        env.api().put(Network, &format!("{path}/{id}/tags"), json!({"tags": tags}));
        id
    }

    fn bind(&self, variable: &str, port: &str) {
        let path = format!("/v2.0/floatingips?floating_ip_address={}", self.0.variables()[variable].text());
        let path = format!("/v2.0/floatingips/{}", self.0.api().list(Network, &path)[0]["id"].text());
        self.0.api().put(Network, &path, json!({"floatingip": {"port_id": port}}));
    }

    fn security_groups(&self) {
        for role in ["master", "worker"] {
            let group = self.tagged("security_group", role, json!({}));
            let prefix = format!("rule ID-{role} ingress IPv4 ");
            for rule in golden("4.14").iter().filter_map(|fact| fact.strip_prefix(&prefix)) {
                let [protocol, low, high, source] = rule.split([' ', '-']).collect::<Vec<_>>()[..] else {
                    panic!("{rule}")
                };
                let rule = json!({
                    "security_group_id": group, "direction": "ingress", "protocol": protocol,
                    "port_range_min": low.parse::<u16>().ok(), "port_range_max": high.parse::<u16>().ok(),
                    "remote_ip_prefix": (source != "any").then_some(source),
                });
                self.0.api().create(Network, "/v2.0/security-group-rules", json!({"security_group_rule": rule}));
            }
        }
    }

    fn network(&self) {
        let (api, network) = (self.0.api(), self.tagged("network", "network", json!({})));
        let subnet = json!({
            "network_id": network, "cidr": "10.0.0.0/16", "ip_version": 4,
            "allocation_pools": [{"start": "10.0.0.10", "end": "10.0.255.254"}],
            "dns_nameservers": self.0.variables()["os_external_dns"],
        });
        let subnet = self.tagged("subnet", "nodes", subnet);
        let gateway = json!({"network_id": api.named(Network, "/v2.0/networks", "external")["id"]});
        let router = self.tagged("router", "external-router", json!({"external_gateway_info": gateway}));
        api.put(Network, &format!("/v2.0/routers/{router}/add_router_interface"), json!({"subnet_id": subnet}));
        for (name, role, address) in [("api", "master", "10.0.0.5"), ("ingress", "worker", "10.0.0.7")] {
            let groups = [self.id("security-groups", role)];
            let port =
                json!({"network_id": network, "security_groups": groups, "fixed_ips": [{"ip_address": address}]});
            self.bind(&format!("os_{name}_fip"), &self.tagged("port", &format!("{name}-port"), port));
        }
    }

    fn port(&self, suffix: &str, role: &str, pairs: &[&str]) -> String {
        let pairs: Value = pairs.iter().map(|address| json!({"ip_address": address})).collect();
        let (network, groups) = (self.id("networks", "network"), [self.id("security-groups", role)]);
        self.tagged(
            "port",
            suffix,
            json!({"network_id": network, "security_groups": groups, "allowed_address_pairs": pairs}),
        )
    }

    fn server(&self, suffix: &str, flavor: &str, port: &str, config: &Value, hints: &Value) {
        let (env, api) = (self.0, self.0.api());
        let server = json!({
            "name": env.name(suffix), "networks": [{"port": port}], "metadata": {"openshiftClusterID": env.infra_id},
            "flavorRef": api.named(Compute, "/flavors", flavor)["id"], "imageRef": api.named(Image, "/v2/images", "rhcos")["id"],
            "user_data": BASE64_STANDARD.encode(config.to_string()),
        });
        api.call(Compute, "POST", "/servers", json!({"server": server, "os:scheduler_hints": hints}));
        eventually("the server to run", || api.server(&env.name(suffix))["status"] == "ACTIVE");
    }

    /// With the upload and the shim that the guide has the operator make first.
    fn bootstrap(&self) {
        let (env, api) = (self.0, self.0.api());
        let image = json!({"name": format!("bootstrap-ign-{}", env.infra_id), "disk_format": "raw", "container_format": "bare"});
        let file = api.call(Image, "POST", "/v2/images", image)["file"].text().to_owned();
        let octets = [("content-type", "application/octet-stream")];
        assert_eq!(api.send(Image, "PUT", &file, &octets, env.read("bootstrap.ign").into_bytes()).status, 204);
        let shim = json!({"ignition": {"version": "3.1.0", "config": {"merge": [{"source": env.url(Image) + &file}]}}});
        let port = self.port("bootstrap-port", "master", &["10.0.0.5"]);
        self.server("bootstrap", "m1.xlarge", &port, &shim, &json!({}));
        self.bind("os_bootstrap_fip", &port);
    }

    /// All three ports, and then the first `servers` servers.
    fn nodes(&self, role: &str, servers: usize) {
        let (flavor, pairs): (_, &[&str]) =
            if role == "master" { ("m1.xlarge", &["10.0.0.5", "10.0.0.7"]) } else { ("m1.large", &["10.0.0.7"]) };
        let ports = [0, 1, 2].map(|index| self.port(&format!("{role}-port-{index}"), role, pairs));
        let group = json!({"server_group": {"name": self.0.name(role), "policy": "soft-anti-affinity"}});
        let hints = json!({"group": self.0.api().create(Compute, "/os-server-groups", group)["id"]});
        let config = serde_json::from_str(&self.0.read(&format!("{role}.ign"))).unwrap();
        for (index, port) in ports.iter().take(servers).enumerate() {
            self.server(&format!("{role}-{index}"), flavor, port, &config, &hints);
        }
    }

    fn run(env: &Env, masters: usize, with_workers: bool) {
        let playbooks = Playbooks(env);
        playbooks.security_groups();
        playbooks.network();
        playbooks.bootstrap();
        playbooks.nodes("master", masters);
        if with_workers {
            playbooks.nodes("worker", 3);
        }
    }
}

const UP: &str = "up --until compute-nodes";

fn ids(env: &Env) -> BTreeSet<String> {
    let neutron = ["networks", "subnets", "routers", "ports", "security-groups", "security-group-rules"];
    let neutron = neutron.iter().flat_map(|kind| env.api().list(Network, &format!("/v2.0/{kind}")));
    let others = [(Compute, "/servers"), (Compute, "/os-server-groups"), (Image, "/v2/images")];
    let others = others.into_iter().flat_map(|(service, path)| env.api().list(service, path));
    neutron.chain(others).map(|item| item["id"].text().to_owned()).collect()
}

fn a_whole_cluster_is_adopted_and_removed(tier: Tier) {
    let env = Env::new(tier);
    Playbooks::run(&env, 3, true);
    assert_same(&env.snapshot(), &golden("4.14"));
    let listed = env.upi("list --output json").ok().json()["clusters"][0].take();
    assert_eq!(json!([listed["phase"], listed["servers"], listed["built_by_upi"]]), json!(["unrecorded", 7, false]));

    env.upi(&format!("init --dir ../colleague --infra-id {}", env.infra_id)).ok().writes_nothing();
    let plan =
        |dir: &str| env.upi(&format!("plan --until compute-nodes -o json --dir {dir}")).ok().json()["actions"].take();
    assert_eq!(plan("../colleague"), plan("."));

    let before = ids(&env);
    let adopted = env.upi(&format!("{UP} -e os_disposable=true")).ok();
    assert!(adopted.requests.iter().all(|request| !request.is_write() || request.path.contains("/tags")), "{adopted}");
    assert_eq!(ids(&env), before);
    env.upi(UP).ok().writes_nothing();
    env.upi("reap --older-than 0s --yes").ok().writes_nothing();
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn a_half_built_cluster_is_finished(tier: Tier) {
    let env = Env::new(tier);
    Playbooks::run(&env, 1, false);
    // The playbooks create and tag in two tasks, and may have been stopped between them.
    let port = env.api().port(&env.name("master-port-2"));
    env.api().put(Network, &format!("/v2.0/ports/{}/tags", port["id"].text()), json!({"tags": []}));
    let prepared = json!({"ignition": {"version": "3.2.0"}, "passwd": {"users": [{"name": "prepared-by-the-user"}]}});
    env.write(&env.name("master-1-ignition.json"), prepared.to_string());

    let before = ids(&env);
    env.upi(UP).ok();
    assert!(ids(&env).is_superset(&before), "something was replaced");
    env.assert_golden("4.14");
    assert_eq!(env.user_data("master-1"), prepared);
    env.upi(&format!("down --yes --infra-id {}", env.infra_id)).ok();
    env.assert_nothing_left();
}

fn what_a_second_run_of_the_playbooks_strips_is_restored(tier: Tier) {
    let env = Env::new(tier);
    Playbooks::run(&env, 3, true);
    for port in
        env.api().list(Network, "/v2.0/ports").iter().filter(|port| port["device_owner"].text().starts_with("compute:"))
    {
        env.api().put(Network, &format!("/v2.0/ports/{}", port["id"].text()), json!({"port": {"security_groups": []}}));
    }
    env.upi("plan --check --until compute-nodes").exits(3).says(&env.name("worker-port-2"));
    env.upi(UP).ok();
    env.assert_golden("4.14");
}

/// They delete servers and node ports by name, and the rest by upstream's tag.
fn the_down_playbooks_can_find_what_upi_built(tier: Tier) {
    let env = Env::new(tier);
    env.upi(UP).ok();
    let api = env.api();
    let nodes = ["master", "worker"].into_iter().flat_map(|role| (0..3).map(move |index| format!("{role}-{index}")));
    for server in nodes.chain(["bootstrap".to_owned()]) {
        api.delete(Compute, &format!("/servers/{}", api.server(&env.name(&server))["id"].text()));
    }
    eventually("the servers to go", || api.list(Compute, "/servers").is_empty());
    for role in ["master", "worker"] {
        let group = api.named(Compute, "/os-server-groups", &env.name(role));
        api.delete(Compute, &format!("/os-server-groups/{}", group["id"].text()));
    }
    let delete_tagged = |kind: &str| {
        for item in api.list(Network, &format!("/v2.0/{kind}?tags=openshiftClusterID={}", env.infra_id)) {
            api.delete(Network, &format!("/v2.0/{kind}/{}", item["id"].text()));
        }
    };
    delete_tagged("ports");
    let router = Playbooks(&env).id("routers", "external-router");
    let interface = json!({"subnet_id": Playbooks(&env).id("subnets", "nodes")});
    api.put(Network, &format!("/v2.0/routers/{}/remove_router_interface", router.text()), interface);
    ["routers", "networks", "security-groups"].into_iter().for_each(delete_tagged);
    let left: Vec<String> = env.snapshot().into_iter().filter(|fact| fact != "floating-ip bound=None").collect();
    assert_eq!(left, ["image bootstrap-ign-ID active"], "as after a cluster of their own");
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}
