//! `up` from end to end: the cloud's part, then the waits on the cluster, with CSRs approved all the while.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use super::Run;
use super::reconcile::Survey;
use super::roster::NovaRoster;
use crate::desired::plan::{Intent, has_masters};
use crate::engine::events::{Progress, Task, Verb};
use crate::engine::graph::Kind;
use crate::engine::plan::Plan;
use crate::engine::step::Step;
use crate::error::{Class, Error, Result};
use crate::inventory::{Machine, Moment, Role};
use crate::kubernetes::{Access, Joining, Kube};
use crate::lifecycle::{Fleet, NodePlan};
use crate::preflight;
use crate::resources::record::Phase;
use crate::resources::{World, floating_ip, ignition, token};
use crate::teardown::Removal;

/// The installer's own limits, added up. `--timeout` shortens them.
const BOOTSTRAP_LIMIT: Duration = Duration::from_secs(75 * 60);
const INSTALL_LIMIT: Duration = Duration::from_secs(70 * 60);
/// During an install it starts with the first server, and so also spans the bootstrap.
const APPROVAL_LIMIT: Duration = Duration::from_secs(30 * 60);

/// The steps after `compute-nodes` that the cloud does not show to be done.
pub fn waits_ahead(run: &Run, intent: &Intent, world: &World) -> Vec<Step> {
    let phase = world.record.phase;
    let pending = [
        (Step::BootstrapComplete, phase < Phase::Bootstrapped),
        (Step::BootstrapCleanup, phase < Phase::Bootstrapped || bootstrap_remains(run, world)),
        (Step::ApproveCsrs, phase < Phase::Installed),
        (Step::InstallComplete, phase < Phase::Installed),
    ];
    pending
        .into_iter()
        .filter(|(step, pending)| *pending && intent.steps.contains(step))
        .map(|(step, _)| step)
        .collect()
}

fn bootstrap_remains(run: &Run, world: &World) -> bool {
    let (owner, Some(infra_id)) = (&world.owner, &world.owner.infra_id) else { return false };
    let machine = run.cluster.bootstrap.machine(infra_id, 0);
    world.server(&machine.name).is_some()
        || world.ports.iter().any(|port| port.common.name == machine.port_name && owner.owns(&port.common, true))
        || world.floating_ips.iter().any(|ip| ip.purpose(owner) == Some(floating_ip::BOOTSTRAP))
        || world.containers.iter().any(|container| container.name == ignition::container_name(infra_id))
        || !ignition::images(&world.images, owner).is_empty()
        || !world.credentials.is_empty()
        || token::plain_file(&run.dir, infra_id).exists()
}

fn needs_first(step: Step, first: Step) -> Error {
    Error::refused(format!("`up {step}` needs these steps first: {first}")).hint(format!("Run `upi up --until {step}`"))
}

impl Run {
    pub async fn up(&self, intent: &Intent) -> Result<()> {
        self.up_before(intent, &[]).await
    }

