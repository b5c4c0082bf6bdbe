//! What `up` does for a running cluster beyond making machines: pruning them.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Fleet;
use crate::desired::plan::{Intent, has_masters};
use crate::engine::step::Step;
use crate::error::Result;
use crate::inventory::{Cluster, Moment, Role};
use crate::kubernetes::Node;
use crate::resources::World;

impl Fleet<'_> {
    /// Comes after `up`'s checks and before its first change.
    pub async fn before_up(&self, intent: &Intent, world: &World) -> Result<()> {
        if !has_masters(world) && intent.steps.contains(&Step::InstallComplete) {
            self.hook(Moment::Before, "install", None).await?;
        }
        Ok(())
    }

    pub async fn surplus(&self, world: &World) -> Result<Vec<String>> {
        self.shelf.read().await?.map_or(Ok(()), |journal| Err(journal.in_the_way()))?;
        Ok(surplus(&self.run.cluster, world, &self.kube.insist(|| self.kube.all_nodes()).await?))
    }

    pub async fn prune(&self, names: &[String], limit: Duration) -> Result<()> {
        self.retire(names, Role::Worker, limit).await
    }
}

/// Workers of our pools beyond the inventory, of which a server, a port or a dead Node is left.
/// A MachineSet's names end in random letters, and so are never among them.
pub fn surplus(cluster: &Cluster, world: &World, nodes: &[Node]) -> Vec<String> {
    let owner = &world.owner;
    let wanted: BTreeSet<String> = cluster.machines().into_iter().map(|machine| machine.name).collect();
    let is_worker = |name: &String| {
        let place = owner.suffix(name).and_then(|rest| rest.rsplit_once('-'));
        place.is_some_and(|(pool, index)| {
            let counted = index.parse::<usize>().is_ok_and(|number| number.to_string() == index);
            counted && (pool == "worker" || world.record.pools.contains(pool))
        })
    };
    let servers = world.servers.iter().filter(|server| server.is_ours(owner, true)).map(|server| server.name.clone());
    let ports = world.ports.iter().filter(|port| owner.marked(&port.common.description) && port.device_id.is_empty());
    let ports = ports.filter_map(|port| port.common.name.rsplit_once("-port-").map(|(stem, n)| format!("{stem}-{n}")));
    let dead = nodes.iter().filter(|node| !node.ready() || node.hold().is_some()).map(|node| node.name().to_owned());
    let anothers = |name: &String| world.servers.iter().any(|it| it.name == *name && !it.is_ours(owner, true));
    let names: BTreeSet<String> = servers.chain(ports).chain(dead.filter(|name| !anothers(name))).collect();
    names.into_iter().filter(|name| is_worker(name) && !wanted.contains(name)).collect()
}
