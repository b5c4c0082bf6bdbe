//! Changes that others make to a cluster's resources: what `up` repairs, and what it reports and leaves.

use crate::support::end_state::BUILD;
use crate::support::prelude::*;
use crate::support::snapshot::assert_same;

scenarios! {
    both: [drift_is_shown_and_repaired_and_additions_are_left],
    fake: [drift_is_repaired_on_an_old_cloud, a_repair_keeps_what_the_cluster_adds_meanwhile, a_lost_router_comes_back]
}

const PLAN: &str = "plan --check --until compute-nodes";

fn update(env: &Env, kind: &str, suffix: &str, fields: Value) {
    let id = env.own(&format!("{kind}s"), suffix)["id"].take();
    env.api().put(Network, &format!("/v2.0/{kind}s/{}", id.text()), json!({ kind: fields }));
}

/// Returns what `plan` has to mention.
fn take_away(env: &Env) -> Vec<String> {
    let api = env.api();
    let group = env.own("security-groups", "master");
    let rule = group["security_group_rules"].items().iter().find(|rule| rule["port_range_min"] == 6443).unwrap();
    api.delete(Network, &format!("/v2.0/security-group-rules/{}", rule["id"].text()));
    update(env, "port", "master-port-0", json!({"security_groups": []}));
    update(env, "port", "master-port-1", json!({"allowed_address_pairs": []}));
    update(env, "subnet", "nodes", json!({"dns_nameservers": []}));
    api.delete(Network, &format!("/v2.0/routers/{}/tags", env.own("routers", "external-router")["id"].text()));
    let address = env.variables()["os_api_fip"].text().to_owned();
    let floating = api.list(Network, &format!("/v2.0/floatingips?floating_ip_address={address}")).remove(0);
    api.put(Network, &format!("/v2.0/floatingips/{}", floating["id"].text()), json!({"floatingip": {"port_id": null}}));
    let master = api.server(&env.name("master-2"));
    api.delete(Compute, &format!("/servers/{}/metadata/openshiftClusterID", master["id"].text()));
    api.delete(Compute, &format!("/servers/{}", api.server(&env.name("worker-0"))["id"].text()));
    eventually("the worker to go", || api.list(Compute, &format!("/servers?name={}", env.name("worker-0"))).is_empty());
    let names = ["master-port-0", "master-port-1", "external-router", "master-2", "worker-0"].map(|it| env.name(it));
    [names.to_vec(), vec!["tcp 6443".into(), "198.51.100.86".into(), address]].concat()
}

fn add_to(env: &Env) -> Vec<String> {
    let rule = json!({
        "security_group_id": env.own("security-groups", "worker")["id"], "direction": "ingress", "protocol": "tcp",
        "port_range_min": 8443, "port_range_max": 8443,
    });
    env.add("security_group_rule", rule);
    let (group, port) = (env.add("security_group", json!({"name": "audit"})), env.own("ports", "master-port-2"));
    let pairs = [port["allowed_address_pairs"].items(), &[json!({"ip_address": "10.0.0.9"})]].concat();
    let groups = [port["security_groups"].items(), &[group["id"].clone()]].concat();
    update(env, "port", "master-port-2", json!({"allowed_address_pairs": pairs, "security_groups": groups}));
    env.api().put(Network, &format!("/v2.0/ports/{}/tags/theirs", port["id"].text()), Value::Null);
    vec!["tcp 8443".into(), "10.0.0.9".into(), group["id"].text().into()]
}

fn check_repair(env: &Env) {
    env.upi(BUILD).ok();
    let additions = add_to(env);
    additions.iter().fold(env.upi(PLAN).ok(), |plan, text| plan.says(text));
    let expected = env.end_state();
    take_away(env).iter().fold(env.upi(PLAN).exits(3).writes_nothing(), |plan, text| plan.says(text));
    additions.iter().fold(env.upi(BUILD).ok(), |run, text| run.says(text));
    assert_same(&env.end_state(), &expected);
    env.upi(PLAN).ok();
}

fn drift_is_shown_and_repaired_and_additions_are_left(tier: Tier) {
    check_repair(&Env::small(tier));
}

fn drift_is_repaired_on_an_old_cloud(tier: Tier) {
    check_repair(&Env::with(tier, Setup::small_on(Options::old_and_minimal())));
}

fn a_repair_keeps_what_the_cluster_adds_meanwhile(tier: Tier) {
    let env = Env::built(tier);
    update(&env, "port", "worker-port-0", json!({"allowed_address_pairs": []}));
    let rule =
        json!({"method": "PUT", "body": "allowed_address_pairs", "times": 1, "action": "delay-request", "seconds": 1});
    env.faults(json!({"rules": [rule]}));
    let running = env.spawn(BUILD);
    running.until("its repair", || env.requests().iter().any(|request| request.fault.is_some()));
    update(&env, "port", "worker-port-0", json!({"allowed_address_pairs": [{"ip_address": "10.0.9.9"}]}));
    running.wait().ok();
    let port = env.own("ports", "worker-port-0");
    let mut pairs: Vec<&str> = port["allowed_address_pairs"].items().iter().map(|it| it["ip_address"].text()).collect();
    pairs.sort();
    assert_eq!(pairs, ["10.0.0.7", "10.0.9.9"]);
}

fn a_lost_router_comes_back(tier: Tier) {
    let env = Env::built(tier);
    let (api, expected) = (env.api(), env.end_state());
    for ip in api.list(Network, "/v2.0/floatingips") {
        api.put(Network, &format!("/v2.0/floatingips/{}", ip["id"].text()), json!({"floatingip": {"port_id": null}}));
    }
    let router = format!("/v2.0/routers/{}", env.own("routers", "external-router")["id"].text());
    api.put(
        Network,
        &format!("{router}/remove_router_interface"),
        json!({"subnet_id": env.own("subnets", "nodes")["id"]}),
    );
    api.delete(Network, &router);
    env.upi(BUILD).ok();
    assert_same(&env.end_state(), &expected);
}
