//! The goal of `up`: the cloud's part, the waits on the cluster with CSRs approved all the while, Nova, and pruning.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use async_trait::async_trait;

use super::Run;
use super::build::Build;
use super::expected_nodes::ExpectedServers;
use super::goal::{Goal, Next, Pass, Report, nested, work};
use super::install::{APPROVAL_LIMIT, waits_ahead};
use super::nova::{self, nova_pass};
use super::planned::Planned;
use crate::base::error::{Class, Error, Result};
use crate::base::events::{Task, Verb};
use crate::base::step::Step;
use crate::config::install::ignition::role_file;
use crate::config::inventory::{Machine, Moment, Role};
use crate::engine::plan::{Action, Outline};
use crate::flows::lifecycle::scale::{Pruning, Surplus};
use crate::flows::lifecycle::{NodePlan, RunningCluster, is_running};
use crate::flows::preflight;
use crate::openstack::kind::Kind;
use crate::openstack::record::Phase;
use crate::planning::desired::plan::{Intent, has_masters};
use crate::planning::teardown::Removal;

pub struct Up<'a> {
    run: &'a Run,
    intent: Intent,
    pruning: Option<Pruning>,
    /// Or why the cluster cannot be talked to, which need not stop a plan.
    running: Result<RunningCluster<'a>>,
    /// The quota has room for the workers only once bootstrap is gone.
    workers_wait: bool,
    seen: Seen<'a>,
    learned: Learned,
}

/// What the actions tell each other.
#[derive(Default)]
struct Learned {
    /// The failures that the install goes on without, such as one worker's.
    tolerated: RefCell<Vec<Error>>,
    bootstrap_id: RefCell<Option<String>>,
    console: RefCell<Option<String>>,
}

/// One look at everything that `up` changes.
struct Seen<'a> {
    build: Build<'a>,
    /// The workers' part, where it comes after bootstrap's removal.
    workers: Outline,
    waits: Vec<Step>,
    expected_nodes: ExpectedServers,
    /// The machines that have yet to join.
    joining: BTreeSet<String>,
    nodes: NodePlan,
    /// Why the Nodes could not be compared.
    silence: Option<Error>,
    nova: Outline,
    /// Why Nova could not be compared. The cloud may be the cause, so `up` goes ahead.
    nova_fault: Option<Error>,
    surplus: Surplus,
}

impl<'a> Up<'a> {
    /// For `upi plan`. Also returns why the Nodes could not be compared, if so.
    pub async fn preview(run: &'a Run, intent: Intent, pruning: Option<Pruning>) -> Result<(Self, Option<Error>)> {
        let survey = run.look(&intent).await?;
        preflight::refuse_unworkable(&survey.plan)?;
        let mut up = Self::new(run, intent, pruning, survey, false).await?;
        let silence = up.seen.silence.take();
        Error::all(up.seen.nova_fault.take().into_iter().chain(silence.clone().filter(|_| pruning.is_some())))?;
        Ok((up, silence))
    }

    async fn new(
        run: &'a Run,
        intent: Intent,
        pruning: Option<Pruning>,
        survey: Planned,
        workers_wait: bool,
    ) -> Result<Self> {
        let running = if talks_to_cluster(&intent) { RunningCluster::open(run).await } else { Err(Error::stopped()) };
        let running =
            running.map(|running| running.discarding_local_data(pruning.is_some_and(|it| it.discard_local_data)));
        let seen = Box::pin(Seen::new(run, &intent, &running, pruning.is_some(), survey, workers_wait)).await?;
        Ok(Self { run, intent, pruning, running, workers_wait, seen, learned: Learned::default() })
    }

    /// Waits for a running cluster's silent API, after mending what may be the cause.
    ///
    /// The workers are left alone until then, since a replacement may be at work on them.
    async fn regain_api(&mut self) -> Result<()> {
        let (run, handle) = (self.run, &self.run.handle);
        handle.consent.ask(&self.pass(), &handle.stop)?;
        if self.seen.build.survey.plan.actions.iter().any(|action| action.step <= Step::ControlPlane) {
            let steps = self.intent.steps.iter().copied().filter(|step| *step <= Step::ControlPlane).collect();
            run.reconcile(&Intent { steps, partial: true, ..self.intent.clone() }, None).await?;
        }
        if let Ok(kube) = self.running.as_ref().map(RunningCluster::kube) {
            let look = async || kube.all_nodes().await.map(|_| None);
            let progress = handle.events.begin(Step::ApproveCsrs, Verb::Wait, "cluster", "the Kubernetes API");
            progress.end(kube.wait("the API was not back", &progress, APPROVAL_LIMIT, look).await)?;
        }
        self.look_again().await
    }
}

