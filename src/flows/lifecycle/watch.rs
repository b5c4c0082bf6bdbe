//! `upi up --watch`: repairs in rounds, while certificate requests are approved as they come.

use std::collections::BTreeSet;
use std::time::Duration;

use super::RunningCluster;
use super::running::is_running;
use super::scale::Pruning;
use crate::base::error::{Class, Error, Problem, Result};
use crate::base::events::{Events, Task, Verb};
use crate::base::step::Step;
use crate::clients::kubernetes::{Approver, ExpectedNodes, Window};
use crate::config::inventory::{Cluster, Role};
use crate::engine::plan::Outline;
use crate::flows::{Pass, Run, nova_pass};
use crate::openstack::World;
use crate::openstack::kind::Kind;
use crate::planning::desired::plan::Intent;

const SHORTEST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10 * 60);

pub struct Watch<'a> {
    pub interval: Duration,
    pub pruning: Option<Pruning>,
    /// Reads the inventory as it is now.
    pub reload: &'a dyn Fn() -> Result<Cluster>,
}

/// Says a lasting fault once, and how long to wait before the next try.
pub struct Backoff {
    interval: Duration,
    failures: u32,
    said: Option<String>,
}

impl Backoff {
    pub fn new(interval: Duration) -> Self {
        Self { interval, failures: 0, said: None }
    }

    pub fn after(&mut self, outcome: Result<()>, events: &Events) -> Result<Duration> {
        let error = match outcome {
            Err(error) if error.class == Class::Stopped => return Err(error),
            Err(error) => error,
            Ok(()) => {
                if self.said.take().is_some() {
                    events.note("All is well again");
                }
                self.failures = 0;
                return Ok(self.interval);
            }
        };
        if self.said.replace(error.to_string()) != self.said {
            events.warn(Problem::new(format!("{error}; trying again")));
        }
        let first = self.interval.max(SHORTEST_BACKOFF);
        let pause = first.saturating_mul(1 << self.failures.min(6)).min(LONGEST_BACKOFF.max(first));
        self.failures = self.failures.saturating_add(1);
        Ok(pause.mul_f64(0.8 + fastrand::f64() * 0.2))
    }
}

impl Watch<'_> {
    /// Returns the inventory once it has changed. Fails when it is stopped, or the cluster is removed.
    pub async fn until_changed(&self, run: &Run, world: &World) -> Result<(Cluster, World)> {
        let running = RunningCluster::open(run)
            .await?
            .discarding_local_data(self.pruning.is_some_and(|it| it.discard_local_data));
        let expected_nodes = run.expected_nodes(running.machines(), world);
        let mut repairing = Box::pin(self.repair(&running));
        tokio::select! {
            changed = &mut repairing => changed,
            // Only a stop ends it, and the repair may have requests open.
            _ = Box::pin(self.approve(&running, &expected_nodes)) => repairing.await,
        }
    }

    async fn approve(&self, running: &RunningCluster<'_>, expected_nodes: &dyn ExpectedNodes) -> Result<()> {
        let mut approver = Approver::new(running.kube.clone(), Window::Unattended);
        let mut said = None;
        loop {
            let obstacle = approver.round(expected_nodes).await?;
            if let Some(obstacle) = obstacle.as_ref().filter(|_| obstacle != said) {
                running.run.handle.events.note(obstacle);
            }
            said = obstacle;
            approver.pause().await?;
        }
    }

    async fn repair(&self, running: &RunningCluster<'_>) -> Result<(Cluster, World)> {
        let (run, handle) = (running.run, &running.run.handle);
        let (mut backoff, mut arrivals) = (Backoff::new(self.interval), BTreeSet::new());
        loop {
            let outcome = match Box::pin(run.observe(&run.cluster.machines())).await {
                // Building on would make a new cluster of what someone has just removed.
                Ok(world) if !is_running(&world) => {
                    return Err(Error::failed("the cluster was removed, so there is nothing left to watch"));
                }
                Ok(world) => match (self.reload)() {
                    // After the observation, so that a worker pruned meanwhile is not taken for a vanished one.
                    Ok(cluster) if cluster != run.cluster => return Ok((cluster, world)),
                    Ok(_) => Box::pin(self.round(running, &world, &mut arrivals)).await,
                    Err(error) => Err(error.context("nothing is repaired until the inventory can be read")),
                },
                Err(error) => Err(error),
            };
            handle.stop.check()?;
            handle.stop.sleep(backoff.after(outcome, &handle.events)?).await?;
        }
    }

    /// Each part is a pass of its own, so the locks are taken only when there is work. One that another run gets ahead
    /// of is left to the next round.
    async fn round(&self, running: &RunningCluster<'_>, world: &World, arrivals: &mut BTreeSet<String>) -> Result<()> {
        let (run, handle, step) = (running.run, &running.run.handle, Step::ComputeNodes);
        // The workers are left alone while another run replaces them, or while that cannot be known.
        // The rest is mended all the same: a lost rule may be why the API is silent.
        let clearing = running.plan_nodes(&[step].into(), world, arrivals).await;
        let clearing = clearing.and_then(|nodes| handle.agree(nodes.outline(step)).map(|()| nodes));
        let last = if clearing.is_ok() { step } else { Step::ControlPlane };
        let intent = Intent::new(Step::UP.into_iter().filter(|step| *step <= last), run.cluster.machines());
        let intent = Intent { partial: clearing.is_err(), ..intent };
        let plan = run.plan(&intent, world)?;
        let mut repairs = plan.outline();
        repairs.actions.extend(clearing.iter().flat_map(|nodes| nodes.outline(step).actions));
        if !repairs.actions.is_empty() {
            crate::flows::preflight::refuse_unworkable(&plan)?;
            let repairing = async {
                if let Ok(nodes) = &clearing {
                    running.make_way(nodes).await?;
                    arrivals.extend(nodes.to_welcome());
                }
                let boots = plan.actions.iter().any(|it| it.kind == Kind::Server && it.step == step);
                let config = if boots { run.pointer_config(Role::Worker).await } else { None };
                run.reconcile(&intent, config).await
            };
            if !handle.carry_out(Pass::of(step, repairs, repairing)).await? {
                return Ok(());
            }
        }
        clearing?;
        let hooks = Outline::of(arrivals.iter().map(|name| (Task::new(step, Verb::Run, "hooks-of", name), false)));
        handle.carry_out(Pass::of(step, hooks, running.welcome(arrivals))).await?;
        // Any of these may wait for a person for long, and none holds the rest up.
        let marking = async {
            let (step, nodes) =
                (Step::ApproveCsrs, running.plan_nodes(&[Step::ApproveCsrs].into(), world, arrivals).await?);
            handle.carry_out(Pass::of(step, nodes.outline(step), running.mark(&nodes))).await
        };
        let pruning = async {
            let Some(Pruning { node_timeout, .. }) = self.pruning else { return Ok(true) };
            let surplus = running.plan_pruning(world).await?;
            handle.carry_out(Pass::of(step, surplus.outline(), running.prune(&surplus, node_timeout))).await
        };
        let nova = async {
            let planned = run.plan_nova(world, &[]).await?;
            if planned.actions.is_empty() {
                Ok(true)
            } else {
                handle.carry_out(nova_pass(planned, running.workload.mend())).await
            }
        };
        Error::all(
            [marking.await, super::cordons::follow(run, world).await, pruning.await, nova.await]
                .into_iter()
                .filter_map(Result::err),
        )
    }
}
