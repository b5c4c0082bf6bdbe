//! A rolling replacement from end to end: begun or resumed, and finished or undone.

mod steps;

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::decide::Limits;
use super::health::{Subject, problems};
use super::journal::{Flow, Journal, Move};
use super::moves::{Request, named};
use super::running::{RunningCluster, SCRATCH_SPACE, is_running};
use super::spec::Spec;
use crate::base::error::{Class, Error, Problem, Result};
use crate::base::events::{Task, Verb};
use crate::base::step::Step;
use crate::clients::kubernetes::Node;
use crate::config::inventory::Moment;
use crate::engine::plan::Outline;
use crate::flows::Pass;
use crate::openstack::World;

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub limits: Limits,
    pub node_timeout: Duration,
    /// Leave a failed upgrade as it stands.
    pub keep_failed: bool,
    pub dry_run: bool,
}

pub struct Rollout<'a> {
    running: &'a RunningCluster<'a>,
    settings: Settings,
    /// As it was at the start; it supplies what does not change.
    world: World,
    /// As it is stored.
    journal: Journal,
    tolerated: BTreeSet<String>,
}

impl<'a> Rollout<'a> {
    /// Begins the flow, or goes on with the one that was interrupted. Returns what to tell the operator.
    pub async fn run(running: &'a RunningCluster<'a>, request: &Request, settings: Settings) -> Result<String> {
        loop {
            if let Some(outcome) = Box::pin(Self::attempt(running, request, settings)).await? {
                return Ok(outcome);
            }
        }
    }

    /// `None` means that the request has to start afresh.
    async fn attempt(running: &'a RunningCluster<'a>, request: &Request, settings: Settings) -> Result<Option<String>> {
        let world = running.observe(&running.machines()).await?;
        if !is_running(&world) {
            return Err(Error::refused("this cluster is not installed").hint("`upi status` says what to do next"));
        }
        if let Some(journal) = running.journals.read().await? {
            return Rollout { running, settings, world, journal, tolerated: BTreeSet::new() }.resume(request).await;
        }
        let journal = running.draft(request, &world)?;
        if journal.moves.is_empty() {
            let nothing = if journal.flow == Flow::Upgrade {
                "Every worker is as the inventory says."
            } else {
                "There is no upgrade to roll back."
            };
            return Ok(Some(nothing.into()));
        }
        let mut rollout = Rollout { running, settings, world, journal, tolerated: BTreeSet::new() };
        let wording = rollout.preview().await?;
        let beginning = async |rollout: &mut Self| {
            rollout.flow_hook(Moment::Before).await?;
            running.journals.write(None, &rollout.journal).await?;
            rollout.complete().await.map(Some).map_err(Error::after_changes)
        };
        rollout.carry_out(wording, beginning).await
    }

