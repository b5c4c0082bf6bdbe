//! Whole installs with packets: who reaches whom, and that taking away what is needed shows.

use std::collections::BTreeSet;

use super::cluster::{Role, Vip};
use super::failover::{assert_each_node_can_hold_its_vips, to_vip};
use super::kubelets::{assert_joined, replace_under_a_budget};
use super::port_tables::{Asked, worth_trying};
use super::probes::Probe;
use super::vip_parents::{assert_parents, wrong_parents};
use crate::support::prelude::*;

const STRANGER: &str = "203.0.113.200";

/// Makes every server, and waits until each is on the network. The bootstrap server stays.
fn boot(env: &Env) {
    env.upi("up --until compute-nodes").ok();
    env.guests();
    let hosts = env.hosts().len();
    eventually("every server to boot", || env.guest_events("booted") + env.guest_events("boot-failed") == hosts);
    env.assert_blameless();
    let fetched = env.journal().into_iter().find(|line| line["event"] == "config-fetched-from").unwrap();
    assert_eq!(fetched["detail"], env.variables()["os_bootstrap_fip"], "Ignition came through the router");
}

/// To the three floating IPs, with the VIPs where an installed cluster has them.
fn from_outside(env: &Env, asked: &Asked, sources: &[&str]) -> Vec<Probe> {
    let router = if asked.routers_on_masters { "master-2" } else { "worker-0" };
    let behind = [("api", env.host("master-1")), ("ingress", env.host(router)), ("bootstrap", env.host("bootstrap"))];
    env.move_vips(&[(Vip::Api, &behind[0].1), (Vip::Ingress, &behind[1].1)]);
    let flows = worth_trying(env);
    let from = |source: &&str| {
        behind.each_ref().map(|(ip, host)| asked.inbound(source.parse().unwrap(), &flows, env.floating_ip(ip), host))
    };
    sources.iter().flat_map(from).flatten().collect()
}

fn assert_sound(env: &Env, asked: &Asked, workers: usize, sources: &[&str]) {
    boot(env);
    assert_parents(env, 4 + workers);
    env.assert_delivered("between the nodes", &asked.between(&env.hosts()));
    env.assert_delivered("from outside", &from_outside(env, asked, sources));
    assert_each_node_can_hold_its_vips(env, asked);
    env.upi("up").ok();
    assert_joined(env, workers);
    assert_parents(env, 3 + workers);
}

