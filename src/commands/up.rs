//! `upi up`.

use super::app::Inputs;
use super::up_modes::{Pruning, Watching};
use super::{App, Exit, down_on_failure};
use crate::base::error::Result;
use crate::base::step::Step;
use crate::config::inventory::Cluster;
use crate::flows::preflight;
use crate::flows::{self, Run};
use crate::planning::desired::plan::Intent;

#[derive(clap::Args)]
pub struct Args {
    /// The steps to run, by their own names or their playbooks' [default: all]
    #[arg(value_name = "STEP", value_parser = Step::parse_up)]
    pub steps: Vec<Step>,
    /// If the install of a disposable cluster fails or times out, gather evidence and then remove the cluster
    #[arg(long)]
    pub down_on_failure: bool,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    watching: Watching,
}

/// The flags that `plan` takes too.
#[derive(clap::Args)]
#[group(id = "up")]
pub struct Options {
    /// Stop after this step
    #[arg(long, value_name = "STEP", value_parser = Step::parse_up)]
    pub until: Option<Step>,
    /// Do not download the bootstrap config before booting; for a machine that cannot reach its URL
    #[arg(long)]
    pub skip_shim_proof: bool,
    #[command(flatten)]
    pub checks: preflight::Options,
    #[command(flatten)]
    pub pruning: Pruning,
}

impl Options {
    pub fn intent(&self, named: &[Step], cluster: &Cluster) -> Intent {
        let steps = if named.is_empty() { &Step::UP } else { named }.iter().copied();
        let intent = Intent::new(steps.filter(|step| self.until.is_none_or(|last| *step <= last)), cluster.machines());
        Intent { force_bootstrap: named.contains(&Step::Bootstrap), ..intent }
    }

    pub async fn prepare(&self, app: &App, named: &[Step], inputs: Inputs) -> Result<(Run, Intent)> {
        let cluster = &inputs.inventory.cluster;
        let intent = self.intent(named, cluster);
        if cluster.infra_id.is_none() && intent.steps.iter().any(|step| !matches!(step, Step::Network | Step::Image)) {
            return Err(flows::no_metadata(&app.global.dir).hint("Before that, only `upi up network` can run"));
        }
        let mut run = app.run_with(inputs).await?;
        run.handle.ignition.prove_shim = !self.skip_shim_proof;
        run.checks = self.checks.clone();
        run.revives_bootstrap = intent.force_bootstrap;
        Ok((run, intent))
    }
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    if args.watching.watch {
        return Box::pin(args.watching.run(app, &args.options)).await;
    }
    let _lock = app.lock()?;
    let inputs = app.inputs().await?;
    if args.down_on_failure {
        down_on_failure::check(&inputs.inventory.cluster)?;
    }
    let shown = inputs.inventory.shown.clone();
    let (run, intent) = args.options.prepare(app, &args.steps, inputs).await?;
    match Box::pin(run.up(&intent, args.options.pruning.settings(&intent)?)).await {
        Err(error) if args.down_on_failure => Err(Box::pin(down_on_failure::clean_up(app, &run, &shown, error)).await),
        outcome => outcome.map(|()| Exit::Done),
    }
}
