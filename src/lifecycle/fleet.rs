//! The two ways that a node goes: into service and out of it. Each is safe to repeat from its start.

use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use tokio::time::Instant;

use super::journal::Shelf;
use super::tenant::Tenant;
use crate::desired::plan::{Intent, bootstrap_is_retired, has_masters};
use crate::desired::step_of;
use crate::engine::events::{Progress, Verb};
use crate::engine::step::Step;
use crate::error::{Class, Error, Result};
use crate::inventory::{Machine, Moment, Role};
use crate::kubernetes::{Hold, Kube, Member, Roster};
use crate::nova::Undeclared;
use crate::resources::record::Phase;
use crate::resources::{World, server};
use crate::run::Run;
use crate::stop::{Reason, Stop};
use crate::teardown::Removal;

/// A running cluster, as both APIs show it.
pub struct Fleet<'a> {
    pub(super) run: &'a Run,
    pub(super) kube: Kube,
    pub(super) shelf: Shelf,
    pub(super) tenant: Box<dyn Tenant>,
}

impl<'a> Fleet<'a> {
    /// Makes no request.
    pub async fn open(run: &'a Run) -> Result<Self> {
        let kube = Kube::connect(&run.dir, run.site.events.clone(), run.site.stop.clone()).await?;
        let shelf = Shelf::new(&kube, run.infra_id()?);
        let tenant: Box<dyn Tenant> = match run.nova().await? {
            Some(nova) => Box::new(nova),
            None => Box::new(Undeclared { kube: kube.clone(), infra_id: run.infra_id()?.to_owned() }),
        };
        Ok(Self { run, kube, shelf, tenant })
    }

    /// The inventory's machines that become nodes.
    pub(super) fn machines(&self) -> Vec<Machine> {
        self.run.cluster.machines().into_iter().filter(|machine| machine.pool.role != Role::Bootstrap).collect()
    }

    /// A world that holds only the servers.
    pub(super) async fn servers(&self) -> Result<World> {
        let site = &self.run.site;
        let servers = server::list(&site.cloud, &server::name_pattern(self.run.infra_id()?)).await?;
        Ok(World { servers, ..World::empty(site.owner.clone()) })
    }

    pub(super) async fn hook(&self, moment: Moment, phase: &str, node: Option<&str>) -> Result<()> {
        self.run.hooks.run(moment, phase, node).await
    }

    pub(super) async fn hook_each(&self, moment: Moment, phase: &str, nodes: &[String]) -> Result<()> {
        for node in nodes {
            self.hook(moment, phase, Some(node)).await?;
        }
        Ok(())
    }

    pub(super) fn begin(&self, verb: Verb, kind: &'static str, name: &str) -> Progress {
        self.run.site.events.begin(Step::ComputeNodes, verb, kind, name)
    }

