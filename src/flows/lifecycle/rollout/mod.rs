//! A rolling replacement from end to end: begun or resumed, and finished or undone.

mod pace;
mod steps;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::Instant;

use super::backup::Backup;
use super::decide::Limits;
use super::health::{Subject, problems};
use super::journal::{Flow, Journal, Move};
use super::masters::Masters;
use super::moves::{Request, named};
use super::running::{RunningCluster, SCRATCH_SPACE, is_running, names_of};
use super::spec::Spec;
use crate::base::error::{Class, Error, Problem, Result};
use crate::base::events::{Task, Verb};
use crate::base::step::Step;
use crate::clients::kubernetes::Node;
use crate::config::inventory::Moment;
use crate::engine::plan::Outline;
use crate::flows::Pass;
use crate::openstack::World;

#[derive(Debug, Clone)]
pub struct Settings {
    pub limits: Limits,
    pub node_timeout: Duration,
    /// Leave a failed upgrade as it stands.
    pub keep_failed: bool,
    pub dry_run: bool,
    /// For the backup that comes before any master is replaced.
    pub backup_to: PathBuf,
}

pub struct Rollout<'a> {
    running: &'a RunningCluster<'a>,
    settings: &'a Settings,
    /// As it was at the start; it supplies what does not change.
    world: World,
    /// As it is stored.
    journal: Journal,
    tolerated: BTreeSet<String>,
}

impl<'a> Rollout<'a> {
    /// Begins the flow, or goes on with the one that was interrupted. Returns what to tell the operator.
    pub async fn run(running: &'a RunningCluster<'a>, request: &Request, settings: &'a Settings) -> Result<String> {
        loop {
            if let Some(outcome) = Box::pin(Self::attempt(running, request, settings)).await? {
                return Ok(outcome);
            }
        }
    }

