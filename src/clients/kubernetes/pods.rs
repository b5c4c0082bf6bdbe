//! Pods, as a drain sees them.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::client::{Attempt, Kube, escape};
use super::objects::Metadata;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    status: PodStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    volumes: Vec<PodVolume>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodVolume {
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

impl Pod {
    pub fn name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    pub fn finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn ending(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// A DaemonSet's pod would come straight back, and a static pod's mirror is only a picture of it.
    pub fn must_leave(&self) -> bool {
        let daemon = self.metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet");
        let mirror = self.metadata.annotations.contains_key("kubernetes.io/config.mirror");
        !daemon && !mirror && !self.finished()
    }

    /// Nothing would start it again. OpenShift's guards, installers and pruners have operators that do, and a
    /// debug pod is meant to be thrown away.
    pub fn is_irreplaceable(&self) -> bool {
        let Metadata { namespace, annotations, owner_references, .. } = &self.metadata;
        let openshifts =
            namespace.starts_with("openshift-") || annotations.contains_key("debug.openshift.io/source-resource");
        self.must_leave() && !self.ending() && owner_references.is_empty() && !openshifts
    }

    /// Its PersistentVolumeClaims, each as `namespace/name`.
    pub fn claims(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(format!("{}/{}", self.metadata.namespace, claim.claim_name)),
            None => volume.ephemeral.map(|_| format!("{}-{}", self.name(), volume.name)),
        })
    }
}

impl Kube {
    pub(super) async fn pods_on(&self, node: &str) -> Attempt<Vec<Pod>> {
        Ok(self.list(&format!("/api/v1/pods?fieldSelector={}", escape(&format!("spec.nodeName={node}")))).await?.items)
    }

    pub(super) async fn pods_in(&self, namespace: &str) -> Attempt<Vec<Pod>> {
        Ok(self.list(&format!("/api/v1/namespaces/{namespace}/pods")).await?.items)
    }
}
