//! `upi up --prune`: the workers that the inventory no longer has.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{RunningCluster, SCRATCH_SPACE};
use crate::base::error::Result;
use crate::base::events::{Task, Verb};
use crate::base::step::Step;
use crate::clients::kubernetes::Node;
use crate::config::inventory::{Cluster, Role};
use crate::engine::plan::Outline;
use crate::openstack::World;
use crate::openstack::naming::Names;

#[derive(Clone, Copy)]
pub struct Pruning {
    /// The most that one node's drain may take.
    pub node_timeout: Duration,
    pub discard_local_data: bool,
}

#[derive(Default)]
pub struct Surplus {
    pub workers: Vec<String>,
    local_data: Vec<String>,
    also: Vec<&'static str>,
}

impl Surplus {
    /// A cluster that is still being built has no API yet, and no Node to ask it about.
    pub fn in_cloud(cluster: &Cluster, world: &World) -> Self {
        Self { workers: surplus(cluster, world, &[]), local_data: Vec::new(), also: cluster.goes_with_a_machine() }
    }

    pub fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    pub fn outline(&self) -> Outline {
        let also: String = self.also.iter().map(|it| format!(", and {it}")).collect();
        let how = format!("with its server, ports, root volume and Node{also}; drained first, so {SCRATCH_SPACE}");
        let delete = |kind: &'static str, name: &String| Task::new(Step::ComputeNodes, Verb::Delete, kind, name);
        let workers = self.workers.iter().map(|name| delete("worker", name).detail(&how));
        let data = self.local_data.iter().map(|loss| delete("cluster", loss));
        Outline::of(workers.chain(data).map(|task| (task, true)))
    }
}

impl RunningCluster<'_> {
    /// Refuses what the pruning would refuse.
    pub async fn plan_pruning(&self, world: &World) -> Result<Surplus> {
        self.journals.read().await?.map_or(Ok(()), |journal| Err(journal.in_the_way()))?;
        let workers = surplus(&self.run.cluster, world, &self.kube.insist(|| self.kube.all_nodes()).await?);
        if !workers.is_empty() {
            self.workload.permit(&workers).await?;
        }
        let also = self.run.cluster.goes_with_a_machine();
        Ok(Surplus { local_data: self.guard_local_data(&workers, world).await?, workers, also })
    }

    pub async fn prune(&self, surplus: &Surplus, limit: Duration) -> Result<()> {
        self.retire(&surplus.workers, Role::Worker, limit).await
    }
}

/// Workers of our pools beyond the inventory, of which a server, a port or a dead Node is left.
/// A MachineSet's names end in random letters, and so are never among them.
fn surplus(cluster: &Cluster, world: &World, nodes: &[Node]) -> Vec<String> {
    let owner = &world.owner;
    let wanted: BTreeSet<String> = cluster.machines().into_iter().map(|machine| machine.name).collect();
    let given = Names::new(world, None);
    let is_worker = |name: &String| given.step(name) == Some(Step::ComputeNodes);
    let servers = world.servers.iter().filter(|server| server.is_ours(owner, true)).map(|server| server.name.clone());
    let ports = world.ports.iter().filter(|port| owner.marked(&port.common.description) && port.device_id.is_empty());
    let ports = ports.filter_map(|port| given.machine(&port.common.name));
    let dead = nodes.iter().filter(|node| !node.ready() || node.hold().is_some()).map(|node| node.machine().to_owned());
    let anothers = |name: &String| world.servers.iter().any(|it| it.name == *name && !it.is_ours(owner, true));
    let names: BTreeSet<String> = servers.chain(ports).chain(dead.filter(|name| !anothers(name))).collect();
    names.into_iter().filter(|name| is_worker(name) && !wanted.contains(name)).collect()
}
