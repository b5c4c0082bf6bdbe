//! The goal of bringing the cloud to the inventory.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::PoisonError;
use std::time::Duration;

use async_trait::async_trait;

use super::Run;
use super::goal::{Goal, Next, Pass, Report};
use super::handle::unfinished;
use super::planned::Planned;
use crate::base::error::{Error, Result};
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::config::install::ignition::Pointer;
use crate::config::inventory::Platform;
use crate::flows::preflight;
use crate::openstack::kind::{Key, Kind, Knowledge};
use crate::openstack::lease::jitter;
use crate::openstack::plan::Finding;
use crate::openstack::record::Phase;
use crate::openstack::{Context, IgnitionInputs, dns};
use crate::planning::desired::plan::Intent;

/// End a run whose work something keeps undoing.
const MOST_PASSES: usize = 5;
const MOST_CONTESTS: usize = 20;

pub struct Build<'a> {
    run: &'a Run,
    intent: Intent,
    pub(super) survey: Planned,
    pub(super) pointer: Option<Pointer>,
    /// The surplus workers are about to go, and need no warning.
    pub(super) prunes: bool,
    context: Option<Rc<Context>>,
    passes: usize,
    /// How often another run founded the cluster at the same moment.
    contests: usize,
    doubted: usize,
    /// A floating IP has come or gone, or a machine that needs a record has come, so DNS has to follow.
    readdressed: bool,
    /// What it left undone, and why, where an install can go on without that.
    pub(super) unfinished: BTreeSet<Key>,
    pub(super) tolerated: Vec<Error>,
    pub(super) knowledge: Knowledge,
}

impl<'a> Build<'a> {
    pub(super) fn new(run: &'a Run, intent: Intent, survey: Planned) -> Self {
        let (pointer, context, passes, contests, unfinished, tolerated, knowledge) = Default::default();
        let doubted = run.handle.cloud.doubted();
        Self {
            run,
            intent,
            survey,
            pointer,
            prunes: false,
            context,
            passes,
            contests,
            doubted,
            readdressed: false,
            unfinished,
            tolerated,
            knowledge,
        }
    }

    /// Without a zone they are the user's to create, and the wait for the API depends on them.
    fn tell_dns_records(&self) {
        let (run, steps, world) = (self.run, &self.intent.steps, &self.survey.world);
        let is_due = world.record.phase < Phase::Installed || steps.len() == 1 || self.readdressed;
        let Some(name) = run.cluster_name().filter(|_| steps.contains(&Step::Dns) && is_due && world.dns.is_none())
        else {
            return;
        };
        let domain = crate::config::install::domain(&run.dir).unwrap_or_else(|| format!("{name}.<base domain>"));
        let specs = dns::specs(&run.cluster, &self.intent.machines, world, &domain);
        for line in specs.iter().filter_map(|spec| spec.line(&self.knowledge)) {
            run.handle.events.output("dns-record", line);
        }
    }
}

#[async_trait(?Send)]
impl Goal for Build<'_> {
    fn pass(&mut self) -> Pass<'_> {
        let (handle, Planned { world, plan }) = (&self.run.handle, &self.survey);
        let ignition = IgnitionInputs { pointer: self.pointer.clone(), ..handle.ignition.clone() };
        let (mut pass, context) = handle.actions(plan, world, ignition);
        pass.notes.retain(|note| !self.prunes || note.finding != Finding::Surplus);
        self.context = Some(context);
        let mut hooked = self.intent.steps.clone();
        hooked.extend(plan.actions.iter().map(|action| action.step));
        hooked.retain(|step| *step <= Step::ComputeNodes);
        Pass { hooked: hooked.into_iter().collect(), outwaits_others: true, ..pass }
    }

    async fn look_again(&mut self) -> Result<()> {
        self.survey = self.run.look(&self.intent).await?;
        let plan = &self.survey.plan;
        preflight::refuse_unworkable(plan)?;
        if !plan.actions.is_empty() && (self.passes >= MOST_PASSES || self.contests >= MOST_CONTESTS) {
            let names: Vec<&str> = plan.actions.iter().map(|action| action.name.as_str()).collect();
            return Err(Error::failed(format!("the cloud keeps drifting from the inventory: {}", names.join(", ")))
                .hint("Something else is changing these; `upi plan` shows how"));
        }
        Ok(())
    }

    fn judge(&mut self, report: Report) -> Result<Next> {
        let (handle, Planned { world, plan }) = (&self.run.handle, &self.survey);
        if let Some(context) = self.context.take() {
            self.knowledge = std::mem::take(&mut context.knowledge.lock().unwrap_or_else(PoisonError::into_inner));
        }
        self.run.seen.remember_made(&self.knowledge);
        self.readdressed |= plan.actions.iter().any(|it| it.kind == Kind::FloatingIp && it.step == Step::Network);
        let adds_machines = plan.actions.iter().any(|it| it.kind == Kind::Port && it.verb == Verb::Create);
        self.readdressed |= adds_machines && self.run.cluster.platform == Platform::None;
        let is_vital = unfinished(plan, &report).any(|action| !matches!(action.step, Step::ComputeNodes | Step::Dns));
        self.unfinished = unfinished(plan, &report).map(|action| action.kind.key(&action.name)).collect();
        let founded = world.master_group().is_none() && handle.lease.is_held();
        // Nothing was there before, no other run came, and every reply arrived: there is nothing to look for.
        let certain = founded && self.passes + self.contests == 0 && handle.cloud.doubted() == self.doubted;
        if plan.actions.is_empty() || !report.errors.is_empty() || (certain && self.unfinished.is_empty()) {
            self.tell_dns_records();
            if is_vital {
                return Error::all(report.errors).map(|()| Next::Done);
            }
            self.tolerated = report.errors;
            return Ok(Next::Done);
        }
        if self.unfinished.iter().any(|key| key.kind == Kind::SecurityGroup) {
            self.contests += 1;
            return Ok(Next::Again(jitter()));
        }
        self.passes += 1;
        Ok(Next::Again(Duration::ZERO))
    }
}

impl Run {
    /// Checks and carries out `intent`.
    pub async fn reconcile(&self, intent: &Intent, pointer: Option<Pointer>) -> Result<()> {
        let survey = self.look(intent).await?;
        preflight::check(self, intent, &survey.world, &survey.plan).await?;
        let mut build = Build { pointer, ..Build::new(self, intent.clone(), survey) };
        self.handle.converge(&mut build).await?;
        Error::all(build.tolerated)
    }
}
