//! The part of a round of `--watch` that lets someone else's drain of a compute host go on.

use crate::base::error::Result;
use crate::flows::Run;
use crate::flows::nova::{can_run_nova, nova_pass, outline};
use crate::openstack::World;

/// `false` if another run got ahead of it.
pub(super) async fn follow(run: &Run, world: &World) -> Result<bool> {
    let Some(nova) = (if can_run_nova(world) { run.nova().await? } else { None }) else { return Ok(true) };
    let Some(cordons) = nova.cordons().await? else { return Ok(true) };
    run.handle.carry_out(nova_pass(outline(&cordons.changes(), false), Box::pin(nova.follow(&cordons)))).await
}
