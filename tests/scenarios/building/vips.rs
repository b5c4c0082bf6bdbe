//! The VIPs' ports: made first, told of every parent, and given their addresses back.

use crate::support::end_state::{BUILD, each_case};
use crate::support::front::Logged;
use crate::support::prelude::*;

scenarios! {
    both: [a_slaac_subnet_beside_the_users_needs_no_second_run, a_lost_slaac_vip_gets_its_address_back],
    fake: [
        the_vips_come_first_and_are_updated_last, a_killed_run_leaves_the_update_to_the_next,
        no_node_takes_a_vip_from_the_users_pool, neutrons_own_ports_take_no_fixed_address,
        a_vip_that_the_nodes_cannot_tell_is_asked_for, an_update_that_neutron_overtakes_is_repeated,
        trains_outdated_revision_costs_one_repeat,
    ],
}

fn delay_first_port(env: &Env) {
    let rule =
        json!({"method": "POST", "path": "/ports$", "body": "api-port", "action": "delay-request", "seconds": 0.5});
    env.faults(json!({"rules": [rule]}));
}

fn gives_pairs(request: &Logged) -> bool {
    request.is_write() && request.body.to_string().contains("allowed_address_pairs")
}

/// Neutron's API does not show OVN's list of parents, so the order of the requests stands for it.
#[track_caller]
fn assert_updated_last(env: &Env) {
    let requests = env.requests();
    let last_parent = requests.iter().rposition(gives_pairs).unwrap();
    for vip in ["api-port", "ingress-port"] {
        let path = format!("/v2.0/ports/{}", env.own("ports", vip)["id"].text());
        let updates = |request: &Logged| request.method == "PUT" && request.path == path && request.status == 200;
        assert!(requests[last_parent..].iter().any(updates), "{vip}: {:#?}", &requests[last_parent..]);
    }
}

fn addresses(port: &Value) -> Vec<String> {
    let mut all: Vec<String> = port["fixed_ips"].items().iter().map(|ip| ip["ip_address"].text().into()).collect();
    all.sort();
    all
}

fn delete_port(env: &Env, port: &Value) {
    env.api().delete(Network, &format!("/v2.0/ports/{}", port["id"].text()));
}

fn the_vips_come_first_and_are_updated_last(tier: Tier) {
    let env = Env::small(tier);
    delay_first_port(&env);
    let run = env.upi(BUILD).ok();
    let first_parent = run.requests.iter().find(|request| gives_pairs(request)).unwrap();
    let vips = run.requests.iter().find(|request| request.fault.is_some()).unwrap();
    assert!(first_parent.arrived >= vips.arrived + Duration::from_millis(500), "it did not wait for the VIPs' reply");
    assert_updated_last(&env);

    env.set(json!({"os_compute_nodes_number": 3}));
    env.upi("up compute-nodes").ok();
    assert_updated_last(&env);

    let path = format!("/v2.0/ports/{}", env.own("ports", "master-port-1")["id"].text());
    env.api().put(Network, &path, json!({"port": {"allowed_address_pairs": []}}));
    env.upi(BUILD).ok();
    assert_updated_last(&env);
}

fn a_killed_run_leaves_the_update_to_the_next(tier: Tier) {
    each_case(&["POST", "PUT"], |method| {
        let env = Env::built(tier);
        if *method == "POST" {
            env.set(json!({"os_compute_nodes_number": 2}));
        } else {
            let path = format!("/v2.0/ports/{}", env.own("ports", "worker-port-0")["id"].text());
            env.api().put(Network, &path, json!({"port": {"allowed_address_pairs": []}}));
        }
        env.faults(
            json!({"rules": [{"method": method, "body": "allowed_address_pairs", "times": 1, "action": "kill-after"}]}),
        );
        env.upi(BUILD).exits(-9);
        env.settle();
        env.forget();
        env.upi(BUILD).ok();
        assert_updated_last(&env);
    });
}

fn no_node_takes_a_vip_from_the_users_pool(tier: Tier) {
    let env = Env::small(tier);
    env.bring_subnet(json!({}), json!({"allocation_pools": [{"start": "10.0.0.5", "end": "10.0.0.20"}]}));
    delay_first_port(&env);
    env.upi(BUILD).ok();
    assert_eq!(["api-port", "ingress-port"].map(|vip| addresses(&env.own("ports", vip))), [["10.0.0.5"], ["10.0.0.7"]]);
}

