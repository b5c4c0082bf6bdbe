//! Hosts that someone else drains, as OpenShift does before it reboots a node. The guard holds such a drain;
//! `up --watch` moves the guests, and takes the host back afterwards.

use super::api::{Api, Reason, Record};
use super::conditions::briefly;
use super::objects::{OURS, guards};
use super::survey::{self, serves};
use super::{Nova, Standing, change};
use crate::base::error::{Error, Result};
use crate::base::events::{Task, Verb};
use crate::clients::kubernetes::{Conditions, NODES, Node, some_of, text};

/// What the cordons on the hosts call for.
pub struct Cordons {
    api: Api,
    /// Cordoned, and in service or with guests.
    to_empty: Vec<String>,
    /// Disabled for a drain that is over.
    to_restore: Vec<String>,
}

impl Cordons {
    pub fn changes(&self) -> Vec<Task> {
        let restored = self.to_restore.iter().map(|it| change(Verb::Update, "compute-host", it, "its drain is over"));
        let emptied = self.to_empty.iter().flat_map(|host| {
            [
                change(Verb::Update, "compute-host", host, "disabled while it is cordoned"),
                change(Verb::Run, "migration", host, "so that its drain can go on"),
            ]
        });
        restored.chain(emptied).collect()
    }
}

/// `upi`'s own cordons come with their own care for the guests.
pub fn is_drained(nodes: &[Node], host: &str) -> bool {
    let ours = |node: &Node| node.hold().is_some() || node.metadata.annotations.contains_key("upi/stopped");
    nodes.iter().any(|node| node.name() == host && node.spec.unschedulable && !ours(node))
}

impl Nova {
    fn is_host(&self, nodes: &[Node], record: &Record) -> bool {
        let in_a_pool = |node| self.settings.pools.iter().any(|pool| serves(node, &pool.name));
        nodes.iter().any(|node| node.name() == record.host && in_a_pool(node))
    }

    /// Changes nothing. `None` if there is nothing to do.
    pub async fn cordons(&self) -> Result<Option<Cordons>> {
        if self.settings.pools.is_empty() {
            return Ok(None);
        }
        let nodes = self.kube.list::<Node>(NODES).await?.items;
        let api = self.api(&survey::inputs(&self.kube, &self.settings).await?).await?;
        let records = match self.stop.or_abandon(briefly(api.hosts())).await? {
            // The rest of the round may be what brings Nova back.
            Err(_) if !self.settings.hosts().iter().any(|host| is_drained(&nodes, host)) => return Ok(None),
            records => records?,
        };
        let (mut to_empty, mut to_restore) = (Vec::new(), Vec::new());
        for record in records.iter().filter(|record| self.is_host(&nodes, record)) {
            if !is_drained(&nodes, &record.host) {
                to_restore.extend((record.reason() == Some(Reason::Drain)).then(|| record.host.clone()));
            } else if record.is_enabled() || api.is_occupied(record).await? {
                to_empty.push(record.host.clone());
            }
        }
        Ok((to_empty.len() + to_restore.len() > 0).then_some(Cordons { api, to_empty, to_restore }))
    }

    /// A host that comes back is first, since it may be the only place for the next one's guests. One that cannot be
    /// emptied stays disabled while it is cordoned.
    pub async fn follow(&self, Cordons { api, to_empty, to_restore }: &Cordons) -> Result<()> {
        let mut errors = Vec::from_iter(self.disable(api, to_empty, Reason::Drain).await.err());
        for host in to_restore {
            errors.extend(self.mending().restore(api, host).await.err());
        }
        for host in to_empty {
            self.stop.check()?;
            let emptied = self.empty(api, std::slice::from_ref(host)).await;
            errors.extend(emptied.err().map(|error| error.context(format!("the drain of {host} waits"))));
        }
        Error::all(errors).map_err(Error::after_changes)
    }

    /// Nova goes on calling a host up for a minute after it went down, so its pods are asked too.
    async fn restore(&self, api: &Api, host: &String) -> Result<()> {
        let look = async || {
            let pods = self.pods(OURS).await?;
            let here = pods.iter().filter(|pod| text(pod, "/spec/nodeName") == Some(host));
            let daemons = here.filter(|pod| text(pod, "/metadata/ownerReferences/0/kind") == Some("DaemonSet"));
            let starting = daemons.filter(|pod| !Conditions::of(Some(pod)).is_true("Ready"));
            let starting = Vec::from_iter(starting.filter_map(|pod| text(pod, "/metadata/name")));
            Ok(Standing::unless((!starting.is_empty()).then(|| format!("not ready: {}", some_of(&starting)))))
        };
        self.wait("compute-host", host, look).await?;
        self.wait_until_up(api, std::slice::from_ref(host)).await?;
        self.enable(api, std::slice::from_ref(host)).await
    }

    /// For `status` and `test`.
    pub(super) async fn held_drains(&self, api: &Api, nodes: &[Node]) -> Result<Option<String>> {
        let mut held = Vec::new();
        for record in api.hosts().await?.iter().filter(|it| self.is_host(nodes, it) && is_drained(nodes, &it.host)) {
            let guests = Vec::from_iter(api.guests(record).await?.into_iter().map(|guest| guest.name));
            if !guests.is_empty() {
                held.push(format!(
                    "{} is cordoned, and its drain waits for the guests {}",
                    record.host,
                    some_of(&guests)
                ));
            }
        }
        Ok((!held.is_empty()).then(|| format!("{}; `upi up --watch` moves them", held.join("; "))))
    }

    /// The guard of a host that the inventory does not name goes with that host.
    pub(super) fn passing_guard(&self, host: &String) -> Option<String> {
        (!self.settings.hosts().contains(host)).then(|| guards::name(&self.settings.infra_id, host))
    }

    pub(super) async fn remove_guards(&self, hosts: &[String]) -> Result<()> {
        for name in hosts.iter().filter_map(|host| self.passing_guard(host)) {
            let path = format!("/apis/apps/v1/namespaces/{}/deployments/{name}", self.settings.namespace);
            if self.kube.get(&path).await?.is_some() {
                self.begin(Verb::Delete, "deployment", &name).end(self.kube.delete(&path).await)?;
            }
        }
        Ok(())
    }
}
