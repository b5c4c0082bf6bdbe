//! The two ways that a node goes: into service and out of it. Each is safe to repeat from its start.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::journal::JournalStore;
use super::workload::{NodeWorkload, Undeclared};
use crate::base::error::{Class, Error, Problem, Result};
use crate::base::events::{Progress, Verb};
use crate::base::step::Step;
use crate::base::stop::{Reason, Stop};
use crate::clients::kubernetes::{Hold, Joining, Kube};
use crate::config::inventory::{Machine, Moment, Role};
use crate::flows::Run;
use crate::openstack::World;
use crate::openstack::naming::step_of;
use crate::openstack::port::Port;
use crate::openstack::record::Phase;
use crate::openstack::server::Server;
use crate::planning::desired::plan::{Intent, bootstrap_is_retired, has_masters};
use crate::planning::teardown::Removal;

/// For each question before a drain.
pub const SCRATCH_SPACE: &str = "pods lose what they keep in emptyDir volumes";

/// A running cluster, as both APIs show it.
pub struct RunningCluster<'a> {
    pub(super) run: &'a Run,
    pub(super) kube: Kube,
    pub(super) journals: JournalStore,
    pub(super) workload: Box<dyn NodeWorkload>,
    discard_local_data: bool,
    /// A node was kept for its data. That stops a flow where it stands, while other failures undo it.
    pub(super) kept_data: Cell<bool>,
}

impl<'a> RunningCluster<'a> {
    /// Makes no request.
    pub async fn open(run: &'a Run) -> Result<Self> {
        let kube = run.kube().await?;
        let journals = JournalStore::new(&kube, run.infra_id()?);
        let workload: Box<dyn NodeWorkload> = match run.nova().await? {
            Some(nova) => Box::new(nova),
            None => Box::new(Undeclared { kube: kube.clone(), infra_id: run.infra_id()?.to_owned() }),
        };
        Ok(Self { run, kube, journals, workload, discard_local_data: false, kept_data: Cell::new(false) })
    }

    pub fn kube(&self) -> &Kube {
        &self.kube
    }

    pub fn discarding_local_data(self, discard_local_data: bool) -> Self {
        Self { discard_local_data, ..self }
    }

    /// The inventory's machines that become nodes.
    pub(super) fn machines(&self) -> Vec<Machine> {
        self.run.cluster.machines().into_iter().filter(|machine| machine.pool.role != Role::Bootstrap).collect()
    }

    /// A world that holds only the servers.
    pub(super) async fn servers(&self) -> Result<World> {
        Ok(World { servers: self.run.servers().await?, ..World::empty(self.run.handle.owner.clone()) })
    }

    pub(super) async fn hook(&self, moment: Moment, phase: &str, machine: Option<&str>) -> Result<()> {
        let node = match machine.filter(|_| !self.run.hooks.lines(moment, phase).is_empty()) {
            Some(machine) => Some(self.node_name(machine).await?),
            None => None,
        };
        self.run.hooks.run(moment, phase, node.as_deref()).await
    }

    pub(super) async fn hook_each(&self, moment: Moment, phase: &str, nodes: &[String]) -> Result<()> {
        for node in nodes {
            self.hook(moment, phase, Some(node)).await?;
        }
        Ok(())
    }

    pub(super) fn begin(&self, verb: Verb, kind: &'static str, name: &str) -> Progress {
        self.run.handle.events.begin(Step::ComputeNodes, verb, kind, name)
    }

    /// Refuses if data would go with these machines, unless that was asked for. Returns what would go.
    pub async fn guard_local_data(&self, names: &[String], world: &World) -> Result<Vec<String>> {
        let present = |name: &&String| world.server(name).is_some_and(|server| !server.is_being_deleted());
        let names: Vec<String> = names.iter().filter(present).cloned().collect();
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let nodes = self.possible_node_names(&names).await?;
        let losses = self.kube.insist(|| self.kube.local_data(&nodes)).await?;
        if self.discard_local_data || losses.is_empty() {
            return Ok(losses);
        }
        self.kept_data.set(true);
        let mut problems = Vec::from_iter(losses.iter().map(|loss| Problem::new(format!("this would destroy {loss}"))));
        if let Some(last) = problems.last_mut() {
            last.hint = Some("move or delete what is named, or pass --discard-local-data to give it up".into());
        }
        Err(Error { class: Class::Refused, problems })
    }

