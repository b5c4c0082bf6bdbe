//! Things of the user's or the cloud's that the inventory names.

use super::World;
use super::neutron::Common;
use crate::base::error::Problem;
use crate::base::step::Step;
use crate::openstack::kind::{Key, Kind, Known};
use crate::openstack::plan::Planner;

/// The IDs that `key` can mean. An ID wins over a name.
pub fn candidates<'a>(world: &'a World, key: &Key) -> Vec<&'a str> {
    // An administrator sees every project's resources; by name, only those open to this project count.
    let neutron = |item: &'a Common, shared: bool| {
        (item.id.as_str(), item.name.as_str(), shared || item.project() == world.owner.project_id)
    };
    let all: Vec<(&str, &str, bool)> = match key.kind {
        Kind::Flavor => world.flavors.iter().map(|item| (item.id.as_str(), item.name.as_str(), true)).collect(),
        Kind::Image => world.images.iter().map(|item| (item.id.as_str(), item.name.as_str(), true)).collect(),
        Kind::Network => {
            world.networks.iter().map(|item| neutron(&item.common, item.shared || item.external)).collect()
        }
        Kind::SecurityGroup => {
            // Neutron has listed the groups that RBAC shares for longer than it has said that they are shared.
            let has_own =
                world.groups.iter().any(|item| item.common.name == key.name && neutron(&item.common, false).2);
            world.groups.iter().map(|item| neutron(&item.common, item.shared.unwrap_or(!has_own))).collect()
        }
        Kind::Subnet => {
            let shared = |id: &str| world.networks.iter().any(|network| network.common.id == id && network.shared);
            world.subnets.iter().map(|item| neutron(&item.common, shared(&item.network_id))).collect()
        }
        _ => Vec::new(),
    };
    match all.iter().find(|(id, ..)| *id == key.name) {
        Some((id, ..)) => vec![id],
        None => all.iter().filter(|(_, name, open)| *open && *name == key.name).map(|(id, ..)| *id).collect(),
    }
}

/// Looks `key` up for an action of `step` that needs it, and stops the plan unless it means exactly one thing.
pub fn require(planner: &mut Planner, world: &World, step: Step, key: &Key) {
    if planner.known(key).is_some() || planner.provided(key) {
        return;
    }
    match candidates(world, key).as_slice() {
        [] => planner.missing(step, key),
        [id] => planner.found(key, Known::id(*id)),
        ids => planner.refuse(step, ambiguous(key, ids.iter().copied())),
    }
}

pub fn ambiguous<'a>(key: &Key, ids: impl Iterator<Item = &'a str>) -> Problem {
    let ids: Vec<&str> = ids.collect();
    Problem::new(format!("{} {}s are named `{}`: {}", ids.len(), key.kind.noun(), key.name, ids.join(", ")))
        .hint("Put the ID of the right one in the inventory, or rename the others")
}