impl<'a> Seen<'a> {
    async fn new(
        run: &'a Run,
        intent: &Intent,
        running: &Result<RunningCluster<'a>>,
        prunes: bool,
        mut survey: Planned,
        workers_wait: bool,
    ) -> Result<Self> {
        let (world, mut nodes, mut silence) = (&survey.world, NodePlan::default(), None);
        let mut surplus = if prunes { Surplus::in_cloud(&run.cluster, world) } else { Surplus::default() };
        if talks_to_cluster(intent) && is_running(world) {
            let planning = async {
                running.as_ref().map_err(Error::clone)?.plan_nodes(&intent.steps, world, &BTreeSet::new()).await
            };
            match Box::pin(planning).await {
                Ok(planned) => nodes = planned,
                Err(error) => silence = Some(error),
            }
            run.handle.stop.check()?;
            if let Some(running) = running.as_ref().ok().filter(|_| prunes && silence.is_none()) {
                surplus = Box::pin(running.plan_pruning(world)).await?;
            }
        }
        let nova = match &silence {
            _ if !intent.steps.contains(&Step::Nova) => Ok(Outline::default()),
            Some(error) if error.class == Class::Failed && run.cluster.nova.is_some() => Err(error.clone()),
            _ => Box::pin(run.plan_nova(world, &surplus.workers)).await,
        };
        let (nova, nova_fault) = match nova {
            Err(error) if error.class == Class::Failed => (nova::unseen(), Some(error)),
            planned => (planned?, None),
        };
        let expected = machines_to_join(intent, &survey);
        let joining =
            expected.iter().map(|it| it.name.clone()).filter(|name| !nodes.in_service.contains(name)).collect();
        let (expected_nodes, waits) =
            (run.expected_nodes(expected, &survey.world), waits_ahead(run, intent, &survey.world));
        let (mut first, mut workers) = (intent.clone(), Outline::default());
        if workers_wait && talks_to_cluster(intent) {
            let later = survey.plan.tasks(0).into_iter().filter(|task| task.step == Step::ComputeNodes);
            workers = Outline::of(later.map(|task| (Task { needs: Vec::new(), ..task }, false)));
            first.steps.remove(&Step::ComputeNodes);
            survey.plan = run.plan(&first, &survey.world)?;
        }
        let mut build = Build::new(run, first, survey);
        build.prunes = prunes;
        Ok(Self { build, workers, waits, expected_nodes, joining, nodes, silence, nova, nova_fault, surplus })
    }
}

/// What the actions of one pass work with.
#[derive(Clone, Copy)]
struct Shared<'p> {
    run: &'p Run,
    running: &'p Result<RunningCluster<'p>>,
    expected_nodes: &'p ExpectedServers,
    learned: &'p Learned,
}

impl<'p> Shared<'p> {
    fn running(self) -> Result<&'p RunningCluster<'p>> {
        self.running.as_ref().map_err(Error::clone)
    }

    async fn build(self, build: &mut Build<'_>) -> Result<()> {
        let Planned { world, plan } = &build.survey;
        let adds_workers = plan.actions.iter().any(|it| it.step == Step::ComputeNodes && it.kind == Kind::Server);
        let is_settled = world.record.phase == Phase::Installed || !role_file(&self.run.dir, Role::Worker).exists();
        if adds_workers && is_settled {
            build.pointer = self.run.pointer_config(Role::Worker).await;
        }
        self.run.handle.converge(build).await?;
        self.expected_nodes.retain(|machine| !build.unfinished.contains(&Kind::Server.key(&machine.name)));
        self.learned.tolerated.borrow_mut().append(&mut build.tolerated);
        let bootstrap = self.run.handle.owner.named("bootstrap").map(|name| Kind::Server.key(name));
        self.learned.bootstrap_id.replace(bootstrap.and_then(|key| Some(build.knowledge.get(&key)?.id.clone())));
        Ok(())
    }

