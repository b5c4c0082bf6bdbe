//! Seeded random clusters, and random losses.

use fastrand::Rng;

use super::prelude::*;
use crate::fake::http::Service;

pub fn random_cluster(tier: Tier, random: &mut Rng) -> Env {
    let old = random.u8(..4) == 0;
    let kinds = ["4.14", "4.15", "4.21", "4.21-dual-stack", "4.14-kuryr"];
    let kind = kinds[random.usize(..kinds.len() - usize::from(old))];
    let cloud = if old { Options::old_and_minimal() } else { Options::default() };
    let cloud = Options { page_size: random.usize(20..50), dhcp_ports: random.bool(), ..cloud };
    let env = Env::with(tier, Setup { kind, workers: random.usize(..3), cloud, tls: false });
    env.set(json!({"os_cp_nodes_number": if random.bool() { 1 } else { 3 }}));
    for key in ["os_api_fip", "os_ingress_fip", "os_bootstrap_fip"] {
        env.set([json!({}), json!({key: "auto"}), json!({key: null})][random.usize(..3)].clone());
    }
    let radio = env.api().named(Network, "/v2.0/networks", "radio")["id"].take();
    let features = [
        (true, json!({"os_compute_pools": [{"name": "infra", "count": random.usize(1..3), "flavor": "m1.xlarge"}]})),
        (true, json!({"os_compute": {"networks": [{"id": radio, "count": random.usize(1..3)}]}})),
        (true, json!({"os_security_rules": [{"protocol": "tcp", "ports": random.u16(1..).to_string()}]})),
        (true, json!({"os_api_sources": ["192.0.2.0/24"], "os_ipsec": true})),
        (true, json!({"os_external_dns": null, "os_disposable": true})),
        (true, json!({"os_load_balancer": "UserManaged", "os_api_fip": null, "os_ingress_fip": null})),
        (!old, json!({"os_root_volume": {"size": 100}})),
        (!old, json!({"os_ignition_host": "swift"})),
    ];
    features.into_iter().filter(|(possible, _)| random.u8(..3) == 0 && *possible).for_each(|(_, keys)| env.set(keys));
    if !old && kind != "4.21-dual-stack" && random.u8(..3) == 0 {
        env.set(json!({"os_load_balancer": "Octavia", "os_octavia": {"provider": random.choice(["amphora", "ovn"])}}));
    }
    if kind == "4.14" && random.bool() {
        bring_subnet(&env);
    }
    env
}

fn bring_subnet(env: &Env) {
    let network = env.add("network", json!({"name": "theirs"}));
    let pools = json!([{"start": "10.0.0.10", "end": "10.0.255.254"}]);
    let fields = json!({
        "name": "theirs", "network_id": network["id"], "cidr": "10.0.0.0/16", "ip_version": 4, "allocation_pools": pools,
    });
    let subnet = env.add("subnet", fields);
    let router =
        env.add("router", json!({"name": "theirs", "external_gateway_info": {"network_id": env.external_network()}}));
    let path = format!("/v2.0/routers/{}/add_router_interface", router["id"].text());
    env.api().put(Network, &path, json!({"subnet_id": subnet["id"]}));
    env.set(json!({"os_machines_subnet": "theirs"}));
}

/// Deletes about half of what `up` made, as far as the cloud lets it. Masters and bootstrap's port stay together,
/// since `up` takes either one's absence for a sign that the cluster is past its bootstrap.
pub fn thin_out(env: &Env, random: &mut Rng) {
    let collections: [(Service, &str); 13] = [
        (LoadBalancer, "/v2/lbaas/healthmonitors"),
        (LoadBalancer, "/v2/lbaas/listeners"),
        (LoadBalancer, "/v2/lbaas/pools"),
        (Compute, "/servers"),
        (Compute, "/os-server-groups"),
        (Network, "/v2.0/trunks"),
        (Network, "/v2.0/ports"),
        (Network, "/v2.0/floatingips"),
        (Network, "/v2.0/security-group-rules"),
        (Network, "/v2.0/security-groups"),
        (Network, "/v2.0/subnets"),
        (Network, "/v2.0/subnetpools"),
        (Network, "/v2.0/networks"),
    ];
    let has_trunks = env.fake().options.extensions.contains("trunk");
    let services = env.services();
    let is_offered =
        |(service, path): &(Service, &str)| services.contains(service) && (has_trunks || !path.ends_with("trunks"));
    for (service, path) in collections.into_iter().filter(is_offered) {
        let mut items = env.api().list(service, path);
        items.sort_by_key(|item| format!("{} {} {}", item["name"], item["description"], item["port_range_min"]));
        for item in items {
            let (name, marked) = (item["name"].text(), item["description"].text().starts_with("Created by upi"));
            let in_use = !item["device_id"].text().is_empty() || !item["members"].items().is_empty();
            let stays = name.ends_with("bootstrap-port");
            if (marked || service != Network) && !in_use && !stays && random.bool() {
                env.api().attempt(service, "DELETE", &format!("{path}/{}", item["id"].text()), Value::Null);
            }
        }
    }
}