    /// Hands `work` to the driver as one action, so that the consent and the lease last throughout.
    async fn carry_out(
        &mut self,
        wording: (String, &'static str),
        work: impl AsyncFnOnce(&mut Self) -> Result<Option<String>>,
    ) -> Result<Option<String>> {
        if self.settings.dry_run {
            return Ok(Some(wording.0));
        }
        let (handle, step, mut outcome) = (&self.running.run.handle, Step::ComputeNodes, None);
        let task = |it: &Move| (Task::new(step, Verb::Update, "node", &it.name).detail(&wording.0), true);
        let parts = Outline::of(self.journal.moves.iter().map(task));
        let working = async { Box::pin(work(self)).await.map(|told| outcome = told) };
        handle.carry_out(Pass { wording: Some(wording), ..Pass::of(step, parts, working) }).await?;
        Ok(outcome)
    }

    async fn preview(&mut self) -> Result<(String, &'static str)> {
        let preview = self.running.vet(&self.journal, self.settings.limits).await? + &self.losses(false).await?;
        if self.journal.flow == Flow::Upgrade {
            let faults = problems(&self.running.examine(&self.world).await?);
            let hint = "an upgrade needs a healthy cluster; `upi up` or `upi replace NODE` may mend it";
            Error::refuse_any(faults).map_err(|error| error.hint(hint))?;
        }
        let master = self.journal.moves.first().filter(|it| it.pool == self.running.run.cluster.masters.name);
        let Some(master) = master else { return Ok((preview, "Replace these?")) };
        let steps = super::master::permit(&master.name, &self.running.machines(), &self.world, &self.nodes().await?)?;
        Ok((format!("{preview}\n\n{steps}"), "Have steps 1 to 4 been taken?"))
    }

    /// The end of a preview: what goes with the machines that are still to be removed, going on or turning back.
    async fn losses(&self, turning: bool) -> Result<String> {
        let goes = |it: &&Move| match turning {
            true => !is_intact(it, &self.world),
            false => !it.done && !self.is_new(&it.name, &self.world),
        };
        let names = self.journal.moves.iter().filter(goes).map(|it| it.name.clone());
        let names: Vec<String> = names.chain(self.surge()?.map(|machine| machine.name)).collect();
        let losses = self.running.guard_local_data(&names, &self.world).await?;
        let lines: String = losses.iter().map(|loss| format!("\n  - {loss}")).collect();
        Ok(format!("{lines}\nIn each drain, {SCRATCH_SPACE}."))
    }

    /// `None` means that the interrupted flow was out of date and is undone, so the request starts afresh.
    async fn resume(mut self, request: &Request) -> Result<Option<String>> {
        let (journal, machines) = (&self.journal, self.running.machines());
        let current = |it: &Move| named(&machines, &it.name).ok().is_none_or(|machine| Spec::of(machine) == it.to.spec);
        let (same_flow, same_aim) = match (request, journal.flow) {
            (Request::Upgrade, Flow::Upgrade) => (true, journal.moves.iter().all(current)),
            (Request::Rollback, Flow::Rollback) => (true, true),
            (Request::Replace(name), Flow::Replace) if journal.names(&named(&machines, name)?.name) => {
                (true, journal.moves.iter().all(current))
            }
            (Request::Rollback, _) | (Request::Upgrade, Flow::Rollback) => (false, false),
            _ => return Err(journal.in_the_way()),
        };
        let undo = journal.turned_back.is_some() || !same_aim;
        let left: Vec<&str> = journal.moves.iter().filter(|it| !it.done).map(|it| it.name.as_str()).collect();
        let preview = match undo {
            true => format!("`{}` has not ended. Its machines go back to what they were.", journal.command()),
            false => format!("`{}` has not ended. Still to replace: {}", journal.command(), left.join(", ")),
        };
        let preview = preview + &self.losses(undo && journal.turned_back.is_none()).await?;
        let finishing = async |rollout: &mut Self| {
            if !undo {
                return rollout.complete().await.map(Some);
            }
            let failure = rollout.journal.turned_back.clone().filter(|why| !why.is_empty());
            if rollout.journal.turned_back.is_none() {
                rollout.turn_back(String::new()).await?;
            }
            let undone = rollout.undo().await;
            match failure {
                Some(why) if same_flow => Err(rollout.verdict(Error::failed(why), undone)),
                _ if *request == Request::Rollback && !same_flow => {
                    undone.map(|()| Some("The unfinished replacement is undone.".into()))
                }
                _ => undone.map(|()| None),
            }
        };
        self.carry_out((preview, "Go on?"), async |rollout| finishing(rollout).await.map_err(Error::after_changes))
            .await
    }

    /// Goes forward, and back if that fails.
    async fn complete(&mut self) -> Result<String> {
        let error = match self.forward().await {
            Ok(outcome) => return Ok(outcome),
            Err(error) => error,
        };
        let stopped = error.class == Class::Stopped || self.running.run.handle.stop.reason().is_some();
        if stopped || self.running.journals.glance().await.is_ok_and(|kept| kept.as_ref() != Some(&self.journal)) {
            return Err(error);
        }
        let worth_undoing = match self.journal.flow {
            Flow::Upgrade => !self.settings.keep_failed,
            // Once the old machine has gone there is nothing better to go back to.
            Flow::Replace | Flow::Rollback => {
                self.running.servers().await.is_ok_and(|now| self.journal.moves.iter().all(|it| is_intact(it, &now)))
            }
        };
        if self.running.run.hooks.has_failed() || self.running.kept_data.get() || !worth_undoing {
            let stands = format!("the {} stands where it stopped", self.journal.flow.name());
            let back = if self.journal.flow == Flow::Rollback { "upi upgrade" } else { "upi rollback" };
            let hint = format!("`{}` goes on with it, and `{back}` undoes it", self.journal.command());
            return Err(Error { problems: [error.problems, vec![Problem::new(stands).hint(hint)]].concat(), ..error });
        }
        self.running.run.handle.events.warn(Problem::new(format!("undoing the {}: {error}", self.journal.flow.name())));
        let undone = async {
            self.turn_back(error.to_string()).await?;
            self.undo().await
        };
        let undone = undone.await;
        Err(self.verdict(error, undone))
    }

    fn verdict(&self, mut error: Error, undone: Result<()>) -> Error {
        let flow = self.journal.flow.name();
        match undone {
            Ok(()) => error
                .problems
                .push(Problem::new(format!("the {flow} failed and was undone; the cluster passes its test"))),
            Err(more) => {
                let hint =
                    format!("mend that; if `upi status` still shows a rollback, `{}` ends it", self.journal.command());
                error.problems.extend(more.context(format!("in undoing the {flow}")).hint(hint).problems);
            }
        }
        error
    }

    async fn forward(&mut self) -> Result<String> {
        if self.journal.flow != Flow::Upgrade {
            self.tolerate_present_faults().await?;
        }
        self.drive().await?;
        match self.journal.flow {
            Flow::Upgrade => {
                self.test_all().await?;
                self.close().await?;
            }
            Flow::Rollback => self.test_and_close().await?,
            Flow::Replace => self.close().await?,
        }
        let names: Vec<&str> = self.journal.moves.iter().map(|it| it.name.as_str()).collect();
        let master = self.journal.moves.iter().any(|it| it.pool == self.running.run.cluster.masters.name);
        let rest = if master { format!("\n\n{}", super::master::AFTERWARDS) } else { String::new() };
        Ok(format!("Replaced {}.{rest}", names.join(", ")))
    }

    /// `why` is empty when the operator asked for it.
    async fn turn_back(&mut self, why: String) -> Result<()> {
        let (now, nodes) = (self.running.servers().await?, self.nodes().await?);
        let mut journal = self.journal.clone();
        journal.turn_back(why, |it| is_intact(it, &now));
        self.running.hook(Moment::Before, "rollback", None).await?;
        for node in nodes.iter().filter(|node| node.hold().is_some()) {
            if journal.moves.iter().any(|it| it.done && it.name == node.name()) {
                self.running.spare(node.name(), self.settings.node_timeout).await?;
            }
        }
        self.record(|stored| *stored = journal).await
    }

    async fn undo(&mut self) -> Result<()> {
        self.tolerate_present_faults().await?;
        self.drive().await?;
        self.test_and_close().await
    }

    /// Going back is finished whatever the test finds, and what it finds is reported.
    async fn test_and_close(&mut self) -> Result<()> {
        let tested = self.test_all().await;
        self.running.run.handle.stop.check()?;
        self.close().await?;
        tested.map_err(|error| error.hint("every machine is back as it was; `upi test` shows what is still wrong"))
    }

    async fn test_all(&self) -> Result<()> {
        let subject = Subject { expected: self.running.machines(), nodes: &[], tolerated: &BTreeSet::new() };
        self.running.pass(subject, &self.world, self.deadline()).await
    }

    async fn close(&self) -> Result<()> {
        self.flow_hook(Moment::After).await?;
        self.running.journals.clear().await
    }

    async fn flow_hook(&self, moment: Moment) -> Result<()> {
        match self.journal.phase() {
            "replace" => Ok(()),
            phase => self.running.hook(moment, phase, None).await,
        }
    }

    async fn tolerate_present_faults(&mut self) -> Result<()> {
        let checks = self.running.examine(&self.world).await?.into_iter();
        self.tolerated = checks.filter(|check| !check.faults.is_empty()).map(|check| check.name).collect();
        Ok(())
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.settings.node_timeout
    }

    async fn nodes(&self) -> Result<Vec<Node>> {
        self.running.kube.insist(|| self.running.kube.all_nodes()).await
    }

    async fn record(&mut self, change: impl FnOnce(&mut Journal)) -> Result<()> {
        let mut changed = self.journal.clone();
        change(&mut changed);
        self.running.journals.write(Some(&self.journal), &changed).await?;
        self.journal = changed;
        Ok(())
    }
}

fn is_intact(it: &Move, now: &World) -> bool {
    now.server(&it.name).is_some_and(|server| Some(&server.id) == it.original.as_ref() && !server.is_being_deleted())
}
