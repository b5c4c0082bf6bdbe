//! At least one edit of each key, and the effect that it must have on an installed cluster.

use self::Effect::*;
use crate::support::prelude::*;

/// Stands for a floating IP that the project holds and does not use.
pub const SPARE_ADDRESS: &str = "spare address";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effect {
    Applied,
    Consent,
    Prune,
    Upgrade,
    Refused,
    Reported,
    Later,
    Nothing,
}

impl Effect {
    /// Its row in `docs/inventory.md`.
    pub fn title(self) -> &'static str {
        match self {
            Applied => "Applied",
            Consent => "Applied with consent",
            Prune => "Left to `up --prune`",
            Upgrade => "Left to `upgrade`",
            Refused => "Refused",
            Reported => "Drift",
            Later => "For new machines",
            Nothing => "No effect",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Edit {
    pub effect: Effect,
    /// With dots between the keys of maps and the indexes of lists.
    pub key: String,
    /// Null removes the key.
    pub value: Value,
    /// The kind of cluster, and the keys that it is installed with.
    pub cluster: (&'static str, Value),
}

fn on(kind: &'static str, keys: Value, edits: Vec<(Effect, &str, Value)>) -> Vec<Edit> {
    let edit =
        |(effect, key, value): (_, &str, _)| Edit { effect, key: key.into(), value, cluster: (kind, keys.clone()) };
    edits.into_iter().map(edit).collect()
}

pub fn all() -> Vec<Edit> {
    [settings(), the_rest(), network(), ipv6(), machines(), names()].concat()
}

fn network() -> Vec<Edit> {
    let plain = vec![
        (Refused, "os_subnet_range", json!("10.0.0.0/17")),
        (Reported, "os_apiVIP", json!("10.0.0.6")),
        (Reported, "os_ingressVIP", json!("10.0.0.8")),
        (Applied, "os_external_dns", json!(["198.51.100.87", "198.51.100.86"])),
        (Consent, "os_external_dns", json!([])),
        (Reported, "os_network_mtu", json!(1400)),
        (Refused, "os_external_network", json!("other-external")),
        (Refused, "os_machines_subnet", json!("mine")),
        (Refused, "os_machines_subnet6", json!("mine6")),
        (Refused, "os_networking_type", json!("Kuryr")),
        (Nothing, "os_networking_type", json!("OVNKubernetes")),
        (Applied, "os_dns_zone", json!("example")),
        (Consent, "os_api_fip", json!(SPARE_ADDRESS)),
        (Refused, "os_ingress_fip", json!(null)),
        (Nothing, "os_bootstrap_fip", json!("auto")),
        (Refused, "os_load_balancer", json!("Octavia")),
    ];
    let allocated = vec![(Consent, "os_api_fip", json!(SPARE_ADDRESS)), (Consent, "os_ingress_fip", json!(null))];
    let without_addresses = vec![
        (Applied, "os_api_fip", json!("auto")),
        (Applied, "os_ingress_fip", json!(SPARE_ADDRESS)),
        (Reported, "os_load_balancer", json!("UserManaged")),
        (Reported, "os_create_router", json!(false)),
        (Reported, "os_external_network", json!(null)),
    ];
    let kuryr = vec![
        (Nothing, "os_networking_type", json!("OVNKubernetes")),
        (Nothing, "svc_subnet_range", json!("172.30.0.0/17")),
        (Refused, "os_svc_network_range", json!("172.28.0.0/14")),
        (Nothing, "cluster_network_cidrs", json!("10.132.0.0/14")),
        (Applied, "host_prefix", json!(24)),
    ];
    let octavia = vec![
        (Refused, "os_load_balancer", json!(null)),
        (Reported, "os_octavia", json!({"provider": "ovn"})),
        (Reported, "os_apiVIP", json!("10.0.0.6")),
        (Applied, "os_api_sources", json!(["192.0.2.0/24"])),
    ];
    let no_addresses = json!({"os_api_fip": null, "os_ingress_fip": null, "os_bootstrap_fip": null});
    [
        on("4.14", json!({}), plain),
        on("4.14", json!({"os_api_fip": "auto", "os_ingress_fip": "auto"}), allocated),
        on("4.14", json!({"os_load_balancer": "Octavia"}), octavia),
        on("4.14", no_addresses, without_addresses),
        on("4.14", json!({"os_dns_zone": "example"}), vec![(Nothing, "os_dns_zone", json!(null))]),
        on("4.14-kuryr", json!({}), kuryr),
    ]
    .concat()
}

fn ipv6() -> Vec<Edit> {
    let dual_stack = vec![
        (Refused, "os_subnet6_range", json!("fd00:1::/64")),
        (Refused, "os_dualstack", json!(false)),
        (Reported, "os_subnet6_address_mode", json!("dhcpv6-stateless")),
        (Refused, "os_subnet6_router_advertisements_mode", json!("dhcpv6-stateless")),
        (Reported, "os_apiVIP6", json!("fd2e:6f44:5dd8:c956::5")),
        (Reported, "os_ingressVIP6", json!("fd2e:6f44:5dd8:c956::7")),
        (Nothing, "service_subnet6_range", json!("fd03::/112")),
        (Nothing, "cluster_network6_cidr", json!("fd04::/48")),
        (Nothing, "cluster_network6_prefix", json!(60)),
        (Nothing, "os_net_id", json!("another")),
    ];
    [
        on("4.21-dual-stack", json!({"os_subnet6_router_advertisements_mode": null}), dual_stack),
        on("4.14", json!({}), vec![(Refused, "os_subnet6_range", json!("fd00:1::/64"))]),
    ]
    .concat()
}

fn names() -> Vec<Edit> {
    let keys = ["os_network", "os_subnet", "os_subnet6", "os_router", "os_port_api", "os_port_ingress"];
    [
        on("4.15", json!({"os_subnet6": "ocp-subnet-v6"}), keys.map(|key| (Applied, key, json!("another"))).into()),
        on("4.14", json!({}), vec![(Applied, "os_generation", json!("4.15"))]),
    ]
    .concat()
}

fn machines() -> Vec<Edit> {
    let plain = vec![
        (Refused, "os_cp_nodes_number", json!(5)),
        (Refused, "os_cp_nodes_number", json!(1)),
        (Applied, "os_compute_nodes_number", json!(2)),
        (Later, "os_flavor_master", json!("m1.large")),
        (Upgrade, "os_flavor_worker", json!("m1.xlarge")),
        (Refused, "os_flavor_worker", json!("m1.xlrage")),
        (Refused, "os_image_rhcos", json!("rhcso")),
        (Upgrade, "os_image_rhcos", json!("rhcos-next")),
        (Applied, "os_master_schedulable", json!(true)),
        (Applied, "os_compute_pools", json!([{"name": "infra", "count": 1}])),
        (Applied, "additionalNetworks", json!([{"id": "radio"}])),
        (Later, "os_control_plane", json!({"image": "rhcos-next"})),
        (Applied, "os_control_plane", json!({"metadata": {"team": "a"}})),
        (Upgrade, "os_compute", json!({"flavor": "m1.xlarge"})),
        (Nothing, "os_bootstrap", json!({"flavor": "m1.large", "metadata": {"team": "a"}})),
    ];
    let pool = vec![
        (Prune, "os_compute_nodes_number", json!(0)),
        (Prune, "os_compute_pools", json!(null)),
        (Prune, "os_compute_pools.0.name", json!("edge")),
        (Prune, "os_compute_pools.0.count", json!(0)),
        (Prune, "os_compute_pools.0.skip", json!([0])),
        (Applied, "os_compute_pools.0.count", json!(2)),
        (Refused, "os_compute_pools.0.role", json!("nova-compute")),
        (Upgrade, "os_compute_pools.0.flavor", json!("m1.xlarge")),
        (Upgrade, "os_compute_pools.0.image", json!("rhcos-next")),
    ];
    [on("4.14", json!({}), plain), on("4.14", json!({"os_compute_pools": [{"name": "infra", "count": 1}]}), pool)]
        .concat()
}

/// Each setting is added to a cluster without it, and taken from a cluster with it.
fn settings() -> Vec<Edit> {
    let shared = [
        ("zones", json!(["az1"]), Upgrade, Later),
        ("root_volume", json!({"size": 100}), Upgrade, Upgrade),
        ("server_group_policy", json!("soft-affinity"), Reported, Reported),
        ("security_groups", json!(["audit"]), Applied, Later),
        ("key_pair", json!("operator"), Upgrade, Later),
        ("config_drive", json!(true), Later, Later),
        ("metadata", json!({"team": "a"}), Applied, Later),
        ("ignition", json!(["snippet.yaml"]), Later, Later),
    ];
    let of_a_pool = [
        ("addresses", json!(["10.0.9.9"]), Reported, Later),
        ("networks", json!([{"id": "radio"}]), Applied, Later),
        ("labels", json!({"team": "a"}), Applied, Applied),
        ("taints", json!(["team=a:NoExecute"]), Consent, Applied),
    ];
    let mut edits = Vec::new();
    for (key, value, added, _) in &shared {
        edits.extend(on("4.14", json!({}), vec![(*added, &format!("os_{key}"), value.clone())]));
    }
    for (key, value, added, removed) in shared.into_iter().chain(of_a_pool) {
        let path = format!("os_compute.{key}");
        edits.extend(on("4.14", json!({}), vec![(added, &path, value.clone())]));
        let mut keys = json!({"os_compute": {key: value}});
        if key == "taints" {
            // An install ends only if the routers have a node.
            keys["os_compute_pools"] = json!([{"name": "infra", "count": 2}]);
        }
        edits.extend(on("4.14", keys, vec![(removed, &path, json!(null))]));
    }
    edits
}

fn the_rest() -> Vec<Edit> {
    let keys = json!({
        "os_api_sources": ["192.0.2.0/24"], "os_ssh_sources": ["192.0.2.0/24"], "os_ipsec": true,
        "os_security_rules": [{"protocol": "tcp", "ports": 8443}], "os_protected": true,
    });
    let set = keys.as_object().unwrap().iter().map(|(key, value)| (Applied, key.as_str(), value.clone()));
    let mut plain = vec![
        (Nothing, "os_ignition_host", json!("swift")),
        (Nothing, "os_ignition_url", json!("https://files.example.com/bootstrap.ign")),
        (Nothing, "os_ignition_proxy", json!({"https": "http://proxy.example.com:3128"})),
        (Nothing, "os_image_source", json!({"file": "rhcos.raw"})),
        (Nothing, "os_hooks", json!([{"before": "drain", "run": "true"}])),
        (Nothing, "os_checks", json!([{"name": "mine", "run": "true"}])),
        (Nothing, "os_api_address", json!("127.0.0.1")),
        (Reported, "os_disposable", json!(true)),
    ];
    plain.extend(set);
    let unset = vec![
        (Applied, "os_api_sources", json!(null)),
        (Applied, "os_ssh_sources", json!(null)),
        (Applied, "os_ipsec", json!(false)),
        (Applied, "os_security_rules", json!(null)),
        (Applied, "os_protected", json!(false)),
        (Nothing, "os_protected", json!(null)),
    ];
    [
        on("4.14", json!({}), plain),
        on("4.14", keys.clone(), unset),
        on("4.14", json!({"os_disposable": true}), vec![(Applied, "os_disposable", json!(false))]),
    ]
    .concat()
}
