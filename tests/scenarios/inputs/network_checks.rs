//! Faults of the network that Neutron or the nodes would otherwise show only after the first write.

use crate::support::end_state::BUILD;
use crate::support::prelude::*;
use crate::support::run::Run;

scenarios! {
    both: [
        an_overlap_with_the_external_network_is_refused, what_anothers_network_forbids_is_found_first,
        a_subnet_that_cannot_carry_the_nodes_is_refused,
    ],
    fake: [a_widened_policy_needs_no_flag, ports_that_could_not_be_used_are_refused],
    lab: [what_others_share_can_be_named],
}

#[track_caller]
fn refused(env: &Env, faults: &[&str]) {
    for command in ["check", BUILD] {
        faults.iter().fold(env.upi(command).exits(2).writes_nothing(), |run, fault| Run::says(run, fault));
    }
}

/// As the installer would have, had it been given this VIP.
fn set_api_vip(env: &Env, address: &str) {
    env.write("master.ign", env.read("master.ign").replace("10.0.0.5", address));
}

fn an_overlap_with_the_external_network_is_refused(tier: Tier) {
    let env = Env::small(tier);
    env.write("inventory.yaml", include_str!("../../inputs/network/range-overlaps-external.yaml"));
    set_api_vip(&env, "198.18.0.5");
    refused(
        &env,
        &["os_subnet_range 198.18.0.0/16 overlaps the range 198.18.0.0/20 of the external network `external`"],
    );
    let hidden =
        json!({"method": "GET", "path": r"/subnets\?id=", "action": "refuse", "status": 200, "reply": {"subnets": []}});
    env.faults(json!({"rules": [hidden]}));
    refused(&env, &["198.18.0.0/16 overlaps the address 198.18."]);
    env.upi("up security-groups network --skip-check networks").exits(1).blames("overlaps with cidr 198.18.0.0/20");
}

fn a_subnet_that_cannot_carry_the_nodes_is_refused(tier: Tier) {
    let env = Env::small(tier);
    let pool = json!([{"start": "10.0.0.10", "end": "10.0.0.14"}]);
    let subnet = env.bring_subnet(json!({}), json!({"name": "static", "enable_dhcp": false, "allocation_pools": pool}));
    env.write("inventory.yaml", include_str!("../../inputs/network/subnet-without-dhcp.yaml"));
    refused(&env, &["subnet `static` has no DHCP", "--skip-check networks"]);
    env.upi("check --skip-check networks").ok();

    env.add("port", json!({"network_id": subnet["network_id"]}));
    env.set(json!({"os_external_network": "external", "os_api_fip": "auto", "os_ingressVIP": "10.0.0.1"}));
    refused(&env, &["5 needed, 4 free", "os_api_fip: no router joins subnet `static`", "10.0.0.1 is the gateway"]);
}

fn with_open_ports_on_radio(tier: Tier) -> Env {
    let env = Env::small(tier);
    env.set(json!({"os_compute": {"networks": [{"id": "radio", "port_security_enabled": false}]}}));
    env
}

fn what_anothers_network_forbids_is_found_first(tier: Tier) {
    let env = with_open_ports_on_radio(tier);
    let before = env.end_state();
    for command in ["check", BUILD] {
        env.upi(command).exits(2).blames("network `radio` is another project's").says("set port_security_enabled");
    }
    env.set(json!({
        "os_compute": {"networks": [{"id": "external"}]}, "os_machines_subnet": "radio", "os_subnet_range": "198.19.0.0/22",
        "os_external_dns": null, "os_api_fip": null, "os_ingress_fip": null, "os_bootstrap_fip": null,
    }));
    set_api_vip(&env, "198.19.0.5");
    env.upi(BUILD).exits(2).blames("set a port's address").says("set address pairs").says("`external` is not shared");
    assert_eq!(env.end_state(), before);

    // Where the policy allows the port, it is refused for its group.
    let port =
        json!({"network_id": env.api().named(Network, "/v2.0/networks", "radio")["id"], "security_groups": [NO_GROUP]});
    assert_eq!(env.api().attempt(Network, "POST", "/v2.0/ports", json!({ "port": port })).status, 404);
}

const NO_GROUP: &str = "00000000-0000-0000-0000-000000000000";

fn a_widened_policy_needs_no_flag(tier: Tier) {
    let env = with_open_ports_on_radio(tier);
    env.faults(json!({"rules": [{"method": "POST", "body": NO_GROUP, "action": "refuse", "status": 404}]}));
    env.upi("check").ok().never_says("another project's");
}

fn ports_that_could_not_be_used_are_refused(tier: Tier) {
    let env = Env::small(tier);
    env.bring_subnet(json!({}), json!({"allocation_pools": [{"start": "10.0.0.2", "end": "10.0.255.254"}]}));
    env.add("network", json!({"name": "bare"}));
    env.add("security_group", json!({"name": "fast", "stateful": false}));
    env.set(json!({"os_load_balancer": "UserManaged", "os_compute": {"networks": [{"id": "bare"}], "security_groups": ["fast"]}}));
    refused(
        &env,
        &["`bare` has no subnet", "`fast` is stateless", "os_apiVIP 10.0.0.5 is free in the allocation pool"],
    );
}

/// A group, a network and its subnet, which RBAC shares with this project alone.
fn what_others_share_can_be_named(tier: Tier) {
    let env = Env::small(tier);
    let (admin, project) = (env.admin(), &env.api().project_id);
    let make = |kind: &str, path: &str, fields: Value| {
        admin.create(Network, &format!("/v2.0/{path}"), json!({ kind: fields }))
    };
    let name = format!("for-{}", env.project);
    let group = make("security_group", "security-groups", json!({ "name": name }));
    let shared = make("network", "networks", json!({ "name": name }));
    make(
        "subnet",
        "subnets",
        json!({"name": name, "network_id": shared["id"], "cidr": "10.0.0.0/16", "ip_version": 4}),
    );
    for (kind, item) in [("security_group", &group), ("network", &shared)] {
        let policy = json!({"object_type": kind, "object_id": item["id"], "action": "access_as_shared", "target_tenant": project});
        make("rbac_policy", "rbac-policies", policy);
    }
    env.set(json!({
        "os_machines_subnet": name, "os_api_fip": null, "os_ingress_fip": null, "os_bootstrap_fip": null,
        "os_load_balancer": "UserManaged", "os_compute": {"networks": [{"id": name}], "security_groups": [name]},
    }));
    env.upi("check").ok();
}
