//! Faults that can be known before anything changes.

use crate::desired::plan::Intent;
use crate::engine::plan::Plan;
use crate::error::{Error, Problem, Result};
use crate::install::ignition::node_config;
use crate::resources::{Op, World};
use crate::run::Run;

#[derive(clap::Args, Debug, Clone, Default)]
#[group(id = "checks")]
pub struct Options {}

/// What the checks tell a run that passes them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Advice {
    /// The quota has room for the workers only once bootstrap is gone.
    pub workers_wait: bool,
}

/// Runs before the first write.
pub async fn check(run: &Run, _intent: &Intent, _world: &World, plan: &Plan) -> Result<Advice> {
    let configs = plan.actions.iter().filter_map(|action| match &action.op {
        Op::Boot { spec, .. } if spec.hosted.is_none() => node_config(&run.dir, &spec.machine, None).err(),
        _ => None,
    });
    Error::all(refuse_unworkable(plan).err().into_iter().chain(configs))?;
    Ok(Advice::default())
}

/// The faults that the plan itself met. They cannot be skipped.
pub fn refuse_unworkable(plan: &Plan) -> Result<()> {
    let missing = plan.missing.iter().map(|key| {
        Problem::new(format!("the cloud has no {} `{}`", key.kind.noun(), key.name))
            .hint("Correct the name in the inventory")
    });
    Error::refuse_any(plan.problems.iter().cloned().chain(missing).collect())
}
