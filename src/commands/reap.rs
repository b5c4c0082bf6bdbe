//! `upi reap`.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{App, Exit, list};
use crate::base::error::{Error, Problem, Result};
use crate::base::events::Task;
use crate::clients::cloud::Cloud;
use crate::config::files::parse_duration;
use crate::flows::{self, ClusterHandle, ClusterSummary, Down, Goal, Session, list_clusters};
use crate::planning::teardown::Removal;
use crate::report;

/// Each holds its own observation of the project, and more would only queue behind `--concurrency`.
const CLUSTERS_AT_ONCE: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Remove only clusters made at least this long ago, such as 6h
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    older_than: Duration,
    /// Print what would be removed, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Also delete their persistent volumes, snapshots and shares
    #[arg(long)]
    delete_volumes: bool,
    /// Also remove those that have Nova's compute hosts, whatever guests are on them
    #[arg(long)]
    abandon_guests: bool,
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let cloud = app.cloud(None).await?;
    let removal = Removal::of(&[], args.delete_volumes).abandoning(args.abandon_guests);
    let consent = app.session(cloud.clone()).consent;
    // One question covers all the clusters.
    let handle = |cluster: &ClusterSummary| {
        let session = Session { consent: consent.clone().given(), ..app.session(cloud.clone()) };
        ClusterHandle::by_infra_id(session, &cluster.infra_id, &app.global.dir)
    };
    let mut clusters = abandoned(&cloud, args.older_than).await?;
    if clusters.is_empty() {
        app.events.note(format!("No disposable cluster is older than {}", report::duration(args.older_than)));
    }
    if args.dry_run || !app.global.yes {
        let look = Removal { hurried: !args.dry_run, ..removal.clone() };
        let plans = stream::iter(&clusters).map(|cluster| plan(handle(cluster), &look));
        let plans: Vec<Planned> = plans.buffered(CLUSTERS_AT_ONCE).try_collect().await?;
        if args.dry_run {
            Error::all(plans.iter().flat_map(|plan| plan.unread.clone()))?;
        }
        if args.dry_run && app.reporter.is_json() {
            let actions: Vec<&Task> = plans.iter().flat_map(|plan| &plan.tasks).collect();
            let obstacles = plans.iter().flat_map(|plan| &plan.warnings);
            obstacles.for_each(|problem| app.events.warn(problem.clone()));
            app.reporter.document(&json!({"clusters": clusters, "actions": actions}));
        } else if !clusters.is_empty() && args.dry_run {
            app.reporter.print(&preview(&clusters, &plans));
        } else if !clusters.is_empty() {
            consent.confirm(&preview(&clusters, &plans), "Delete these clusters?", "deleting these clusters")?;
            // The question may have waited for hours, and an owner may have claimed one meanwhile.
            let still = abandoned(&cloud, args.older_than).await?;
            clusters.retain(|cluster| still.iter().any(|other| other.infra_id == cluster.infra_id));
        }
    }
    if args.dry_run || clusters.is_empty() {
        return Ok(Exit::Done);
    }
    app.events.note(format!("Reaping:\n{}", list::table(&clusters)));
    let reap = async |cluster: &ClusterSummary| {
        let removed = handle(cluster).remove(None, &removal).await;
        removed.map_err(|error| error.context(&cluster.infra_id))?;
        app.events.output("reaped", &cluster.infra_id);
        Ok(())
    };
    let outcomes: Vec<Result<()>> =
        stream::iter(&clusters).map(reap).buffer_unordered(CLUSTERS_AT_ONCE).collect().await;
    let changed = outcomes.iter().any(Result::is_ok);
    let errors = outcomes.into_iter().filter_map(Result::err);
    Error::all(errors.map(|error| if changed { error.after_changes() } else { error })).map(|()| Exit::Done)
}

async fn abandoned(cloud: &Cloud, older_than: Duration) -> Result<Vec<ClusterSummary>> {
    Ok(list_clusters(cloud).await?.into_iter().filter(|cluster| cluster.is_abandoned(older_than)).collect())
}

struct Planned {
    /// None for a cluster that would be refused.
    tasks: Vec<Task>,
    warnings: Vec<Problem>,
    unread: Vec<Error>,
    preview: String,
}

async fn plan(handle: ClusterHandle, removal: &Removal) -> Result<Planned> {
    let mut down = Down::observe(&handle, None, removal.clone()).await?;
    let (unread, is_workable) = (down.cloud.planned.unread.clone(), down.cloud.refuse_unworkable().is_ok());
    let pass = down.pass();
    let outline = if is_workable { pass.plan.outline() } else { Default::default() };
    let (tasks, preview) = (
        outline.tasks(handle.events.reserve(outline.actions.len())),
        flows::preview(&outline, &pass.notes, &pass.warnings),
    );
    Ok(Planned { tasks, warnings: pass.warnings.clone(), unread, preview })
}

fn preview(clusters: &[ClusterSummary], plans: &[Planned]) -> String {
    let titled =
        clusters.iter().zip(plans).map(|(cluster, plan)| format!("Cluster {}\n{}\n\n", cluster.infra_id, plan.preview));
    titled.collect::<String>() + &list::table(clusters)
}
