//! A service on the cluster whose work a drain does not move, such as Nova with its guests.

use std::time::Duration;

use async_trait::async_trait;

use super::health::Check;
use crate::error::Result;

/// Each call may be repeated after a kill, and may name nodes that are not the tenant's or no longer exist.
#[async_trait(?Send)]
pub trait Tenant {
    /// Refuses at once if `vacate` is bound to. Changes nothing.
    async fn permit(&self, _nodes: &[String]) -> Result<()> {
        Ok(())
    }
    /// Empties the nodes before they are drained, or refuses and leaves them in service.
    async fn vacate(&self, nodes: &[String], limit: Duration) -> Result<()>;
    /// Those of `names` that it still has a record of, though nothing else may be left of them.
    async fn remembered(&self, _names: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    /// Puts a node into service: it has just joined, or it stays after all.
    async fn admit(&self, node: &str, limit: Duration) -> Result<()>;
    /// For `upi test`, and the start and end of a replacement. One look; changes nothing.
    async fn conditions(&self) -> Vec<Check>;
    /// For each round of `upi up --watch`.
    async fn mend(&self) -> Result<()>;
}
