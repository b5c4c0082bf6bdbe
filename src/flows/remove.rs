//! The goal of tearing down: it ends when nothing is left, or nothing moves.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;

use super::goal::{Goal, Next, Pass, Report, nested};
use super::handle::unfinished;
use super::{ClusterHandle, Run};
use crate::base::error::{Class, Error, Problem, Result};
use crate::base::step::Step;
use crate::config::inventory::Cluster;
use crate::engine::execute::Outcome;
use crate::engine::plan::Outline;
use crate::openstack::kind::Key;
use crate::openstack::lease::Purpose;
use crate::openstack::plan::Action;
use crate::openstack::{World, token};
use crate::planning::teardown::{self, Removal, RemovalPlan};

/// A holder may be on its way out, so a pass that moves nothing is tried again after each of these.
const IDLE_PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
/// Ends a teardown that something keeps undoing.
const MOST_PASSES: usize = 20;

pub struct Teardown<'a> {
    handle: &'a ClusterHandle,
    cluster: Option<&'a Cluster>,
    removal: Removal,
    pub world: World,
    pub planned: RemovalPlan,
    passes: usize,
    idle_passes: usize,
    /// The look beside the last deletion found nothing more.
    verified: Cell<bool>,
    done: BTreeSet<Key>,
    /// What the last pass left undone, and why.
    remaining: BTreeSet<Key>,
    faults: Vec<Error>,
}

impl<'a> Teardown<'a> {
    pub async fn observe(handle: &'a ClusterHandle, cluster: Option<&'a Cluster>, removal: Removal) -> Result<Self> {
        let (world, planned) = handle.plan_removal(cluster, &removal).await?;
        let (passes, idle_passes, verified, done, remaining, faults) = Default::default();
        Ok(Self { handle, cluster, removal, world, planned, passes, idle_passes, verified, done, remaining, faults })
    }

    pub fn refuse_unworkable(&self) -> Result<()> {
        Error::refuse_any(self.planned.plan.problems.clone())
    }

    pub fn had_work(&self) -> bool {
        !self.done.is_empty()
    }

    /// The deletion of the master group.
    fn is_last(&self, action: &Action) -> bool {
        let master = self.world.master_group().map(|group| &group.common.id);
        master.is_some() && action.removes.as_ref() == master
    }

