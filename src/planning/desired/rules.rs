//! The security rules of the two groups.

use ipnet::IpNet;

use crate::config::inventory::{Cluster, ExtraRule, Security};
use crate::openstack::rule::{Limit, Spec, is_ipv6_only};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Master,
    Worker,
}

#[derive(Clone, Copy)]
enum On {
    Masters,
    Workers,
    Both,
    /// Wherever the ingress routers can run.
    Routers,
}

#[derive(Clone, Copy)]
enum From {
    Anyone,
    Nodes,
}

type Row = (On, &'static str, Option<(u16, u16)>, From);

const fn port(number: u16) -> Option<(u16, u16)> {
    Some((number, number))
}

pub const API: Option<(u16, u16)> = port(6443);
pub const SSH: Option<(u16, u16)> = port(22);
const CONFIG_SERVER: Option<(u16, u16)> = port(22623);
const IPSEC_NAT: Option<(u16, u16)> = port(4500);

/// Upstream's IPv4 rules.
const TABLE: [Row; 23] = [
    (On::Both, "icmp", None, From::Anyone),
    (On::Masters, "tcp", API, From::Anyone),
    (On::Routers, "tcp", port(80), From::Anyone),
    (On::Routers, "tcp", port(443), From::Anyone),
    (On::Routers, "tcp", port(1936), From::Nodes), // Router statistics
    (On::Masters, "tcp", CONFIG_SERVER, From::Nodes),
    (On::Both, "tcp", SSH, From::Nodes),
    (On::Masters, "tcp", port(53), From::Nodes),
    (On::Masters, "udp", port(53), From::Nodes),
    (On::Both, "udp", port(4789), From::Nodes), // VXLAN
    (On::Both, "udp", port(6081), From::Nodes), // Geneve
    (On::Both, "udp", port(500), From::Nodes),  // IKE
    (On::Both, "udp", IPSEC_NAT, From::Nodes),
    (On::Masters, "tcp", Some((6641, 6642)), From::Nodes), // OVN databases
    (On::Both, "tcp", Some((9000, 9999)), From::Nodes),    // Host services
    (On::Both, "udp", Some((9000, 9999)), From::Nodes),
    (On::Both, "tcp", port(10250), From::Nodes),           // Kubelet
    (On::Masters, "tcp", port(10257), From::Nodes),        // Controller manager
    (On::Masters, "tcp", port(10259), From::Nodes),        // Scheduler
    (On::Masters, "tcp", Some((2379, 2380)), From::Nodes), // etcd
    (On::Both, "tcp", Some((30000, 32767)), From::Nodes),  // NodePorts
    (On::Both, "udp", Some((30000, 32767)), From::Nodes),
    (On::Both, "112", None, From::Nodes), // VRRP
];

const ESP: Row = (On::Both, "esp", None, From::Nodes);

const NOVA_COMPUTE: [Row; 3] = [
    (On::Workers, "tcp", port(2022), From::Nodes), // Migration over SSH
    (On::Workers, "tcp", Some((61152, 61215)), From::Nodes), // QEMU migration
    (On::Workers, "tcp", Some((5900, 6923)), From::Nodes), // Consoles
];

/// `subnets` are the nodes' ranges, one for each address family.
pub fn of(group: Group, security: &Security, has_nova: bool, subnets: &[IpNet]) -> Vec<Spec> {
    let applies = |on: On| match on {
        On::Masters => group == Group::Master,
        On::Workers => group == Group::Worker,
        On::Both => true,
        On::Routers => group == Group::Worker || security.masters_schedulable,
    };
    let nova = NOVA_COMPUTE.iter().filter(|_| has_nova);
    let rows: Vec<&Row> = TABLE.iter().chain([&ESP].into_iter().filter(|_| security.ipsec)).chain(nova).collect();

    let mut rules = Vec::new();
    for &nodes in subnets {
        let ipv6 = nodes.addr().is_ipv6();
        let in_family = |source: &IpNet| source.addr().is_ipv6() == ipv6;
        let mut add = |protocol: &str, ports, source| rules.push(ingress(ipv6, protocol, ports, source));
        for &&(_, protocol, ports, from) in rows.iter().filter(|row| applies(row.0)) {
            match from {
                // Upstream opens no ICMP for IPv6, so what is added stays within the subnet.
                From::Anyone if ipv6 && protocol == "icmp" => add("ipv6-icmp", ports, Some(nodes)),
                From::Anyone if ports == API && !security.api_sources.is_empty() => {
                    let sources = security.api_sources.iter().copied().filter(in_family);
                    [nodes].into_iter().chain(sources).for_each(|source| add(protocol, ports, Some(source)));
                }
                From::Anyone => add(protocol, ports, None),
                From::Nodes if ipv6 && ports == IPSEC_NAT => {}
                From::Nodes => add(protocol, ports, Some(nodes)),
            }
        }
        if group == Group::Master {
            security.ssh_sources.iter().copied().filter(in_family).for_each(|source| add("tcp", SSH, Some(source)));
        }
        for extra in extras(group, security) {
            if extra.source.as_ref().is_none_or(in_family) && (ipv6 || !is_ipv6_only(&extra.protocol)) {
                add(&extra.protocol, extra.ports, extra.source);
            }
        }
    }
    rules
}

/// What the inventory opens only to the sources that it names.
pub fn limits(group: Group, cluster: &Cluster, subnets: &[IpNet]) -> Vec<Limit> {
    let security = &cluster.security;
    let of_masters = [("os_api_sources", API, &security.api_sources), ("os_ssh_sources", SSH, &security.ssh_sources)];
    let mut limits = Vec::new();
    for ipv6 in subnets.iter().map(|nodes| nodes.addr().is_ipv6()) {
        for (setting, ports, _) in
            of_masters.into_iter().filter(|(.., sources)| group == Group::Master && !sources.is_empty())
        {
            limits.push(Limit { setting, service: ingress(ipv6, "tcp", ports, None), open_upstream: ports == API });
        }
        // Behind OVN's provider, the group alone keeps the outside from the config server.
        if group == Group::Master && cluster.network.balancer.is_octavia() {
            let service = ingress(ipv6, "tcp", CONFIG_SERVER, None);
            limits.push(Limit { setting: "the nodes' own use of port 22623", service, open_upstream: false });
        }
        for extra in extras(group, security).filter(|extra| extra.source.is_some()) {
            let service = ingress(ipv6, &extra.protocol, extra.ports, None);
            limits.push(Limit { setting: "os_security_rules", service, open_upstream: false });
        }
    }
    limits
}

fn extras(group: Group, security: &Security) -> impl Iterator<Item = &ExtraRule> {
    security.extra_rules.iter().filter(move |extra| if group == Group::Master { extra.masters } else { extra.workers })
}

fn ingress(ipv6: bool, protocol: &str, ports: Option<(u16, u16)>, remote: Option<IpNet>) -> Spec {
    Spec { egress: false, ipv6, protocol: protocol.to_owned(), ports, remote }
}
