//! Keeps a teardown from deleting Nova's compute hosts while they may have guests.

use std::collections::BTreeSet;

use super::RemovalPlanner;
use super::owned::Owned;
use crate::base::error::Problem;
use crate::clients::kubernetes::some_of;
use crate::openstack::record::Phase;
use crate::openstack::server::Server;
use crate::planning::desired::plan::has_masters;

/// Only a cluster with a `nova-compute` pool opens these, and an older record says no more than that.
const MIGRATION_PORTS: (u16, u16) = (61152, 61215);

/// What becomes of Nova's guests before the plan is carried out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guests {
    Unknown,
    /// Nova is asked first, and the removal goes on only once its hosts are empty.
    MovedAway,
    Abandoned,
}

/// The servers that are, or were meant to be, compute hosts.
fn hosts<'a>(owned: &Owned<'a>) -> Vec<&'a Server> {
    let (world, record) = (owned.world, &owned.world.record);
    let declared = owned.cluster.into_iter().flat_map(|cluster| &cluster.workers).filter(|pool| pool.nova_compute);
    let mut pools: BTreeSet<&String> = declared.map(|pool| &pool.name).chain(&record.nova_pools).collect();
    let mut rules = owned.among(&world.groups).into_iter().flat_map(|group| &group.rules);
    if pools.is_empty() && rules.any(|rule| rule.spec().is_some_and(|spec| spec.ports == Some(MIGRATION_PORTS))) {
        pools.extend(&record.pools);
    }
    let in_pool = |server: &&Server| {
        server.place(&world.owner).is_some_and(|(pool, _)| pools.iter().any(|name| name.as_str() == pool))
    };
    owned.servers().filter(|server| server.has_run() && !server.is_being_deleted()).filter(in_pool).collect()
}

/// The hosts that nothing in the cloud shows to be empty.
pub fn hosts_in_doubt<'a>(owned: &Owned<'a>) -> Vec<&'a Server> {
    let (world, record) = (owned.world, &owned.world.record);
    // `down control-plane` also sets the phase back, but it leaves neither masters nor bootstrap's port.
    let bootstrap_port = world.owner.named("bootstrap-port");
    let at_work =
        has_masters(world) || world.ports.iter().any(|port| Some(&port.common.name) == bootstrap_port.as_ref());
    let never_installed = record.written && record.phase < Phase::Installed && record.nova_pools.is_empty() && at_work;
    // The last phase is written only once the guests have been seen to.
    if record.nova_empty || record.phase == Phase::Destroying || never_installed { Vec::new() } else { hosts(owned) }
}

/// Whether there are hosts, and this removal knows them to be empty. A later one may have no way to find out.
pub(super) fn are_proven_gone(work: &RemovalPlanner) -> bool {
    !hosts(&work.owned).is_empty()
        && (work.removal.guests == Guests::MovedAway || hosts_in_doubt(&work.owned).is_empty())
}

pub(super) fn guard(work: &mut RemovalPlanner) {
    let Some(step) = work.removal.step_that_ends_nova().filter(|_| work.removal.guests == Guests::Unknown) else {
        return;
    };
    let names: Vec<&str> = hosts_in_doubt(&work.owned).into_iter().map(|server| server.name.as_str()).collect();
    if !names.is_empty() {
        let problem = Problem::new(format!("Nova may have guests on {}, and cannot be asked", some_of(&names)));
        let hint = "`upi down` asks it when run in the cluster's folder, with the `nova` block in the inventory and \
            the masters running. --abandon-guests goes on regardless";
        work.planner.refuse(step, problem.hint(hint));
    }
}
