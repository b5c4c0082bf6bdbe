//! The life-cycle phase of the cluster and of each node, as `upi status` shows them.

use super::RunningCluster;
use super::running::{is_operational, port_of};
use crate::base::error::Result;
use crate::clients::kubernetes::{Hold, NodeState};
use crate::config::inventory::Machine;
use crate::openstack::World;
use crate::openstack::record::Phase;
use crate::openstack::server::Server;

/// What only the cluster's own API can tell.
#[derive(Default)]
pub struct Activity {
    pub nodes: Vec<NodeState>,
    /// The phase of an unfinished replacement, and the command that ends it.
    pub unfinished: Option<(&'static str, String)>,
}

impl RunningCluster<'_> {
    /// Gives up soon on an API that does not answer.
    pub async fn activity(&self) -> Result<Activity> {
        let (nodes, journal) = tokio::try_join!(self.kube.nodes(), self.journals.glance())?;
        let unfinished = journal.map(|journal| (journal.phase(), journal.command()));
        Ok(Activity { nodes, unfinished })
    }
}

pub fn of_cluster(world: &World, activity: &Activity) -> &'static str {
    match (world.record.phase, &activity.unfinished) {
        _ if world.master_group().is_none() => "planning",
        (Phase::Destroying, _) => "delete",
        _ if world.record.stopped.is_some() => "stopped",
        _ if world.record.started.is_some() => "start",
        (_, Some((phase, _))) => phase,
        _ if activity.nodes.iter().any(|node| node.hold == Some(Hold::Drain)) => "drain",
        _ if is_operational(world) => "operational",
        _ => "install",
    }
}

/// The cloud controller deletes the Node of a server that has vanished, so the port may be all that tells of one.
pub fn has_left_its_port(machine: &Machine, world: &World) -> bool {
    is_operational(world) && port_of(machine, world).is_some()
}

pub fn of_node(server: Option<&Server>, node: Option<&NodeState>, left_its_port: bool) -> &'static str {
    match (server, node) {
        (None, None) if left_its_port => "lost",
        (None, None) => "planning",
        (Some(server), _) if server.is_being_deleted() => "delete",
        (Some(server), _) if server.is_off() => "stopped",
        (None, Some(node)) => {
            if node.hold.is_some() {
                "delete"
            } else {
                "lost"
            }
        }
        (Some(_), None) => "install",
        (Some(_), Some(node)) => match node.hold {
            Some(Hold::Drain) => "drain",
            Some(Hold::Test) => {
                if node.ready {
                    "test"
                } else {
                    "install"
                }
            }
            None => {
                if node.ready {
                    "operational"
                } else {
                    "not-ready"
                }
            }
        },
    }
}
