//! What exists on one node alone, and is lost with it: local volumes, and pods that nothing would start again.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::client::{Attempt, Kube};
use super::objects::Metadata;

const HOSTNAME: &str = "kubernetes.io/hostname";

type Labels = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub metadata: Metadata,
    spec: VolumeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    claim_ref: Option<Metadata>,
    local: Option<IgnoredAny>,
    host_path: Option<IgnoredAny>,
    csi: Option<Csi>,
    node_affinity: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: String,
    volume_handle: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affinity {
    required: Selector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    node_selector_terms: Vec<Term>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Requirement {
    fn allows(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|it| it == value));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "DoesNotExist" => value.is_none(),
            _ => value.is_some(),
        }
    }
}

impl Term {
    fn selects(&self, node: &str, labels: &Labels) -> bool {
        self.match_expressions.iter().all(|it| it.allows(labels.get(&it.key).map(String::as_str)))
            && self.match_fields.iter().all(|it| it.allows(Some(node)))
    }

    fn names(&self, node: &str) -> bool {
        self.match_expressions.iter().chain(&self.match_fields).any(|it| it.operator == "In" && it.allows(Some(node)))
    }
}

impl Volume {
    /// As `namespace/name`. A volume that was never claimed holds nothing.
    pub fn claim(&self) -> Option<String> {
        self.spec.claim_ref.as_ref().map(|claim| format!("{}/{}", claim.namespace, claim.name))
    }

    /// Its name in a Node's list of attached volumes.
    pub fn attached_as(&self) -> Option<String> {
        self.spec.csi.as_ref().map(|csi| format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle))
    }

    fn terms(&self) -> &[Term] {
        &self.spec.node_affinity.required.node_selector_terms
    }

    fn is_a_path(&self) -> bool {
        self.spec.local.is_some() || self.spec.host_path.is_some()
    }

    /// A driver that uses the node's own disks, as LVM's does, ties its volumes to the node's name. Others name a zone.
    fn is_tied_to(&self, node: &str, labels: &Labels) -> bool {
        self.terms().iter().any(|term| term.names(node) || (self.is_a_path() && term.selects(node, labels)))
    }
}

impl Kube {
    pub(super) async fn volumes(&self) -> Attempt<Vec<Volume>> {
        Ok(self.list("/api/v1/persistentvolumes").await?.items)
    }

    /// What would be lost with these machines, each as a phrase. A volume outlives the Node that it is tied to.
    pub async fn local_data(&self, nodes: &[String]) -> Attempt<Vec<String>> {
        let mut volumes = Vec::new();
        for volume in self.volumes().await? {
            if let Some(claim) = volume.claim() {
                volumes.push((self.places_of_untied(&volume, &claim).await?, claim, volume));
            }
        }
        let mut losses = Vec::new();
        for name in nodes {
            let mut labels = self.node(name).await?.unwrap_or_default().metadata.labels;
            labels.entry(HOSTNAME.to_owned()).or_insert_with(|| name.clone());
            for (places, claim, volume) in &volumes {
                let place = match places {
                    Some(places) if places.is_empty() => "perhaps on",
                    Some(places) if places.contains(name) => "on",
                    None if volume.is_tied_to(name, &labels) => "on",
                    _ => continue,
                };
                losses.push(format!("the local volume {} of the claim {claim}, {place} {name}", volume.metadata.name));
            }
            let pods = self.pods_on(name).await?.into_iter().filter(|pod| pod.is_irreplaceable());
            losses.extend(pods.map(|pod| format!("the pod {} on {name}, which nothing would start again", pod.name())));
        }
        Ok(losses)
    }

    /// A `hostPath` volume need not say where it is. Its data is then where its pods are, or with none, anywhere.
    async fn places_of_untied(&self, volume: &Volume, claim: &String) -> Attempt<Option<Vec<String>>> {
        let untied = volume.is_a_path() && volume.terms().is_empty();
        let Some(reference) = volume.spec.claim_ref.as_ref().filter(|_| untied) else { return Ok(None) };
        let pods = self.pods_in(&reference.namespace).await?.into_iter();
        let users = pods.filter(|pod| pod.claims().any(|it| it == *claim));
        Ok(Some(users.map(|pod| pod.spec.node_name).filter(|node| !node.is_empty()).collect()))
    }
}
