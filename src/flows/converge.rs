//! The one driver. Nothing else takes the locks, asks, runs a step's hooks or executes a plan.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use super::goal::{Goal, Next, Once, Pass, Report, Work};
use super::step_hooks::StepHooks;
use super::{ClusterHandle, FolderLock};
use crate::base::error::{Error, Result};
use crate::base::events::{Progress, Verb};
use crate::engine::execute::{Outcome, execute};
use crate::engine::plan::{Action, Outline};
use crate::openstack::lease::Taken;

/// Ends a run that others keep getting ahead of.
const MOST_CONTESTS: usize = 40;

/// What a goal shares with the goals that its actions converge on.
#[derive(Default)]
pub struct Driving {
    under_way: AtomicBool,
    changed: AtomicBool,
    folder: Mutex<Option<FolderLock>>,
}

impl ClusterHandle {
    /// The next pass of a goal as it is shown, hooks and all.
    pub fn outline(&self, pass: Pass<'_>) -> Outline {
        StepHooks::new(self).around(pass).plan.outline()
    }

    /// Asks, locks and executes, pass by pass, until the goal is reached or stuck.
    ///
    /// An action may itself converge on a part of its goal. The outermost call keeps the locks throughout.
    pub async fn converge(&self, goal: &mut dyn Goal) -> Result<()> {
        let driving = &self.driving;
        let result = if driving.under_way.swap(true, Ordering::Relaxed) {
            Box::pin(self.passes(goal)).await
        } else {
            let result = self.lease.keep_during(Box::pin(self.passes(goal)), &self.stop).await;
            // One that cannot be given back runs out by itself.
            _ = self.lease.release().await;
            driving.folder.lock().unwrap_or_else(PoisonError::into_inner).take();
            driving.under_way.store(false, Ordering::Relaxed);
            result
        };
        result.map_err(|error| goal.explain(self.late(error)))
    }

    /// Converges on a single pass. Returns false, with the pass undone, if another run came first.
    pub async fn carry_out(&self, pass: Pass<'_>) -> Result<bool> {
        let mut once = Once { pass: Some(pass), overtaken: false };
        self.converge(&mut once).await.map(|()| !once.overtaken)
    }

    /// Asks ahead of time about what a later pass will do.
    pub fn agree(&self, outline: Outline) -> Result<()> {
        self.consent.ask(&Pass::shown(outline), &self.stop)
    }

    /// After a change, no error may say that nothing was changed.
    pub fn late(&self, error: Error) -> Error {
        if self.driving.changed.load(Ordering::Relaxed) { error.after_changes() } else { error }
    }

    async fn passes(&self, goal: &mut dyn Goal) -> Result<()> {
        let (hooks, mut contests) = (StepHooks::new(self), 0);
        while contests < MOST_CONTESTS {
            let pass = hooks.around(goal.pass());
            self.tell(&pass.notes);
            self.consent.ask(&pass, &self.stop)?;
            let report = if self.lock(&pass).await? {
                self.execute(pass).await
            } else {
                drop(pass);
                None
            };
            let Some(report) = report else {
                contests += 1;
                goal.look_again().await?;
                continue;
            };
            let unfinished = report.outcomes.iter().any(|outcome| !matches!(outcome, Outcome::Done));
            if unfinished && (hooks.have_failed() || self.stop.reason().is_some()) {
                let errors = report.errors.clone();
                _ = goal.judge(report);
                return Error::all(errors.into_iter().chain(self.stop.check().err()));
            }
            let Next::Again(pause) = goal.judge(report)? else { return Ok(()) };
            self.stop.sleep(pause).await?;
            goal.look_again().await?;
        }
        Err(Error::failed("other runs keep taking this cluster's lease").hint("Stop them, or let them end"))
    }

    /// Takes the folder's lock and the cluster's lease, if the pass needs them. Returns whether it may then go ahead.
    async fn lock(&self, pass: &Pass<'_>) -> Result<bool> {
        if !(pass.plan.actions.iter().any(Action::is_shown) || pass.outwaits_others && self.lease.is_on_record()) {
            return Ok(true);
        }
        let folder = self.folder.as_deref().map(FolderLock::take).transpose()?;
        *self.driving.folder.lock().unwrap_or_else(PoisonError::into_inner) = folder;
        Ok(match self.lease.take(pass.purpose, &self.events, &self.stop).await? {
            Taken::Already => true,
            Taken::AtOnce => pass.corrects_itself,
            Taken::Contested => false,
        })
    }

    /// For a long action, before each change that it makes outside a goal.
    pub async fn keep_lease(&self) -> Result<()> {
        while matches!(self.lease.take(Default::default(), &self.events, &self.stop).await?, Taken::Contested) {}
        Ok(())
    }

    /// `None` if the lease ran out before all of it was begun. Another run may have been at work since.
    async fn execute(&self, pass: Pass<'_>) -> Option<Report> {
        let lapsed = &AtomicBool::new(false);
        let perform = async |action: Action<Work<'_>>, progress: Progress| {
            let writes = action.is_shown() && action.task.verb != Verb::Wait;
            if writes && self.lease.has_lapsed() {
                lapsed.store(true, Ordering::Relaxed);
                return Err(Error::stopped());
            }
            // Work with parts may still refuse before its first write.
            self.driving.changed.fetch_or(writes && action.parts.is_none(), Ordering::Relaxed);
            action.op.run(progress).await?;
            self.driving.changed.fetch_or(writes, Ordering::Relaxed);
            Ok(())
        };
        let outcomes = execute(pass.plan, &self.events, &self.stop, perform).await;
        let errors = outcomes.iter().filter_map(|outcome| match outcome {
            Outcome::Failed(error) if !error.problems.is_empty() => Some(error.clone()),
            _ => None,
        });
        let errors: Vec<Error> = errors.collect();
        (!lapsed.load(Ordering::Relaxed) || !errors.is_empty()).then_some(Report { outcomes, errors })
    }
}
