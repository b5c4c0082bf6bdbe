//! Nova's part in pruning, upgrading, replacing, testing and watching the cluster's nodes.

use std::time::Duration;

use serde_json::Value;

use super::Nova;
use super::conditions::briefly;
use super::guests::refusal;
use super::objects::{NAME, OURS, POOL};
use super::survey::{self, is_in_pool};
use crate::base::error::{Error, Result};
use crate::clients::kubernetes::{Kube, NODES, Node, some_of};

/// A round of `--watch` has other things to mend, and the next one goes on.
const MENDING: Duration = Duration::from_secs(60);

/// Those of `names` that are in a pool with a `nova-compute` DaemonSet, whatever the inventory says by now.
async fn hosts_among(kube: &Kube, infra_id: &str, names: &[String]) -> Result<Vec<String>> {
    let path = format!("/apis/apps/v1/daemonsets?labelSelector={OURS},{NAME}=nova-compute");
    let sets = kube.insist(|| kube.list::<Value>(&path)).await?.items;
    let pools: Vec<&str> = sets.iter().filter_map(|set| set.pointer("/metadata/labels")?.get(POOL)?.as_str()).collect();
    if pools.is_empty() {
        return Ok(Vec::new());
    }
    let nodes = kube.insist(|| kube.list::<Node>(NODES)).await?.items;
    Ok(names.iter().filter(|name| pools.iter().any(|pool| is_in_pool(infra_id, &nodes, pool, name))).cloned().collect())
}

impl Nova {
    pub(super) fn mending(&self) -> Nova {
        self.within(MENDING)
    }

    pub(super) fn within(&self, patience: Duration) -> Nova {
        Nova { patience, ..self.clone() }
    }

    pub async fn vacate(&self, nodes: &[String], limit: Duration) -> Result<()> {
        let hosts = hosts_among(&self.kube, &self.settings.infra_id, nodes).await?;
        if hosts.is_empty() { Ok(()) } else { self.within(limit).retire(&hosts).await }
    }

    /// Refuses if one of these nodes is a host with guests.
    pub async fn refuse_occupied(&self, nodes: &[String]) -> Result<()> {
        let hosts = hosts_among(&self.kube, &self.settings.infra_id, nodes).await?;
        if hosts.is_empty() {
            return Ok(());
        }
        let (api, mut refusals) = (self.api(&survey::inputs(&self.kube, &self.settings).await?).await?, Vec::new());
        for record in api.hosts().await?.iter().filter(|record| hosts.contains(&record.host)) {
            let (why, guests) = (format!("{} has guests", record.host), api.guests(record).await?);
            refusals.extend((!guests.is_empty()).then(|| refusal(&why, &guests, "move, shelve or delete them")));
        }
        Error::all(refusals)
    }

    pub async fn admit(&self, node: &str, limit: Duration) -> Result<()> {
        let hosts = hosts_among(&self.kube, &self.settings.infra_id, &[node.to_owned()]).await?;
        if hosts.is_empty() { Ok(()) } else { self.within(limit).bring_in(&hosts).await }
    }

    pub async fn remembered(&self, names: &[String]) -> Result<Vec<String>> {
        let mut hosts = hosts_among(&self.kube, &self.settings.infra_id, names).await?;
        if hosts.is_empty() {
            return Ok(hosts);
        }
        let ask = async { self.api(&survey::inputs(&self.kube, &self.settings).await?).await?.hosts().await };
        // The missing worker may be why Nova is silent, so it must be made regardless.
        let records = self.stop.or_abandon(briefly(ask)).await?.unwrap_or_default();
        hosts.retain(|host| records.iter().any(|record| record.host == *host));
        Ok(hosts)
    }

    pub async fn mend(&self) -> Result<()> {
        self.mending().up().await
    }
}

/// Guards the hosts of a Nova whose block was taken out of the inventory.
pub async fn refuse_undeclared(kube: &Kube, infra_id: &str, nodes: &[String]) -> Result<()> {
    let hosts = hosts_among(kube, infra_id, nodes).await?;
    if hosts.is_empty() {
        return Ok(());
    }
    Err(Error::refused(format!("Nova runs on {}, and the inventory has no `nova` block", some_of(&hosts)))
        .hint("put the block back, so that their guests can be moved first"))
}
