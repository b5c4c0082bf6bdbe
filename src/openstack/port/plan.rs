//! Which ports exist, and the few calls that make the rest.

use std::collections::{BTreeMap, HashMap};

use super::vips::{self, Parents};
use super::{PORTS_PER_CALL, Port, Spec, compare, mac_behind};
use crate::base::error::Problem;
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::openstack::kind::{Key, Kind};
use crate::openstack::neutron::{self, Match};
use crate::openstack::plan::{Draft, Finding, Planner};
use crate::openstack::{Op, World, network, reference};

/// `balancers` hold addresses on the same subnet, and so are made first.
pub fn plan(specs: &[Spec], balancers: &[Key], routes: &[Key], world: &World, planner: &mut Planner) {
    let (present, missing) = find(specs, world, planner);
    check_networks(specs, world, planner);
    let (present_vips, nodes): (Vec<_>, Vec<_>) = present.into_iter().partition(|(spec, _)| spec.is_vip());
    let (mut new_vips, new_nodes): (Vec<_>, Vec<_>) = missing.into_iter().partition(Spec::is_vip);
    let mut parents = Parents::new(specs, &nodes);

    // The VIPs go first: then no node is given their addresses, and each node's pairs have a port behind them.
    for (spec, found) in &present_vips {
        vips::plan_addresses(spec, found, &parents, world, planner);
        compare::plan_repair(spec, found, &mut parents, world, planner);
    }
    new_vips.iter_mut().for_each(|spec| parents.restore_addresses(spec, planner));
    plan_batches(new_vips, balancers, &[], &mut parents, world, planner);
    // An install waits for the bootstrap server, so no other machine's port competes with what that one needs.
    let bootstrap = Kind::Port.key(world.owner.named("bootstrap-port").unwrap_or_default());
    let is_new = new_nodes.iter().any(|spec| spec.key == bootstrap);
    let urgent = if is_new { [routes, &[bootstrap]].concat() } else { Vec::new() };
    plan_batches(new_nodes, balancers, &urgent, &mut parents, world, planner);
    for (spec, found) in &nodes {
        compare::check_addresses(spec, found, planner);
        compare::plan_repair(spec, found, &mut parents, world, planner);
    }
    parents.plan_refresh(world, planner);
}

