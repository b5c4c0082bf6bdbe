//! A cluster without a platform behind Octavia's OVN provider: every packet to the API and to ingress is balanced.

use std::net::IpAddr;

use super::probes::{OUTSIDE, Probe};
use crate::support::prelude::*;

const OFFICE: &str = "192.0.2.70";
const STRANGER: &str = "203.0.113.200";

fn probe(sender: &str, address: IpAddr, port: u16, must_reach: Option<&str>) -> Probe {
    let source = sender.parse().ok();
    let sender = if source.is_some() { OUTSIDE } else { sender }.to_owned();
    Probe { sender, source, address, flow: ("tcp", port), must_reach: must_reach.map(str::to_owned) }
}

/// A member gets traffic only while something listens, as the config server and a router would.
fn listen(host: &str, ports: &[u16]) {
    for port in ports {
        crate::support::lab::run(&["ovn", "listen", host, &port.to_string()]);
    }
}

#[test]
#[ignore = "needs the lab with OVN"]
fn octavia_carries_the_traffic_and_keeps_the_config_server_inside() {
    let env = Env::on_ovn("4.14", 1);
    crate::support::lab::run(&["ovn", "octavia"]);
    env.without_platform();
    env.set(json!({
        "os_load_balancer": "Octavia", "os_octavia": {"provider": "ovn"}, "os_cp_nodes_number": 1,
        "os_api_sources": ["192.0.2.64/26"],
    }));
    // The real kubelets reach the API only through the balancer, the master's by way of itself.
    env.guests_with(GuestSettings { masters: 1, node_domain: Some(env.domain()), ..GuestSettings::default() });
    // In two runs, since the provider takes seconds for each change.
    env.upi("up --until bootstrap").ok();
    env.upi("up").ok();
    env.assert_balanced(&["master-0"], &["worker-0"]);
    assert!(env.kube().ready_nodes().iter().all(|name| name.ends_with(&env.domain())));

    let (master, worker) = (env.name("master-0"), env.name("worker-0"));
    listen(&master, &[22623]);
    listen(&worker, &[80, 443]);
    let (api, ingress, api_int) = (env.floating_ip("api"), env.floating_ip("ingress"), "10.0.0.5".parse().unwrap());
    let through = |router: &str| {
        [
            probe(OFFICE, api, 6443, Some(&master)),
            probe(STRANGER, api, 6443, None),
            probe(OFFICE, api, 22623, None),
            probe(STRANGER, api, 22623, None),
            probe(router, api_int, 22623, Some(&master)),
            probe(router, api_int, 6443, Some(&master)),
            probe(&master, api_int, 6443, Some(&master)),
            probe(STRANGER, ingress, 80, Some(router)),
            probe(STRANGER, ingress, 443, Some(router)),
            probe(STRANGER, ingress, 22, None),
        ]
    };
    let await_online = || {
        eventually("the monitors to pass", || {
            let members = crate::support::balancers::SERVICES.iter().flat_map(|service| env.members(service));
            members.into_iter().all(|member| member["operating_status"] == "ONLINE")
        });
    };
    await_online();
    env.assert_delivered("through the balancers", &through(&worker));

    env.set(json!({"os_compute": {"skip": [0]}}));
    env.upi("up --prune --yes").ok();
    env.assert_balanced(&["master-0"], &["worker-1"]);
    listen(&env.name("worker-1"), &[80, 443]);
    await_online();
    env.assert_delivered("to the new worker", &through(&env.name("worker-1")));

    env.upi("stop --yes").ok();
    env.upi("start").ok();
    env.upi("test").ok();
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}
