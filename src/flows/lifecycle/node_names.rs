//! The flows speak of machines. Without the OpenStack platform, a machine's Node may have a domain in its name.

use std::collections::BTreeSet;

use super::RunningCluster;
use crate::base::error::Result;
use crate::clients::kubernetes::Node;
use crate::config::inventory::Platform;

impl RunningCluster<'_> {
    /// Asks nothing of a cluster whose Nodes are named exactly as their servers.
    async fn nodes_with_domains(&self) -> Result<Vec<Node>> {
        if self.run.cluster.platform != Platform::None {
            return Ok(Vec::new());
        }
        let mut nodes = self.kube.insist(|| self.kube.all_nodes()).await?;
        nodes.retain(|node| node.name() != node.machine() && self.run.handle.owner.suffix(node.name()).is_some());
        Ok(nodes)
    }

    /// What the machine's Node is called. Without a Node, that is the machine's own name.
    pub(super) async fn node_name(&self, machine: &str) -> Result<String> {
        let nodes = self.nodes_with_domains().await?;
        Ok(nodes.iter().find(|node| node.machine() == machine).map_or(machine, Node::name).to_owned())
    }

    /// What their Nodes may be or have been called, going by the domains that any Node has.
    pub(super) async fn possible_node_names(&self, machines: &[String]) -> Result<Vec<String>> {
        let nodes = self.nodes_with_domains().await?;
        let endings = nodes.iter().filter_map(|node| node.name().strip_prefix(node.machine()));
        let endings: BTreeSet<&str> = endings.chain([""]).collect();
        Ok(machines.iter().flat_map(|machine| endings.iter().map(move |ending| format!("{machine}{ending}"))).collect())
    }
}
