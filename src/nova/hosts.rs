//! Taking compute hosts out of Nova without losing a guest, and bringing them in.

use serde_json::{Value, json};

use super::api::{Api, Reason, Record};
use super::guests;
use super::objects::{NAME, RETIRED};
use super::survey::{self, is_retired};
use super::{Nova, Standing};
use crate::base::error::{Error, Result};
use crate::base::events::{Progress, Verb};
use crate::clients::kubernetes::{KubeError, Node, text};

const HOST: &str = "compute-host";

impl Nova {
    /// Empties each host and removes it from Nova, or refuses and leaves it in service. All are disabled
    /// first, so that no guest moves onto a host that is about to go.
    pub(super) async fn retire(&self, hosts: &[String]) -> Result<()> {
        let api = self.api(&survey::inputs(&self.kube, &self.settings).await?).await?;
        self.retire_with(&api, hosts).await?;
        self.remove_guards(hosts).await.map_err(Error::after_changes)
    }

    pub(super) async fn retire_with(&self, api: &Api, hosts: &[String]) -> Result<()> {
        let outcome = async {
            self.disable(api, hosts, Reason::Removal).await?;
            self.empty(api, hosts).await
        }
        .await;
        if outcome.is_err()
            && self.stop.reason().is_none()
            && let Err(error) = self.enable(api, hosts).await
        {
            error.problems.into_iter().for_each(|problem| self.events.warn(problem));
        }
        outcome?;
        for host in hosts {
            let progress = self.begin(Verb::Delete, HOST, host);
            progress.end(self.stop_and_forget(api, host, &progress).await.map_err(Error::after_changes))?;
        }
        Ok(())
    }

    pub(super) async fn disable(&self, api: &Api, hosts: &[String], reason: Reason) -> Result<()> {
        for record in api.hosts().await?.iter().filter(|record| record.is_enabled() && hosts.contains(&record.host)) {
            let disable = async {
                match api.set_disabled(record, Some(reason)).await {
                    // Nova neither disables a host that it has yet to discover, nor boots a guest there.
                    Err(error) if api.mapped_hosts().await?.contains(&record.host) => Err(error),
                    _ => Ok(()),
                }
            };
            self.begin(Verb::Update, HOST, &record.host).end(disable.await)?;
        }
        Ok(())
    }

    /// The hosts are disabled by now.
    pub(super) async fn empty(&self, api: &Api, hosts: &[String]) -> Result<()> {
        let (leaving, staying): (Vec<Record>, Vec<Record>) =
            api.hosts().await?.into_iter().partition(|it| hosts.contains(&it.host));
        let has_room = staying.iter().any(|record| record.is_up() && record.is_enabled());
        let (mut refusals, mut occupied) = (Vec::new(), Vec::new());
        for record in &leaving {
            let (host, guests) = (&record.host, api.guests(record).await?);
            if guests.is_empty() && api.migrations(host).await?.is_empty() {
                continue;
            }
            occupied.push(record);
            if !guests.is_empty() && !record.is_up() {
                let hint = "make sure that it is off, then move them with `openstack server evacuate`";
                refusals.push(guests::refusal(&format!("{host} is down in Nova and has guests"), &guests, hint));
            } else if !guests.is_empty() && !has_room {
                let why = format!("{host} has guests, and no other host is there to take them");
                refusals.push(guests::refusal(&why, &guests, "add a host, or shelve or delete them"));
            }
        }
        Error::all(refusals)?;
        for record in occupied {
            self.move_guests(api, record).await?;
        }
        Ok(())
    }

    /// The service is stopped first, or it would write its record again.
    async fn stop_and_forget(&self, api: &Api, host: &str, progress: &Progress) -> Result<()> {
        self.mark_retired(host, true).await?;
        let stopped = async || {
            let answers = self.kube.node(host).await?.is_some_and(|node| node.ready());
            let pods = self.pods(&format!("{NAME}=nova-compute")).await?;
            let runs = answers && pods.iter().any(|pod| text(pod, "/spec/nodeName") == Some(host));
            Ok(Standing::unless(runs.then(|| "nova-compute is stopping".into())))
        };
        self.until(progress, stopped).await?;
        for record in api.hosts().await?.iter().filter(|record| record.host == host) {
            if let Err(error) = api.delete(record).await {
                // Nova knows of a guest that its lists do not show, such as a soft-deleted one.
                self.mark_retired(host, false).await?;
                return Err(error);
            }
        }
        Ok(())
    }

    pub(super) async fn mark_retired(&self, host: &str, retired: bool) -> Result<()> {
        let label = if retired { json!("") } else { Value::Null };
        match self.kube.patch_node(host, &json!({"metadata": {"labels": {RETIRED: label}}})).await {
            Ok(()) | Err(KubeError { status: Some(404), .. }) => Ok(()),
            Err(kube_error) => Err(kube_error.into()),
        }
    }

    /// Undoes our own disabling, and leaves an operator's alone.
    pub(super) async fn enable(&self, api: &Api, hosts: &[String]) -> Result<()> {
        for record in api.hosts().await?.iter().filter(|record| record.disabled_by_us() && hosts.contains(&record.host))
        {
            self.begin(Verb::Update, HOST, &record.host).end(api.set_disabled(record, None).await)?;
        }
        Ok(())
    }

    /// Lets the DaemonSets back onto those of `hosts` that an unfinished removal left without them.
    pub(super) async fn recall(&self, nodes: &[Node], hosts: &[String]) -> Result<()> {
        for node in nodes.iter().filter(|node| is_retired(node) && hosts.iter().any(|host| host == node.name())) {
            self.begin(Verb::Update, "node", node.name()).end(self.mark_retired(node.name(), false).await)?;
        }
        Ok(())
    }

    pub(super) async fn wait_until_up(&self, api: &Api, hosts: &[String]) -> Result<()> {
        let look = async || Ok(Standing::unless(not_up(&api.hosts().await?, hosts)));
        self.wait("compute-service", "nova-compute", look).await
    }
}

pub fn not_up(records: &[Record], hosts: &[String]) -> Option<String> {
    let is_up = |host: &&String| records.iter().any(|record| record.host == **host && record.is_up());
    let missing: Vec<&String> = hosts.iter().filter(|host| !is_up(host)).collect();
    (!missing.is_empty()).then(|| format!("not up in Nova: {}", crate::clients::kubernetes::some_of(&missing)))
}
