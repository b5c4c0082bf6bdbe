//! `down nova`: hosts out of Nova, the endpoint out of Keystone, then every object. The databases stay.

use futures::FutureExt;
use serde_json::{Value, json};

use super::api::Api;
use super::catalog::Catalog;
use super::objects::{OURS, POOL, is_ours};
use super::survey::{self, is_compute, is_retired, serves};
use super::{Change, Nova, Standing};
use crate::engine::events::{Events, Verb};
use crate::error::{Class, Error, Problem, Result};
use crate::kubernetes::{NODES, Node, Object, some_of, text};

/// The kinds in which a user keeps data, secrets or services.
const BELONGINGS: [(&str, &str); 10] = [
    ("api/v1", "persistentvolumeclaims"),
    ("api/v1", "secrets"),
    ("api/v1", "configmaps"),
    ("api/v1", "services"),
    ("api/v1", "pods"),
    ("apis/apps/v1", "deployments"),
    ("apis/apps/v1", "statefulsets"),
    ("apis/apps/v1", "daemonsets"),
    ("apis/batch/v1", "jobs"),
    ("apis/batch/v1", "cronjobs"),
];

/// What Kubernetes and OpenShift put into every namespace.
fn is_furniture(object: &Value) -> bool {
    matches!(text(object, "/metadata/name"), Some("kube-root-ca.crt" | "openshift-service-ca.crt"))
        || matches!(text(object, "/type"), Some("kubernetes.io/service-account-token" | "kubernetes.io/dockercfg"))
}

fn has_host(live: &[Object], nodes: &[Node]) -> bool {
    let mut pools = live.iter().filter(|object| is_compute(object)).filter_map(|object| object.label(POOL));
    pools.any(|pool| nodes.iter().any(|node| serves(node, pool)))
}

/// How far a removal goes.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    /// Without this Nova only leaves its cloud, since its hosts are about to be deleted.
    pub objects: bool,
    pub abandon_guests: bool,
}

impl Extent {
    /// A failure to look after the guests ends the removal, unless they are abandoned.
    pub fn excuse<T>(self, outcome: Result<T>, events: &Events) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.class == Class::Stopped => Err(error),
            Err(error) if self.abandon_guests => {
                error.problems.into_iter().for_each(|problem| events.warn(Problem::new(problem.message)));
                Ok(None)
            }
            Err(mut error) => {
                let stop = Problem::new("Nova's guests may be lost, so the removal stops here");
                error.problems.push(stop.hint("`upi down --abandon-guests` goes on regardless"));
                Err(error)
            }
        }
    }
}

/// What Nova's own cloud knows of this cluster.
struct Ties {
    api: Api,
    hosts: Vec<String>,
    endpoints: Vec<Change>,
}

