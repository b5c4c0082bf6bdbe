//! A group's rules against the inventory's.

use std::collections::BTreeSet;

use super::{Rule, Spec, lacking};
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::openstack::kind::Kind;
use crate::openstack::plan::{Draft, Finding, Planner};
use crate::openstack::repair::listed;
use crate::openstack::security_group::{self, SecurityGroup};
use crate::openstack::{Op, World};

const STEP: Step = Step::SecurityGroups;
const MOST_NAMED: usize = 4;

pub fn plan(spec: &security_group::Spec, group: Option<&SecurityGroup>, world: &World, planner: &mut Planner) {
    let key = Kind::Rules.key(&spec.key.name);
    let mut rules = lacking(&spec.rules, group.map_or(&[][..], |group| &group.rules));
    if let Some(group) = group {
        rules.extend(lost_egress(spec, group, planner));
    }
    if !rules.is_empty() {
        let detail = if rules.len() > MOST_NAMED { format!("{} in one call", rules.len()) } else { listed(&rules) };
        let count = rules.len();
        let op = Op::with(&spec.key, async move |context, group| super::create(context, group, &rules).await);
        planner.add(Draft::create(STEP, &key, op).count(count).detail(detail).needs([spec.key.clone()]));
    }
    let Some(group) = group else { return };
    let mut unseen: BTreeSet<Spec> = spec.rules.iter().map(Spec::normal).collect();
    unseen.extend([false, true].map(Spec::all_egress));
    for rule in group.rules.iter().filter(|rule| !rule.spec().is_some_and(|it| unseen.remove(&it))) {
        if world.owner.marked(&rule.description) || is_playbooks(spec, group, rule, world) {
            let op = Op::Delete(Kind::Rules, rule.id.clone());
            planner.add(Draft::new(STEP, Verb::Delete, &key, op).detail(rule.to_string()).after([key.clone()]));
        } else if let Some(setting) = undone_by(spec, rule, world) {
            let message = format!(
                "has a rule that is wider than {setting}: {rule}. Delete rule {}, or allow it in the inventory",
                rule.id
            );
            planner.note(STEP, Finding::Drift, &spec.key.name, message);
        } else {
            let message = format!("has a rule that the inventory does not ask for: {rule}");
            planner.note(STEP, Finding::Foreign, &spec.key.name, message);
        }
    }
    check_groups_beside(spec, group, world, planner);
}

/// Egress that someone has narrowed is never opened again unasked.
fn lost_egress(spec: &security_group::Spec, group: &SecurityGroup, planner: &mut Planner) -> Vec<Spec> {
    let mut lost = Vec::new();
    for &nodes in &spec.nodes {
        let all = Spec::all_egress(nodes.addr().is_ipv6());
        let present: Vec<Spec> = group.rules.iter().map(Rule::reach).filter(|rule| all.covers(rule)).collect();
        let among_nodes = Spec { remote: Some(nodes), ..all.clone() };
        if present.is_empty() {
            lost.push(all);
        } else if !present.iter().any(|rule| rule.covers(&among_nodes)) {
            let message = format!("has egress rules that keep the nodes from each other; add one for {among_nodes}");
            planner.note(STEP, Finding::Drift, &spec.key.name, message);
        }
    }
    lost
}

/// The playbooks open the API to anyone, and put no mark on a group or a rule.
fn is_playbooks(spec: &security_group::Spec, group: &SecurityGroup, rule: &Rule, world: &World) -> bool {
    let replaced = spec.limits.iter().filter(|limit| limit.open_upstream);
    rule.description.is_empty()
        && !world.owner.marked(&group.common.description)
        && replaced.map(|limit| limit.service.normal()).any(|open| rule.spec() == Some(open))
}

/// The key whose restriction `rule` lifts.
fn undone_by(spec: &security_group::Spec, rule: &Rule, world: &World) -> Option<&'static str> {
    let is_ours = |id: &str| world.groups.iter().any(|it| it.common.id == id && world.owner.owns(&it.common, true));
    let reach = Some(rule.reach()).filter(|_| !rule.remote_group().is_some_and(is_ours))?;
    let is_allowed = |part: &Spec| spec.rules.iter().any(|wanted| wanted.covers(part));
    let lifted = spec.limits.iter().find(|limit| reach.within(&limit.service).is_some_and(|part| !is_allowed(&part)));
    lifted.map(|limit| limit.setting)
}

/// A port lets in what any of its groups does.
fn check_groups_beside(spec: &security_group::Spec, group: &SecurityGroup, world: &World, planner: &mut Planner) {
    let nodes =
        world.ports.iter().filter(|it| !it.device_id.is_empty() && it.security_groups.contains(&group.common.id));
    let beside: BTreeSet<&String> = nodes.flat_map(|port| &port.security_groups).collect();
    let is_asked_for = |other: &SecurityGroup| {
        other.common.id == group.common.id
            || spec.beside.contains(&other.common.id)
            || spec.beside.contains(&other.common.name)
    };
    for other in world.groups.iter().filter(|other| beside.contains(&other.common.id) && !is_asked_for(other)) {
        for (rule, setting) in other.rules.iter().filter_map(|rule| Some((rule, undone_by(spec, rule, world)?))) {
            let message = format!(
                "shares a node with group `{}`, which has a rule that is wider than {setting}: {rule}. \
                 Take that group off the node, or name it in security_groups",
                other.common.label()
            );
            planner.note(STEP, Finding::Drift, &spec.key.name, message);
        }
    }
}
