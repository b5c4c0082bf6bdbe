//! Powers on whatever is off, and sees the nodes and the operators back to health.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{members, servers_of, tasks};
use crate::base::error::{Error, Result};
use crate::base::events::{Progress, Task, Verb};
use crate::base::step::Step;
use crate::base::wait::Obstacle;
use crate::clients::kubernetes::{Approver, Node, Window, some_of};
use crate::engine::plan::Outline;
use crate::flows::lifecycle::health::operator_faults;
use crate::flows::lifecycle::running::{RunningCluster, is_operational};
use crate::flows::{Pass, preview};
use crate::openstack::World;
use crate::openstack::record::Phase;
use crate::openstack::server::power::Power;

/// What OpenShift allows for a cluster to resume.
const RETURN_LIMIT: Duration = Duration::from_secs(45 * 60);
const WAITING_FOR: &str = "nodes and operators";

impl RunningCluster<'_> {
    /// Returns what to tell the operator.
    pub async fn start(&self, dry_run: bool) -> Result<String> {
        loop {
            if let Some(outcome) = Box::pin(self.attempt_start(dry_run)).await? {
                return Ok(outcome);
            }
        }
    }

    /// `None` if another run came first.
    async fn attempt_start(&self, dry_run: bool) -> Result<Option<String>> {
        let (handle, world) = (&self.run.handle, self.observe(&self.machines()).await?);
        if world.master_group().is_none() || world.record.phase == Phase::Destroying {
            return Err(Error::refused("there is no cluster to start").hint("`upi status` says what to do next"));
        }
        let (workers, masters) = servers_of(&world);
        let mut planned = tasks(&masters, Power::On, Step::ControlPlane);
        planned.extend(tasks(&workers, Power::On, Step::ComputeNodes));
        if planned.is_empty() && world.record.stopped.is_none() && world.record.started.is_none() {
            return Ok(Some("No server is switched off.".into()));
        }
        planned.extend(members(&world, true).into_iter().map(|(task, _)| task));
        let waiting = Task::new(Step::ApproveCsrs, Verb::Wait, "cluster", WAITING_FOR);
        planned.push(waiting.detail("lifts the stop's cordons, and approves the requests of nodes that return"));
        let parts = Outline::of(planned.into_iter().map(|task| (task, false)));
        let text = preview(&parts, &[], &[]);
        if dry_run {
            return Ok(Some(text));
        }
        let working = async {
            // A moment early, since the cloud's clock is known only to the second.
            let now = Timestamp::from_second(handle.cloud.now().as_second() - 2).unwrap_or_default();
            let started = world.record.started.unwrap_or(now);
            self.record_power(&world, |record| (record.stopped, record.started) = (None, Some(started))).await?;
            let returning = async {
                let (control_plane, rest, balanced) = tokio::join!(
                    self.switch(&masters, Power::On, Step::ControlPlane),
                    self.switch(&workers, Power::On, Step::ComputeNodes),
                    self.switch_members(&world, true),
                );
                control_plane.and(balanced).map_err(|error| error.following(rest.clone().err()))?;
                if is_operational(&world) {
                    let progress = handle.events.begin(Step::ApproveCsrs, Verb::Wait, "cluster", WAITING_FOR);
                    let back = progress.end(self.await_return(&world, started, rest.is_ok(), &progress).await);
                    back.map_err(|error| error.following(rest.clone().err()))?;
                }
                rest?;
                self.record_power(&world, |record| record.started = None).await
            };
            returning.await.map_err(|error| error.after_changes().hint("`upi start` goes on with it"))
        };
        self.run.handle.events.note(text);
        let outcome = if is_operational(&world) { "The cluster is running." } else { "`upi up` goes on from here." };
        Ok(handle.carry_out(Pass::of(Step::ControlPlane, parts, working)).await?.then(|| outcome.to_owned()))
    }

    /// The operators are waited for only if the cluster is `whole`.
    async fn await_return(&self, world: &World, started: Timestamp, whole: bool, progress: &Progress) -> Result<()> {
        let (kube, now) = (&self.kube, self.servers().await?);
        let wait = self.run.handle.stop.wait(RETURN_LIMIT).told(progress).failing("the cluster was not back");
        kube.wait("the API was not back", progress, RETURN_LIMIT, async || kube.all_nodes().await.map(|_| None))
            .await?;
        // At once, since a node may need a pod that is still to be scheduled.
        self.set_stopped(false).await?;
        let runs = |name: &str| now.server(name).is_some_and(|server| server.is_active());
        let mut expected = self.run.expected_nodes(self.machines(), world);
        expected.retain(|machine| runs(&machine.name));
        expected.started = Some(started);
        let mut approver = Approver::new(kube.clone(), Window::Restart);
        let before = kube.insist(|| kube.heartbeats()).await?;
        loop {
            let obstacle = match approver.round(&expected).await? {
                None => self.still_away(&runs, &before, whole).await.unwrap_or_else(|error| Some(error.to_string())),
                obstacle => obstacle,
            };
            let Some(obstacle) = obstacle else { return Ok(()) };
            wait.check(&obstacle)?;
            approver.pause().await?;
        }
    }

    /// After a start, Ready may be left from before the stop. It counts once the kubelet has renewed its Lease.
    async fn still_away(
        &self,
        runs: &impl Fn(&str) -> bool,
        before: &BTreeMap<String, String>,
        whole: bool,
    ) -> Result<Obstacle> {
        let kube = &self.kube;
        let (beats, nodes, operators) = futures::try_join!(kube.heartbeats(), kube.all_nodes(), kube.operators())?;
        let is_back = |node: &Node| node.usable() && beats.get(node.name()) != before.get(node.name());
        let away = Vec::from_iter(nodes.iter().filter(|node| runs(node.machine()) && !is_back(node)).map(Node::name));
        if !away.is_empty() {
            return Ok(Some(format!("not heard from since the start: {}", some_of(&away))));
        }
        let faults = if whole { operator_faults(&operators) } else { Vec::new() };
        Ok((!faults.is_empty()).then(|| some_of(&faults)))
    }
}