    /// Drains the nodes, then deletes their servers with ports and root volumes, then their Nodes.
    /// One that cannot be drained in time goes back into service.
    pub(super) async fn retire(&self, names: &[String], role: Role, limit: Duration) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        self.tenant.vacate(names, limit).await?;
        let world = self.servers().await?;
        // A lost master's pods are static, or guards whose budget would never let them go.
        let has_pods = |name: &str| role == Role::Worker && world.server(name).is_some_and(|it| !it.is_being_deleted());
        let outcomes = join_all(names.iter().map(|name| self.drain(name, has_pods(name), limit))).await;
        let (mut drained, mut errors) = (Vec::new(), Vec::new());
        for (name, outcome) in names.iter().zip(outcomes) {
            match outcome {
                Ok(()) => drained.push(name.clone()),
                Err(error) => errors.extend([Some(error), self.spare(name, limit).await.err()].into_iter().flatten()),
            }
        }
        errors.extend(self.delete(&drained, role).await.err());
        Error::all(errors).map_err(Error::after_changes)
    }

    async fn drain(&self, name: &str, has_pods: bool, limit: Duration) -> Result<()> {
        if self.kube.insist(|| self.kube.node(name)).await?.is_none() {
            return Ok(());
        }
        self.hook(Moment::Before, "drain", Some(name)).await?;
        if has_pods {
            self.kube.set_hold(name, Some(Hold::Drain)).await?;
            let progress = self.begin(Verb::Run, "drain-of", name);
            progress.end(self.kube.drain(name, &progress, limit).await)?;
        }
        self.hook(Moment::After, "drain", Some(name)).await
    }

    /// Returns a node whose drain was given up to service. The cordon goes whatever the hooks do.
    pub(super) async fn spare(&self, name: &str, limit: Duration) -> Result<()> {
        let outcome = self.roll_out(name, limit).await;
        if outcome.is_err() {
            self.kube.set_hold(name, None).await?;
        }
        outcome
    }

    async fn delete(&self, names: &[String], role: Role) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        self.run.site.stop.check()?;
        self.hook_each(Moment::Before, "delete", names).await?;
        Box::pin(self.run.remove(&Removal::machines(names.iter().cloned(), step_of(role)))).await?;
        for name in names {
            if self.kube.insist(|| self.kube.node(name)).await?.is_some() {
                self.begin(Verb::Delete, "node", name).end(self.kube.delete_node(name).await)?;
            }
        }
        self.hook_each(Moment::After, "delete", names).await
    }

    /// Makes the machines and lets them join, cordoned. `world` supplies the network's domain.
    pub(super) async fn install(&self, machines: &[Machine], world: &World, deadline: Instant) -> Result<()> {
        let names = names_of(machines);
        self.hook_each(Moment::Before, "install", &names).await?;
        Box::pin(self.boot(machines, deadline)).await?;
        let roster = Untested(self.run.roster(machines.to_vec(), world));
        let progress = self.begin(Verb::Wait, "node", &names.join(", "));
        progress.end(self.kube.approve_nodes(&roster, &progress, left_until(deadline)).await)?;
        self.hook_each(Moment::After, "install", &names).await
    }

    /// At the deadline it stops as on a signal. A request that was abandoned could land after the undoing.
    async fn boot(&self, machines: &[Machine], deadline: Instant) -> Result<()> {
        let (stop, outer) = (Stop::default(), &self.run.site.stop);
        let (run, intent) = (self.run.with_stop(&stop), only(machines));
        let mut building = Box::pin(run.reconcile(&intent, self.kube.worker_ignition().await));
        tokio::select! {
            built = &mut building => return built,
            _ = outer.sleep(left_until(deadline)) => stop.request(Reason::Timeout),
        }
        building.await.or_else(|error| {
            outer.check()?;
            let late = Error::failed(format!("{} did not boot within --node-timeout", names_of(machines).join(", ")));
            Error::all([late, Error { class: Class::Failed, ..error }])
        })
    }

    /// Gives a node traffic.
    pub(super) async fn roll_out(&self, name: &str, limit: Duration) -> Result<()> {
        self.hook(Moment::Before, "rollout", Some(name)).await?;
        self.kube.set_hold(name, None).await?;
        self.tenant.admit(name, limit).await?;
        self.hook(Moment::After, "rollout", Some(name)).await
    }
}

/// Installed by `upi`, or by the playbooks, which leave no record.
pub fn is_operational(world: &World) -> bool {
    world.record.phase == Phase::Installed || (!world.record.written && is_running(world))
}

/// Past its bootstrap, whether or not `upi` has seen the install end.
pub fn is_running(world: &World) -> bool {
    world.record.phase != Phase::Destroying && has_masters(world) && bootstrap_is_retired(world)
}

/// These machines, with nothing said about the others.
pub(super) fn only(machines: &[Machine]) -> Intent {
    let intent = Intent::new(machines.iter().map(|machine| step_of(machine.pool.role)), machines.to_vec());
    Intent { partial: true, lost_masters: names_of(machines).into_iter().collect(), ..intent }
}

pub(super) fn names_of(machines: &[Machine]) -> Vec<String> {
    machines.iter().map(|machine| machine.name.clone()).collect()
}

pub(super) fn left_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

/// A roster whose nodes get no pods until they have passed their test.
struct Untested<R>(R);

#[async_trait]
impl<R: Roster> Roster for Untested<R> {
    async fn members(&self, names: &[&str]) -> Result<Vec<Member>> {
        self.0.members(names).await
    }

    fn expected(&self) -> Vec<Machine> {
        self.0.expected()
    }

    fn domains(&self) -> Vec<String> {
        self.0.domains()
    }

    fn now(&self) -> jiff::Timestamp {
        self.0.now()
    }

    fn hold(&self) -> Option<Hold> {
        Some(Hold::Test)
    }
}
