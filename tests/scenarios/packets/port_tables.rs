//! What must pass, from the tables in OpenShift's "Networking requirements for user-provisioned infrastructure".
//! VRRP is from the same tables for platforms with VIPs.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::cluster::{Host, Role};
use super::probes::{Flow, OUTSIDE, PING, Probe};
use crate::support::prelude::*;

#[derive(Clone, Copy)]
enum Machines {
    All,
    /// With the bootstrap machine.
    ControlPlane,
    Routers,
}
use Machines::*;

const NO_PORT: RangeInclusive<u16> = 0..=0;

/// From, to, protocol and ports.
const TABLES: [(Machines, Machines, &str, RangeInclusive<u16>); 18] = [
    (All, All, "icmp", NO_PORT),
    (All, All, "vrrp", NO_PORT),
    (All, All, "esp", NO_PORT),
    (All, All, "tcp", 1936..=1936),
    (All, All, "tcp", 9000..=9999),
    (All, All, "tcp", 10250..=10259),
    (All, All, "tcp", 30000..=32767),
    (All, All, "udp", 500..=500),
    (All, All, "udp", 4500..=4500),
    (All, All, "udp", 4789..=4789),
    (All, All, "udp", 6081..=6081),
    (All, All, "udp", 9000..=9999),
    (All, All, "udp", 30000..=32767),
    (All, ControlPlane, "tcp", 6443..=6443),
    (ControlPlane, ControlPlane, "tcp", 2379..=2380),
    // The back ends of the two load balancers.
    (All, ControlPlane, "tcp", 22623..=22623),
    (All, Routers, "tcp", 80..=80),
    (All, Routers, "tcp", 443..=443),
];

/// No table has these, so they show that the groups filter between nodes at all.
const UNDOCUMENTED: [Flow; 2] = [("tcp", 8999), ("udp", 8999)];

/// A short range whole; of a long one, its ends and its middle.
fn sample(ports: &RangeInclusive<u16>) -> Vec<u16> {
    let (first, last) = (*ports.start(), *ports.end());
    if ports.len() <= 10 { ports.clone().collect() } else { vec![first, first.midpoint(last), last] }
}

/// What the scenario asked for in its inventory.
#[derive(Default)]
pub struct Asked {
    pub routers_on_masters: bool,
    pub ipsec: bool,
    pub api_only_from: Option<IpNet>,
    pub ssh_from: Option<IpNet>,
    pub tcp_to_workers: Option<(RangeInclusive<u16>, IpNet)>,
}

impl Asked {
    fn is_among(&self, role: Role, machines: Machines) -> bool {
        match machines {
            All => true,
            ControlPlane => role != Role::Worker,
            Routers => role == Role::Worker || self.routers_on_masters,
        }
    }

    /// Where `upi`, like the playbooks, opens less than the tables list.
    fn stays_closed(&self, flow: Flow, role: Role, address: IpAddr) -> bool {
        match flow {
            ("esp", _) => !self.ipsec,
            ("udp", 4500) => address.is_ipv6(),
            ("tcp", 1936) => !self.is_among(role, Routers),
            ("tcp", 10257 | 10259) => role == Role::Worker,
            ("tcp", 10251..=10258) => true,
            _ => UNDOCUMENTED.contains(&flow),
        }
    }

    /// Every row, from each host to each address of every other.
    pub fn between(&self, hosts: &[Host]) -> Vec<Probe> {
        let pairs = hosts.iter().flat_map(|from| hosts.iter().map(move |to| (from, to)));
        let mut probes = Vec::new();
        for (from, to) in pairs.filter(|(from, to)| from.name != to.name) {
            let rows = TABLES.iter().filter(|row| self.is_among(from.role, row.0) && self.is_among(to.role, row.1));
            let flows = rows.flat_map(|(.., protocol, ports)| sample(ports).into_iter().map(|port| (*protocol, port)));
            // A group takes a packet without ports for the reply to any that went the other way, rule or no rule.
            let is_telling = |(protocol, _): &Flow| from.name < to.name || !["esp", "vrrp"].contains(protocol);
            for flow in flows.chain(UNDOCUMENTED).filter(is_telling) {
                probes.extend(to.addresses.iter().map(|&address| {
                    let must_reach = (!self.stays_closed(flow, to.role, address)).then(|| to.name.clone());
                    Probe { sender: from.name.clone(), source: None, address, flow, must_reach }
                }));
            }
        }
        probes
    }

    fn admits(&self, source: IpAddr, flow: Flow, role: Role) -> bool {
        let has = |range: IpNet| range.contains(&source);
        match flow {
            PING => true,
            ("tcp", 80 | 443) => self.is_among(role, Routers),
            ("tcp", 6443) => role != Role::Worker && self.api_only_from.is_none_or(has),
            ("tcp", 22) => role != Role::Worker && self.ssh_from.is_some_and(has),
            ("tcp", port) if role == Role::Worker => {
                self.tcp_to_workers.as_ref().is_some_and(|(ports, from)| ports.contains(&port) && has(*from))
            }
            _ => false,
        }
    }

    /// These flows from `source` to a floating IP that leads to `host`.
    pub fn inbound(&self, source: IpAddr, flows: &BTreeSet<Flow>, address: IpAddr, host: &Host) -> Vec<Probe> {
        let probe = |&flow: &Flow| {
            let must_reach = self.admits(source, flow, host.role).then(|| host.name.clone());
            Probe { sender: OUTSIDE.into(), source: Some(source), address, flow, must_reach }
        };
        flows.iter().map(probe).collect()
    }
}

/// What a stranger would try: the tables, SSH, and in and beside the range of each rule that the project really has.
pub fn worth_trying(env: &Env) -> BTreeSet<Flow> {
    let rules = env.api().list(Network, &format!("/v2.0/security-group-rules?project_id={}", env.api().project_id));
    let mut ranges = Vec::from(TABLES.map(|(.., protocol, ports)| (protocol, ports)));
    for rule in rules {
        let protocol = ["tcp", "udp"].into_iter().find(|protocol| rule["protocol"] == *protocol);
        let [first, last] = ["port_range_min", "port_range_max"].map(|end| rule[end].as_u64().map(|port| port as u16));
        if let (Some(protocol), Some(first), Some(last)) = (protocol, first, last) {
            ranges.extend([(protocol, first..=last), (protocol, (first - 1).max(1)..=last.saturating_add(1))]);
        }
    }
    let flows = ranges.iter().flat_map(|(protocol, ports)| sample(ports).into_iter().map(|port| (*protocol, port)));
    flows.chain([("tcp", 22)]).collect()
}
