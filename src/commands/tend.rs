//! `upi up --prune` and `upi up --watch`.

use std::time::Duration;

use super::{App, Exit, up};
use crate::desired::plan::Intent;
use crate::engine::events::{Task, Verb};
use crate::engine::plan::{Finding, Note};
use crate::engine::step::Step;
use crate::error::{Class, Error, Result};
use crate::files::parse_duration;
use crate::inventory;
use crate::lifecycle::watch::{Backoff, Watch};
use crate::lifecycle::{Fleet, is_operational, is_running, scale};
use crate::report::plan_text;
use crate::resources::World;
use crate::run::Run;
use crate::stop::Reason;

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

fn removals(names: &[String], first_id: usize) -> impl Iterator<Item = Task> {
    names.iter().zip(first_id..).map(|(name, id)| Task {
        id,
        count: 1,
        step: Step::ComputeNodes,
        verb: Verb::Delete,
        kind: "worker",
        name: name.clone(),
        detail: "drained first; with its server, ports, root volume and Node".into(),
        needs: Vec::new(),
    })
}

impl Pruning {
    /// Adds the pruning and the phases' hooks to a plan of `up`.
    pub fn show(&self, run: &Run, world: &World, tasks: &mut Vec<Task>, notes: &mut Vec<Note>) {
        if self.prune {
            tasks.extend(removals(&scale::surplus(&run.cluster, world, &[]), tasks.len()));
            notes.retain(|note| note.finding != Finding::Surplus);
        }
        notes.extend(run.hooks.of_phases().map(|(name, command)| Note {
            step: Step::ComputeNodes,
            finding: Finding::Remark,
            name: format!("hook {name}"),
            message: format!("runs in that phase: {command}"),
        }));
    }

    /// `up`, and then the pruning if it was asked for, so that the pods have the new workers to go to.
    pub async fn up(&self, app: &App, run: &Run, intent: &Intent) -> Result<()> {
        if !self.prune {
            return run.up(intent).await;
        }
        if ![Step::ComputeNodes, Step::ApproveCsrs].iter().all(|step| intent.steps.contains(step)) {
            return Err(
                Error::refused("--prune needs the steps compute-nodes and approve-csrs").hint("run `upi up --prune`")
            );
        }
        let (fleet, world) = (Fleet::open(run).await?, run.observe(&intent.machines).await?);
        // A cluster that is still being built has no API yet, and no Node to ask it about.
        let names =
            if is_running(&world) { fleet.surplus(&world).await? } else { scale::surplus(&run.cluster, &world, &[]) };
        if !names.is_empty() {
            app.confirm(&plan_text(&Vec::from_iter(removals(&names, 0))), "Drain and delete these?")?;
        }
        run.up(&Intent { partial: true, ..intent.clone() }).await?;
        fleet.prune(&names, self.node_timeout).await?;
        // The objects of a pool that is gone were kept for as long as it had hosts.
        if !names.is_empty() && intent.steps.contains(&Step::Nova) {
            Box::pin(run.up_nova()).await.map_err(Error::after_changes)?;
        }
        Ok(())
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
        let reload =
            || Ok(inventory::load(&global.dir, &app.inventory_file(), &global.extra_vars, Some(&infra_id))?.cluster);
        let prune = options.pruning.prune.then_some(options.pruning.node_timeout);
        let watch = Watch { interval: self.interval, prune, reload: &reload };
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
    let (run, intent) = options.prepare(app, &[], app.inputs()?).await?;
    let mut world = run.observe(&intent.machines).await?;
    if !is_operational(&world) {
        run.up(&intent).await?;
        world = run.observe(&intent.machines).await?;
    }
    Ok((run, world))
}
