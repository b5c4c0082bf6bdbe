//! Takes a node's pods away through the eviction API, so that disruption budgets hold.

use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::client::{Attempt, Kube, Trouble, escape};
use super::objects::{Metadata, some_of};
use super::waits::Obstacle;
use crate::engine::events::Progress;
use crate::error::Result;

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const EVICTIONS_AT_ONCE: usize = 8;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    status: PodStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

#[derive(Deserialize)]
struct Attachment {
    metadata: Metadata,
    spec: AttachmentSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: String,
}

impl Pod {
    fn name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    /// A DaemonSet's pod would come straight back, and a static pod's mirror is only a picture of it.
    fn must_leave(&self) -> bool {
        let daemon = self.metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet");
        let mirror = self.metadata.annotations.contains_key("kubernetes.io/config.mirror");
        !daemon && !mirror && !matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    fn leaving(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

impl Kube {
    /// Evicts a cordoned node's pods, and waits until they are gone and its volumes are detached.
    pub async fn drain(&self, node: &str, progress: &Progress, limit: Duration) -> Result<()> {
        let failure = format!("{node} was not drained");
        self.wait(&failure, progress, limit, &|| self.drain_once(node).boxed()).await.map_err(|error| {
            error.hint("give those pods room elsewhere or relax their budget, then run the same command again")
        })
    }

    async fn drain_once(&self, name: &str) -> Attempt<Obstacle> {
        let Some(node) = self.node(name).await? else { return Ok(None) };
        let on_node = format!("/api/v1/pods?fieldSelector={}", escape(&format!("spec.nodeName={name}")));
        let pods: Vec<Pod> = self.list(&on_node).await?.items.into_iter().filter(Pod::must_leave).collect();
        let staying: Vec<&Pod> = pods.iter().filter(|pod| !pod.leaving()).collect();
        let mut refusals = Vec::new();
        for batch in staying.chunks(EVICTIONS_AT_ONCE) {
            refusals.extend(join_all(batch.iter().map(|pod| self.evict(pod))).await.into_iter().flatten());
        }
        if !refusals.is_empty() {
            return Ok(Some(some_of(&refusals)));
        }
        // A silent kubelet never confirms that a pod has ended or a volume is unmounted.
        if node.silent() {
            return Ok(None);
        }
        if !pods.is_empty() {
            return Ok(Some(format!("pods are ending: {}", some_of(&pods.iter().map(Pod::name).collect::<Vec<_>>()))));
        }
        let mut volumes: Vec<String> = node.status.volumes_attached.into_iter().map(|volume| volume.name).collect();
        if volumes.is_empty() {
            let attachments = self.list::<Attachment>(ATTACHMENTS).await?.items.into_iter();
            volumes.extend(attachments.filter(|it| it.spec.node_name == name).map(|it| it.metadata.name));
        }
        Ok((!volumes.is_empty()).then(|| format!("volumes are still attached: {}", some_of(&volumes))))
    }

    /// Why the pod stays, if it does. The API's own answer names the budget.
    async fn evict(&self, pod: &Pod) -> Option<String> {
        let Metadata { name, namespace, uid, owner_references, .. } = &pod.metadata;
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            // A StatefulSet's next pod has the same name, on another node.
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
        match self.send(Method::POST, &path, Some(&eviction)).await {
            Ok(_) if owner_references.is_empty() => {
                self.events.note(format!("evicted the pod {}, which nothing will start again", pod.name()));
                None
            }
            Ok(_) | Err(Trouble { status: Some(404), .. }) => None,
            Err(trouble) => Some(format!("the pod {} cannot be evicted: {trouble}", pod.name())),
        }
    }
}
