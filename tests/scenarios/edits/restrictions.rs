//! What the inventory closes stays closed, and what the nodes need stays open.

use crate::support::end_state::BUILD;
use crate::support::prelude::*;

scenarios! {
    both: [a_wider_rule_is_drift_and_lost_egress_comes_back, other_spellings_of_a_rule_converge],
    fake: [
        the_playbooks_api_rule_gives_way_to_the_sources, a_wider_group_on_a_node_is_drift,
        api_sources_hold_on_a_network_without_port_security,
    ],
}

const UP: &str = "up security-groups";
const PLAN: &str = "plan --check security-groups";

fn add_rule(env: &Env, group: &Value, fields: Value) -> String {
    let usual = json!({"security_group_id": group["id"], "direction": "ingress"});
    let rule = env.add("security_group_rule", crate::fake::http::merged(usual, &fields));
    format!("/v2.0/security-group-rules/{}", rule["id"].text())
}

fn tcp(low: u16, high: u16, source: Option<&str>) -> Value {
    json!({"protocol": "tcp", "port_range_min": low, "port_range_max": high, "remote_ip_prefix": source})
}

fn rules(env: &Env, suffix: &str) -> Vec<Value> {
    env.own("security-groups", suffix)["security_group_rules"].items().to_vec()
}

fn the_playbooks_api_rule_gives_way_to_the_sources(tier: Tier) {
    let env = Env::small(tier);
    add_rule(&env, &env.add("security_group", json!({"name": env.name("master")})), tcp(6443, 6443, None));
    env.upi(UP).ok();
    env.set(json!({"os_api_sources": ["192.0.2.0/24"]}));
    env.upi(PLAN).exits(3).says("tcp 6443 from 0.0.0.0/0");
    let run = env.upi(UP).ok();
    let at = |method: &str| run.requests.iter().position(|it| it.method == method && it.path.contains("group-rules"));
    assert!(at("POST").unwrap() < at("DELETE").unwrap(), "the API was closed to all for a moment: {run}");
    let api = rules(&env, "master").into_iter().filter(|rule| rule["port_range_min"] == 6443);
    let mut sources: Vec<String> = api.map(|rule| rule["remote_ip_prefix"].to_string()).collect();
    sources.sort();
    assert_eq!(sources, [r#""10.0.0.0/16""#, r#""192.0.2.0/24""#]);
    env.upi(PLAN).ok();
}

fn a_wider_rule_is_drift_and_lost_egress_comes_back(tier: Tier) {
    let env = Env::small(tier);
    env.set(json!({
        "os_api_sources": ["192.0.2.0/24"], "os_ssh_sources": ["192.0.2.10"],
        "os_security_rules": [{"protocol": "udp", "ports": "5000-5010", "source": "192.0.2.0/24"}],
    }));
    env.upi(UP).ok();
    let (group, other) = (env.own("security-groups", "master"), env.add("security_group", json!({"name": "other"})));
    add_rule(&env, &group, tcp(6443, 6443, Some("192.0.2.128/25")));
    add_rule(&env, &group, tcp(8443, 8443, None));
    add_rule(&env, &group, json!({"remote_group_id": group["id"]}));
    env.upi(PLAN).ok();
    for (rule, words) in [
        (tcp(6443, 6443, None), "wider than os_api_sources: tcp 6443 from 0.0.0.0/0"),
        (tcp(6000, 7000, Some("192.0.0.0/16")), "wider than os_api_sources: tcp 6000-7000 from 192.0.0.0/16"),
        (json!({"remote_group_id": other["id"]}), "wider than os_api_sources: any protocol from group"),
        (tcp(22, 22, Some("192.0.2.0/24")), "wider than os_ssh_sources"),
        (json!({"protocol": "17"}), "wider than os_security_rules"),
    ] {
        let path = add_rule(&env, &group, rule);
        env.upi(PLAN).exits(3).says(words);
        env.upi(UP).ok().says(words).writes_nothing();
        env.api().delete(Network, &path);
    }

    let delete_egress = || {
        let is_egress = |rule: &Value| rule["direction"] == "egress" && rule["ethertype"] == "IPv4";
        let rule = rules(&env, "master").into_iter().find(is_egress).unwrap();
        env.api().delete(Network, &format!("/v2.0/security-group-rules/{}", rule["id"].text()));
    };
    delete_egress();
    env.upi(PLAN).exits(3).says("egress of any protocol to 0.0.0.0/0");
    env.upi(UP).ok();
    delete_egress();
    add_rule(&env, &group, json!({"direction": "egress", "protocol": "tcp"}));
    env.upi(PLAN).exits(3).says("keep the nodes from each other");
    add_rule(&env, &group, json!({"direction": "egress", "remote_ip_prefix": "10.0.0.0/8"}));
    env.upi(PLAN).ok();
}

fn a_wider_group_on_a_node_is_drift(tier: Tier) {
    let env = Env::small(tier);
    env.set(json!({"os_api_sources": ["192.0.2.0/24"]}));
    env.upi(BUILD).ok();
    let (group, port) = (env.add("security_group", json!({"name": "open"})), env.own("ports", "master-port-0"));
    add_rule(&env, &group, json!({}));
    let groups = [&port["security_groups"][0], &group["id"]];
    env.api().put(Network, &format!("/v2.0/ports/{}", port["id"].text()), json!({"port": {"security_groups": groups}}));
    env.upi(PLAN).exits(3).says("group `open`, which has a rule that is wider than os_api_sources");
}

fn api_sources_hold_on_a_network_without_port_security(tier: Tier) {
    let env = Env::small(tier);
    env.bring_subnet(json!({"port_security_enabled": false}), json!({}));
    env.upi(BUILD).ok().says("gets no security group");
    env.set(json!({"os_api_sources": ["192.0.2.0/24"]}));
    env.upi(BUILD).ok();
    let port = env.own("ports", "master-port-0");
    assert_eq!(port["port_security_enabled"], true);
    assert_eq!(port["security_groups"], json!([env.own("security-groups", "master")["id"]]));
    assert_eq!(port["allowed_address_pairs"].items().len(), 2);
}

fn other_spellings_of_a_rule_converge(tier: Tier) {
    let env = Env::of(tier, "4.21-dual-stack", 1);
    let group = env.add("security_group", json!({"name": env.name("worker")}));
    add_rule(&env, &group, json!({"protocol": "89", "remote_ip_prefix": "192.0.2.0/24"}));
    add_rule(&env, &group, json!({"protocol": "dccp", "remote_ip_prefix": "192.0.2.7"}));
    env.set(json!({"os_security_rules": [
        {"protocol": "ospf", "source": "192.0.2.0/24"}, {"protocol": 33, "source": "192.0.2.7/32"},
        {"protocol": "ipv6-frag"}, {"protocol": "sctp", "ports": "1-65535", "source": "2001:DB8:0::/48"},
    ]}));
    env.upi(UP).ok().never_says("does not ask for");
    env.upi(PLAN).ok();
}
