//! One look at the cluster: what is wanted, what is there, and what may not be changed.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::inputs::{Data, Inputs};
use super::keys::{self, Generated};
use super::objects::{self, CELL, NAME, OURS, POOL, RETIRED, Stage};
use super::schema::{self, History};
use super::settings::Settings;
use super::{Nova, namespace, readiness};
use crate::base::error::{Error, Result};
use crate::clients::kubernetes::{Effect, Kube, NODES, Node, Object, some_of};

pub struct Observed {
    pub inputs: Inputs,
    /// All that the pods are given, and may quote.
    pub secrets: Vec<String>,
    pub wanted: Vec<Wanted>,
    /// Ours, in the order of deletion.
    pub live: Vec<Object>,
    pub nodes: Vec<Node>,
}

pub struct Wanted {
    pub stage: Stage,
    pub object: Object,
    pub live: Option<Object>,
    pub effect: Effect,
}

/// The text of a ConfigMap or Secret.
fn data(object: &Value, encoded: bool) -> Data {
    let entries = object.get("data").and_then(Value::as_object).into_iter().flatten();
    let decode =
        |text: &str| if encoded { String::from_utf8(STANDARD.decode(text).ok()?).ok() } else { Some(text.into()) };
    entries.filter_map(|(key, value)| Some((key.clone(), decode(value.as_str()?)?))).collect()
}

pub async fn inputs(kube: &Kube, settings: &Settings) -> Result<Inputs> {
    let Some(existing) = &settings.existing else { return Inputs::new(settings, &Data::new(), Data::new()) };
    let namespace = &settings.namespace;
    let missing = |kind: &str, name: &str| {
        Error::refused(format!("nova.existing: namespace {namespace} has no {kind} {name}"))
            .hint("create it, then run the command again")
    };
    let config_map = kube.get(&format!("/api/v1/namespaces/{namespace}/configmaps/{}", existing.config_map)).await?;
    if config_map.is_none() && settings.keystone.url.is_none() {
        return Err(missing("ConfigMap", &existing.config_map));
    }
    let secret = kube.get(&format!("/api/v1/namespaces/{namespace}/secrets/{}", existing.secret)).await?;
    let secret = secret.ok_or_else(|| missing("Secret", &existing.secret))?;
    Inputs::new(settings, &data(&config_map.unwrap_or_default(), false), data(&secret, true))
}

impl Nova {
    pub(super) async fn survey(&self) -> Result<Observed> {
        let inputs = inputs(&self.kube, &self.settings).await?;
        let (live, nodes) = futures::try_join!(self.kube.labelled(OURS), self.kube.list::<Node>(NODES))?;
        if let Some(other) = live.iter().filter_map(Object::namespace).find(|name| *name != self.settings.namespace) {
            let message = format!("nova.namespace is {}, but Nova runs in {other}", self.settings.namespace);
            return Err(
                Error::refused(message).hint("put the old name back; to move, run `upi down nova` with it first")
            );
        }
        let generated = live.iter().find(|object| object.is("Secret") && object.name() == keys::SECRET);
        let generated = Generated::complete(generated.map(|secret| data(&secret.value, true)).unwrap_or_default())?;
        let mut comparisons = Vec::new();
        for rendered in objects::render(&self.settings, &inputs, &generated, &nodes.items)? {
            comparisons.extend(Object::new(rendered.object).map(|object| self.compare(rendered.stage, object, &live)));
        }
        let wanted = futures::stream::iter(comparisons).buffered(8).try_collect().await?;
        let mut secrets = inputs.secrets(&self.settings);
        secrets.push(generated.get(keys::METADATA).to_owned());
        Ok(Observed { inputs, secrets, wanted, live, nodes: nodes.items })
    }

    async fn compare(&self, stage: Stage, mut object: Object, ours: &[Object]) -> Result<Wanted> {
        let path = object.path();
        let mut live = ours.iter().find(|live| live.path() == path).cloned();
        if live.is_none()
            && let Some(value) = self.kube.get(&path).await?
        {
            if !object.is("Namespace") {
                let message = format!("{} exists, and upi did not make it", object.title());
                return Err(Error::refused(message).hint("delete it, or choose another namespace or pool name"));
            }
            let theirs = Object { value, ..object };
            namespace::borrow(&mut object, &theirs);
            live = Some(theirs);
        }
        let effect = match self.kube.effect(&object, live.as_ref().map(|live| &live.value)).await? {
            Effect::Nothing if live.as_ref().is_some_and(readiness::has_failed) => Effect::Replace,
            effect => effect,
        };
        Ok(Wanted { stage, object, live, effect })
    }
}

