//! keepalived moves each VIP to every node that may hold it, and packets follow.

use super::cluster::{Host, Role, Vip};
use super::port_tables::Asked;
use super::probes::{Flow, OUTSIDE, PING, Probe};
use crate::support::prelude::*;

/// To each address of the VIP from every other host, and to its floating IP from outside.
pub fn to_vip(env: &Env, asked: &Asked, vip: Vip, holder: &Host, hosts: &[Host]) -> Vec<Probe> {
    let (inside, public): (&[Flow], &[Flow]) = match vip {
        Vip::Api => (&[("tcp", 6443), ("tcp", 22623)], &[("tcp", 6443)]),
        Vip::Ingress if holder.role == Role::Worker || asked.routers_on_masters => {
            (&[("tcp", 80), ("tcp", 443)], &[("tcp", 443)])
        }
        Vip::Ingress => (&[PING], &[PING]),
    };
    let (mut probes, addresses) = (Vec::new(), env.vip_addresses(vip));
    let mut add = |sender: &str, source, address, flows: &[Flow]| {
        let probe =
            |&flow| Probe { sender: sender.into(), source, address, flow, must_reach: Some(holder.name.clone()) };
        probes.extend(flows.iter().map(probe));
    };
    for sender in hosts.iter().filter(|host| host.name != holder.name) {
        addresses.iter().for_each(|address| add(&sender.name, None, *address, inside));
    }
    add(OUTSIDE, asked.api_only_from.map(|range| range.addr()), env.floating_ip(vip.name()), public);
    probes
}

pub fn assert_each_node_can_hold_its_vips(env: &Env, asked: &Asked) {
    let hosts = env.hosts();
    let [api, ingress] = Vip::BOTH.map(|vip| Vec::from_iter(hosts.iter().filter(|host| vip.may_be_on(host.role))));
    for turn in 0..api.len().max(ingress.len()) {
        let moves = [(Vip::Api, api[turn % api.len()]), (Vip::Ingress, ingress[turn % ingress.len()])];
        env.move_vips(&moves);
        let probes = moves.map(|(vip, holder)| to_vip(env, asked, vip, holder, &hosts)).concat();
        env.assert_delivered(&format!("the VIPs on {} and {}", moves[0].1.name, moves[1].1.name), &probes);
    }
}

#[test]
#[ignore = "needs the lab with OVN"]
fn both_vips_leave_a_server_that_loses_power() {
    let env = Env::on_ovn("4.21-compact", 0);
    let asked = Asked { routers_on_masters: true, ..Asked::default() };
    env.guests();
    env.upi("up").ok();
    let mut hosts = env.hosts();
    let lost = hosts.remove(0);
    env.move_vips(&Vip::BOTH.map(|vip| (vip, &lost)));
    env.power(&lost.name, "os-stop");
    for vip in Vip::BOTH {
        let (addresses, mut heir) = (env.vip_addresses(vip), None);
        eventually("another master to take over", || {
            heir = env.sole_holder(&addresses).and_then(|name| hosts.iter().find(|host| host.name == name));
            heir.is_some()
        });
        env.assert_delivered("after the loss", &to_vip(&env, &asked, vip, heir.unwrap(), &hosts));
    }
}
