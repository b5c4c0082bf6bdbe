//! What the two security groups let in, beyond the playbooks' rules.

use super::section::Section;
use super::values::{self, Parsed};
use super::{ExtraRule, Pool, Security};
use crate::config::files::yaml::Node;

/// The names that Neutron takes. The first five have ports.
const PROTOCOLS: [&str; 23] = [
    "tcp",
    "udp",
    "sctp",
    "dccp",
    "udplite",
    "ah",
    "egp",
    "esp",
    "gre",
    "icmp",
    "icmpv6",
    "igmp",
    "ipip",
    "ipv6-encap",
    "ipv6-frag",
    "ipv6-icmp",
    "ipv6-nonxt",
    "ipv6-opts",
    "ipv6-route",
    "ospf",
    "pgm",
    "rsvp",
    "vrrp",
];
const NUMBERS_WITH_PORTS: [&str; 5] = ["6", "17", "132", "33", "136"];

/// What only the nodes may reach. The first gives the cluster's secrets to whoever asks.
const INTERNAL: [Service; 3] =
    [("the machine config server", 22623, 22623), ("etcd", 2379, 2380), ("the kubelet", 10250, 10250)];
const RESTRICTED: [(&str, Service); 2] =
    [("os_api_sources", ("the API", 6443, 6443)), ("os_ssh_sources", ("SSH", 22, 22))];
const ANYONE: &str = "write 0.0.0.0/0 or ::/0 if anyone is meant";

/// A name, and its first and last TCP port.
type Service = (&'static str, u16, u16);

pub fn read(top: &mut Section, masters: &Pool, workers: &[Pool]) -> Security {
    let compact = workers.iter().all(|pool| pool.count == 0);
    let masters_schedulable = top.or("os_master_schedulable", values::boolean, compact);
    let untainted = |pool: &&Pool| pool.taints.iter().all(|taint| taint.effect == "PreferNoSchedule");
    let hosts = workers.iter().chain(masters_schedulable.then_some(masters)).filter(untainted);
    // A cluster with several masters runs two routers, which cannot share a node.
    let (hosts, routers) = (hosts.map(|pool| pool.count).sum::<usize>(), masters.count.min(2));
    if hosts < routers {
        top.warn(
            "os_master_schedulable",
            format!("ingress needs {routers} untainted nodes for its routers and has {hosts}, so it will never settle"),
            "add workers, or set this to true before `upi prepare` so that the masters can run them",
        );
    }
    top.refuse_empty("os_api_sources", &format!("name who may reach the API; {ANYONE}"));
    let restricted = RESTRICTED.into_iter().filter(|(key, _)| top.has(key)).map(|(_, service)| service);
    let guarded: Vec<Service> = INTERNAL.into_iter().chain(restricted).collect();
    Security {
        masters_schedulable,
        api_sources: top.words("os_api_sources", values::source).unwrap_or_default(),
        ssh_sources: top.words("os_ssh_sources", values::source).unwrap_or_default(),
        ipsec: top.or("os_ipsec", values::boolean, false),
        extra_rules: top.maps("os_security_rules", |map| rule(map, &guarded)),
    }
}

fn rule(rule: &mut Section, guarded: &[Service]) -> Option<ExtraRule> {
    rule.refuse_empty("groups", "name master or worker, or remove this key for both");
    rule.refuse_empty("ports", "give a port or a range, or remove this key for all ports");
    rule.refuse_empty("source", &format!("give a CIDR or an address; {ANYONE}"));
    let groups = rule.words("groups", values::choice(&["master", "worker"]));
    let groups = groups.unwrap_or_else(|| vec!["master".to_owned(), "worker".to_owned()]);
    rule.show("groups", &groups);
    let protocol = rule.require("protocol", protocol, "a name such as tcp, or a number");
    let ports = rule.get("ports", ports);
    rule.show("ports", ports.map(|(first, last)| format!("{first}-{last}")));
    let source = rule.get("source", values::source);
    let protocol = protocol?;
    if ports.is_some() && !PROTOCOLS.iter().take(5).chain(&NUMBERS_WITH_PORTS).any(|&name| name == protocol) {
        rule.refuse("ports", format!("protocol {protocol} has no ports"), "remove this key");
    }
    if source.is_some_and(|source| source.addr().is_ipv4()) && protocol.contains("v6") {
        rule.refuse("source", format!("protocol {protocol} needs an IPv6 source"), "give one, or remove this key");
    }
    let (first, last) = ports.unwrap_or((1, u16::MAX));
    let exposed: Vec<&str> =
        guarded.iter().filter(|&&(_, from, to)| first <= to && from <= last).map(|(name, ..)| *name).collect();
    let is_clear = ports.is_some() || !rule.mentions("ports");
    if ["tcp", "6"].contains(&protocol.as_str()) && is_clear && !rule.mentions("source") && !exposed.is_empty() {
        let cause = format!("is missing, so the rule would open {} to anyone", exposed.join(", "));
        rule.refuse("source", cause, format!("give a source or narrower ports; {ANYONE}"));
    }
    let has = |name: &str| groups.iter().any(|group| group == name);
    Some(ExtraRule { masters: has("master"), workers: has("worker"), protocol, ports, source })
}

fn protocol(node: &Node) -> Parsed<String> {
    values::number(1..=255_u8)(node).map(|number| number.to_string()).or_else(|_| values::choice(&PROTOCOLS)(node))
}

fn ports(node: &Node) -> Parsed<(u16, u16)> {
    let text = node.text().unwrap_or_default();
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if 0 < first && first <= last => Ok((first, last)),
        _ => Err(values::wrong(node, "a port or a range of ports", "write it like 443 or 8000-8080, one to a rule")),
    }
}
