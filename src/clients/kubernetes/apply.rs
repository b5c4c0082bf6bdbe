//! Server-side apply: what it would change, changing it, and finding what we applied before.

use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};

use super::client::{Attempt, Kube, KubeError, escape};
use super::objects::text;

const APPLY: &str = "application/apply-patch+yaml";

pub struct Kind {
    pub name: &'static str,
    /// As events name it.
    pub noun: &'static str,
    api_version: &'static str,
    plural: &'static str,
}

const fn kind(name: &'static str, noun: &'static str, api_version: &'static str, plural: &'static str) -> Kind {
    Kind { name, noun, api_version, plural }
}

/// Every kind that we apply, in the order of deletion: what uses another comes before it.
static KINDS: [Kind; 14] = [
    kind("Ingress", "ingress", "networking.k8s.io/v1", "ingresses"),
    kind("PodDisruptionBudget", "disruption-budget", "policy/v1", "poddisruptionbudgets"),
    kind("DaemonSet", "daemon-set", "apps/v1", "daemonsets"),
    kind("Deployment", "deployment", "apps/v1", "deployments"),
    kind("Job", "job", "batch/v1", "jobs"),
    kind("Service", "service", "v1", "services"),
    kind("MachineConfigPool", "machine-config-pool", "machineconfiguration.openshift.io/v1", "machineconfigpools"),
    kind("MachineConfig", "machine-config", "machineconfiguration.openshift.io/v1", "machineconfigs"),
    kind("ConfigMap", "config-map", "v1", "configmaps"),
    kind("Secret", "secret", "v1", "secrets"),
    kind("RoleBinding", "role-binding", "rbac.authorization.k8s.io/v1", "rolebindings"),
    kind("Role", "role", "rbac.authorization.k8s.io/v1", "roles"),
    kind("ServiceAccount", "service-account", "v1", "serviceaccounts"),
    kind("Namespace", "namespace", "v1", "namespaces"),
];

impl Kind {
    fn collection(&self, namespace: Option<&str>) -> String {
        let root = if self.api_version == "v1" { "api" } else { "apis" };
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }
}

/// An object, wanted or live, of a kind that we apply.
#[derive(Clone)]
pub struct Object {
    pub kind: &'static Kind,
    pub value: Value,
}

/// What applying an object would do to the live one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    Create,
    Update,
    /// A Job cannot be changed, only deleted and made again.
    Replace,
}

impl Object {
    pub fn new(value: Value) -> Option<Object> {
        Some(Object { kind: KINDS.iter().find(|kind| text(&value, "/kind") == Some(kind.name))?, value })
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind.name == kind
    }

    pub fn name(&self) -> &str {
        text(&self.value, "/metadata/name").unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        text(&self.value, "/metadata/namespace")
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.value.pointer("/metadata/labels")?.get(key)?.as_str()
    }

    /// Also its identity.
    pub fn path(&self) -> String {
        format!("{}/{}", self.kind.collection(self.namespace()), self.name())
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.kind.name, self.name())
    }
}

impl Kube {
    /// The objects in any namespace that have these labels, in the order of deletion.
    pub async fn labelled(&self, selector: &str) -> Attempt<Vec<Object>> {
        let of_kind = async |kind: &'static Kind| match self
            .list::<Value>(&format!("{}?labelSelector={}", kind.collection(None), escape(selector)))
            .await
        {
            Ok(listing) => Ok(listing.items.into_iter().map(|value| Object { kind, value }).collect()),
            Err(KubeError { status: Some(404), .. }) => Ok(Vec::new()),
            Err(kube_error) => Err(kube_error),
        };
        let mut lists = Vec::new();
        for kind in &KINDS {
            lists.push(of_kind(kind));
        }
        Ok(try_join_all(lists).await?.into_iter().flatten().collect())
    }

    /// Asks the server, since only it knows its defaults and which fields are ours.
    pub async fn effect(&self, wanted: &Object, live: Option<&Value>) -> Attempt<Effect> {
        let Some(live) = live else { return Ok(Effect::Create) };
        match self.send_apply(wanted, "&dryRun=All").await {
            Ok(result) if substance(&result) == substance(live) => Ok(Effect::Nothing),
            Ok(_) => Ok(Effect::Update),
            Err(KubeError { status: Some(422), .. }) if wanted.is("Job") => Ok(Effect::Replace),
            Err(kube_error) => Err(kube_error),
        }
    }

    /// Takes over the fields that it sets, and gives up those that it set before and no longer does.
    pub async fn apply(&self, wanted: &Object) -> Attempt<Value> {
        self.send_apply(wanted, "").await
    }

    async fn send_apply(&self, wanted: &Object, options: &str) -> Attempt<Value> {
        let path = format!("{}?fieldManager=upi&force=true{options}", wanted.path());
        self.parse(&self.send_as(Method::PATCH, &path, APPLY, Some(&wanted.value)).await?)
    }

    /// Deletes this very object and what it owns, never a later one of its name.
    pub async fn remove(&self, live: &Object) -> Attempt<()> {
        let options =
            json!({"propagationPolicy": "Background", "preconditions": {"uid": text(&live.value, "/metadata/uid")}});
        match self.send(Method::DELETE, &live.path(), Some(&options)).await {
            Ok(_) | Err(KubeError { status: Some(404 | 409), .. }) => Ok(()),
            Err(kube_error) => Err(kube_error),
        }
    }
}

/// Without the server's bookkeeping, and without the kind, which a list's items lack.
fn substance(object: &Value) -> Vec<(&str, &Value)> {
    let fields = object.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
    let mut kept: Vec<_> =
        fields.filter(|(key, _)| !["apiVersion", "kind", "metadata", "status"].contains(key)).collect();
    kept.extend(
        ["/metadata/labels", "/metadata/annotations"].into_iter().filter_map(|at| Some((at, object.pointer(at)?))),
    );
    kept.sort_by_key(|(key, _)| *key);
    kept
}