/// The ports that exist, and those that do not.
fn find<'a>(specs: &[Spec], world: &'a World, planner: &mut Planner) -> (Vec<(Spec, Match<'a, Port>)>, Vec<Spec>) {
    let mut by_name: HashMap<&str, Vec<&Port>> = HashMap::new();
    world.ports.iter().for_each(|port| by_name.entry(&port.common.name).or_default().push(port));
    let (mut present, mut missing) = (Vec::new(), Vec::new());
    for original in specs {
        let mut spec = original.clone();
        spec.groups.retain(|group| !original.groups_can_wait || planner.will_have(group));
        let named = by_name.get(spec.key.name.as_str()).into_iter().flatten().copied();
        // A name from the inventory may also be that of a port on some other network.
        let network_id = planner.id(&spec.network).map(str::to_owned);
        let named =
            named.filter(|port| Some(&port.network_id) == network_id.as_ref() || world.owner.owns(&port.common, true));
        let bound = |port: &Port| world.floating_ips.iter().any(|ip| ip.port_id.as_ref() == Some(&port.common.id));
        let in_use = |port: &Port| 2 * usize::from(!port.device_id.is_empty()) + usize::from(bound(port));
        match neutron::choose(planner, world, spec.step, &spec.key, named, in_use) {
            Some(found) => {
                planner.found(&spec.key, found.item.known(&spec));
                present.push((spec, found));
            }
            None => missing.push(spec),
        }
    }
    (present, missing)
}

/// The user's networks that the ports are on.
fn check_networks(specs: &[Spec], world: &World, planner: &mut Planner) {
    let mut steps: BTreeMap<&Key, Step> = BTreeMap::new();
    for spec in specs.iter().filter(|spec| planner.asked_for(spec.step) && planner.known(&spec.network).is_none()) {
        steps.entry(&spec.network).or_insert(spec.step);
    }
    for (key, step) in steps {
        let ids = reference::candidates(world, key);
        let networks = world.networks.iter().filter(|network| ids == [network.common.id.as_str()]);
        networks.for_each(|network| network::check_users(network, step, planner));
    }
}

fn plan_batches(
    specs: Vec<Spec>,
    balancers: &[Key],
    urgent: &[Key],
    parents: &mut Parents,
    world: &World,
    planner: &mut Planner,
) {
    // A call is all or nothing, so a node's port with an address of its own, which may be taken, goes alone.
    // Those go first, before Neutron hands their addresses to others.
    let mut batches: BTreeMap<_, Vec<Spec>> = BTreeMap::new();
    for mut spec in specs {
        let subnets = spec.addresses.iter().map(|(subnet, _)| &subnet.key);
        for key in [&spec.network].into_iter().chain(subnets).chain(&spec.groups) {
            reference::require(planner, world, spec.step, key);
        }
        refuse_underivable(&spec, planner);
        if !compare::is_filtered(&spec, world, planner) && !spec.groups.is_empty() {
            let message = "gets no security group, since its network has no port security";
            planner.note(spec.step, Finding::Remark, &spec.key.name, message);
            (spec.groups, spec.pairs) = (Vec::new(), Vec::new());
        }
        // Both VIPs share a call, unless one could be handed the other's IPv6 address.
        let alone = spec.fixed().any(|address| !spec.is_vip() || address.is_ipv6()).then(|| spec.key.clone());
        batches.entry((alone.is_none(), spec.step, spec.network.clone(), alone)).or_default().push(spec);
    }
    let mut reserving = [&parents.vips, balancers].concat();
    for ((_, step, _, alone), specs) in &batches {
        for batch in specs.chunks(PORTS_PER_CALL) {
            let mut after = if alone.is_some() { parents.vips.clone() } else { reserving.clone() };
            if batch.iter().all(|spec| !urgent.contains(&spec.key)) && alone.is_none() {
                after.extend_from_slice(urgent);
            }
            plan_batch(*step, batch, after, world, planner);
            batch.iter().filter(|spec| !spec.pairs.is_empty()).for_each(|spec| parents.add(spec, planner));
        }
        reserving.extend(alone.clone());
    }
}

fn refuse_underivable(spec: &Spec, planner: &mut Planner) {
    for (subnet, address) in spec.addresses.iter().filter(|(subnet, _)| subnet.automatic) {
        if let Some(address) = address.filter(|address| mac_behind(*address).is_none()) {
            let problem = Problem::new(format!(
                "port `{}` cannot have {address}: on {} each address follows from the port's MAC",
                spec.key.name, subnet.range
            ));
            planner.refuse(spec.step, problem.hint("Remove that address from the inventory, or use dhcpv6-stateful"));
        }
    }
}

fn plan_batch(step: Step, batch: &[Spec], after: Vec<Key>, world: &World, planner: &mut Planner) {
    let keys: Vec<Key> = batch.iter().map(|spec| spec.key.clone()).collect();
    let names: Vec<&str> = keys.iter().map(|key| key.name.as_str()).collect();
    let label = Kind::Port.key(match names.as_slice() {
        [first, _, .., last] => format!("{first} to {last}"),
        names => names.join(", "),
    });
    let draft = Draft::new(step, Verb::Create, &label, Op::CreatePorts(batch.to_vec())).count(batch.len());
    let record = batch.iter().any(|spec| !spec.pairs.is_empty()).then(|| vips::record_holder(&world.owner));
    planner.add(draft.needs(batch.iter().flat_map(Spec::needs).chain(record)).after(after).provides(keys.clone()));
    if let Some(tag) = world.owner.tag().filter(|_| !world.ports_take_tags) {
        let (detail, op) = (format!("tag {tag}"), Op::Tag(keys.clone(), vec![tag]));
        planner.add(Draft::new(step, Verb::Update, &label, op).count(keys.len()).detail(detail).needs(keys));
    }
}