    /// `later` are the losses that the caller goes on to. They are asked about in the same question.
    pub async fn up_before(&self, intent: &Intent, later: &[Task]) -> Result<()> {
        let (mut survey, kube, advice) = self.check(intent).await?;
        let Some(kube) = kube else {
            self.agree(&survey.plan, later)?;
            let (report, _) = self.converge(intent, survey, None).await?;
            return Error::all(report.errors);
        };

        let fleet = Fleet::open(self).await?;
        let nodes = match self.agree_on_nodes(&fleet, intent, &survey, later).await {
            Err(error) if error.class == Class::Failed => {
                let mended = Box::pin(self.regain_api(&kube, intent, &survey, later)).await?;
                let late = |error: Error| if mended { error.after_changes() } else { error };
                survey = self.look(intent).await.map_err(late)?;
                self.agree_on_nodes(&fleet, intent, &survey, later).await.map_err(late)?
            }
            agreed => agreed?,
        };
        fleet.before_up(intent, &survey.world).await?;
        Box::pin(fleet.make_way(&nodes)).await.map_err(Error::after_changes)?;
        let (phase, expected) = (survey.world.record.phase, expected_nodes(intent, &survey));
        let names = expected.iter().map(|machine| machine.name.clone()).filter(|name| !nodes.in_service.contains(name));
        let (joining, roster) = (Joining { names: names.collect(), hold: None }, self.roster(expected, &survey.world));
        let had_work = !nodes.is_empty()
            || !survey.plan.actions.is_empty()
            || !waits_ahead(self, intent, &survey.world).is_empty();
        let hopeless = CancellationToken::new();
        let build = async {
            let result = Box::pin(self.build(intent, survey, advice.workers_wait, &kube, &roster)).await;
            result.inspect_err(|_| hopeless.cancel())
        };
        let approve = async {
            let limit = if phase == Phase::Building { BOOTSTRAP_LIMIT + APPROVAL_LIMIT } else { APPROVAL_LIMIT };
            let work = async |progress: &Progress| {
                hopeless
                    .run_until_cancelled(kube.approve_nodes(&roster, joining, progress, limit))
                    .await
                    .unwrap_or_else(|| Err(Error::stopped()))
            };
            if intent.steps.contains(&Step::ApproveCsrs) {
                self.wait(Step::ApproveCsrs, "nodes", phase < Phase::Installed, work).await
            } else {
                Ok(())
            }
        };
        let (built, approved) = tokio::join!(build, Box::pin(approve));
        Error::all(built?.into_iter().chain(approved.err())).map_err(Error::after_changes)?;
        fleet.welcome(&mut nodes.to_welcome()).await?;
        fleet.mark(&nodes).await?;
        if intent.steps.contains(&Step::InstallComplete) {
            self.finish(&kube, phase).await.map_err(Error::after_changes)?;
        }
        if intent.steps.contains(&Step::Nova) {
            Box::pin(self.up_nova()).await.map_err(|error| if had_work { error.after_changes() } else { error })?;
        }
        Ok(())
    }

    async fn agree_on_nodes(
        &self,
        fleet: &Fleet<'_>,
        intent: &Intent,
        survey: &Survey,
        later: &[Task],
    ) -> Result<NodePlan> {
        let nodes = Box::pin(fleet.plan_nodes(&intent.steps, &survey.world, &BTreeSet::new())).await?;
        let [others, losses] = [nodes.tasks(0), nodes.losses()].map(|tasks| [tasks.as_slice(), later].concat());
        self.agree_among(&survey.plan, &others, &losses).map(|()| nodes)
    }

    /// Waits for a running cluster's silent API, after mending what may be the cause. Returns whether there was any.
    ///
    /// The workers are left alone until then, since a replacement may be at work on them.
    async fn regain_api(&self, kube: &Kube, intent: &Intent, survey: &Survey, later: &[Task]) -> Result<bool> {
        self.agree(&survey.plan, later)?;
        let mends = survey.plan.actions.iter().any(|action| action.step <= Step::ControlPlane);
        if mends {
            let steps = intent.steps.iter().copied().filter(|step| *step <= Step::ControlPlane).collect();
            self.reconcile(&Intent { steps, partial: true, ..intent.clone() }, None).await?;
        }
        let look = || kube.all_nodes().map(|nodes| nodes.map(|_| None)).boxed();
        let work = async |progress: &Progress| kube.wait("the API was not back", progress, APPROVAL_LIMIT, &look).await;
        self.wait(Step::ApproveCsrs, "the Kubernetes API", false, work).await.map(|()| mends)
    }