    async fn build_workers(self, machines: &[Machine]) -> Result<()> {
        let intent = Intent::new([Step::ComputeNodes], machines.to_vec());
        let survey = self.run.look(&intent).await?;
        self.build(&mut Build::new(self.run, intent, survey)).await
    }

    async fn make_way(self, nodes: &NodePlan, installs: bool) -> Result<()> {
        if installs {
            self.run.hooks.run(Moment::Before, "install", None).await?;
        }
        self.running()?.make_way(nodes).await.map_err(Error::after_changes)
    }

    /// Once every node has joined. The failures that were put off end the run here, and `explain` gives them.
    async fn settle_nodes(self, nodes: &NodePlan) -> Result<()> {
        if !self.learned.tolerated.borrow().is_empty() {
            return Err(Error { class: Class::Failed, problems: Vec::new() });
        }
        self.running()?.welcome(&mut nodes.to_welcome()).await?;
        self.running()?.mark(nodes).await
    }
}

#[async_trait(?Send)]
impl Goal for Up<'_> {
    fn pass(&mut self) -> Pass<'_> {
        let Self { run, intent, pruning, running, seen, learned, .. } = self;
        let Seen { build, workers, waits, expected_nodes, joining, nodes, nova, surplus, .. } = seen;
        let (run, nodes, surplus, expected_nodes, learned) = (*run, &*nodes, &*surplus, &*expected_nodes, &*learned);
        let (shared, asked) =
            (Shared { run, running, expected_nodes, learned }, |step: Step| intent.steps.contains(&step));
        let kube = move || shared.running().map(RunningCluster::kube);
        let waiting = |step: Step, name: &str| Task::new(step, Verb::Wait, "cluster", name);
        let phase = build.survey.world.record.phase;
        let installs = !has_masters(&build.survey.world) && asked(Step::InstallComplete);
        let hooked = intent.steps.iter().copied().filter(|step| *step > Step::ComputeNodes && *step != Step::Nova);
        let cloud = build.pass();
        let mut pass =
            Pass { notes: cloud.notes.clone(), hooked: hooked.collect(), outwaits_others: true, ..Pass::default() };
        let (plan, cloud) = (&mut pass.plan, run.handle.outline(cloud));
        if !talks_to_cluster(intent) {
            plan.add(nested(Step::Network, cloud, shared.build(build)));
            return pass;
        }

        // Each of these follows the one before it. Only the approval of requests runs beside them.
        let mut row = vec![
            nested(Step::ComputeNodes, nodes.outline(Step::ComputeNodes), shared.make_way(nodes, installs)),
            nested(Step::Network, cloud, shared.build(build)),
        ];
        if waits.contains(&Step::BootstrapComplete) {
            let wait = move |progress| async move {
                run.await_bootstrap(kube()?, learned.bootstrap_id.take(), &progress).await
            };
            row.push(Action::new(waiting(Step::BootstrapComplete, "bootstrap"), work(wait)));
        }
        if waits.contains(&Step::BootstrapCleanup) {
            let task = Task::new(
                Step::BootstrapCleanup,
                Verb::Delete,
                "cluster",
                "bootstrap's server, port, config and token",
            )
            .detail(Vec::from_iter(run.cluster.goes_with_a_machine().iter().map(|it| format!("and {it}"))).join(" "));
            let cleanup = async move { run.remove(&Removal::bootstrap_cleanup()).await };
            row.push(nested(Step::BootstrapCleanup, Outline::of([(task, false)]), cleanup));
        }
        if !workers.actions.is_empty() {
            row.push(nested(Step::ComputeNodes, workers.outline(), shared.build_workers(&intent.machines)));
        }
        let built = plan.add_row(row, []);
        let approval = asked(Step::ApproveCsrs).then(|| {
            let joining = joining.clone();
            let approve =
                move |progress| async move { run.approve(kube()?, expected_nodes, joining, phase, &progress).await };
            let action = match waits.contains(&Step::ApproveCsrs) {
                true => Action::new(waiting(Step::ApproveCsrs, "nodes"), work(approve)),
                // An installed cluster's requests are no difference, and so no part of its plan.
                false => nested(Step::ApproveCsrs, Outline::default(), async move {
                    let progress = run.handle.events.begin(Step::ApproveCsrs, Verb::Wait, "cluster", "nodes");
                    progress.end(approve(progress.clone()).await)
                }),
            };
            plan.add(Action { beside: true, ..action.after([0]) })
        });

        let mut row = vec![nested(Step::ApproveCsrs, nodes.outline(Step::ApproveCsrs), shared.settle_nodes(nodes))];
        if waits.contains(&Step::InstallComplete) {
            let wait = move |progress| async move {
                run.await_install(kube()?, &progress).await.map(|url| _ = learned.console.replace(url))
            };
            row.push(Action::new(waiting(Step::InstallComplete, "operators"), work(wait)));
        }
        if asked(Step::InstallComplete) {
            let finishing = async move { run.finish_install(learned.console.take()).await };
            row.push(nested(Step::InstallComplete, run.owed_by_install(), finishing));
        }
        if asked(Step::Nova) {
            let shown = run.handle.outline(nova_pass(nova.outline(), async { Ok(()) }));
            row.push(nested(Step::Nova, shown, run.up_nova(nova.outline())));
        }
        // Last, so that the pods have the new workers to go to.
        if let Some(Pruning { node_timeout, .. }) = pruning.filter(|_| !surplus.is_empty()) {
            let pruning = async move { shared.running()?.prune(surplus, node_timeout).await };
            row.push(nested(Step::ComputeNodes, surplus.outline(), pruning));
            // The objects of a pool that is gone were kept for as long as it had hosts.
            row.extend(
                asked(Step::Nova).then(|| nested(Step::Nova, Outline::default(), run.up_nova(Outline::default()))),
            );
        }
        plan.add_row(row, built.into_iter().chain(approval));
        pass
    }

    async fn look_again(&mut self) -> Result<()> {
        let (run, survey) = (self.run, self.run.look(&self.intent).await?);
        preflight::refuse_unworkable(&survey.plan)?;
        let seeing = Seen::new(run, &self.intent, &self.running, self.pruning.is_some(), survey, self.workers_wait);
        self.seen = Box::pin(seeing).await?;
        self.seen.silence.take().map_or(Ok(()), Err)
    }

    fn judge(&mut self, report: Report) -> Result<Next> {
        Error::all(self.learned.tolerated.borrow().iter().cloned().chain(report.errors)).map(|()| Next::Done)
    }

    fn explain(&mut self, error: Error) -> Error {
        error.following(self.learned.tolerated.take())
    }
}

