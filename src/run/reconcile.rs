//! Brings the cloud to the inventory: observe, plan and carry out, under the cluster's lease.

use std::sync::Arc;
use std::time::Duration;

use super::Run;
use super::site::Report;
use crate::desired::plan::{Intent, has_masters, plan};
use crate::engine::graph::Kind;
use crate::engine::plan::Plan;
use crate::engine::step::Step;
use crate::error::{Error, Result};
use crate::install::ignition;
use crate::inventory::IgnitionHost;
use crate::preflight;
use crate::resources::lease::{Attempt, is_lease};
use crate::resources::record::{Phase, Record};
use crate::resources::security_group::SecurityGroup;
use crate::resources::{Guest, World, dns};

/// Ends a run whose work something keeps undoing.
const MOST_PASSES: usize = 5;
const MOST_CONTESTS: usize = 20;
const LEASE_POLL: Duration = Duration::from_secs(1);
const LEASE_LIMIT: Duration = Duration::from_secs(60 * 60);

/// An observation, and the plan that was made from it.
pub struct Survey {
    pub world: World,
    pub plan: Plan,
}

impl Run {
    fn bootstrap_config(&self) -> Result<Arc<[u8]>> {
        let content = match self.cluster.ignition.host {
            _ if self.is_forecast => {
                ignition::bootstrap_additions(&self.cluster.bootstrap.machine(self.infra_id()?, 0))?
            }
            IgnitionHost::Url(_) => ignition::hosted_original(&self.dir)?,
            _ => {
                let machine = self.cluster.bootstrap.machine(self.infra_id()?, 0);
                ignition::bootstrap_config(&self.dir, &machine, &self.site.guest.ca_certificates)?
            }
        };
        Ok(content.into())
    }

    pub fn plan(&self, intent: &Intent, world: &World) -> Result<Plan> {
        plan(&self.cluster, intent, &|| self.bootstrap_config(), world)
    }

    pub async fn look(&self, intent: &Intent) -> Result<Survey> {
        let mut world = self.observe(&intent.machines).await?;
        let mut plan = self.plan(intent, &world)?;
        let for_bootstrap = plan.actions.iter().any(|action| matches!(action.step, Step::Bootstrap | Step::Ignition));
        if for_bootstrap && has_masters(&world) {
            // Another run may have retired bootstrap between two of the listings. It wrote the record first.
            world.record = self.record_alone().await?.record;
            plan = self.plan(intent, &world)?;
        }
        Ok(Survey { plan, world })
    }

    async fn record_alone(&self) -> Result<World> {
        World { groups: self.site.lease.groups().await?, ..World::empty(self.site.owner.clone()) }.with_record()
    }

    /// Checks and carries out `intent`. `worker_config` is the running cluster's, in place of `worker.ign`.
    pub async fn reconcile(&self, intent: &Intent, worker_config: Option<Vec<u8>>) -> Result<()> {
        let survey = self.look(intent).await?;
        preflight::check(self, intent, &survey.world, &survey.plan).await?;
        let (report, _) = self.converge(intent, survey, worker_config).await?;
        Error::all(report.errors)
    }

    /// Carries out a survey that has passed its checks. The report has the failures of single actions.
    pub(super) async fn converge(
        &self,
        intent: &Intent,
        survey: Survey,
        worker_config: Option<Vec<u8>>,
    ) -> Result<(Report, World)> {
        let lease = &self.site.lease;
        let guest = Guest { worker_config, ..self.site.guest.clone() };
        let result = lease.keep_during(Box::pin(self.passes(intent, survey, guest))).await;
        // One that cannot be given back runs out by itself.
        _ = lease.release().await;
        result.inspect(|(report, world)| self.tell_dns_records(intent, report, world))
    }

    /// Without a zone they are the user's to create, and the wait for the API depends on them.
    fn tell_dns_records(&self, intent: &Intent, report: &Report, world: &World) {
        let is_due = world.record.phase < Phase::Installed || intent.steps.len() == 1;
        let Some(name) =
            self.cluster_name().filter(|_| intent.steps.contains(&Step::Dns) && is_due && world.dns.is_none())
        else {
            return;
        };
        let domain = crate::install::domain(&self.dir).unwrap_or_else(|| format!("{name}.<base domain>"));
        for line in dns::specs(&self.cluster, world, &domain).iter().filter_map(|spec| spec.line(&report.knowledge)) {
            self.site.events.output("dns-record", line);
        }
    }