    /// `None` means that the request has to start afresh.
    async fn attempt(
        running: &'a RunningCluster<'a>,
        request: &Request,
        settings: &'a Settings,
    ) -> Result<Option<String>> {
        let world = running.observe(&running.machines()).await?;
        world.record.refuse_stopped()?;
        if !is_running(&world) {
            return Err(Error::refused("this cluster is not installed").hint("`upi status` says what to do next"));
        }
        if let Some(journal) = running.journals.read().await? {
            return Rollout { running, settings, world, journal, tolerated: BTreeSet::new() }.resume(request).await;
        }
        let journal = running.draft(request, &world)?;
        if journal.moves.is_empty() {
            let masters_differ = || {
                running.draft(&Request::Upgrade { control_plane: true }, &world).is_ok_and(|all| !all.moves.is_empty())
            };
            let nothing = match request {
                Request::Upgrade { .. } if masters_differ() => {
                    "Every worker is as the inventory says. `upi upgrade --control-plane` replaces the masters that are not."
                }
                Request::Upgrade { control_plane: false } => "Every worker is as the inventory says.",
                Request::Upgrade { control_plane: true } => "Every node is as the inventory says.",
                _ => "There is no upgrade to roll back.",
            };
            return Ok(Some(nothing.into()));
        }
        let mut rollout = Rollout { running, settings, world, journal, tolerated: BTreeSet::new() };
        let (preview, backup) = rollout.preview().await?;
        let beginning = async |rollout: &mut Self| {
            if let Some(backup) = &backup {
                Box::pin(running.take_backup(backup)).await?;
            }
            rollout.flow_hook(Moment::Before).await?;
            running.journals.write(None, &rollout.journal).await?;
            rollout.complete().await.map(Some).map_err(Error::after_changes)
        };
        rollout.carry_out((preview, "Replace these?"), beginning).await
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

    /// Refuses what cannot work. Also returns the backup that has to come first.
    async fn preview(&mut self) -> Result<(String, Option<Backup>)> {
        let (running, limits) = (self.running, self.settings.limits);
        let moving = Vec::from_iter(self.journal.moves.iter().filter(|it| it.is_master()).map(|it| it.name.as_str()));
        let masters = if moving.is_empty() { None } else { Some(running.vet_masters(&moving, &self.world).await?) };
        let lost = masters.as_ref().and_then(|masters| masters.lost.as_deref());
        if limits.surge == 0 && moving.iter().any(|name| lost != Some(name)) {
            return Err(Error::refused("a healthy master is replaced only beside a fourth, which --no-surge forbids")
                .hint("leave that flag out, or stop the master's server and replace it as a lost one"));
        }
        let mut preview = running.vet(&mut self.journal, limits, lost).await? + &self.losses(false).await?;
        if self.journal.flow == Flow::Upgrade {
            let faults = problems(&running.examine(&self.world).await?);
            let hint = "an upgrade needs a healthy cluster; `upi up` or `upi replace NODE` may mend it";
            Error::refuse_any(faults).map_err(|error| error.hint(hint))?;
        }
        let Some(Masters { lost, healthy }) = masters else { return Ok((preview, None)) };
        let to = self.settings.backup_to.clone();
        preview += &format!("\netcd is backed up to {} first.", to.display());
        preview += " Each master that goes loses its member and its certificates there.";
        preview.extend(
            lost.iter().map(|name| {
                format!("\nWithout {name}, etcd's quorum guard is lifted until three members are healthy.")
            }),
        );
        Ok((preview, Some(Backup { master: healthy, to, force: lost.is_some() })))
    }

    /// The end of a preview: what goes with the machines that are still to be removed, going on or turning back.
    async fn losses(&self, turning: bool) -> Result<String> {
        let nodes = if turning { self.nodes().await? } else { Vec::new() };
        let goes = |it: &&Move| match turning {
            true => !is_intact(it, &self.world, &nodes),
            false => !it.done && !self.is_new(&it.name, &self.world),
        };
        let names = self.journal.moves.iter().filter(goes).map(|it| it.name.clone());
        let names: Vec<String> = names.chain(names_of(&self.surges(|_| true)?)).collect();
        let losses = self.running.guard_local_data(&names, &self.world).await?;
        let lines: String = losses.iter().map(|loss| format!("\n  - {loss}")).collect();
        Ok(format!("{lines}\nIn each drain, {SCRATCH_SPACE}."))
    }

    /// `None` means that the interrupted flow was out of date and is undone, so the request starts afresh.
    async fn resume(mut self, request: &Request) -> Result<Option<String>> {
        let (journal, machines) = (&self.journal, self.running.machines());
        let current = |it: &Move| named(&machines, &it.name).ok().is_none_or(|machine| Spec::of(machine) == it.to.spec);
        let (same_flow, same_aim) = match (request, journal.flow) {
            (Request::Upgrade { .. }, Flow::Upgrade) => (true, journal.moves.iter().all(current)),
            (Request::Rollback, Flow::Rollback) => (true, true),
            (Request::Replace(name), Flow::Replace) if journal.names(&named(&machines, name)?.name) => {
                (true, journal.moves.iter().all(current))
            }
            (Request::Rollback, _) | (Request::Upgrade { .. }, Flow::Rollback) => (false, false),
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
            Flow::Replace | Flow::Rollback => tokio::try_join!(self.running.servers(), self.nodes())
                .is_ok_and(|(now, nodes)| self.journal.moves.iter().all(|it| is_intact(it, &now, &nodes))),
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
        Ok(format!("Replaced {}.", names.join(", ")))
    }

    /// `why` is empty when the operator asked for it.
    async fn turn_back(&mut self, why: String) -> Result<()> {
        let (now, nodes) = (self.running.servers().await?, self.nodes().await?);
        let mut journal = self.journal.clone();
        journal.turn_back(why, |it| is_intact(it, &now, &nodes));
        self.running.hook(Moment::Before, "rollback", None).await?;
        for node in nodes.iter().filter(|node| node.hold().is_some()) {
            if journal.moves.iter().any(|it| it.done && it.name == node.machine()) {
                self.running.spare(node.machine(), self.settings.node_timeout).await?;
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

/// A master loses its Node and its member before its server.
fn is_intact(it: &Move, now: &World, nodes: &[Node]) -> bool {
    now.server(&it.name).is_some_and(|server| Some(&server.id) == it.original.as_ref() && !server.is_being_deleted())
        && (!it.is_master() || nodes.iter().any(|node| node.machine() == it.name))
}
