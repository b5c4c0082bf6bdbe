//! What `up` does for a running cluster beyond making machines: clearing the way for them, and pruning.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Fleet;
use super::fleet::is_operational;
use crate::desired::plan::{Intent, has_masters};
use crate::engine::step::Step;
use crate::error::{Class, Error, Result};
use crate::inventory::{Cluster, Moment, Role};
use crate::kubernetes::Node;
use crate::resources::World;
use crate::resources::server::Server;

/// The default of `--node-timeout`.
const NODE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// The workers that `up` is about to bring in.
#[derive(Default)]
pub struct Arrivals {
    /// Whether something was removed from the cloud, so that it must be observed again.
    pub cleared: bool,
    pub names: BTreeSet<String>,
}

impl Fleet<'_> {
    /// Comes after `up`'s checks and before its first change.
    pub async fn before_up(&self, intent: &Intent, world: &World) -> Result<Arrivals> {
        if !has_masters(world) && intent.steps.contains(&Step::InstallComplete) {
            self.hook(Moment::Before, "install", None).await?;
        }
        if !is_operational(world) || !intent.steps.contains(&Step::ComputeNodes) {
            return Ok(Arrivals::default());
        }
        match self.refuse_unfinished().await {
            // What `up` mends in the cloud may be why the API is silent.
            Err(error) if error.class == Class::Failed => Ok(Arrivals::default()),
            Err(error) => Err(error),
            Ok(()) => self.make_way(world, &BTreeSet::new()).await.map_err(Error::after_changes),
        }
    }

    /// Refuses while a replacement is unfinished: its machines are not the inventory's to make or prune.
    pub(super) async fn refuse_unfinished(&self) -> Result<()> {
        self.shelf.glance().await?.map_or(Ok(()), |journal| Err(journal.in_the_way()))
    }

    fn worker_names(&self) -> Vec<String> {
        self.machines().into_iter().filter(|it| it.pool.role == Role::Worker).map(|it| it.name).collect()
    }

    /// Whether a worker waits for its predecessor's Node to go. An API that does not answer shows none.
    pub(super) async fn has_stale_node(&self, world: &World) -> bool {
        let (workers, nodes) = (self.worker_names(), self.kube.all_nodes().await.unwrap_or_default());
        let stale = nodes.iter().filter(|node| world.server(node.name()).is_some_and(|server| keeps_out(node, server)));
        stale.map(Node::name).any(|name| workers.iter().any(|worker| worker == name))
    }

    /// Removes what is left of vanished workers, whose old Nodes would keep their successors out, and lifts
    /// an interrupted prune's cordon from a worker that is wanted after all. `greeted` have had their first hook.
    pub(super) async fn make_way(&self, world: &World, greeted: &BTreeSet<String>) -> Result<Arrivals> {
        let nodes = self.kube.insist(|| self.kube.all_nodes()).await?;
        let (mut arrivals, mut vanished) = (Arrivals::default(), Vec::new());
        for name in self.worker_names() {
            let server = world.server(&name).filter(|server| !server.is_being_deleted());
            match (nodes.iter().find(|node| node.name() == name), server) {
                (None, _) => {}
                (Some(_), None) => vanished.push(name.clone()),
                (Some(node), Some(server)) if keeps_out(node, server) => self.kube.delete_node(&name).await?,
                (Some(node), Some(_)) => {
                    if node.hold().is_some() {
                        self.spare(&name, NODE_TIMEOUT).await?;
                    }
                    continue;
                }
            }
            arrivals.names.insert(name);
        }
        arrivals.cleared = !vanished.is_empty();
        self.retire(&vanished, Role::Worker, NODE_TIMEOUT).await?;
        self.hook_each(Moment::Before, "install", &Vec::from_iter(arrivals.names.difference(greeted).cloned())).await?;
        Ok(arrivals)
    }

    /// Runs the hooks of those that have become Ready, and takes them off the list.
    pub async fn welcome(&self, arrivals: &mut BTreeSet<String>) -> Result<()> {
        if arrivals.is_empty() {
            return Ok(());
        }
        for node in self.kube.insist(|| self.kube.all_nodes()).await?.iter().filter(|node| node.ready()) {
            if arrivals.contains(node.name()) {
                self.hook(Moment::After, "install", Some(node.name())).await?;
                self.hook(Moment::Before, "rollout", Some(node.name())).await?;
                self.hook(Moment::After, "rollout", Some(node.name())).await?;
                arrivals.remove(node.name());
            }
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

/// The server was made again by a run that did not see its predecessor go, or that does not talk to Kubernetes.
fn keeps_out(node: &Node, server: &Server) -> bool {
    !node.may_belong_to(&server.id) && !node.ready()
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
