//! Puts a step's hooks around its work. Each runs once, and an `after` hook is owed from the moment that the work begins.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use super::ClusterHandle;
use super::goal::{Pass, Work, nested, work};
use crate::base::error::Result;
use crate::base::events::{Task, Verb};
use crate::base::step::Step;
use crate::config::inventory::Moment;
use crate::engine::plan::{Action, Outline};
use crate::openstack::lease::Purpose;

pub(super) struct StepHooks<'a> {
    handle: &'a ClusterHandle,
    /// The points whose work has begun, and those whose `after` hook has run too.
    begun: RefCell<HashSet<String>>,
    ended: RefCell<HashSet<String>>,
    failed: Cell<bool>,
}

impl<'a> StepHooks<'a> {
    pub fn new(handle: &'a ClusterHandle) -> Self {
        Self { handle, begun: RefCell::default(), ended: RefCell::default(), failed: Cell::new(false) }
    }

    pub fn have_failed(&self) -> bool {
        self.failed.get()
    }

    pub fn around<'p>(&'p self, mut pass: Pass<'p>) -> Pass<'p> {
        let prefix = if pass.purpose == Purpose::Change { "" } else { "down-" };
        let planned = pass.plan.actions.len();
        let steps: Vec<_> = pass.hooked.iter().map(|&step| (step, pass.plan.work_of(step))).collect();
        for (step, members) in steps {
            let point = format!("{prefix}{step}");
            let (before, after) = (self.task(step, Moment::Before, &point), self.task(step, Moment::After, &point));
            let (begun, owes) = (self.begun.borrow().contains(&point), after.is_some());
            if !begun && !members.is_empty() && (before.is_some() || owes) {
                let beginning = self.begin(point.clone(), owes);
                let action: Action<Work<'p>> = match before {
                    Some(task) => Action::new(task, work(|_| beginning)),
                    None => nested(step, Outline::default(), beginning),
                };
                pass.plan.add_before(&members, action);
            }
            let is_due = begun || !members.is_empty() || self.handle.lease.owes(&point);
            if let Some(task) = after.filter(|_| is_due && !self.ended.borrow().contains(&point)) {
                pass.plan.add_after(&members, planned, Action::new(task, work(move |_| self.end(point))));
            }
        }
        pass
    }

    fn task(&self, step: Step, moment: Moment, point: &str) -> Option<Task> {
        let (names, commands): (Vec<_>, Vec<_>) = self.handle.hooks.as_ref()?.lines(moment, point).into_iter().unzip();
        Some(Task::new(step, Verb::Run, "hook", names.first()?).detail(commands.join("; ")))
    }

    async fn begin(&self, point: String, owes: bool) -> Result<()> {
        self.run(Moment::Before, &point).await?;
        self.begun.borrow_mut().insert(point.clone());
        if owes { self.handle.lease.set_owed(&point, true).await } else { Ok(()) }
    }

    async fn end(&self, point: String) -> Result<()> {
        // The record may be younger than the step.
        self.handle.lease.set_owed(&point, true).await?;
        self.run(Moment::After, &point).await?;
        self.ended.borrow_mut().insert(point.clone());
        self.handle.lease.set_owed(&point, false).await
    }

    async fn run(&self, moment: Moment, point: &str) -> Result<()> {
        let Some(hooks) = &self.handle.hooks else { return Ok(()) };
        hooks.run(moment, point, None).await.inspect_err(|_| self.failed.set(true))
    }
}