impl Nova {
    /// Changes nothing.
    pub async fn plan_down(&self, extent: Extent) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        if let Some(Ties { hosts, endpoints, .. }) = extent.excuse(self.ties(extent).await, &self.events)?.flatten() {
            changes.extend(hosts.iter().map(|host| Change::new(Verb::Delete, "compute-host", host, "")));
            changes.extend(endpoints);
        }
        if extent.objects {
            let live = self.kube.labelled(OURS).await?;
            changes.extend(live.iter().map(|object| Change::new(Verb::Delete, object.kind.noun, object.name(), "")));
        }
        Ok(changes)
    }

    /// Refuses while a host has a guest that cannot move.
    pub async fn down(&self, extent: Extent) -> Result<()> {
        if let Some(Ties { api, hosts, .. }) = extent.excuse(self.ties(extent).await, &self.events)?.flatten() {
            if !hosts.is_empty() {
                extent.excuse(self.retire_with(&api, &hosts).await, &self.events)?;
            }
            if self.settings.control_plane.is_some() {
                extent.excuse(self.register(&api, None).await.map_err(Error::after_changes), &self.events)?;
            }
        }
        if extent.objects {
            self.remove_all(&self.kube.labelled(OURS).await?).await.map_err(Error::after_changes)?;
        }
        Ok(())
    }

    /// `None` if the step has never run. Does without a cluster that no longer answers, where it can.
    async fn ties(&self, extent: Extent) -> Result<Option<Ties>> {
        let look = async { futures::try_join!(self.kube.labelled(OURS), self.kube.list::<Node>(NODES)) };
        let cluster = self.stop.or_abandon(look).await?;
        if cluster.as_ref().is_ok_and(|(live, _)| live.is_empty()) {
            return Ok(None);
        }
        let api = self.api(&survey::inputs(&self.kube, &self.settings).await?).await?;
        let (mut endpoints, mut answers) = (Vec::new(), true);
        if let Some(plane) = &self.settings.control_plane {
            let catalog = Catalog::read(&api, &self.settings).await?;
            // The endpoint is registered before the first host runs, and removed after the last has left.
            answers = catalog.lists(plane) || cluster.as_ref().is_ok_and(|(live, nodes)| has_host(live, &nodes.items));
            answers &= cluster.as_ref().map_or(true, |(live, _)| live.iter().any(is_compute));
            endpoints = catalog.edits(None)?.changes();
        }
        let records = match if answers { api.hosts().await } else { Ok(Vec::new()) } {
            // The endpoint can still be removed.
            Err(error) if extent.abandon_guests => extent.excuse(Err(error), &self.events)?.unwrap_or_default(),
            records => records?,
        };
        let prefix = format!("{}-", self.settings.infra_id);
        let hosts = records.into_iter().map(|record| record.host).filter(|host| host.starts_with(&prefix)).collect();
        Ok(Some(Ties { api, hosts, endpoints }))
    }

    async fn remove_all(&self, live: &[Object]) -> Result<()> {
        for object in live.iter().filter(|object| !object.is("Namespace")) {
            self.remove(object).await?;
        }
        let stopped = async || {
            let left = self.pods(OURS).await?.len();
            Ok(Standing::unless((left > 0).then(|| format!("{left} pods are stopping"))))
        };
        self.wait("pod", "nova", &|| stopped().boxed()).await?;
        for node in self.kube.list::<Node>(NODES).await?.items.iter().filter(|node| is_retired(node)) {
            self.mark_retired(node.name(), false).await?;
        }
        let bare = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.settings.namespace}});
        let Some(bare) = Object::new(bare) else { return Ok(()) };
        let Some(value) = self.kube.get(&bare.path()).await? else { return Ok(()) };
        if is_ours(&value) {
            let foreign = self.belongings().await?;
            if foreign.is_empty() {
                self.remove(&Object { value, ..bare }).await?;
                let gone = async || {
                    Ok(Standing::unless(self.kube.get(&bare.path()).await?.map(|_| "it is being emptied".into())))
                };
                return self.wait("namespace", bare.name(), &|| gone().boxed()).await;
            }
            self.events.note(format!("namespace {} stays, since it holds {}", bare.name(), some_of(&foreign)));
        }
        // Applying no field gives up our labels.
        self.kube.apply(&bare).await?;
        Ok(())
    }

    async fn belongings(&self) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for (api, plural) in BELONGINGS {
            let all = self
                .kube
                .list::<Value>(&format!("/{api}/namespaces/{}/{plural}", self.settings.namespace))
                .await?
                .items;
            let foreign = all.iter().filter(|object| !is_ours(object) && !is_furniture(object));
            found.extend(foreign.filter_map(|object| Some(format!("{plural}/{}", text(object, "/metadata/name")?))));
        }
        Ok(found)
    }

    pub(super) async fn remove(&self, live: &Object) -> Result<()> {
        self.stop.check()?;
        if live.is("MachineConfigPool") {
            self.hand_back_nodes(live).await?;
        }
        self.begin(Verb::Delete, live.kind.noun, live.name()).end(self.kube.remove(live).await.map_err(Error::from))
    }

    /// A node whose pool vanishes under it is left degraded, so each returns to the pool `worker` first.
    async fn hand_back_nodes(&self, pool: &Object) -> Result<()> {
        let nobody = json!({"spec": {"nodeSelector": {"matchLabels": {"nova.upi/selects-no-node": ""}}}});
        self.kube.patch(&pool.path(), &nobody).await?;
        let prefix = format!("rendered-{}-", pool.name());
        let look = async || {
            let nodes = self.kube.list::<Node>(NODES).await?.items;
            let config =
                |node: &Node| node.metadata.annotations.get("machineconfiguration.openshift.io/currentConfig").cloned();
            // What follows the prefix is a digest, unless the config is that of a pool with a longer name.
            let ours = |config: String| config.strip_prefix(&prefix).is_some_and(|rest| !rest.contains('-'));
            let left: Vec<&str> = nodes.iter().filter(|node| config(node).is_some_and(ours)).map(Node::name).collect();
            Ok(Standing::unless((!left.is_empty()).then(|| format!("rebooting as plain workers: {}", some_of(&left)))))
        };
        self.wait(pool.kind.noun, pool.name(), &|| look().boxed()).await
    }
}
