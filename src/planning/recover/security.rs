//! The security keys, from the two groups' rules. A rule that someone added by hand stays theirs.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde_json::json;

use super::{Pools, Recovered, unless_empty};
use crate::config::inventory::Security;
use crate::openstack::World;
use crate::openstack::rule::{Rule, Spec};
use crate::planning::desired::rules::{self, API, Group, SSH};

pub fn recover(ranges: &[IpNet], pools: &Pools, world: &World, found: &mut Recovered) {
    let owner = &world.owner;
    let rules_of = |role: &'static str| {
        let groups = world.groups.iter().filter(move |it| owner.suffix(&it.common.name) == Some(role));
        groups.filter(|group| owner.owns(&group.common, true)).flat_map(|group| &group.rules)
    };
    let is_ours = |rule: &&Rule| owner.marked(&rule.description);
    let to_masters = Vec::from_iter(rules_of("master").filter_map(Rule::spec).filter(|rule| !rule.egress));
    let is_tcp = |rule: &Spec, ports| rule.protocol == "6" && rule.ports == ports;
    let is_open = |ports| to_masters.iter().any(|rule| is_tcp(rule, ports) && rule.remote.is_none());
    let sources = |ports| -> Vec<IpNet> {
        let given = rules_of("master").filter(is_ours).filter_map(Rule::spec).filter(|rule| is_tcp(rule, ports));
        given.filter_map(|rule| rule.remote).filter(|source| !ranges.contains(source)).collect()
    };
    let mut security = Security {
        masters_schedulable: is_open(Some((443, 443))),
        api_sources: if is_open(API) { Vec::new() } else { sources(API) },
        ssh_sources: sources(SSH),
        ipsec: to_masters
            .iter()
            .any(|rule| rule.protocol == "50" && rule.remote.is_some_and(|it| ranges.contains(&it))),
        extra_rules: Vec::new(),
    };
    if !is_open(API) && security.api_sources.is_empty() {
        // No source at all would mean anyone.
        security.api_sources = ranges.to_vec();
    }

    let has_nova = world.record.nova_pools.iter().any(|pool| pools.contains_key(pool));
    let mut extras: BTreeMap<Spec, Vec<&str>> = BTreeMap::new();
    for (group, role) in [(Group::Master, "master"), (Group::Worker, "worker")] {
        let usual = Vec::from_iter(rules::of(group, &security, has_nova, ranges).iter().map(Spec::normal));
        let is_extra = |rule: &&Rule| rule.spec().is_some_and(|spec| !spec.egress && !usual.contains(&spec));
        rules_of(role).filter(is_ours).filter(is_extra).for_each(|it| extras.entry(it.reach()).or_default().push(role));
    }
    let entry = |(rule, groups): (&Spec, &Vec<&str>)| {
        let anyone = if rule.ipv6 { "::/0" } else { "0.0.0.0/0" };
        let source = rule.remote.map_or(anyone.to_owned(), |source| source.to_string());
        let mut entry = json!({"groups": groups, "protocol": rule.protocol, "source": source});
        if let Some((first, last)) = rule.ports {
            entry["ports"] = if first == last { json!(first) } else { json!(format!("{first}-{last}")) };
        }
        entry
    };
    found.set("os_master_schedulable", security.masters_schedulable);
    found.set("os_api_sources", unless_empty(&security.api_sources));
    found.set("os_ssh_sources", unless_empty(&security.ssh_sources));
    found.set("os_ipsec", security.ipsec.then_some(true));
    found.set("os_security_rules", unless_empty(Vec::from_iter(extras.iter().map(entry))));
}
