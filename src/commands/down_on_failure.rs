//! `upi up --down-on-failure`: keeps the evidence of a failed install, then removes it.

use std::time::Duration;

use serde_json::Value;

use super::App;
use crate::base::error::{Class, Error, Result};
use crate::base::stop::{Reason, Stop};
use crate::config::inventory::Cluster;
use crate::flows::gather::{self, Sources};
use crate::flows::{Run, Session};
use crate::openstack::record::Phase;
use crate::planning::teardown::Removal;

/// `--timeout` may be the very failure, so what follows it has limits of its own.
const GATHER_LIMIT: Duration = Duration::from_secs(3 * 60);
const GATHER_LIMIT_WITH_SSH: Duration = Duration::from_secs(10 * 60);
const REMOVAL_LIMIT: Duration = Duration::from_secs(30 * 60);

pub fn check(cluster: &Cluster) -> Result<()> {
    if cluster.disposable && cluster.protected != Some(true) {
        return Ok(());
    }
    Err(Error::refused("--down-on-failure removes only a cluster that is disposable and not protected")
        .hint("Pass -e os_disposable=true, or set it in the inventory, from the cluster's first `upi up`"))
}

/// Returns `failure`, with whatever else went wrong.
pub async fn clean_up(app: &App, run: &Run, inventory: &Value, mut failure: Error) -> Error {
    // A refusal changed nothing, and a signal asks for a stop rather than for more work.
    if failure.class == Class::Refused || app.stop.reason().is_some_and(|reason| reason != Reason::Timeout) {
        return failure;
    }
    match gather_and_remove(app, run, inventory).await {
        Ok(None) => {
            let hint = "The cluster was removed, as --down-on-failure asks; the archive has the evidence";
            failure.problems.iter_mut().for_each(|problem| problem.hint = Some(hint.to_owned()));
            if app.stop.reason().is_some() {
                failure.problems.extend(Reason::Timeout.error().hint(hint).problems);
            }
        }
        Ok(Some(why)) => app.events.note(format!("--down-on-failure removes nothing: {why}")),
        Err(error) => {
            let error = if error.problems.is_empty() { Error::failed("stopped") } else { error };
            failure.problems.extend(error.context("--down-on-failure").hint("Run `upi down` to finish").problems);
        }
    }
    failure
}

/// Returns why the cluster stays, if it does.
async fn gather_and_remove(app: &App, failed: &Run, inventory: &Value) -> Result<Option<&'static str>> {
    let renewed = |limit| {
        let stop = Stop::default();
        stop.listen(Some(limit), &app.events);
        let session = app.session(failed.handle.cloud.with_stop(stop.clone()));
        let session = Session { stop, consent: session.consent.given(), ..session };
        Run::new(session, failed.cluster.clone(), failed.dir.clone(), Vec::new())
    };
    let ssh = failed.can_ssh();
    let (looking, infra_id) = (renewed(if ssh { GATHER_LIMIT_WITH_SSH } else { GATHER_LIMIT }), failed.infra_id()?);
    let archive = gather::default_path(&failed.dir, infra_id);
    app.events.note("The run failed; gathering evidence");
    let access = Some(looking.access());
    let sources =
        Sources { infra_id, handle: Ok(&looking.handle), folder: Some((&failed.dir, inventory)), access, ssh };
    match gather::write(&archive, sources, &app.reporter, &looking.handle.stop).await {
        Ok(_) => app.events.output("archive", archive.display().to_string()),
        Err(error) => error.problems.into_iter().for_each(|problem| app.events.warn(problem)),
    }
    if looking.handle.stop.reason().is_some_and(|reason| reason != Reason::Timeout) {
        return Err(Error::stopped());
    }

    let (run, removal) = (renewed(REMOVAL_LIMIT), Removal::of(&[], false));
    let (world, _) = run.handle.survey(Some(&run.cluster), &removal).await?;
    let objections = [
        (world.master_group().is_none(), "the cluster has no record, so nothing shows that it is disposable"),
        (!world.record.disposable, "the cluster was not disposable when it was made"),
        (world.record.protected, "the cluster is protected"),
        (world.record.phase == Phase::Installed, "the cluster has finished installing"),
    ];
    if let Some((_, why)) = objections.into_iter().find(|(applies, _)| *applies) {
        return Ok(Some(why));
    }
    app.events.note("Removing the cluster");
    app.reporter.keep_step_results();
    run.remove(&removal).await.map(|()| None)
}
