//! The install's checks and its waits on the cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Run;
use super::expected_nodes::ExpectedServers;
use super::planned::Planned;
use crate::base::error::{Class, Error, Problem, Result};
use crate::base::events::{Progress, Task, Verb};
use crate::base::step::Step;
use crate::base::stop::Reason;
use crate::clients::kubernetes::{Joining, Kube};
use crate::config::install;
use crate::config::inventory::Moment;
use crate::engine::plan::Outline;
use crate::flows::preflight;
use crate::openstack::plan::Plan;
use crate::openstack::record::Phase;
use crate::openstack::{World, floating_ip, ignition, token};
use crate::planning::desired::plan::{Intent, has_masters};

const INSTALL: &str = "install";
const FOR_THE_LOGS: &str = "`upi gather --ssh` brings its logs";
/// The installer's own limits, added up. `--timeout` shortens them.
const BOOTSTRAP_LIMIT: Duration = Duration::from_secs(75 * 60);
const INSTALL_LIMIT: Duration = Duration::from_secs(70 * 60);
/// During an install it starts with the first server, and so also spans the bootstrap.
pub(super) const APPROVAL_LIMIT: Duration = Duration::from_secs(30 * 60);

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
    /// The checks that `up` starts with.
    pub async fn check(&self, intent: &Intent) -> Result<(Planned, preflight::Advice)> {
        let world = match self.observe(&intent.machines).await {
            Ok(world) => world,
            Err(error) => return Err(preflight::explain(self, error).await),
        };
        // The other faults are worth telling even when no plan can be made.
        let plan =
            self.plan(intent, &world).unwrap_or_else(|error| Plan { problems: error.problems, ..Plan::default() });
        let survey = Planned { world, plan };
        let talks_to_cluster = !self.is_forecast && intent.steps.iter().any(|step| *step > Step::ComputeNodes);
        let way_in = async { self.kube().await?.route().check().await };
        let no_kube = if talks_to_cluster { way_in.await.err() } else { None };
        let advice = preflight::check(self, intent, &survey.world, &survey.plan).await;
        Error::all([advice.clone().err(), no_kube, self.check_order(intent, &survey).err()].into_iter().flatten())?;
        Ok((survey, advice?))
    }

    /// The prerequisites of the steps that follow the cloud's part.
    fn check_order(&self, intent: &Intent, survey: &Planned) -> Result<()> {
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

    pub(super) async fn await_bootstrap(
        &self,
        kube: &Kube,
        server_id: Option<String>,
        progress: &Progress,
    ) -> Result<()> {
        let waited = tokio::select! {
            waited = kube.wait_for_bootstrap(progress, BOOTSTRAP_LIMIT) => waited,
            error = self.bootstrap_failure(server_id.as_deref()) => return Err(error),
        };
        let Err(mut error) = waited else { return self.advance(Phase::Bootstrapped).await };
        // A signal asks for a stop rather than for more work.
        let is_interrupted = self.handle.stop.reason().is_some_and(|reason| reason != Reason::Timeout);
        if self.can_ssh() && error.class != Class::Refused && !is_interrupted {
            progress.say("asking the bootstrap machine why");
            match Box::pin(self.diagnose_bootstrap()).await {
                Ok(found) => error.problems.extend(found.map(|it| Problem::new(it).hint(FOR_THE_LOGS))),
                Err(unread) => {
                    self.handle.events.warn(Problem::new(format!("bootstrap cannot be asked why: {unread}")))
                }
            }
        }
        Err(error)
    }

    pub(super) async fn approve(
        &self,
        kube: &Kube,
        expected_nodes: &ExpectedServers,
        names: BTreeSet<String>,
        phase: Phase,
        progress: &Progress,
    ) -> Result<()> {
        let limit = if phase == Phase::Building { BOOTSTRAP_LIMIT + APPROVAL_LIMIT } else { APPROVAL_LIMIT };
        kube.approve_nodes(expected_nodes, Joining { names, hold: None }, progress, limit).await
    }

    /// Returns the console's URL, if the cluster has one.
    pub(super) async fn await_install(&self, kube: &Kube, progress: &Progress) -> Result<Option<String>> {
        let console = kube.wait_for_install(progress, INSTALL_LIMIT).await?;
        self.handle.lease.set_owed(INSTALL, !self.hooks.lines(Moment::After, INSTALL).is_empty()).await?;
        self.advance(Phase::Installed).await.map(|()| console)
    }

    /// The install's `after` hooks, if an earlier run has left them undone.
    pub(super) fn owed_by_install(&self) -> Outline {
        let owed = self.hooks.lines(Moment::After, INSTALL).into_iter().filter(|_| self.handle.lease.owes(INSTALL));
        Outline::of(
            owed.map(|(name, line)| (Task::new(Step::InstallComplete, Verb::Run, "hook", name).detail(line), false)),
        )
    }

    pub(super) async fn finish_install(&self, console: Option<String>) -> Result<()> {
        let events = &self.handle.events;
        if !self.owed_by_install().actions.is_empty() {
            self.hooks.run(Moment::After, INSTALL, None).await?;
            self.handle.lease.set_owed(INSTALL, false).await?;
        }
        let by_convention = || install::domain(&self.dir).as_deref().map(install::console_url);
        console.or_else(by_convention).into_iter().for_each(|url| events.output("console", url));
        events.output("kubeconfig", self.cluster.kubeconfig_in(&self.dir).display().to_string());
        events.output("kubeadmin-password-file", self.dir.join("auth/kubeadmin-password").display().to_string());
        Ok(())
    }
}