impl Run {
    pub async fn up(&self, intent: &Intent, pruning: Option<Pruning>) -> Result<()> {
        let (survey, advice) = self.check(intent).await?;
        let mut up = Box::pin(Up::new(self, intent.clone(), pruning, survey, advice.workers_wait)).await?;
        if !up.seen.workers.actions.is_empty() {
            self.handle
                .events
                .note("The quota has room for the workers only without bootstrap, so they wait for its removal");
        }
        match up.seen.silence.take() {
            Some(error) if error.class != Class::Failed => return Err(error),
            Some(_) => Box::pin(up.regain_api()).await.map_err(|error| self.handle.late(error))?,
            None => {}
        }
        self.handle.converge(&mut up).await
    }
}

fn talks_to_cluster(intent: &Intent) -> bool {
    intent.steps.iter().any(|step| *step > Step::ComputeNodes)
}

/// The machines that should join: those that are running or building, and those that the plan boots.
fn machines_to_join(intent: &Intent, survey: &Planned) -> Vec<Machine> {
    let booting =
        survey.plan.actions.iter().filter(|action| action.kind == Kind::Server && action.verb != Verb::Delete);
    let running = survey.world.servers.iter().filter(|server| server.is_active() || server.status == "BUILD");
    let names: HashSet<&String> =
        booting.map(|action| &action.name).chain(running.map(|server| &server.name)).collect();
    let is_expected = |machine: &&Machine| machine.pool.role != Role::Bootstrap && names.contains(&machine.name);
    intent.machines.iter().filter(is_expected).cloned().collect()
}