    /// Whatever it finds or fails at is left to the next pass, which looks afresh.
    async fn verify(&self) -> Result<()> {
        let removal = Removal { hurried: false, ..self.removal.clone() };
        if let Ok((_, RemovalPlan { plan, held, unread })) = self.handle.plan_removal(self.cluster, &removal).await {
            self.handle.tell(&plan.notes);
            let only_last = plan.actions.iter().all(|action| self.is_last(action));
            self.verified.set(only_last && plan.problems.is_empty() && held.is_empty() && unread.is_empty());
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Goal for Teardown<'_> {
    fn pass(&mut self) -> Pass<'_> {
        let (handle, removal, RemovalPlan { plan, held, unread }) = (self.handle, &self.removal, &self.planned);
        let (mut pass, _) = handle.actions(plan, &self.world, handle.ignition.clone());
        // The master group goes after all else, so the closing look need not wait for it.
        if let Some(last) = plan.actions.iter().find(|action| self.is_last(action)) {
            pass.plan.add(nested(last.step, Outline::default(), self.verify()).after(last.needs.iter().copied()));
        }
        let unread = unread.iter().flat_map(|error| &error.problems);
        let is_hooked = |step: &Step| removal.part_of.is_none() && *step != Step::Nova;
        let purpose = match removal.part_of {
            Some(_) => Purpose::Change,
            None if removal.is_whole() => Purpose::Destroy,
            None => Purpose::Remove,
        };
        Pass {
            warnings: plan.problems.iter().chain(held).chain(unread).cloned().collect(),
            hooked: removal.steps.iter().copied().filter(is_hooked).collect(),
            purpose,
            corrects_itself: true,
            ..pass
        }
    }

    async fn look_again(&mut self) -> Result<()> {
        (self.world, self.planned) = self.handle.plan_removal(self.cluster, &self.removal).await?;
        self.faults.clear();
        self.refuse_unworkable()
    }

    fn judge(&mut self, report: Report) -> Result<Next> {
        let RemovalPlan { plan, held, unread } = &self.planned;
        let before = self.done.len();
        let done = plan.actions.iter().zip(&report.outcomes).filter(|(_, outcome)| matches!(outcome, Outcome::Done));
        if done.clone().any(|(action, _)| self.is_last(action)) {
            self.handle.lease.notice(None);
        }
        self.done.extend(done.map(|(action, _)| subject(action)));
        self.remaining = unfinished(plan, &report).map(|action| action.kind.key(&action.name)).collect();
        let held = Error::refuse_any(held.clone()).err().map(Error::after_changes);
        self.faults = unread.iter().cloned().chain(held).chain(report.errors).collect();
        if self.faults.is_empty() && self.remaining.is_empty() && (plan.actions.is_empty() || self.verified.get()) {
            // Before there is an infra ID, the network is all that there is.
            if self.removal.is_whole() || self.handle.owner.infra_id.is_none() {
                self.handle.forget_project();
            }
            return Ok(Next::Done);
        }

        // Doing a thing again brings the end no nearer.
        let moved = self.done.len() > before;
        // All else goes before an optional service's outage is waited out, and that is done only once.
        let outlasted = !unread.is_empty() && !self.removal.hurried && (!moved || self.remaining.is_empty());
        let pause = if moved { Some(Duration::ZERO) } else { IDLE_PAUSES.get(self.idle_passes).copied() };
        self.removal.hurried = false;
        (self.passes, self.idle_passes) = (self.passes + 1, self.idle_passes + usize::from(!moved));
        if let Some(pause) = pause.filter(|_| !outlasted && self.passes < MOST_PASSES) {
            return Ok(Next::Again(pause));
        }
        Error::all(self.faults.clone())?;
        let planned = listed(&plan.actions.iter().map(|action| action.kind.key(&action.name)).collect());
        Err(Error::failed(format!("the cloud accepts each deletion, but these stay or come back: {planned}"))
            .hint("Stop any other `upi up` for this cluster, then run this again"))
    }

    fn explain(&mut self, error: Error) -> Error {
        let mut error = error.following(self.faults.drain(..));
        if error.class != Class::Refused && !self.remaining.is_empty() {
            let left = Problem::new(format!("still to be removed: {}", listed(&self.remaining)));
            error.problems.push(left.hint("Run the same command again"));
        }
        error
    }
}

/// By ID where it has one, since something may be made again under its old name.
fn subject(action: &Action) -> Key {
    action.kind.key(action.removes.as_ref().unwrap_or(&action.name))
}

fn listed(keys: &BTreeSet<Key>) -> String {
    keys.iter().map(|key| format!("{} `{}`", key.kind.noun(), key.name)).collect::<Vec<_>>().join(", ")
}

impl ClusterHandle {
    /// Observes and plans a removal.
    async fn plan_removal(&self, cluster: Option<&Cluster>, removal: &Removal) -> Result<(World, RemovalPlan)> {
        let (world, gaps) = self.observe_for_down(cluster, removal).await?;
        self.lease.notice(world.master_group());
        let plain_file = self
            .ignition
            .dir
            .as_deref()
            .zip(self.owner.infra_id.as_deref())
            .map(|(dir, id)| token::plain_file(dir, id));
        let plan_removal =
            teardown::plan(cluster, removal, &world, plain_file.is_some_and(|file| file.exists()), gaps)?;
        Ok((world, plan_removal))
    }

    pub async fn remove(&self, cluster: Option<&Cluster>, removal: &Removal) -> Result<()> {
        let removal = Removal { hurried: removal.part_of.is_none(), ..removal.clone() };
        let mut teardown = Teardown::observe(self, cluster, removal).await?;
        teardown.refuse_unworkable()?;
        self.converge(&mut teardown).await
    }
}

impl Run {
    pub async fn remove(&self, removal: &Removal) -> Result<()> {
        self.handle.remove(Some(&self.cluster), removal).await
    }
}
