//! An observation for `up` with its plan, and the record's way forward.

use std::sync::Arc;

use super::Run;
use crate::base::error::{Error, Result};
use crate::base::step::Step;
use crate::config::install::ignition;
use crate::config::inventory::IgnitionHost;
use crate::openstack::World;
use crate::openstack::plan::Plan;
use crate::openstack::record::{Phase, Record};
use crate::planning::desired::plan::{Intent, has_masters, plan};

/// An observation, and the plan that was made from it.
pub struct Planned {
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
                ignition::bootstrap_config(&self.dir, &machine, &self.handle.ignition.ca_certificates)?
            }
        };
        Ok(content.into())
    }

    pub fn plan(&self, intent: &Intent, world: &World) -> Result<Plan> {
        plan(&self.cluster, intent, &|| self.bootstrap_config(), world)
    }

    pub async fn look(&self, intent: &Intent) -> Result<Planned> {
        let mut world = self.observe(&intent.machines).await?;
        let mut plan = self.plan(intent, &world)?;
        let for_bootstrap = plan.actions.iter().any(|action| matches!(action.step, Step::Bootstrap | Step::Ignition));
        if for_bootstrap && has_masters(&world) {
            // Another run may have retired bootstrap between two of the listings. It wrote the record first.
            world.record = self.record_alone().await?.record;
            plan = self.plan(intent, &world)?;
        }
        Ok(Planned { plan, world })
    }

    async fn record_alone(&self) -> Result<World> {
        World { groups: self.handle.lease.groups().await?, ..World::empty(self.handle.owner.clone()) }.with_record()
    }

    /// Moves the record forward to `phase`, and never back.
    pub(super) async fn advance(&self, phase: Phase) -> Result<()> {
        self.amend_record(phase, |_| {}).await
    }

    /// The same, with further changes.
    pub(super) async fn amend_record(&self, phase: Phase, change: impl FnOnce(&mut Record)) -> Result<()> {
        let world = self.record_alone().await?;
        let Some(group) = world.master_group().filter(|_| world.record.phase != Phase::Destroying) else {
            return Err(Error::failed("the cluster was removed while this run waited for it"));
        };
        let mut record = Record { phase: phase.max(world.record.phase), ..world.record.clone() };
        if record.phase == Phase::Installed {
            record.offer_hosts(&self.cluster);
        }
        change(&mut record);
        record.change_from(&group.common.tags).write(&self.handle.cloud, &group.common.id).await
    }
}
