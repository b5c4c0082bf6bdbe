//! Checks that the cluster can come back, records the stop, and powers off the workers and then the masters.

use std::time::Duration;

use clap::ValueEnum;
use futures::future::join_all;

use super::{NODES_AT_ONCE, members, servers_of, tasks};
use crate::base::error::{Class, Error, Problem, Result};
use crate::base::events::{Task, Verb};
use crate::base::step::Step;
use crate::clients::kubernetes::some_of;
use crate::engine::plan::Outline;
use crate::flows::lifecycle::health::{node_faults, operator_faults};
use crate::flows::lifecycle::running::{RunningCluster, SCRATCH_SPACE, is_operational};
use crate::flows::{Pass, preview};

use crate::openstack::server::Server;
use crate::openstack::server::power::Power;

/// As in OpenShift's procedure. With every node cordoned, a disruption budget would otherwise hold a drain for ever.
const DRAIN_LIMIT: Duration = Duration::from_secs(15);
const UNKNOWN: &str = "unknown";

#[derive(ValueEnum, Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Check {
    /// The cluster has renewed its first certificates, which takes a day
    Age,
    /// Every node is Ready
    Nodes,
    /// Every operator is available, and none is degraded or progressing
    Operators,
    /// No machine config pool is updating or degraded
    Pools,
}

pub struct Stopping {
    pub shelve: bool,
    pub abandon_guests: bool,
    pub skip_check: Vec<Check>,
    pub dry_run: bool,
}

fn deadline(day: &str) -> String {
    match day {
        UNKNOWN => "The cluster does not say when its certificates' signer expires, so start it within 30 days.".into(),
        day => format!("Start it before {day}, when the signer of its certificates expires."),
    }
}