    /// Everything that `up` does before its first change. There is a `Kube` if a step needs one.
    pub async fn check(&self, intent: &Intent) -> Result<(Survey, Option<Kube>, preflight::Advice)> {
        let world = match self.observe(&intent.machines).await {
            Ok(world) => world,
            Err(error) => return Err(preflight::explain(self, error).await),
        };
        // The other faults are worth telling even when no plan can be made.
        let plan =
            self.plan(intent, &world).unwrap_or_else(|error| Plan { problems: error.problems, ..Plan::default() });
        let survey = Survey { world, plan };
        let talks_to_cluster = !self.is_forecast && intent.steps.iter().any(|step| *step > Step::ComputeNodes);
        let kube = if talks_to_cluster {
            Some(
                Kube::open(&Access::of(&self.cluster, &self.dir), self.site.events.clone(), self.site.stop.clone())
                    .await,
            )
        } else {
            None
        };
        let advice = preflight::check(self, intent, &survey.world, &survey.plan).await;
        let faults =
            [advice.clone().err(), kube.clone().and_then(Result::err), self.check_order(intent, &survey).err()];
        Error::all(faults.into_iter().flatten())?;
        Ok((survey, kube.transpose()?, advice?))
    }

    /// The waits are no part of the plan, so their prerequisites are checked here.
    fn check_order(&self, intent: &Intent, survey: &Survey) -> Result<()> {
        let (world, asked) = (&survey.world, |step: Step| intent.steps.contains(&step));
        let Some(&first) = intent.steps.iter().find(|step| **step > Step::ComputeNodes) else { return Ok(()) };
        let cleanup_alone = first == Step::BootstrapCleanup && !bootstrap_remains(self, world);
        if !has_masters(world) && !asked(Step::ControlPlane) && !cleanup_alone {
            return Err(needs_first(first, Step::ControlPlane));
        }
        if asked(Step::Nova) && !asked(Step::InstallComplete) && !super::nova::can_run_nova(world) {
            return Err(needs_first(Step::Nova, Step::InstallComplete));
        }
        // Both end in the bootstrap server's removal, which is safe only once etcd has let it go.
        let early = world.record.phase < Phase::Bootstrapped
            && !asked(Step::BootstrapComplete)
            && bootstrap_remains(self, world);
        match [Step::BootstrapCleanup, Step::InstallComplete].into_iter().find(|step| asked(*step)) {
            Some(step) if early => Err(needs_first(step, Step::BootstrapComplete)),
            _ => Ok(()),
        }
    }

    /// Everything up to bootstrap's removal. Returns the failures that did not stop it.
    async fn build(
        &self,
        intent: &Intent,
        mut survey: Survey,
        workers_wait: bool,
        kube: &Kube,
        roster: &NovaRoster,
    ) -> Result<Vec<Error>> {
        let mut first = intent.clone();
        if workers_wait {
            self.site
                .events
                .note("The quota has room for the workers only without bootstrap, so they wait for its removal");
            first.steps.remove(&Step::ComputeNodes);
            survey.plan = self.plan(&first, &survey.world)?;
        }
        let ahead = waits_ahead(self, intent, &survey.world);
        let (mut errors, bootstrap_id) = self.build_part(&first, survey, kube, roster).await?;
        let rest = async {
            if ahead.contains(&Step::BootstrapComplete) {
                let work = async |progress: &Progress| {
                    tokio::select! {
                        done = kube.wait_for_bootstrap(progress, BOOTSTRAP_LIMIT) => done?,
                        error = self.bootstrap_failure(bootstrap_id.as_deref()) => return Err(error),
                    }
                    self.advance(Phase::Bootstrapped).await
                };
                self.wait(Step::BootstrapComplete, "bootstrap", true, work).await?;
            }
            if ahead.contains(&Step::BootstrapCleanup) {
                self.hooks.run(Moment::Before, Step::BootstrapCleanup.name(), None).await?;
                self.remove(&Removal::bootstrap_cleanup()).await?;
                self.hooks.run(Moment::After, Step::BootstrapCleanup.name(), None).await?;
            }
            if !workers_wait {
                return Ok(Vec::new());
            }
            let workers = Intent::new([Step::ComputeNodes], intent.machines.clone());
            Ok(self.build_part(&workers, self.look(&workers).await?, kube, roster).await?.0)
        };
        match rest.await {
            Ok(more) => errors.extend(more),
            Err(fatal) => Error::all(errors.drain(..).chain([Error::after_changes(fatal)]))?,
        }
        Ok(errors)
    }