fn assert_removable(env: &Env) {
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs the lab with OVN"]
fn the_default_cluster_carries_its_traffic_and_replaces_a_worker() {
    let (env, asked) = (Env::on_ovn("4.21", 2), Asked::default());
    assert_sound(&env, &asked, 2, &[STRANGER]);
    replace_under_a_budget(&env, "worker-1");
    assert_parents(&env, 5);
    let new = env.host("worker-1");
    env.move_vips(&[(Vip::Ingress, &new)]);
    env.assert_delivered("on the new worker", &to_vip(&env, &asked, Vip::Ingress, &new, &env.hosts()));
    assert_removable(&env);
}

#[test]
#[ignore = "needs the lab with OVN"]
fn compact() {
    let env = Env::on_ovn("4.21-compact", 0);
    assert_sound(&env, &Asked { routers_on_masters: true, ..Asked::default() }, 0, &[STRANGER]);
    assert_removable(&env);
}

#[test]
#[ignore = "needs the lab with OVN"]
fn dual_stack() {
    let env = Env::on_ovn("4.21-dual-stack", 2);
    assert_sound(&env, &Asked::default(), 2, &[STRANGER]);
    assert!(env.hosts().iter().all(|host| host.addresses.len() == 2));
    assert_eq!(Vip::BOTH.map(|vip| env.vip_addresses(vip).len()), [2, 2]);
    assert_removable(&env);
}

#[test]
#[ignore = "needs the lab with OVN"]
fn own_subnet() {
    let env = Env::on_ovn("4.21", 2);
    let usual = env.variables();
    let subnet = env.bring_subnet(json!({}), json!({}));
    let gateway = json!({"network_id": env.external_network()});
    let router = env.add("router", json!({"name": "theirs", "external_gateway_info": gateway}));
    let interface = format!("/v2.0/routers/{}/add_router_interface", router["id"].text());
    env.api().put(Network, &interface, json!({"subnet_id": subnet["id"]}));
    for key in ["os_external_network", "os_api_fip", "os_ingress_fip", "os_bootstrap_fip"] {
        env.set(json!({key: usual[key]}));
    }
    assert_sound(&env, &Asked::default(), 2, &[STRANGER]);
    env.upi("down --yes").ok();
}

#[test]
#[ignore = "needs the lab with OVN"]
fn restricted_sources() {
    let env = Env::on_ovn("4.21", 2);
    let [office, admin, partner] = ["192.0.2.64/26", "192.0.2.70/32", "203.0.113.0/25"];
    env.set(json!({
        "os_api_sources": [office], "os_ssh_sources": [admin], "os_ipsec": true,
        "os_security_rules": [{"groups": ["worker"], "protocol": "tcp", "ports": "8000-8080", "source": partner}],
    }));
    let asked = Asked {
        routers_on_masters: false,
        ipsec: true,
        api_only_from: office.parse().ok(),
        ssh_from: admin.parse().ok(),
        tcp_to_workers: Some((8000..=8080, partner.parse().unwrap())),
    };
    assert_sound(&env, &asked, 2, &[STRANGER, "192.0.2.65", "192.0.2.70", "203.0.113.9"]);
    assert_removable(&env);
}

fn rules_of(env: &Env, group: &str) -> Vec<Value> {
    env.api().named(Network, "/v2.0/security-groups", &env.name(group))["security_group_rules"].items().to_vec()
}

fn delete_rule(env: &Env, rule: &Value) {
    env.api().delete(Network, &format!("/v2.0/security-group-rules/{}", rule["id"].text()));
}

#[test]
#[ignore = "needs the lab with OVN"]
fn a_lost_rule_a_lost_pair_and_an_open_port_each_show_until_they_are_mended() {
    let (env, asked) = (Env::on_ovn("4.21", 1), Asked::default());
    boot(&env);
    let (hosts, master) = (env.hosts(), env.host("master-0"));

    delete_rule(&env, rules_of(&env, "worker").iter().find(|rule| rule["port_range_min"] == 6081).unwrap());
    let faults = env.faults_of(&asked.between(&hosts));
    let worker = Some(env.name("worker-0"));
    assert_eq!(faults.len(), 4, "one from each other host: {faults:#?}");
    assert!(faults.iter().all(|it| it.probe.flow == ("udp", 6081) && it.probe.must_reach == worker), "{faults:#?}");

    let group = &rules_of(&env, "master")[0]["security_group_id"];
    let open = env.add(
        "security_group_rule",
        json!({
            "security_group_id": group, "direction": "ingress", "protocol": "tcp",
            "port_range_min": 22623, "port_range_max": 22623,
        }),
    );
    let faults = env.faults_of(&from_outside(&env, &asked, &[STRANGER]));
    let leaks = BTreeSet::from_iter(faults.iter().map(|it| (it.probe.flow, it.reached.concat())));
    assert_eq!(leaks, ["bootstrap", "master-1"].map(|host| (("tcp", 22623), env.name(host))).into());
    delete_rule(&env, &open);

    let path = format!("/v2.0/ports/{}", env.api().port(&master.port)["id"].text());
    let only_ingress = json!([{"ip_address": env.vip_addresses(Vip::Ingress)[0]}]);
    env.api().put(Network, &path, json!({"port": {"allowed_address_pairs": only_ingress}}));
    assert_eq!(wrong_parents(&env).len(), 1);
    env.move_vips(&[(Vip::Api, &master)]);
    let probes = to_vip(&env, &asked, Vip::Api, &master, &hosts);
    assert_eq!(env.faults_of(&probes).len(), probes.len());

    env.upi("up --until compute-nodes").ok();
    assert_parents(&env, 5);
    env.assert_delivered("between the nodes", &asked.between(&hosts));
    // OVN learns where a VIP is when keepalived announces it, so it has to move once more.
    let other = hosts.iter().rfind(|host| host.role == Role::Master).unwrap();
    env.move_vips(&[(Vip::Api, other)]);
    env.move_vips(&[(Vip::Api, &master)]);
    env.assert_delivered("with the pair back", &probes);
}

#[test]
#[ignore = "needs the lab with OVN"]
fn ignition_gets_no_config_without_a_way_out() {
    let env = Env::on_ovn("4.21-compact", 0);
    env.upi("up --until bootstrap").ok();
    let rules = rules_of(&env, "master");
    rules.iter().filter(|rule| rule["direction"] == "egress").for_each(|rule| delete_rule(&env, rule));
    // On OVN even DHCP needs a rule.
    let group = &rules[0]["security_group_id"];
    let dhcp = json!({"security_group_id": group, "direction": "egress", "protocol": "udp", "port_range_min": 67, "port_range_max": 67});
    env.api().create(Network, "/v2.0/security-group-rules", json!({"security_group_rule": dhcp}));
    env.guests();
    eventually("the bootstrap server to try", || env.guest_events("booted") + env.guest_events("boot-failed") > 0);
    let failure = env.journal().into_iter().find(|line| line["event"] == "boot-failed").expect("it booted");
    assert!(failure["detail"].text().ends_with("/file: attempt #1"), "its first request was answered: {failure}");
}
