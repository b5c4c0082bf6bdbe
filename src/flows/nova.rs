//! The `nova` step of `up`.

use super::Run;
use super::goal::Pass;
use crate::base::error::Result;
use crate::base::events::{Task, Verb};
use crate::base::step::Step;
use crate::engine::plan::Outline;
use crate::nova::{Condition, Nova, change};
use crate::openstack::World;
use crate::openstack::record::Phase;
use crate::planning::desired::plan::has_masters;

/// A cluster that the playbooks built has no record, and may well be finished.
pub fn can_run_nova(world: &World) -> bool {
    has_masters(world) && (world.record.phase == Phase::Installed || !world.record.written)
}

/// `changes` in a row.
pub(super) fn outline(changes: &[Task], destructive: bool) -> Outline {
    let after_the_last = |(at, task): (usize, &Task)| Task { needs: Vec::from_iter(at.checked_sub(1)), ..task.clone() };
    Outline::of(changes.iter().enumerate().map(after_the_last).map(|task| (task, destructive)))
}

/// What can be said of the step while the cluster cannot be asked.
pub(super) fn unseen() -> Outline {
    outline(&[change(Verb::Create, "cluster", "Nova's services", "`upi render` prints the objects")], false)
}

pub fn nova_pass<'a>(planned: Outline, work: impl Future<Output = Result<()>> + 'a) -> Pass<'a> {
    Pass { hooked: vec![Step::Nova], ..Pass::of(Step::Nova, planned, work) }
}

impl Run {
    pub async fn nova(&self) -> Result<Option<Nova>> {
        Nova::open(&self.cluster, &self.access(), &self.handle.events, &self.handle.stop).await
    }

    /// What the step would do.
    pub async fn plan_nova(&self, world: &World, pruned: &[String]) -> Result<Outline> {
        // Without a block too, since a pool may need one.
        crate::nova::check(&self.cluster)?;
        if self.cluster.nova.is_none() {
            return Ok(Outline::default());
        }
        let machines = self.cluster.machines().into_iter().map(|machine| machine.name);
        let absent = machines.filter(|name| world.server(name).is_none_or(|server| server.is_being_deleted()));
        let leaving: Vec<String> = absent.chain(pruned.iter().cloned()).collect();
        match if can_run_nova(world) { self.nova().await? } else { None } {
            Some(nova) => Ok(outline(&nova.plan(&leaving).await?, false)),
            None => Ok(unseen()),
        }
    }

    /// Empty while the step cannot have run.
    pub async fn nova_conditions(&self, world: &World) -> Vec<Condition> {
        match self.nova().await {
            Ok(Some(nova)) if can_run_nova(world) => nova.conditions().await,
            Ok(_) => Vec::new(),
            Err(error) => vec![Condition::unknown(error)],
        }
    }

    pub(super) async fn up_nova(&self, mut planned: Outline) -> Result<()> {
        let Some(nova) = self.nova().await? else { return Ok(()) };
        // The step looks for itself. Only its hooks depend on whether there is work by now.
        if self.cluster.hooks.iter().any(|hook| hook.point == Step::Nova.name()) {
            planned = outline(&nova.plan(&[]).await?, false);
        }
        while !self.handle.carry_out(nova_pass(planned.outline(), nova.up())).await? {}
        Ok(())
    }
}
