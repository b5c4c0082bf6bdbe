//! Nodes: how they stand, and the labels and taints that their pool gives them.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::client::{Attempt, Kube};
use super::objects::{Conditions, Metadata};
use crate::error::Result;
use crate::inventory::Pool;

pub const NODES: &str = "/api/v1/nodes";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub unschedulable: bool,
    /// Whole, because a patch replaces the list.
    pub taints: Option<Vec<Value>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub conditions: Conditions,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct NodeState {
    pub name: String,
    pub ready: bool,
    pub cordoned: bool,
    pub roles: Vec<String>,
    /// Why it is not Ready.
    pub reason: Option<String>,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn ready(&self) -> bool {
        self.status.conditions.is_true("Ready")
    }

    /// Also true before the cloud provider has said whose it is.
    pub fn may_belong_to(&self, server_id: &str) -> bool {
        self.spec.provider_id.is_empty() || self.spec.provider_id.rsplit('/').next() == Some(server_id)
    }

    pub fn state(&self) -> NodeState {
        let roles = self.metadata.labels.keys().filter_map(|label| label.strip_prefix("node-role.kubernetes.io/"));
        NodeState {
            name: self.metadata.name.clone(),
            ready: self.ready(),
            cordoned: self.spec.unschedulable,
            roles: roles.map(str::to_owned).collect(),
            reason: self.status.conditions.why("Ready").filter(|_| !self.ready()).map(str::to_owned),
        }
    }

    /// The patch that adds what `pool` asks for and the node lacks. It removes nothing of anyone else's.
    pub fn missing_marks(&self, pool: &Pool) -> Option<Value> {
        let labels: Map<String, Value> = (pool.labels.iter())
            .filter(|(key, value)| self.metadata.labels.get(*key) != Some(value))
            .map(|(key, value)| (key.clone(), json!(value)))
            .collect();
        let present = self.spec.taints.clone().unwrap_or_default();
        let mut taints = present.clone();
        for wanted in &pool.taints {
            let value = wanted.value.as_deref().unwrap_or_default();
            let same_slot =
                |taint: &Value| field(taint, "key") == wanted.key && field(taint, "effect") == wanted.effect;
            if !taints.iter().any(|taint| same_slot(taint) && field(taint, "value") == value) {
                taints.retain(|taint| !same_slot(taint));
                taints.push(json!({"key": wanted.key, "value": value, "effect": wanted.effect}));
            }
        }
        if taints != present {
            let metadata = json!({"labels": labels, "resourceVersion": self.metadata.resource_version});
            Some(json!({"metadata": metadata, "spec": {"taints": taints}}))
        } else {
            (!labels.is_empty()).then(|| json!({"metadata": {"labels": labels}}))
        }
    }
}

fn field<'a>(taint: &'a Value, name: &str) -> &'a str {
    taint.get(name).and_then(Value::as_str).unwrap_or_default()
}

impl Kube {
    /// One attempt with a short deadline.
    pub async fn nodes(&self) -> Result<Vec<NodeState>> {
        Ok(self.briefly(self.list::<Node>(NODES)).await?.items.iter().map(Node::state).collect())
    }

    pub async fn patch_node(&self, name: &str, patch: &Value) -> Attempt<()> {
        self.patch(&format!("{NODES}/{name}"), patch).await
    }
}
