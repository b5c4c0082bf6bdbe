//! Moving the guests off one host, and what is said and undone when that fails.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::api::{Api, Guest, Record};
use super::conditions::briefly;
use super::guests::{self, Next};
use super::objects::NAME;
use super::{Nova, Standing, survey};
use crate::base::error::{Error, Problem, Result};
use crate::base::events::{Progress, Verb};
use crate::base::redact::Redactor;
use crate::clients::kubernetes::text;

/// For Nova to take back a migration that was aborted.
const ROLLBACK: Duration = Duration::from_secs(120);
/// How nova-compute logs what ended a live migration. Its API says only that one failed.
const LOGGED_CAUSES: [&str; 2] = ["Live Migration failure: ", "Live migration not completed after "];

struct Emptying<'a> {
    api: &'a Api,
    record: &'a Record,
    began: Instant,
    /// The guests that have been sent away once.
    tried: Mutex<BTreeSet<String>>,
}

impl Nova {
    pub(super) async fn move_guests(&self, api: &Api, record: &Record) -> Result<()> {
        let progress = self.begin(Verb::Run, "migration", &record.host);
        let work = Emptying { api, record, began: Instant::now(), tried: Mutex::default() };
        let Err(mut error) = self.until(&progress, async || self.move_one(&work).await).await else {
            return progress.end(Ok(()));
        };
        if self.stop.reason().is_none() {
            error.problems.extend(self.abort(&work, &progress).await);
        }
        progress.end(Err(if work.tried.lock().await.is_empty() { error } else { error.after_changes() }))
    }

    async fn move_one(&self, work: &Emptying<'_>) -> Result<Standing> {
        let (api, host) = (work.api, &work.record.host);
        let (guests, migrations) = (api.guests(work.record).await?, api.migrations(host).await?);
        let mut tried = work.tried.lock().await;
        let (guest, action) = match guests::next(host, &guests, &migrations, &tried) {
            Next::Empty => return Ok(Standing::Ready),
            Next::Wait(obstacle) => return Ok(Standing::Waiting(obstacle)),
            Next::Refuse(error) => return Ok(Standing::Broken(error)),
            Next::Stayed(guest) => return Ok(Standing::Broken(self.stayed(work, guest, &guests).await)),
            Next::MigrateLive(guest) => (guest, json!({"os-migrateLive": {"host": null, "block_migration": "auto"}})),
            Next::MigrateCold(guest) => (guest, json!({"migrate": null})),
            Next::Confirm(guest) => (guest, json!({"confirmResize": null})),
        };
        // Whether the request fails or its reply is lost, the next look shows what became of the guest.
        tried.insert(guest.clone());
        api.act(&guest, action).await?;
        Ok(Standing::Waiting(format!("moving {guest}")))
    }

    async fn stayed(&self, work: &Emptying<'_>, guest: &Guest, all: &[Guest]) -> Error {
        let (host, id) = (&work.record.host, &guest.id);
        let cause = briefly(self.cause(work, id)).await.ok().flatten().map(|it| format!(" ({it})")).unwrap_or_default();
        let why = format!("Nova could not move {}{cause}, so {host} keeps its guests", guest.name);
        let hint = format!("`openstack server event list {id}` and the log of nova-compute on {host} have more");
        guests::refusal(&why, all, &hint)
    }

    async fn cause(&self, work: &Emptying<'_>, guest: &str) -> Result<Option<String>> {
        let cause = match self.logged_cause(work, guest).await {
            Ok(Some(cause)) => Some(cause),
            _ => work.api.last_failure(guest).await?,
        };
        let secrets = survey::inputs(&self.kube, &self.settings).await?.secrets(&self.settings);
        Ok(cause.map(|cause| Redactor::strict(&secrets).scrub(cause.lines().next().unwrap_or_default().trim())))
    }

    async fn logged_cause(&self, work: &Emptying<'_>, guest: &str) -> Result<Option<String>> {
        let pods = self.pods(&format!("{NAME}=nova-compute")).await?;
        let pod = pods.iter().find(|pod| text(pod, "/spec/nodeName") == Some(&work.record.host));
        let Some(pod) = pod.and_then(|pod| text(pod, "/metadata/name")) else { return Ok(None) };
        let (namespace, seconds) = (&self.settings.namespace, work.began.elapsed().as_secs() + 1);
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/log?sinceSeconds={seconds}&tailLines=2000");
        Ok(cause_in(&String::from_utf8_lossy(&self.kube.send(Method::GET, &path, None).await?), guest))
    }

    /// Ends our live migrations that are still under way, so that no guest moves after the command has given up.
    async fn abort(&self, work: &Emptying<'_>, progress: &Progress) -> Vec<Problem> {
        let (api, host, tried) = (work.api, &work.record.host, work.tried.lock().await);
        if tried.is_empty() {
            return Vec::new();
        }
        let aborted = Mutex::new(BTreeMap::new());
        // Nova refuses to abort one that it has only just accepted, so each look tries again.
        let undone = async || {
            let (mut aborted, all) = (aborted.lock().await, api.migrations(host).await?);
            let ours = Vec::from_iter(all.iter().filter(|it| it.is_live() && tried.contains(&it.instance_uuid)));
            for migration in &ours {
                if let Entry::Vacant(entry) = aborted.entry(migration.id) {
                    let left = api.memory_left(migration).await.ok().flatten();
                    api.abort(migration).await?;
                    entry.insert(unconverged(&migration.instance_uuid, left));
                }
            }
            let guests = api.guests(work.record).await?;
            let settling = guests.iter().any(|guest| guest.status == "MIGRATING" && tried.contains(&guest.id));
            Ok(Standing::unless((settling || !ours.is_empty()).then(|| "aborting the migration".into())))
        };
        let outcome = self.within(ROLLBACK).until(progress, undone).await;
        aborted.into_inner().into_values().chain(outcome.err().into_iter().flat_map(|error| error.problems)).collect()
    }
}

fn unconverged(guest: &str, bytes_left: Option<u64>) -> Problem {
    let left = bytes_left.filter(|bytes| *bytes > 0).map(|bytes| bytes.div_ceil(1 << 20));
    let left = left.map(|left| format!(" with {left} MiB of memory left to copy")).unwrap_or_default();
    let hint = "allow more time with --node-timeout, or slow busy guests down with \
                nova.compute.config.libvirt.live_migration_permit_auto_converge";
    Problem::new(format!("the live migration of {guest} did not converge, and was aborted{left}")).hint(hint)
}

fn cause_in(log: &str, guest: &str) -> Option<String> {
    let mut lines = log.lines().filter(|line| line.contains(guest));
    let cause = lines.find_map(|line| line.get(LOGGED_CAUSES.iter().find_map(|start| line.find(start))?..))?;
    // oslo.log repeats the exception after the message.
    cause.split(": libvirt.libvirtError").next().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_the_first_that_is_logged_for_the_guest() {
        let log = "ERROR [instance: other] Live Migration failure: no route\n\
                   INFO [instance: ours] Migration running for 30 secs\n\
                   WARNING [instance: ours] Live migration not completed after 20 seconds\n\
                   ERROR [instance: ours] Live Migration failure: canceled: libvirt.libvirtError: canceled\n";
        assert_eq!(cause_in(log, "ours").unwrap(), "Live migration not completed after 20 seconds");
        assert_eq!(cause_in(log, "third"), None);
    }
}
