//! Takes a node's pods away through the eviction API, so that disruption budgets hold.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::client::{Attempt, Kube, KubeError};
use super::nodes::Node;
use super::objects::{Metadata, some_of};
use super::pods::Pod;
use crate::base::error::Result;
use crate::base::events::Progress;
use crate::base::wait::Obstacle;

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const EVICTIONS_AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Attachment {
    metadata: Metadata,
    spec: AttachmentSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: String,
    #[serde(default)]
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: String,
}

impl Kube {
    /// Evicts the pods that a held node has now, and waits until they are gone and their volumes are detached.
    ///
    /// A pod that tolerates the hold may be started there again. It is not chased, and goes with the machine.
    pub async fn drain(&self, node: &str, progress: &Progress, limit: Duration) -> Result<()> {
        let pods = self.insist(|| self.pods_on(node)).await?.into_iter();
        let uids: BTreeSet<String> = pods.filter(Pod::must_leave).map(|pod| pod.metadata.uid).collect();
        let failure = format!("{node} was not drained");
        self.wait(&failure, progress, limit, async || self.drain_once(node, &uids).await).await.map_err(|error| {
            error.hint("give those pods room elsewhere or relax their budget, then run the same command again")
        })
    }

    /// Before a power-off. A pod that nothing would start again stays, since it returns with its node.
    pub async fn drain_for_a_pause(&self, node: &str, progress: &Progress, limit: Duration) -> Result<()> {
        let pods = self.insist(|| self.pods_on(node)).await?.into_iter();
        let uids = pods.filter(|pod| pod.must_leave() && !pod.is_irreplaceable()).map(|pod| pod.metadata.uid).collect();
        self.wait("pods were left", progress, limit, async || self.drain_once(node, &uids).await).await
    }

    async fn drain_once(&self, name: &str, uids: &BTreeSet<String>) -> Attempt<Obstacle> {
        let Some(node) = self.node(name).await? else { return Ok(None) };
        let running = self.pods_on(name).await?.into_iter().filter(|pod| !pod.finished());
        let (leaving, staying): (Vec<Pod>, Vec<Pod>) = running.partition(|pod| uids.contains(&pod.metadata.uid));
        let to_evict: Vec<&Pod> = leaving.iter().filter(|pod| !pod.ending()).collect();
        let mut refusals = Vec::new();
        for batch in to_evict.chunks(EVICTIONS_AT_ONCE) {
            refusals.extend(join_all(batch.iter().map(|pod| self.evict(pod))).await.into_iter().flatten());
        }
        if !refusals.is_empty() {
            return Ok(Some(some_of(&refusals)));
        }
        // A silent kubelet never confirms that a pod has ended or a volume is unmounted.
        if node.silent() {
            return Ok(None);
        }
        if !leaving.is_empty() {
            return Ok(Some(format!("pods are ending: {}", some_of(&Vec::from_iter(leaving.iter().map(Pod::name))))));
        }
        let volumes = self.still_attached(&node, &staying).await?;
        Ok((!volumes.is_empty()).then(|| format!("volumes are still attached: {}", some_of(&volumes))))
    }

    /// Leaves out the volumes of the pods that stay, which nothing will detach.
    async fn still_attached(&self, node: &Node, staying: &[Pod]) -> Attempt<Vec<String>> {
        let claims: BTreeSet<String> = staying.iter().flat_map(Pod::claims).collect();
        let mut in_use = if claims.is_empty() { Vec::new() } else { self.volumes().await? };
        in_use.retain(|volume| volume.claim().is_some_and(|claim| claims.contains(&claim)));
        let mut names: Vec<String> = node.status.volumes_attached.iter().map(|volume| volume.name.clone()).collect();
        names.retain(|name| !in_use.iter().any(|volume| volume.attached_as().as_ref() == Some(name)));
        if names.is_empty() {
            for Attachment { metadata, spec } in self.list(ATTACHMENTS).await?.items {
                let stays = in_use.iter().any(|volume| volume.metadata.name == spec.source.persistent_volume_name);
                names.extend((spec.node_name == node.name() && !stays).then_some(metadata.name));
            }
        }
        Ok(names)
    }

    /// Why the pod stays, if it does. The API's own answer names the budget.
    async fn evict(&self, pod: &Pod) -> Option<String> {
        let Metadata { name, namespace, uid, .. } = &pod.metadata;
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            // A StatefulSet's next pod has the same name, on another node.
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
        match self.send(Method::POST, &path, Some(&eviction)).await {
            Ok(_) if pod.is_irreplaceable() => {
                self.events.note(format!("evicted the pod {}, which nothing will start again", pod.name()));
                None
            }
            Ok(_) | Err(KubeError { status: Some(404), .. }) => None,
            Err(kube_error) => Some(format!("the pod {} cannot be evicted: {kube_error}", pod.name())),
        }
    }
}
