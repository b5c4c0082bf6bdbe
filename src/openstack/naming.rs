//! Machines' names: which ones the cluster gives, and the step and the parts' names that follow from each.

use std::collections::BTreeSet;

use super::World;
use super::owner::Owner;
use crate::base::step::Step;
use crate::config::inventory::{Cluster, Machine, Role};

pub fn step_of(role: Role) -> Step {
    match role {
        Role::Bootstrap => Step::Bootstrap,
        Role::Master => Step::ControlPlane,
        Role::Worker => Step::ComputeNodes,
    }
}

/// Red Hat's name for a machine's ports on a network, less their index.
pub fn extra_port_prefix(machine: &Machine, network_id: &str) -> String {
    format!("{}-{}", machine.name, network_id.chars().take(8).collect::<String>())
}

/// The pool and index in `<pool>-<index>`. `worker-01` is no name of ours.
pub fn place(suffix: &str) -> Option<(&str, usize)> {
    let (pool, digits) = suffix.rsplit_once('-')?;
    digits.parse::<usize>().ok().filter(|index| index.to_string() == digits).map(|index| (pool, index))
}

/// The names that the cluster gives, also to machines that the inventory no longer has.
#[derive(Clone)]
pub struct Names {
    owner: Owner,
    pub pools: BTreeSet<String>,
}

impl Names {
    pub fn new(world: &World, cluster: Option<&Cluster>) -> Self {
        let inventory = cluster.into_iter().flat_map(|cluster| &cluster.workers).map(|pool| pool.name.clone());
        let pools = ["master", "worker"].map(String::from).into_iter().chain(inventory);
        Self { owner: world.owner.clone(), pools: pools.chain(world.record.pools.iter().cloned()).collect() }
    }

    /// `None` unless it is a machine's name.
    pub fn step(&self, name: &str) -> Option<Step> {
        let suffix = self.owner.suffix(name)?;
        if suffix == "bootstrap" {
            return Some(Step::Bootstrap);
        }
        let (pool, _) = place(suffix)?;
        let step = if pool == "master" { Step::ControlPlane } else { Step::ComputeNodes };
        self.pools.contains(pool).then_some(step)
    }

    /// The machine whose primary port has this name.
    pub fn machine(&self, port_name: &str) -> Option<String> {
        let counted = || port_name.rsplit_once("-port-").map(|(stem, index)| format!("{stem}-{index}"));
        let name = port_name.strip_suffix("-port").map(str::to_owned).or_else(counted)?;
        (self.step(&name).is_some() && self.part(&name, "port") == port_name).then_some(name)
    }

    /// The name of a machine's `port` or `trunk`.
    pub fn part(&self, machine: &str, part: &str) -> String {
        match machine.rsplit_once('-').filter(|_| self.step(machine) != Some(Step::Bootstrap)) {
            Some((stem, index)) => format!("{stem}-{part}-{index}"),
            None => format!("{machine}-{part}"),
        }
    }
}
