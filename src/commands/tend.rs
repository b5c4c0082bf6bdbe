//! `upi up --prune` and `upi up --watch`.

use std::time::Duration;

use super::{App, Exit, up};
use crate::desired::plan::Intent;
use crate::engine::events::{Task, Verb};
use crate::engine::plan::{Finding, Note};
use crate::engine::step::Step;
use crate::error::{Class, Error, Result};
use crate::files::parse_duration;
use crate::inventory::{self, Cluster};
use crate::lifecycle::watch::{Backoff, Watch};
use crate::lifecycle::{Fleet, SCRATCH_SPACE, is_operational, is_running, scale};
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

/// What `--prune` removes.
struct Surplus {
    workers: Vec<String>,
    local_data: Vec<String>,
}

impl Surplus {
    fn tasks(&self, first_id: usize) -> Vec<Task> {
        let how = format!("with its server, ports, root volume and Node; drained first, so {SCRATCH_SPACE}");
        let workers = self.workers.iter().map(|name| ("worker", name, how.as_str()));
        let data = self.local_data.iter().map(|loss| ("cluster", loss, ""));
        let task = |((kind, name, detail), id): ((&'static str, &String, &str), usize)| Task {
            id,
            count: 1,
            step: Step::ComputeNodes,
            verb: Verb::Delete,
            kind,
            name: name.clone(),
            detail: detail.to_owned(),
            needs: Vec::new(),
        };
        workers.chain(data).zip(first_id..).map(task).collect()
    }
}

impl Pruning {
    async fn fleet<'a>(&self, run: &'a Run) -> Result<Fleet<'a>> {
        Ok(Fleet::open(run).await?.discarding_local_data(self.discard_local_data))
    }

    /// Refuses what the pruning would refuse.
    async fn surplus(&self, run: &Run, world: &World) -> Result<Surplus> {
        // A cluster that is still being built has no API yet, and no Node to ask it about.
        if !is_running(world) {
            return Ok(Surplus { workers: scale::surplus(&run.cluster, world, &[]), local_data: Vec::new() });
        }
        let fleet = self.fleet(run).await?;
        let workers = fleet.surplus(world).await?;
        Ok(Surplus { local_data: fleet.guard_local_data(&workers, world).await?, workers })
    }

    /// Adds the pruning and the phases' hooks to a plan of `up`.
    pub async fn show(&self, run: &Run, world: &World, tasks: &mut Vec<Task>, notes: &mut Vec<Note>) -> Result<()> {
        if self.prune {
            tasks.extend(self.surplus(run, world).await?.tasks(tasks.len()));
            notes.retain(|note| note.finding != Finding::Surplus);
        }
        notes.extend(run.hooks.of_phases().map(|(name, command)| Note {
            step: Step::ComputeNodes,
            finding: Finding::Remark,
            name: format!("hook {name}"),
            message: format!("runs in that phase: {command}"),
        }));
        Ok(())
    }

    /// `up`, and then the pruning if it was asked for, so that the pods have the new workers to go to.
    pub async fn up(&self, run: &Run, intent: &Intent) -> Result<()> {
        if !self.prune {
            return run.up(intent).await;
        }
        if ![Step::ComputeNodes, Step::ApproveCsrs].iter().all(|step| intent.steps.contains(step)) {
            return Err(
                Error::refused("--prune needs the steps compute-nodes and approve-csrs").hint("run `upi up --prune`")
            );
        }
        let surplus = self.surplus(run, &run.observe(&intent.machines).await?).await?;
        run.up_before(&Intent { partial: true, ..intent.clone() }, &surplus.tasks(0)).await?;
        let names = surplus.workers;
        self.fleet(run).await?.prune(&names, self.node_timeout).await?;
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
        let reload = || {
            let inventory = inventory::load(&global.dir, &app.inventory_file(), &global.extra_vars, Some(&infra_id))?;
            inventory.secrets.iter().for_each(|secret| app.reporter.hide(secret));
            Ok(Cluster { kubeconfig: global.kubeconfig.clone(), ..inventory.cluster })
        };
        let prune = options.pruning.prune.then_some(options.pruning.node_timeout);
        let discard_local_data = options.pruning.discard_local_data;
        let watch = Watch { interval: self.interval, prune, discard_local_data, reload: &reload };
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
