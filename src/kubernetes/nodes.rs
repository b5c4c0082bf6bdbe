//! Nodes: how they stand, and the labels and taints that their pool gives them.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::client::{Attempt, Kube};
use super::objects::{Conditions, Metadata};
use crate::error::Result;
use crate::inventory::Pool;

pub const NODES: &str = "/api/v1/nodes";
const HOLD: &str = "upi/hold";
/// Present when the cordon is ours, and so ours to lift.
const CORDONED: &str = "upi/cordoned";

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
    pub volumes_attached: Vec<AttachedVolume>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct AttachedVolume {
    pub name: String,
}

/// Why `upi` keeps new pods off a node. It is written on the Node, so that any later run can lift it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hold {
    Test,
    Drain,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct NodeState {
    pub name: String,
    pub ready: bool,
    pub cordoned: bool,
    pub hold: Option<Hold>,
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

    /// Its kubelet has stopped reporting.
    pub fn silent(&self) -> bool {
        !self.ready() && !self.status.conditions.is_false("Ready")
    }

    pub fn hold(&self) -> Option<Hold> {
        self.metadata.annotations.get(HOLD).map(|hold| if hold == "test" { Hold::Test } else { Hold::Drain })
    }

    /// The patch that sets or lifts our hold, if one is needed. Someone else's cordon stays.
    pub fn holding(&self, hold: Option<Hold>) -> Option<Value> {
        let ours = self.metadata.annotations.contains_key(CORDONED) || !self.spec.unschedulable;
        let cordoned = hold.is_some() || !ours;
        let annotations = json!({HOLD: hold, CORDONED: (ours && cordoned).then_some("true")});
        (hold != self.hold() || cordoned != self.spec.unschedulable)
            .then(|| json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": cordoned}}))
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
            hold: self.hold(),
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
        Ok(self.briefly(self.all_nodes()).await?.iter().map(Node::state).collect())
    }

    pub async fn all_nodes(&self) -> Attempt<Vec<Node>> {
        Ok(self.list(NODES).await?.items)
    }

    pub async fn node(&self, name: &str) -> Attempt<Option<Node>> {
        self.get_as(&format!("{NODES}/{name}")).await
    }

    /// Cordons the node, or lifts our cordon. An absent node needs neither.
    pub async fn set_hold(&self, name: &str, hold: Option<Hold>) -> Result<()> {
        let attempt = || async move {
            match self.node(name).await?.and_then(|node| node.holding(hold)) {
                Some(patch) => self.patch_node(name, &patch).await,
                None => Ok(()),
            }
        };
        self.insist(attempt).await
    }

    pub async fn delete_node(&self, name: &str) -> Result<()> {
        self.delete(&format!("{NODES}/{name}")).await
    }

    pub async fn patch_node(&self, name: &str, patch: &Value) -> Attempt<()> {
        self.patch(&format!("{NODES}/{name}"), patch).await
    }
}