impl RunningCluster<'_> {
    /// Returns what to tell the operator.
    pub async fn stop(&self, stopping: &Stopping) -> Result<String> {
        loop {
            if let Some(outcome) = Box::pin(self.attempt_stop(stopping)).await? {
                return Ok(outcome);
            }
        }
    }

    /// `None` if another run came first.
    async fn attempt_stop(&self, stopping: &Stopping) -> Result<Option<String>> {
        let (handle, world) = (&self.run.handle, self.observe(&self.machines()).await?);
        if !is_operational(&world) {
            return Err(Error::refused("this cluster is not installed").hint("`upi status` says what to do next"));
        }
        let (workers, masters) = servers_of(&world);
        let day = match &world.record.stopped {
            Some(day) => day.clone(),
            None => self.vet_stop(stopping, &workers).await?,
        };
        let groups = [(&workers, Step::ComputeNodes), (&masters, Step::ControlPlane)];
        let aim = if stopping.shelve { Power::Shelved } else { Power::Off };
        let switches = groups.iter().flat_map(|(servers, step)| tasks(servers, aim, *step));
        let switches = switches.chain(members(&world, false).into_iter().map(|(task, _)| task));
        // Once any server is off, the nodes have had their turn.
        let drains = world.record.stopped.is_none() || !workers.iter().chain(&masters).any(|server| server.is_off());
        let cordon = Task::new(Step::ComputeNodes, Verb::Update, "cluster", "nodes")
            .detail(format!("cordon all, and drain the workers for 15 s; {SCRATCH_SPACE}"));
        let parts = Outline::of(drains.then_some(cordon).into_iter().chain(switches).map(|task| (task, true)));
        let stopped = format!("The cluster is stopped. {}", deadline(&day));
        if parts.actions.is_empty() {
            return Ok(Some(stopped));
        }
        let advice = "OpenShift advises a fresh backup of etcd before a stop: `upi backup`.";
        let text = format!("{}\n{}\n{advice}", preview(&parts, &[], &[]), deadline(&day));
        if stopping.dry_run {
            return Ok(Some(text));
        }
        let working = async {
            self.record_power(&world, |record| (record.stopped, record.started) = (Some(day.clone()), None)).await?;
            let powering = async {
                if drains {
                    self.quiesce(&workers).await?;
                }
                for (servers, step) in groups {
                    self.switch(servers, Power::Off, step).await?;
                }
                // Only now, so that each disk is saved at rest.
                let shelved = groups.iter().filter(|_| stopping.shelve);
                let shelved = join_all(shelved.map(|(servers, step)| self.switch(servers, aim, *step))).await;
                Error::all(
                    shelved.into_iter().chain([self.switch_members(&world, false).await]).filter_map(Result::err),
                )
            };
            let hint = "`upi stop` goes on with it, and `upi start` undoes it";
            powering.await.map_err(|error| error.after_changes().hint(hint))
        };
        let pass = Pass { wording: Some((text, "Stop the cluster?")), ..Pass::of(Step::ComputeNodes, parts, working) };
        Ok(handle.carry_out(pass).await?.then_some(stopped))
    }

    /// Returns the day by which the cluster must run again.
    async fn vet_stop(&self, stopping: &Stopping, workers: &[&Server]) -> Result<String> {
        let kube = &self.kube;
        self.journals.read().await?.map_or(Ok(()), |journal| Err(journal.in_the_way()))?;
        let look = || async { futures::try_join!(kube.signers(), kube.all_nodes(), kube.operators()) };
        let (signers, nodes, operators) = kube.insist(look).await?;
        let progressing = operators.iter().filter(|operator| operator.is_progressing() && operator.fault().is_none());
        let progressing = progressing.map(|operator| format!("operator {} is progressing", operator.name()));
        let young = signers.are_the_first.then(|| "it has not renewed its first certificates, which last a day".into());
        let faults = [
            (Check::Age, Vec::from_iter(young)),
            (Check::Nodes, node_faults(&self.machines(), &nodes)),
            (Check::Operators, operator_faults(&operators).into_iter().chain(progressing).collect()),
            (Check::Pools, kube.insist(|| kube.restless_pools()).await?),
        ];
        let failed = faults.iter().filter(|(check, faults)| !faults.is_empty() && !stopping.skip_check.contains(check));
        let problems = failed.map(|(check, faults)| {
            Problem::new(format!("the cluster might not come back: {}", some_of(faults)))
                .hint(format!("wait until that has passed, or mend it (--skip-check {check} overrides this)"))
        });
        let mut errors = Vec::from_iter(Error::refuse_any(problems.collect()).err());
        if !stopping.abandon_guests {
            let names = Vec::from_iter(workers.iter().map(|server| server.name.clone()));
            errors.extend(self.workload.refuse_occupied(&names).await.err().map(|mut error| {
                let stop = Problem::new("Nova's guests would lose power, so nothing is stopped");
                error.problems.push(stop.hint("`upi stop --abandon-guests` goes on regardless"));
                error
            }));
        }
        Error::all(errors)?;
        Ok(signers.deadline.map_or(UNKNOWN.to_owned(), |time| time.strftime("%F").to_string()))
    }

    /// Gives the workers' pods the chance to end well. Those that do not take it end with their machines.
    async fn quiesce(&self, workers: &[&Server]) -> Result<()> {
        self.begin(Verb::Update, "cluster", "nodes").end(self.set_stopped(true).await)?;
        let drain = async |server: &&Server| {
            let node_name = self.node_name(&server.name).await?;
            let progress = self.begin(Verb::Run, "drain-of", &server.name);
            progress.end(match self.kube.drain_for_a_pause(&node_name, &progress, DRAIN_LIMIT).await {
                Err(error) if error.class != Class::Stopped => {
                    progress.say(error.to_string());
                    Ok(())
                }
                outcome => outcome,
            })
        };
        for workers in workers.chunks(NODES_AT_ONCE) {
            Error::all(join_all(workers.iter().map(drain)).await.into_iter().filter_map(Result::err))?;
        }
        Ok(())
    }
}