    /// Returns the failures that the install can go on without, and the bootstrap server's ID.
    async fn build_part(
        &self,
        intent: &Intent,
        survey: Survey,
        kube: &Kube,
        roster: &NovaRoster,
    ) -> Result<(Vec<Error>, Option<String>)> {
        let adds_workers =
            survey.plan.actions.iter().any(|action| action.step == Step::ComputeNodes && action.kind == Kind::Server);
        let fresher = if adds_workers && survey.world.record.phase == Phase::Installed {
            kube.worker_ignition(&self.dir).await
        } else {
            None
        };
        let (mut report, _) = self.converge(intent, survey, fresher).await?;
        if report.unfinished_steps.iter().any(|step| !matches!(step, Step::ComputeNodes | Step::Dns))
            || report.failed.iter().any(|key| key.kind == Kind::Hook)
        {
            Error::all(report.errors.drain(..))?;
        }
        roster.retain(|machine| !report.unfinished.contains(&Kind::Server.key(&machine.name)));
        let bootstrap =
            self.site.owner.named("bootstrap").and_then(|name| report.knowledge.get(&Kind::Server.key(name)));
        Ok((report.errors, bootstrap.map(|server| server.id.clone())))
    }

    async fn finish(&self, kube: &Kube, phase: Phase) -> Result<()> {
        let events = &self.site.events;
        let mut console = None;
        if phase < Phase::Installed {
            let work = async |progress: &Progress| {
                let url = kube.wait_for_install(progress, INSTALL_LIMIT).await?;
                self.advance(Phase::Installed).await.map(|()| url)
            };
            console = self.wait(Step::InstallComplete, "operators", true, work).await?;
            self.hooks.run(Moment::After, "install", None).await?;
        }
        let by_convention = || {
            crate::install::domain(&self.dir).map(|domain| format!("https://console-openshift-console.apps.{domain}"))
        };
        console.or_else(by_convention).into_iter().for_each(|url| events.output("console", url));
        events.output("kubeconfig", self.cluster.kubeconfig_in(&self.dir).display().to_string());
        events.output("kubeadmin-password-file", self.dir.join("auth/kubeadmin-password").display().to_string());
        Ok(())
    }

    /// As in the plan, a step's hooks run only when it `has_work`.
    async fn wait<T>(
        &self,
        step: Step,
        name: &str,
        has_work: bool,
        work: impl AsyncFnOnce(&Progress) -> Result<T>,
    ) -> Result<T> {
        if has_work {
            self.hooks.run(Moment::Before, step.name(), None).await?;
        }
        let progress = self.site.events.begin(step, Verb::Wait, "cluster", name);
        let value = progress.end(work(&progress).await)?;
        if has_work {
            self.hooks.run(Moment::After, step.name(), None).await?;
        }
        Ok(value)
    }
}

/// The machines that should join: those that are running or building, and those that the plan boots.
fn expected_nodes(intent: &Intent, survey: &Survey) -> Vec<Machine> {
    let booting =
        survey.plan.actions.iter().filter(|action| action.kind == Kind::Server && action.verb != Verb::Delete);
    let running = survey.world.servers.iter().filter(|server| server.is_active() || server.status == "BUILD");
    let names: HashSet<&String> =
        booting.map(|action| &action.name).chain(running.map(|server| &server.name)).collect();
    intent
        .machines
        .iter()
        .filter(|machine| machine.pool.role != Role::Bootstrap && names.contains(&machine.name))
        .cloned()
        .collect()
}
