//! Nova's namespace, which its user may have made or may share.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::objects::{self, ACCOUNTS, is_ours};
use super::{Nova, Standing, change};
use crate::base::error::{Error, Result};
use crate::base::events::{Task, Verb};
use crate::clients::kubernetes::{Effect, KubeError, Object, some_of, text};

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
const AT_ONCE: usize = 8;
/// The service accounts that OpenShift puts into every namespace.
const STOCK_ACCOUNTS: [&str; 3] = ["default", "builder", "deployer"];

/// Whoever set a stricter level meant to keep privileged pods out.
pub fn refuse_loosening(wanted: &Object, live: &Object) -> Option<Error> {
    let (needed, level) = (wanted.label(ENFORCE)?, live.label(ENFORCE)?);
    let name = live.name();
    (level != needed).then(|| {
        Error::refused(format!(
            "nova.namespace: {name} has the label {ENFORCE}={level}, and Nova's hosts need {needed}"
        ))
        .hint(format!("name another namespace, or run `oc label --overwrite namespace {name} {ENFORCE}={needed}`"))
    })
}

/// The user's namespace gets the labels that the pods need and that it has no other value for, but not those
/// that would make it ours.
pub fn borrow(wanted: &mut Object, live: &Object) {
    objects::disown(&mut wanted.value);
    if let Some(Value::Object(labels)) = wanted.value.pointer_mut("/metadata/labels") {
        labels.retain(|label, value| label == ENFORCE || live.label(label).is_none_or(|theirs| *value == theirs));
    }
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
    verbs: Option<Vec<String>>,
}

impl Resource {
    /// What cannot be deleted, such as a pod's metrics, is only a view.
    fn goes_with_its_namespace(&self) -> bool {
        let allows = |verb: &str| self.verbs.iter().flatten().any(|allowed| allowed == verb);
        self.namespaced && !self.name.contains('/') && allows("list") && allows("delete")
    }
}

/// What Kubernetes and OpenShift put into a namespace by themselves.
fn is_furniture(kind: &str, object: &Value) -> bool {
    let name = text(object, "/metadata/name").unwrap_or_default();
    let of_account = |infix: &str| {
        name.rsplit_once(infix).is_some_and(|(account, random)| {
            random.len() == 5 && (STOCK_ACCOUNTS.contains(&account) || ACCOUNTS.contains(&account))
        })
    };
    match (kind, text(object, "/type")) {
        ("Event", _) => true,
        ("ConfigMap", _) => ["kube-root-ca.crt", "openshift-service-ca.crt"].contains(&name),
        ("ServiceAccount", _) => STOCK_ACCOUNTS.contains(&name),
        ("RoleBinding", _) => ["system:image-pullers", "system:image-builders", "system:deployers"].contains(&name),
        ("Secret", Some("kubernetes.io/service-account-token")) => of_account("-token-"),
        ("Secret", Some("kubernetes.io/dockercfg")) => of_account("-dockercfg-"),
        ("ClusterServiceVersion", _) => object.pointer("/metadata/labels/olm.copiedFrom").is_some(),
        _ => false,
    }
}

/// Ours, or made from one of ours by a controller. Our labels on any other kind were copied there by hand.
fn comes_from_us(kind: &str, object: &Value) -> bool {
    let applied = Object::new(json!({"kind": kind})).is_some();
    is_ours(object) && (applied || kind == "Endpoints" || object.pointer("/metadata/ownerReferences/0").is_some())
}

/// What `down nova` does with the namespace.
enum Fate {
    Goes(Object),
    /// The object is the namespace without any field: applying it gives up our labels.
    Stays(Object, String),
}

