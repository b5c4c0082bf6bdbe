//! Nodes: how they stand, and how `upi` keeps pods off them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::client::{Attempt, Kube, KubeError, escape};
use super::objects::{Conditions, Metadata};
use crate::base::error::Result;

pub const NODES: &str = "/api/v1/nodes";
/// Both an annotation and a taint.
const HOLD: &str = "upi/hold";
/// Present when the cordon is ours, and so ours to lift.
const CORDONED: &str = "upi/cordoned";
/// The same for the cordon of `upi stop`, which only `upi start` lifts.
const STOPPED: &str = "upi/stopped";
/// A kubelet registers with this taint, and only the cloud controller lifts it.
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const MOST_CONFLICTS: usize = 20;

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
    addresses: Vec<Value>,
    node_info: NodeInfo,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    /// On a virtual machine, Nova's ID of it.
    #[serde(rename = "systemUUID")]
    system_uuid: String,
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

/// The server's name in a Node's. Without the OpenStack platform that is the host name, which may carry a domain.
pub fn machine_of(node: &str) -> &str {
    node.split_once('.').map_or(node, |(machine, _)| machine)
}

impl NodeState {
    pub fn machine(&self) -> &str {
        machine_of(&self.name)
    }
}

impl Node {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn machine(&self) -> &str {
        machine_of(self.name())
    }

    pub fn ready(&self) -> bool {
        self.status.conditions.is_true("Ready")
    }

    pub fn initialized(&self) -> bool {
        !self.spec.taints.iter().flatten().any(|taint| field(taint, "key") == UNINITIALIZED)
    }

    /// Ready alone does not say that it can take pods.
    pub fn usable(&self) -> bool {
        self.ready() && self.initialized()
    }

    /// Its kubelet has stopped reporting.
    pub fn silent(&self) -> bool {
        !self.ready() && !self.status.conditions.is_false("Ready")
    }

    pub fn hold(&self) -> Option<Hold> {
        self.metadata.annotations.get(HOLD).map(|hold| if hold == "test" { Hold::Test } else { Hold::Drain })
    }

    /// Sets or lifts our hold. Someone else's cordon stays.
    ///
    /// The hold is a taint, because the machine-config operator lifts any cordon at a node's first start and after
    /// each update, and updates no node that is cordoned. A drain also cordons, as operators expect of one.
    pub fn set_hold(&mut self, hold: Option<Hold>) {
        let word = hold.map(|hold| if hold == Hold::Test { "test" } else { "drain" });
        self.annotate(HOLD, word);
        self.set_taint(HOLD, "NoSchedule", word);
        if self.metadata.annotations.contains_key(CORDONED) || !self.spec.unschedulable {
            self.spec.unschedulable = hold == Some(Hold::Drain);
            self.annotate(CORDONED, self.spec.unschedulable.then_some("true"));
        }
    }

    /// Cordons it for a stop, or lifts that. Someone else's cordon stays.
    pub fn set_stopped(&mut self, stopped: bool) {
        if self.metadata.annotations.contains_key(STOPPED) || !self.spec.unschedulable {
            self.spec.unschedulable = stopped;
            self.annotate(STOPPED, stopped.then_some("true"));
        }
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.status.addresses.iter().any(|own| field(own, "address").parse() == Ok(address))
    }

    pub(super) fn annotate(&mut self, key: &str, value: Option<&str>) {
        match value {
            Some(value) => self.metadata.annotations.insert(key.to_owned(), value.to_owned()),
            None => self.metadata.annotations.remove(key),
        };
    }

    /// Also true before the cloud provider has said whose it is.
    pub fn may_belong_to(&self, server_id: &str) -> bool {
        self.spec.provider_id.is_empty() || self.spec.provider_id.rsplit('/').next() == Some(server_id)
    }

    /// Without a cloud controller there is no provider ID, and the firmware's has to do.
    pub fn is_known_to_be(&self, server_id: &str) -> bool {
        match self.spec.provider_id.is_empty() {
            true => self.status.node_info.system_uuid.eq_ignore_ascii_case(server_id),
            false => self.may_belong_to(server_id),
        }
    }

    /// Whether an earlier server of the same name registered it. On bare metal the firmware's ID is not Nova's, so that
    /// alone does not tell.
    pub fn is_left_from_before(&self, server_id: &str, server_created: Option<Timestamp>) -> bool {
        let is_older =
            self.metadata.creation_timestamp.zip(server_created).is_some_and(|(node, server)| node <= server);
        !self.may_belong_to(server_id) || (is_older && !self.is_known_to_be(server_id))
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

    /// The patch that does what `edit` does, unless that is nothing. It applies only to this version of the Node,
    /// because it replaces the taints whole.
    pub(super) fn patch_for(&self, edit: impl FnOnce(&mut Node)) -> Option<Value> {
        let mut after = self.clone();
        edit(&mut after);
        let labels = differences(&self.metadata.labels, &after.metadata.labels);
        let annotations = differences(&self.metadata.annotations, &after.metadata.annotations);
        let mut spec = Map::new();
        let taints = after.spec.taints.unwrap_or_default();
        if taints != self.spec.taints.as_deref().unwrap_or_default() {
            spec.insert("taints".into(), taints.into());
        }
        if after.spec.unschedulable != self.spec.unschedulable {
            spec.insert("unschedulable".into(), after.spec.unschedulable.into());
        }
        let version = &self.metadata.resource_version;
        [&labels, &annotations, &spec].iter().any(|part| !part.is_empty()).then(
            || json!({"metadata": {"resourceVersion": version, "labels": labels, "annotations": annotations}, "spec": spec}),
        )
    }
}

/// As a merge patch, in which null removes a key.
fn differences(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Map<String, Value> {
    let changed = before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key));
    changed.map(|key| (key.clone(), json!(after.get(key)))).collect()
}

pub(super) fn field<'a>(taint: &'a Value, name: &str) -> &'a str {
    taint.get(name).and_then(Value::as_str).unwrap_or_default()
}

fn path_of(node: &str) -> String {
    format!("{NODES}/{}", escape(node))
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
        self.get_as(&path_of(name)).await
    }

    pub async fn set_hold(&self, name: &str, hold: Option<Hold>) -> Result<()> {
        self.edit_node(name, |node| node.set_hold(hold)).await
    }

    /// Reads the Node again whenever someone else has written first. An absent one needs no edit.
    pub async fn edit_node(&self, name: &str, edit: impl Fn(&mut Node)) -> Result<()> {
        let edit = &edit;
        let attempt = || async move {
            let mut conflicts = 0;
            loop {
                let Some(patch) = self.node(name).await?.and_then(|node| node.patch_for(edit)) else { return Ok(()) };
                match self.patch_node(name, &patch).await {
                    Err(KubeError { status: Some(404 | 409), .. }) if conflicts < MOST_CONFLICTS => conflicts += 1,
                    outcome => return outcome,
                }
            }
        };
        self.insist(attempt).await
    }

    pub async fn delete_node(&self, name: &str) -> Result<()> {
        self.delete(&path_of(name)).await
    }

    pub async fn patch_node(&self, name: &str, patch: &Value) -> Attempt<()> {
        self.patch(&path_of(name), patch).await
    }
}
