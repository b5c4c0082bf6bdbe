//! `down nova`: hosts out of Nova, the endpoint out of Keystone, then every object. The databases stay.

use super::api::Api;
use super::catalog::Catalog;
use super::objects::{OURS, POOL};
use super::survey::{self, is_compute, is_in_pool, is_retired, serves};
use super::{Nova, Standing, change};
use crate::base::error::{Class, Error, Problem, Result};
use crate::base::events::{Events, Task, Verb};
use crate::clients::kubernetes::{NODES, Node, Object};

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
    endpoints: Vec<Task>,
}

impl Nova {
    /// A removal also asks about the hosts of these pools, which a silent cluster could not name.
    pub fn with_pools(self, former: impl IntoIterator<Item = String>) -> Self {
        Self { former_pools: former.into_iter().collect(), ..self }
    }

    /// Changes nothing.
    pub async fn plan_down(&self, extent: Extent) -> Result<Vec<Task>> {
        let mut changes = Vec::new();
        if let Some(Ties { hosts, endpoints, .. }) = extent.excuse(self.ties(extent).await, &self.events)?.flatten() {
            changes.extend(hosts.iter().map(|host| change(Verb::Delete, "compute-host", host, "")));
            changes.extend(endpoints);
        }
        if extent.objects {
            let live = self.kube.labelled(OURS).await?;
            let inside = live.iter().filter(|object| !object.is("Namespace"));
            changes.extend(inside.map(|object| change(Verb::Delete, object.kind.noun, object.name(), "")));
            let nodes = self.kube.all_nodes().await?.into_iter().filter(is_retired);
            changes.extend(nodes.map(|node| change(Verb::Update, "node", node.name(), "take Nova's label off")));
            changes.extend(self.plan_namespace().await);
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
        // A shared Nova also has the hosts of other clusters, whose IDs may start with ours.
        let (live, nodes) = cluster.map(|(live, nodes)| (live, nodes.items)).unwrap_or_default();
        let running = live.iter().filter(|object| is_compute(object)).filter_map(|object| object.label(POOL));
        let named = self.settings.pools.iter().map(|pool| &pool.name).chain(&self.former_pools);
        let pools: Vec<&str> = named.map(String::as_str).chain(running).collect();
        let is_ours = |host: &String| pools.iter().any(|pool| is_in_pool(&self.settings.infra_id, &nodes, pool, host));
        let hosts = records.into_iter().map(|record| record.host).filter(is_ours).collect();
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
        self.wait("pod", "nova", stopped).await?;
        for node in self.kube.list::<Node>(NODES).await?.items.iter().filter(|node| is_retired(node)) {
            self.mark_retired(node.name(), false).await?;
        }
        self.leave_namespace().await
    }

    pub(super) async fn remove(&self, live: &Object) -> Result<()> {
        self.stop.check()?;
        if live.is("MachineConfigPool") {
            self.hand_back_nodes(live).await?;
        }
        self.begin(Verb::Delete, live.kind.noun, live.name()).end(self.kube.remove(live).await.map_err(Error::from))
    }
}
