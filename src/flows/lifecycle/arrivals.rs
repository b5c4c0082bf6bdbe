//! The hooks of workers that `up` brings in. Those still owed are on record, so that a later run can make up for them.

use std::collections::BTreeSet;

use http::Method;
use serde_json::{Map, Value, json};

use super::RunningCluster;
use super::journal::CONFIG_MAPS;
use crate::base::error::Result;
use crate::clients::kubernetes::KubeError;
use crate::config::inventory::Moment;

const PHASES: [&str; 4] = ["install", "rollout", "drain", "delete"];

impl RunningCluster<'_> {
    /// The name of the ConfigMap, with a key for each worker. Without hooks nothing is owed, and nothing is kept.
    fn arrivals_record(&self) -> Option<String> {
        let cluster = &self.run.cluster;
        let has_hooks = cluster.hooks.iter().any(|hook| PHASES.contains(&hook.point.as_str()));
        cluster.infra_id.as_ref().filter(|_| has_hooks).map(|id| format!("upi-arrivals-{}", id.to_lowercase()))
    }

    /// The workers that some run has begun to make, and none has welcomed.
    pub(super) async fn unwelcomed(&self) -> Result<BTreeSet<String>> {
        let Some(name) = self.arrivals_record() else { return Ok(BTreeSet::new()) };
        let map = self.kube.get(&format!("{CONFIG_MAPS}/{name}")).await?.unwrap_or_default();
        Ok(map.get("data").and_then(Value::as_object).into_iter().flat_map(Map::keys).cloned().collect())
    }

    /// `data` is a merge patch, in which null takes a worker off the record.
    async fn record_arrivals(&self, data: Map<String, Value>) -> Result<()> {
        let Some(name) = self.arrivals_record().filter(|_| !data.is_empty()) else { return Ok(()) };
        let (path, patch) = (format!("{CONFIG_MAPS}/{name}"), json!({"data": data}));
        let empty = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        let attempt = || async {
            if self.kube.get(&path).await?.is_none() {
                match self.kube.send(Method::POST, CONFIG_MAPS, Some(&empty)).await {
                    Ok(_) | Err(KubeError { status: Some(409), .. }) => {}
                    Err(kube_error) => return Err(kube_error),
                }
            }
            self.kube.patch(&path, &patch).await
        };
        self.kube.insist(attempt).await
    }

    /// Comes before anything of these workers is made.
    pub(super) async fn greet(&self, arrivals: &BTreeSet<String>) -> Result<()> {
        self.hook_each(Moment::Before, "install", &Vec::from_iter(arrivals.iter().cloned())).await?;
        self.record_arrivals(arrivals.iter().map(|name| (name.clone(), json!(""))).collect()).await
    }

    /// Runs the hooks of those that can take pods, and takes them off the list.
    pub async fn welcome(&self, arrivals: &mut BTreeSet<String>) -> Result<()> {
        if arrivals.is_empty() {
            return Ok(());
        }
        for node in self.kube.insist(|| self.kube.all_nodes()).await?.iter().filter(|node| node.usable()) {
            if arrivals.contains(node.machine()) {
                self.hook(Moment::After, "install", Some(node.machine())).await?;
                self.hook(Moment::Before, "rollout", Some(node.machine())).await?;
                self.hook(Moment::After, "rollout", Some(node.machine())).await?;
                self.record_arrivals(Map::from_iter([(node.machine().to_owned(), Value::Null)])).await?;
                arrivals.remove(node.machine());
            }
        }
        Ok(())
    }
}
