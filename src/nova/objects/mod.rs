//! Every Kubernetes object of the `nova` step, as a pure function of the settings and the Nodes.

mod control_plane;
pub mod guards;
mod hosts;
pub mod isolation;
mod jobs;
mod pod;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::inputs::Inputs;
use super::keys::{self, Generated};
use super::settings::Settings;
use super::survey::has_role;
use crate::base::error::Result;
use crate::clients::kubernetes::Node;

/// Selects the objects that are ours.
pub const OURS: &str = "app.kubernetes.io/managed-by=upi,app.kubernetes.io/part-of=nova";
pub const NAME: &str = "app.kubernetes.io/name";
pub const INSTANCE: &str = "app.kubernetes.io/instance";
/// On the objects of one pool of hosts.
pub const POOL: &str = "nova.upi/pool";
pub const CELL: &str = "nova.upi/cell";
/// On a Node that has been emptied: no DaemonSet of ours runs there.
pub const RETIRED: &str = "nova.upi/retired";
/// On a pod template: changes with the pod's files, and so rolls it.
pub const CONFIG: &str = "nova.upi/config";
/// On the control plane's pod templates. Its services pick their RPC version when they start, by the
/// oldest host, so they restart once more after the hosts have got a new image.
pub const HOST_IMAGES: &str = "nova.upi/host-images";

const HOST_ACCOUNT: &str = "nova";
const CONTROL_ACCOUNT: &str = "nova-control-plane";
pub const ACCOUNTS: [&str; 2] = [HOST_ACCOUNT, CONTROL_ACCOUNT];

/// In the order of Nova's upgrade guide. Each is ready before the next is applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Access,
    Schema,
    Cells,
    UpgradeCheck,
    Conductors,
    Services,
    Api,
    Isolation,
    HostDaemons,
    Guards,
    Compute,
    Discovery,
    DataMigrations,
}

#[derive(Debug, Clone)]
pub struct Rendered {
    pub stage: Stage,
    pub object: Value,
}

pub fn render(settings: &Settings, inputs: &Inputs, generated: &Generated, nodes: &[Node]) -> Result<Vec<Rendered>> {
    inputs.check(settings)?;
    let mut out = Renderer { settings, inputs, generated, objects: Vec::new() };
    out.access();
    if let Some(plane) = &settings.control_plane {
        jobs::render(&mut out, plane)?;
        control_plane::render(&mut out, plane)?;
    }
    let mut guarded = BTreeSet::new();
    for pool in &settings.pools {
        isolation::render(&mut out, pool);
        hosts::render(&mut out, pool)?;
        // A surplus or surge node has guests like any other.
        let present = nodes.iter().filter(|node| has_role(node, &pool.name)).map(Node::name);
        let named = |host: &str| settings.pools.iter().any(|pool| pool.hosts.iter().any(|it| it == host));
        let hosts = pool.hosts.iter().map(String::as_str).chain(present.filter(|host| !named(host)));
        hosts.filter(|host| guarded.insert(*host)).for_each(|host| guards::render(&mut out, pool, host));
    }
    if !settings.pools.is_empty() {
        guards::budget(&mut out);
    }
    out.objects.sort_by_key(|rendered| rendered.stage);
    Ok(out.objects)
}

fn our_labels() -> impl Iterator<Item = (&'static str, &'static str)> {
    OURS.split(',').filter_map(|label| label.split_once('='))
}

pub fn is_ours(object: &Value) -> bool {
    our_labels().all(|(key, value)| object["metadata"]["labels"][key] == value)
}

pub fn disown(object: &mut Value) {
    if let Some(Value::Object(labels)) = object.pointer_mut("/metadata/labels") {
        labels.retain(|label, _| our_labels().all(|(key, _)| key != label));
    }
}

/// An object with our labels. Without a namespace it belongs to the whole cluster.
pub fn labelled(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, body: Value) -> Value {
    let labels: Value = our_labels().collect();
    let mut metadata = json!({"name": name});
    if let Some(namespace) = namespace {
        merge(&mut metadata, json!({"namespace": namespace}));
    }
    merge(&mut metadata, json!({"labels": labels}));
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    merge(&mut object, body);
    object
}

/// Maps merge key by key, lists are joined, and anything else is replaced.
pub fn merge(base: &mut Value, addition: Value) {
    match (base, addition) {
        (Value::Object(base), Value::Object(addition)) => {
            addition.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(base), Value::Array(addition)) => base.extend(addition),
        (base, addition) => *base = addition,
    }
}

struct Renderer<'a> {
    settings: &'a Settings,
    inputs: &'a Inputs,
    generated: &'a Generated,
    objects: Vec<Rendered>,
}

impl Renderer<'_> {
    fn add(&mut self, stage: Stage, api_version: &str, kind: &str, name: &str, body: Value) {
        let object = labelled(api_version, kind, Some(&self.settings.namespace), name, body);
        self.objects.push(Rendered { stage, object });
    }

    fn add_global(&mut self, stage: Stage, api_version: &str, kind: &str, name: &str, body: Value) {
        self.objects.push(Rendered { stage, object: labelled(api_version, kind, None, name, body) });
    }

    fn access(&mut self) {
        let settings = self.settings;
        let mut labels = json!({});
        if !settings.pools.is_empty() {
            let modes =
                ["enforce", "audit", "warn"].map(|mode| (format!("pod-security.kubernetes.io/{mode}"), "privileged"));
            labels =
                modes.into_iter().chain([("security.openshift.io/scc.podSecurityLabelSync".into(), "false")]).collect();
        }
        self.add_global(Stage::Access, "v1", "Namespace", &settings.namespace, json!({"metadata": {"labels": labels}}));
        self.add(Stage::Access, "v1", "Secret", keys::SECRET, pod::secret(&self.generated.0));
        if settings.control_plane.is_some() {
            self.account(CONTROL_ACCOUNT, "nonroot-v2");
        }
        if !settings.pools.is_empty() {
            self.account(HOST_ACCOUNT, "privileged");
        }
    }

    /// A service account that may use one security context constraint, and nothing else.
    fn account(&mut self, name: &str, constraint: &str) {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        self.add(Stage::Access, "v1", "ServiceAccount", name, json!({"automountServiceAccountToken": false}));
        let rule = json!({
            "apiGroups": ["security.openshift.io"], "resources": ["securitycontextconstraints"],
            "resourceNames": [constraint], "verbs": ["use"],
        });
        self.add(Stage::Access, RBAC, "Role", name, json!({"rules": [rule]}));
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": self.settings.namespace}],
        });
        self.add(Stage::Access, RBAC, "RoleBinding", name, binding);
    }
}