fn neutrons_own_ports_take_no_fixed_address(tier: Tier) {
    let cloud = Options { dhcp_ports: true, ..Options::default() };
    let env = Env::with(tier, Setup { kind: "4.21-dual-stack", ..Setup::small_on(cloud) });
    env.set(json!({
        "os_subnet6_address_mode": "dhcpv6-stateful", "os_subnet6_router_advertisements_mode": "dhcpv6-stateful",
        "os_apiVIP6": "fd2e:6f44:5dd8:c956::2", "os_compute": {"addresses": ["10.0.0.10"]},
    }));
    // Step by step, the earlier machines could take the worker's address too.
    env.upi("up --until control-plane").ok();
    env.upi(BUILD).ok();
    assert_eq!(addresses(&env.own("ports", "worker-port-0"))[0], "10.0.0.10");
    assert_eq!(addresses(&vip_ports(&env)[0])[1], "fd2e:6f44:5dd8:c956::2");
}

fn a_slaac_subnet_beside_the_users_needs_no_second_run(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    env.set(json!({"os_cp_nodes_number": 1}));
    let subnet = env.bring_subnet(json!({}), json!({}));
    let slaac = json!({
        "network_id": subnet["network_id"], "cidr": "fd00::/64", "ip_version": 6,
        "ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac",
    });
    env.add("subnet", slaac);
    env.upi(BUILD).ok();
    assert_eq!(addresses(&env.own("ports", "api-port")).len(), 2);
    env.upi("plan --check --until compute-nodes").ok();
    assert_updated_last(&env);
}

/// The API's and ingress's, in a cluster that is named by its net ID.
fn vip_ports(env: &Env) -> [Value; 2] {
    let ports = env.api().list(Network, "/v2.0/ports");
    ["api-port", "ingress-port"]
        .map(|end| ports.iter().find(|port| port["name"].text().ends_with(end)).unwrap().clone())
}

fn a_lost_slaac_vip_gets_its_address_back(tier: Tier) {
    let env = Env::of(tier, "4.21-dual-stack", 0);
    env.set(json!({"os_cp_nodes_number": 1}));
    env.upi(BUILD).ok();
    let before = vip_ports(&env);
    before.iter().for_each(|port| delete_port(&env, port));
    env.upi(BUILD).ok().never_says("also has");
    assert_eq!(vip_ports(&env).each_ref().map(addresses), before.each_ref().map(addresses));
}

/// A master has both VIPs' pairs, and without bootstrap or a worker nothing says which is which.
fn a_vip_that_the_nodes_cannot_tell_is_asked_for(tier: Tier) {
    let env = Env::of(tier, "4.21-dual-stack", 0);
    env.upi(BUILD).ok();
    env.upi("down bootstrap --yes").ok();
    let before = vip_ports(&env);
    before.iter().for_each(|port| delete_port(&env, port));
    let [api, ingress] = before.each_ref().map(|port| addresses(port).remove(1));
    env.upi(BUILD).exits(2).blames("os_apiVIP6").says(&api).says(&ingress).writes_nothing();
    env.set(json!({"os_apiVIP6": "fd2e:6f44:5dd8:c956::5"}));
    env.upi(BUILD).exits(2).blames("follows from the port's MAC").writes_nothing();
    env.set(json!({"os_apiVIP6": api, "os_ingressVIP6": ingress}));
    env.upi(BUILD).ok();
    assert_eq!(vip_ports(&env).each_ref().map(addresses), before.each_ref().map(addresses));
}

fn an_update_that_neutron_overtakes_is_repeated(tier: Tier) {
    let env = Env::small(tier);
    let outdated = json!({"port": {"revision_number": 0}});
    let rule = json!({"method": "PUT", "body": r#"^\{"port":\{\}\}$"#, "times": 1, "action": "replace-reply", "status": 200, "reply": outdated});
    env.faults(json!({"rules": [rule]}));
    assert_updated_twice(&env);
}

fn trains_outdated_revision_costs_one_repeat(tier: Tier) {
    assert_updated_twice(&Env::with(tier, Setup::small_on(Options::train())));
}

fn assert_updated_twice(env: &Env) {
    let run = env.upi(&format!("{BUILD} --timeout 1m")).ok();
    let sent = |fields: Value| run.requests.iter().filter(|request| request.body == json!({"port": fields})).count();
    let repeats = ["api-port", "ingress-port"].map(|vip| sent(json!({"name": env.name(vip)})));
    assert_eq!((sent(json!({})), repeats), (2, [1, 1]));
}