    async fn passes(&self, intent: &Intent, mut survey: Survey, guest: Guest) -> Result<(Report, World)> {
        let (site, lease) = (&self.site, &self.site.lease);
        let (mut passes, mut contests) = (0, 0);
        loop {
            let Survey { world, mut plan } = survey;
            site.tell(&plan.notes);
            let master = world.master_group();
            // A lease that is still there means a run at work, or a killed one whose last requests may yet land.
            let leased = master.is_some_and(|group| group.common.tags.iter().any(|tag| is_lease(tag)));
            let holding = lease.is_held().await;
            if plan.actions.is_empty() && (holding || !leased) {
                if let Some(group) = master {
                    lease.remove_dead(group).await?;
                }
                return Ok((Report { knowledge: plan.known, ..Report::default() }, world));
            }
            if passes == MOST_PASSES || contests == MOST_CONTESTS {
                let names: Vec<&str> = plan.actions.iter().map(|action| action.name.as_str()).collect();
                return Err(Error::failed(format!(
                    "the cloud keeps drifting from the inventory: {}",
                    names.join(", ")
                ))
                .hint("Something else is changing these; `upi plan` shows how"));
            }
            // Before the lease is taken, which is the first write.
            self.agree(&plan, &[])
                .map_err(|error| if passes + contests > 0 { error.after_changes() } else { error })?;
            if let Some(group) = master.filter(|_| !holding) {
                contests += 1;
                self.take_lease(group).await?;
            } else {
                if passes > 0 {
                    plan.drop_hooks();
                }
                let doubted = site.cloud.doubted();
                let mut report = site.carry_out(&plan, &world, guest.clone()).await;
                self.seen.remember_made(&report.knowledge);
                if site.stop.reason().is_some() {
                    Error::all(report.errors.drain(..).chain([Error::stopped()]))?;
                }
                let founded = master.is_none() && lease.is_held().await;
                // Nothing was there before, no other run came, and every reply arrived: there is nothing to look for.
                let certain = founded && passes == 0 && contests == 0 && site.cloud.doubted() == doubted;
                if !report.errors.is_empty() || (certain && report.unfinished.is_empty()) {
                    return Ok((report, world));
                }
                if report.unfinished.iter().any(|key| key.kind == Kind::SecurityGroup) {
                    contests += 1;
                    site.stop.sleep(jitter()).await?;
                } else {
                    passes += 1;
                }
            }
            survey = self.look(intent).await.map_err(Error::after_changes)?;
            preflight::refuse_unworkable(&survey.plan).map_err(Error::after_changes)?;
        }
    }

    /// Waits while another run holds it. Returns without it if the group has gone, or two runs asked at once.
    async fn take_lease(&self, group: &SecurityGroup) -> Result<()> {
        let (site, lease) = (&self.site, &self.site.lease);
        let taken = |group: &SecurityGroup| group.common.tags.iter().any(|tag| lease.is_anothers(tag));
        if taken(group) {
            site.events
                .note("Another upi is building this cluster; waiting for it, or at most a minute if it was killed");
            let began = tokio::time::Instant::now();
            while lease.groups().await?.iter().any(taken) {
                if began.elapsed() > LEASE_LIMIT {
                    return Err(Error::failed("another upi has been building this cluster for an hour")
                        .hint("Stop that run, or let it end"));
                }
                site.stop.sleep(LEASE_POLL).await?;
            }
            return Ok(());
        }
        match lease.attempt(&group.common.id, &[]).await {
            Ok(Attempt::Won { .. }) => Ok(()),
            Err(error) if lease.groups().await?.iter().any(|other| other.common.id == group.common.id) => Err(error),
            Ok(Attempt::Lost { .. }) | Err(_) => {
                lease.release().await?;
                site.stop.sleep(jitter()).await
            }
        }
    }

    /// Moves the record forward to `phase`, and never back.
    pub(super) async fn advance(&self, phase: Phase) -> Result<()> {
        let world = self.record_alone().await?;
        let Some(group) = world.master_group().filter(|_| world.record.phase != Phase::Destroying) else {
            return Err(Error::failed("the cluster was removed while this run waited for it"));
        };
        let mut record = Record { phase: phase.max(world.record.phase), ..world.record.clone() };
        if record.phase == Phase::Installed {
            record.offer_hosts(&self.cluster);
        }
        record.change_from(&group.common.tags).write(&self.site.cloud, &group.common.id).await
    }
}

/// Keeps two runs that have collided from doing so again.
fn jitter() -> Duration {
    Duration::from_millis(fastrand::u64(50..800))
}