    /// Drains the nodes, then deletes their servers with ports and root volumes, then their Nodes.
    /// One that cannot be drained in time goes back into service.
    pub(super) async fn retire(&self, names: &[String], role: Role, limit: Duration) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let world = self.servers().await?;
        self.guard_local_data(names, &world).await?;
        self.workload.vacate(names, limit).await?;
        let outcomes = join_all(names.iter().map(|name| self.drain(name, role, &world, limit))).await;
        let (mut drained, mut errors) = (Vec::new(), Vec::new());
        for (name, outcome) in names.iter().zip(outcomes) {
            match outcome {
                Ok(()) => drained.push(name.clone()),
                Err(error) => errors.extend([Some(error), self.spare(name, limit).await.err()].into_iter().flatten()),
            }
        }
        errors.extend(self.delete(&drained, role, limit).await.err());
        Error::all(errors).map_err(Error::after_changes)
    }

    async fn drain(&self, name: &str, role: Role, world: &World, limit: Duration) -> Result<()> {
        let has_server = world.server(name).is_some_and(|server| !server.is_being_deleted());
        let node_name = self.node_name(name).await?;
        let node = self.kube.insist(|| self.kube.node(&node_name)).await?;
        // Only then has it never joined: the cloud controller deletes the Node of a server that has vanished.
        if has_server && node.is_none() {
            return Ok(());
        }
        self.hook(Moment::Before, "drain", Some(name)).await?;
        let is_alive = node.is_some_and(|node| node.ready()) && world.server(name).is_some_and(Server::is_active);
        // A lost master's pods are static, or guards whose budget would never let them go.
        if has_server && (role == Role::Worker || is_alive) {
            self.kube.set_hold(&node_name, Some(Hold::Drain)).await?;
            // Pods could come until now.
            self.guard_local_data(&[name.to_owned()], world).await?;
            let progress = self.begin(Verb::Run, "drain-of", name);
            progress.end(self.kube.drain(&node_name, &progress, limit).await)?;
        }
        self.hook(Moment::After, "drain", Some(name)).await
    }

    /// Returns a node whose drain was given up to service. The hold goes whatever the hooks do.
    pub(super) async fn spare(&self, name: &str, limit: Duration) -> Result<()> {
        let outcome = self.roll_out(name, limit).await;
        if outcome.is_err() {
            self.kube.set_hold(&self.node_name(name).await?, None).await?;
        }
        outcome
    }

    async fn delete(&self, names: &[String], role: Role, limit: Duration) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        self.run.handle.stop.check()?;
        self.hook_each(Moment::Before, "delete", names).await?;
        let masters = if role == Role::Master { names } else { &[] };
        for name in masters {
            Box::pin(self.leave_etcd(name, limit)).await?;
        }
        Box::pin(self.run.remove(&Removal::machines(names.iter().cloned(), step_of(role)))).await?;
        for name in names {
            self.delete_node(name).await?;
        }
        for name in masters {
            Box::pin(self.forget_master(name, limit)).await?;
        }
        self.hook_each(Moment::After, "delete", names).await
    }

    pub(super) async fn delete_node(&self, name: &str) -> Result<()> {
        let node_name = self.node_name(name).await?;
        match self.kube.insist(|| self.kube.node(&node_name)).await? {
            Some(_) => self.begin(Verb::Delete, "node", name).end(self.kube.delete_node(&node_name).await),
            None => Ok(()),
        }
    }

    /// Makes the machines and lets them join, the workers held. `world` supplies the network's domain.
    pub(super) async fn install(&self, machines: &[Machine], world: &World, deadline: Instant) -> Result<()> {
        let names = names_of(machines);
        self.hook_each(Moment::Before, "install", &names).await?;
        Box::pin(self.boot(machines, deadline)).await?;
        let expected_nodes = self.run.expected_nodes(machines.to_vec(), world);
        let joining = Joining { names: names.iter().cloned().collect(), hold: Some(Hold::Test) };
        let progress = self.begin(Verb::Wait, "node", &names.join(", "));
        progress.end(self.kube.approve_nodes(&expected_nodes, joining, &progress, left_until(deadline)).await)?;
        self.hook_each(Moment::After, "install", &names).await
    }

    /// At the deadline it stops as on a signal. A request that was abandoned could land after the undoing.
    async fn boot(&self, machines: &[Machine], deadline: Instant) -> Result<()> {
        let (stop, outer) = (Stop::default(), &self.run.handle.stop);
        let (run, intent) = (self.run.with_stop(&stop), only(machines));
        let pointer = self.run.pointer_config(role_of(machines)).await;
        let mut building = Box::pin(run.reconcile(&intent, pointer));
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
        self.kube.set_hold(&self.node_name(name).await?, None).await?;
        self.workload.admit(name, limit).await?;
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

pub(super) fn port_of<'a>(machine: &Machine, world: &'a World) -> Option<&'a Port> {
    world.ports.iter().find(|port| port.common.name == machine.port_name && world.owner.owns(&port.common, true))
}

pub(super) fn names_of(machines: &[Machine]) -> Vec<String> {
    machines.iter().map(|machine| machine.name.clone()).collect()
}

/// Masters and workers are never replaced together.
pub(super) fn role_of(machines: &[Machine]) -> Role {
    machines.first().map_or(Role::Worker, |machine| machine.pool.role)
}

pub(super) fn left_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}
