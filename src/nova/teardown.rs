//! `down nova`: hosts out of Nova, the endpoint out of Keystone, then every object. The databases stay.

use futures::FutureExt;
use serde_json::{Value, json};

use super::catalog::Catalog;
use super::objects::{OURS, POOL, is_ours};
use super::survey::{self, is_compute, is_retired};
use super::{Change, Nova, Standing};
use crate::engine::events::Verb;
use crate::error::{Error, Result};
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

/// The nodes that have, or have had, a DaemonSet of ours.
fn hosts(live: &[Object], nodes: &[Node]) -> Vec<String> {
    let pools = live.iter().filter(|object| is_compute(object)).filter_map(|object| object.label(POOL));
    let roles: Vec<String> = pools.map(|pool| format!("node-role.kubernetes.io/{pool}")).collect();
    let hosts = nodes.iter().filter(|node| roles.iter().any(|role| node.metadata.labels.contains_key(role)));
    hosts.map(|node| node.name().to_owned()).collect()
}

impl Nova {
    /// Changes nothing.
    pub async fn plan_down(&self) -> Result<Vec<Change>> {
        let (live, nodes) = futures::try_join!(self.kube.labelled(OURS), self.kube.list::<Node>(NODES))?;
        let hosts = hosts(&live, &nodes.items);
        let mut changes: Vec<Change> =
            hosts.iter().map(|host| Change::new(Verb::Delete, "compute-host", host, "")).collect();
        if self.settings.control_plane.is_some() && !live.is_empty() {
            let api = self.api(&survey::inputs(&self.kube, &self.settings).await?).await?;
            changes.extend(Catalog::read(&api, &self.settings).await?.edits(None)?.changes());
        }
        changes.extend(live.iter().map(|object| Change::new(Verb::Delete, object.kind.noun, object.name(), "")));
        Ok(changes)
    }

    /// For a cluster whose API does not answer: whether Nova's own cloud knows anything of it.
    pub async fn is_known_to_its_cloud(&self) -> Result<bool> {
        let api = self.api(&survey::inputs(&self.kube, &self.settings).await?).await?;
        match &self.settings.control_plane {
            Some(plane) => Ok(Catalog::read(&api, &self.settings).await?.lists(plane)),
            None => Ok(api
                .hosts()
                .await?
                .iter()
                .any(|record| record.host.starts_with(&format!("{}-", self.settings.infra_id)))),
        }
    }

    /// Refuses while a host has a guest that cannot move, unless the guests are to be `abandoned`.
    pub async fn down(&self, abandoned: bool) -> Result<()> {
        let (live, nodes) = futures::try_join!(self.kube.labelled(OURS), self.kube.list::<Node>(NODES))?;
        let hosts = hosts(&live, &nodes.items);
        if !live.is_empty() {
            match self.leave_cloud(&hosts, abandoned).await {
                Err(error) if abandoned && self.stop.reason().is_none() => {
                    error.problems.into_iter().for_each(|it| self.events.warn(it))
                }
                outcome => outcome.map_err(|error| error.hint("`--abandon-guests` goes on without asking Nova"))?,
            }
        }
        self.remove_all(&live).await.map_err(Error::after_changes)
    }

    async fn leave_cloud(&self, hosts: &[String], abandoned: bool) -> Result<()> {
        let api = self.api(&survey::inputs(&self.kube, &self.settings).await?).await?;
        if !hosts.is_empty() && !abandoned {
            self.retire_with(&api, hosts).await?;
        }
        if self.settings.control_plane.is_some() {
            self.register(&api, None).await.map_err(Error::after_changes)?;
        }
        Ok(())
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
