//! A service on the cluster whose work a drain does not move, such as Nova with its guests.

use std::time::Duration;

use async_trait::async_trait;

use super::health::Check;
use crate::base::error::Result;
use crate::clients::kubernetes::Kube;
use crate::nova::{self, Nova};

/// Each call may be repeated after a kill, and may name nodes that are not the workload's or no longer exist.
#[async_trait(?Send)]
pub trait NodeWorkload {
    /// Refuses at once if `vacate` is bound to. Changes nothing.
    async fn permit(&self, _nodes: &[String]) -> Result<()> {
        Ok(())
    }
    /// Empties the nodes before they are drained, or refuses and leaves them in service.
    async fn vacate(&self, nodes: &[String], limit: Duration) -> Result<()>;
    /// Refuses if these nodes have work that a loss of power would end. Changes nothing.
    async fn refuse_occupied(&self, nodes: &[String]) -> Result<()>;
    /// Those of `names` that it still has a record of, though nothing else may be left of them.
    async fn remembered(&self, _names: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    /// Puts a node into service: it has just joined, or it stays after all.
    async fn admit(&self, _node: &str, _limit: Duration) -> Result<()> {
        Ok(())
    }
    /// For `upi test`, and the start and end of a replacement. One look; changes nothing.
    async fn conditions(&self) -> Vec<Check> {
        Vec::new()
    }
    /// For each round of `upi up --watch`.
    async fn mend(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait(?Send)]
impl NodeWorkload for Nova {
    async fn vacate(&self, nodes: &[String], limit: Duration) -> Result<()> {
        Nova::vacate(self, nodes, limit).await
    }

    async fn refuse_occupied(&self, nodes: &[String]) -> Result<()> {
        Nova::refuse_occupied(self, nodes).await
    }

    async fn remembered(&self, names: &[String]) -> Result<Vec<String>> {
        Nova::remembered(self, names).await
    }

    async fn admit(&self, node: &str, limit: Duration) -> Result<()> {
        Nova::admit(self, node, limit).await
    }

    async fn conditions(&self) -> Vec<Check> {
        let conditions = Nova::conditions(self).await.into_iter();
        conditions
            .map(|it| Check::new(format!("nova {}", it.name), Ok(Vec::from_iter((!it.ready).then_some(it.reason)))))
            .collect()
    }

    async fn mend(&self) -> Result<()> {
        Nova::mend(self).await
    }
}

/// A cluster whose inventory has no `nova` block, though it may have had one.
pub struct Undeclared {
    pub kube: Kube,
    pub infra_id: String,
}

#[async_trait(?Send)]
impl NodeWorkload for Undeclared {
    async fn permit(&self, nodes: &[String]) -> Result<()> {
        nova::refuse_undeclared(&self.kube, &self.infra_id, nodes).await
    }

    async fn refuse_occupied(&self, nodes: &[String]) -> Result<()> {
        self.permit(nodes).await
    }

    async fn vacate(&self, nodes: &[String], _: Duration) -> Result<()> {
        self.permit(nodes).await
    }
}
