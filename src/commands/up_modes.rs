//! `upi up --prune` and `upi up --watch`.

use std::time::Duration;

use super::{App, Exit, up};
use crate::base::error::{Class, Error, Result};
use crate::base::step::Step;
use crate::base::stop::Reason;
use crate::config::files::parse_duration;
use crate::flows::Run;
use crate::flows::lifecycle::watch::{Backoff, Watch};
use crate::flows::lifecycle::{is_operational, scale};
use crate::openstack::World;
use crate::planning::desired::plan::Intent;

/// `plan` takes these too.
#[derive(clap::Args)]
#[group(id = "pruning")]
pub struct Pruning {
    /// Also drain and remove the workers that the inventory no longer has
    #[arg(long)]
    pub prune: bool,
    /// The most that a pruned node's drain may take
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_duration, requires = "prune")]
    node_timeout: Duration,
    /// Prune a node although that destroys local volumes, or pods that nothing would start again
    #[arg(long)]
    discard_local_data: bool,
}

#[derive(clap::Args)]
#[group(id = "watching")]
pub struct Watching {
    /// Keep running: repair drift, replace vanished workers and approve certificate renewals
    #[arg(long, conflicts_with_all = ["steps", "until", "down_on_failure"])]
    pub watch: bool,
    /// The time between two looks at the cloud
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration, requires = "watch")]
    interval: Duration,
}

impl Pruning {
    pub fn settings(&self, intent: &Intent) -> Result<Option<scale::Pruning>> {
        if self.prune && ![Step::ComputeNodes, Step::ApproveCsrs].iter().all(|step| intent.steps.contains(step)) {
            return Err(
                Error::refused("--prune needs the steps compute-nodes and approve-csrs").hint("run `upi up --prune`")
            );
        }
        let Self { node_timeout, discard_local_data, .. } = *self;
        Ok(self.prune.then_some(scale::Pruning { node_timeout, discard_local_data }))
    }
}

impl Watching {
    pub async fn run(&self, app: &App, options: &up::Options) -> Result<Exit> {
        if options.pruning.prune && !app.global.yes {
            return Err(Error::refused("a service cannot ask before it prunes").hint("add --yes, or leave --prune out"));
        }
        match self.watch(app, options).await {
            Err(error) if error.class == Class::Stopped && app.stop.reason() == Some(Reason::Timeout) => Ok(Exit::Done),
            outcome => outcome.map(|()| Exit::Done),
        }
    }

    async fn watch(&self, app: &App, options: &up::Options) -> Result<()> {
        let mut backoff = Backoff::new(self.interval);
        let (mut run, mut world) = loop {
            match Box::pin(installed(app, options)).await {
                Ok(started) => break started,
                Err(error) if error.class == Class::Failed => {
                    app.stop.sleep(backoff.after(Err(error), &app.events)?).await?
                }
                Err(error) => return Err(error),
            }
        };
        let (global, infra_id) = (&app.global, run.infra_id()?.to_owned());
        let reload = || Ok(app.read_inventory(&global.extra_vars, Some(&infra_id))?.cluster);
        let pruning = options.pruning.settings(&options.intent(&[], &run.cluster))?;
        let watch = Watch { interval: self.interval, pruning, reload: &reload };
        app.events.note(format!("Watching {infra_id}"));
        loop {
            let (cluster, seen) = watch.until_changed(&run, &world).await?;
            app.events.note("The inventory has changed");
            (run, world) = (run.with_cluster(cluster), seen);
        }
    }
}

/// Finishes the install if there is one to finish. The folder is then left free for other commands.
async fn installed(app: &App, options: &up::Options) -> Result<(Run, World)> {
    let _lock = app.lock()?;
    let (run, intent) = options.prepare(app, &[], app.inputs().await?).await?;
    let mut world = run.observe(&intent.machines).await?;
    if !is_operational(&world) {
        run.up(&intent, None).await?;
        world = run.observe(&intent.machines).await?;
    }
    Ok((run, world))
}