impl Nova {
    async fn fate(&self) -> Result<Option<Fate>> {
        let bare = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.settings.namespace}});
        let Some(bare) = Object::new(bare) else { return Ok(None) };
        let Some(value) = self.kube.get(&bare.path()).await? else { return Ok(None) };
        if !is_ours(&value) {
            let labelled = self.kube.effect(&bare, Some(&value)).await? != Effect::Nothing;
            return Ok(labelled.then(|| Fate::Stays(bare, "stays, since upi did not make it".into())));
        }
        let foreign = self.belongings().await.map_err(|error| {
            let doubt = format!("cannot tell whether namespace {} holds anything of yours", bare.name());
            error.context(doubt).hint("once that API answers, `upi down nova` finishes the removal")
        })?;
        Ok(Some(if foreign.is_empty() {
            Fate::Goes(Object { value, ..bare })
        } else {
            Fate::Stays(bare, format!("stays, since it holds {}", some_of(&foreign)))
        }))
    }

    /// The rest of Nova can be removed while an API that would show the namespace's content is away.
    pub(super) async fn plan_namespace(&self) -> Option<Task> {
        let (verb, detail) = match self.fate().await.transpose()? {
            Ok(Fate::Goes(_)) => (Verb::Delete, String::new()),
            Ok(Fate::Stays(_, why)) => (Verb::Update, why),
            Err(_) => (Verb::Delete, "if it proves to hold nothing of yours".into()),
        };
        Some(change(verb, "namespace", &self.settings.namespace, &detail))
    }

    pub(super) async fn leave_namespace(&self) -> Result<()> {
        match self.fate().await? {
            None => Ok(()),
            Some(Fate::Goes(live)) => {
                self.remove(&live).await?;
                let gone = async || {
                    Ok(Standing::unless(self.kube.get(&live.path()).await?.map(|_| "it is being emptied".into())))
                };
                self.wait("namespace", live.name(), gone).await
            }
            Some(Fate::Stays(bare, why)) => {
                self.events.note(format!("namespace {} {why}", bare.name()));
                let progress = self.begin(Verb::Update, "namespace", bare.name());
                progress.end(self.kube.apply(&bare).await.map(drop).map_err(Error::from))
            }
        }
    }

    /// Everything of anyone else's that would go with the namespace, as `resource/name`.
    async fn belongings(&self) -> Result<Vec<String>> {
        let of_resource = async |(root, resource): (String, Resource)| {
            let path = format!("{root}/namespaces/{}/{}", self.settings.namespace, resource.name);
            let all = match self.kube.list::<Value>(&path).await {
                Err(KubeError { status: Some(404), .. }) => Vec::new(),
                listed => listed.map_err(|kube_error| Error::from(kube_error).context(&resource.name))?.items,
            };
            let foreign =
                all.iter().filter(|it| !comes_from_us(&resource.kind, it) && !is_furniture(&resource.kind, it));
            let names =
                foreign.map(|it| format!("{}/{}", resource.name, text(it, "/metadata/name").unwrap_or_default()));
            Ok::<_, Error>(Vec::from_iter(names))
        };
        let lists = Vec::from_iter(self.namespaced_resources().await?.into_iter().map(of_resource));
        futures::stream::iter(lists).buffered(AT_ONCE).try_concat().await
    }

    /// Each with the root of one version that serves it. A group's preferred version may lack some.
    async fn namespaced_resources(&self) -> Result<Vec<(String, Resource)>> {
        let groups = self.discovered::<Value>("/apis", "groups").await?;
        let versions = groups.iter().filter_map(|group| group["versions"].as_array()).flatten();
        let roots = versions.filter_map(|version| Some(format!("/apis/{}", text(version, "/groupVersion")?)));
        let of_root = async |root: String| {
            let resources = self.discovered::<Resource>(&root, "resources").await?;
            Ok::<_, Error>(Vec::from_iter(resources.into_iter().map(|resource| (root.clone(), resource))))
        };
        let lists = Vec::from_iter(roots.chain(["/api/v1".to_owned()]).map(of_root));
        let all = futures::stream::iter(lists).buffered(AT_ONCE).try_concat().await?;
        let mut once = BTreeMap::new();
        for (root, resource) in all.into_iter().filter(|(_, resource)| resource.goes_with_its_namespace()) {
            let group = root.rsplit_once('/').map(|(group, _)| group.to_owned());
            once.entry((group, resource.name.clone())).or_insert((root, resource));
        }
        Ok(once.into_values().collect())
    }

    async fn discovered<T: serde::de::DeserializeOwned>(&self, path: &str, key: &str) -> Result<Vec<T>> {
        let document = self.kube.get(path).await.map_err(|kube_error| Error::from(kube_error).context(path))?;
        let list = document.and_then(|document| Option::<Vec<T>>::deserialize(document.get(key)?).ok());
        list.map(Option::unwrap_or_default).ok_or_else(|| Error::failed(format!("{path} lists no {key}")))
    }
}