impl Observed {
    pub fn history(&self) -> History {
        History::read(self.live.iter().find(|object| object.is("ConfigMap") && object.name() == schema::RECORD))
    }

    pub fn job(&self, stage: Stage) -> Option<&Wanted> {
        self.wanted.iter().find(|wanted| wanted.stage == stage && wanted.object.is("Job"))
    }

    /// Ours and no longer wanted, in the order of deletion.
    pub fn surplus(&self) -> impl Iterator<Item = &Object> {
        let wanted: BTreeSet<String> = self.wanted.iter().map(|wanted| wanted.object.path()).collect();
        self.live.iter().filter(move |live| !wanted.contains(&live.path()) && live.name() != schema::RECORD)
    }

    /// The nodes on which the pool's DaemonSets run.
    pub fn hosts_of(&self, pool: &str) -> Vec<String> {
        self.nodes.iter().filter(|node| serves(node, pool)).map(|node| node.name().to_owned()).collect()
    }

    pub fn is_in_pool(&self, settings: &Settings, pool: &str, host: &str) -> bool {
        is_in_pool(&settings.infra_id, &self.nodes, pool, host)
    }

    /// How many of the object's nodes are dead and surplus. Waiting for them would hold up the prune that removes them.
    pub fn excused(&self, settings: &Settings, object: &Object) -> i64 {
        let (Some(pool), hosts) = (object.label(POOL), settings.hosts()) else { return 0 };
        let dead = self.nodes.iter().filter(|node| serves(node, pool) && !node.ready());
        dead.filter(|node| hosts.iter().all(|host| host != node.name())).map(|_| 1).sum()
    }

    /// The pools that run on the cluster, and that the inventory no longer gives to Nova.
    pub fn former_pools(&self) -> Vec<&str> {
        self.surplus().filter(|object| is_compute(object)).filter_map(|object| object.label(POOL)).collect()
    }

    /// Refuses the changes that would cut guests off from their records, or lift a guard of the user's.
    pub fn permit(&self, settings: &Settings) -> Result<()> {
        let rollback =
            settings.control_plane.as_ref().and_then(|plane| self.history().permit(&schema::images(plane)).err());
        let moved = self.wanted.iter().filter(|wanted| is_compute(&wanted.object)).filter_map(|wanted| {
            let (pool, live) = (wanted.object.label(POOL)?, wanted.live.as_ref()?);
            (live.label(CELL) != wanted.object.label(CELL) && !self.hosts_of(pool).is_empty()).then(|| {
                Error::refused(format!("pool {pool} would move to another cell or control plane, which a host cannot"))
                    .hint("add a new pool there, and prune this one")
            })
        });
        let namespaces = self.wanted.iter().filter(|wanted| wanted.object.is("Namespace"));
        let loosened = namespaces.filter_map(|it| namespace::refuse_loosening(&it.object, it.live.as_ref()?));
        let misplaced = settings.pools.iter().filter_map(|pool| {
            let nodes = self.nodes.iter().filter(|node| node.has_shared_nova_role(&pool.name));
            let hosts: Vec<&str> =
                nodes.map(Node::name).filter(|name| pool.hosts.iter().any(|it| it == name)).collect();
            (!hosts.is_empty()).then(|| {
                Error::refused(format!("pool {} has hosts with the role worker-osp: {}", pool.name, some_of(&hosts)))
                    .hint("set the pool's count to 0 for one `upi up --prune`, which moves their guests")
            })
        });
        Error::all(
            rollback
                .into_iter()
                .chain(super::cells::inhabited(self, settings))
                .chain(moved)
                .chain(loosened)
                .chain(misplaced),
        )
    }
}

pub fn is_compute(object: &Object) -> bool {
    object.is("DaemonSet") && object.label(NAME) == Some("nova-compute")
}

pub fn has_role(node: &Node, pool: &str) -> bool {
    node.metadata.labels.contains_key(&format!("node-role.kubernetes.io/{pool}"))
}

pub fn serves(node: &Node, pool: &str) -> bool {
    has_role(node, pool) && !is_retired(node)
}

/// Nova remembers a host whose Node has gone, or has lost its label, so `<infra ID>-<pool>-<n>` counts too.
pub fn is_in_pool(infra_id: &str, nodes: &[Node], pool: &str, host: &str) -> bool {
    let is_index = |text: &str| text.parse::<usize>().is_ok_and(|index| index.to_string() == text);
    host.strip_prefix(&format!("{infra_id}-{pool}-")).is_some_and(is_index)
        || nodes.iter().any(|node| node.name() == host && has_role(node, pool))
}

pub fn is_retired(node: &Node) -> bool {
    node.metadata.labels.contains_key(RETIRED)
}
