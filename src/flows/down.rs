//! The goal of `down`: Nova's guests and hosts first, then the cloud's part.

use std::path::Path;

use async_trait::async_trait;

use super::ClusterHandle;
use super::goal::{Goal, Pass, nested};
use super::nova::{can_run_nova, outline};
use super::remove::Teardown;
use crate::base::error::{Error, Result};
use crate::base::step::Step;
use crate::config::inventory::Cluster;
use crate::engine::plan::Outline;
use crate::nova::{Extent, Nova};
use crate::openstack::lease::Purpose;
use crate::planning::desired::plan::has_masters;
use crate::planning::teardown::Removal;
use crate::planning::teardown::guests::{Guests, hosts_in_doubt};
use crate::planning::teardown::owned::Owned;

pub struct Down<'a> {
    handle: &'a ClusterHandle,
    /// The inventory, and its folder.
    files: Option<(&'a Cluster, &'a Path)>,
    removal: Removal,
    /// `None` if the removal leaves Nova alone, or Nova cannot be asked. The cloud's part then guards its hosts.
    nova: Option<(Nova, Extent, Outline)>,
    pub cloud: Teardown<'a>,
}

impl<'a> Down<'a> {
    /// Whatever the cloud's part would refuse is left in its plan.
    pub async fn observe(
        handle: &'a ClusterHandle,
        files: Option<(&'a Cluster, &'a Path)>,
        removal: Removal,
    ) -> Result<Self> {
        let (nova, cloud) = match Box::pin(Self::with_nova(handle, files, &removal)).await? {
            Some((nova, cloud)) => (Some(nova), cloud),
            None => (None, Teardown::observe(handle, files.map(|(cluster, _)| cluster), removal.clone()).await?),
        };
        Ok(Self { handle, files, removal, nova, cloud })
    }

    async fn with_nova(
        handle: &'a ClusterHandle,
        files: Option<(&'a Cluster, &'a Path)>,
        removal: &Removal,
    ) -> Result<Option<((Nova, Extent, Outline), Teardown<'a>)>> {
        let Some((cluster, dir)) = files else { return Ok(None) };
        let (asked, with_hosts) = (removal.steps.contains(&Step::Nova), removal.step_that_ends_nova().is_some());
        if cluster.nova.is_none() && asked && !with_hosts {
            return Err(
                Error::refused("the inventory has no `nova` block").hint("Put it back: it says how to reach Nova")
            );
        }
        if cluster.nova.is_none() || !(with_hosts || asked) {
            return Ok(None);
        }
        let abandon_guests = removal.guests == Guests::Abandoned;
        let guests = if abandon_guests { Guests::Abandoned } else { Guests::MovedAway };
        let cloud = Teardown::observe(handle, Some(cluster), Removal { guests, ..removal.clone() }).await?;
        // Before Nova is asked.
        cloud.refuse_unworkable()?;
        let world = &cloud.world;
        let in_doubt = !hosts_in_doubt(&Owned::new(world, Some(cluster))).is_empty();
        if !(can_run_nova(world) || in_doubt && has_masters(world)) {
            return Ok(None);
        }
        let extent = Extent { objects: !with_hosts, abandon_guests };
        let nova = Nova::open(cluster, &handle.access(cluster, dir), &handle.events, &handle.stop).await;
        let Some(nova) = extent.excuse(nova, &handle.events)?.flatten() else { return Ok(None) };
        let nova = nova.with_pools(world.record.nova_pools.iter().cloned());
        let planned = outline(&nova.plan_down(extent).await?, true);
        Ok(Some(((nova, extent, planned), cloud)))
    }
}

#[async_trait(?Send)]
impl Goal for Down<'_> {
    fn pass(&mut self) -> Pass<'_> {
        let (handle, cloud) = (self.handle, &mut self.cloud);
        let theirs = cloud.pass();
        let (notes, warnings, purpose) = (theirs.notes.clone(), theirs.warnings.clone(), theirs.purpose);
        let (mut pass, rest) =
            (Pass { notes, warnings, purpose, corrects_itself: true, ..Pass::default() }, handle.outline(theirs));
        let first = self.nova.as_ref().map(|(nova, extent, planned)| {
            // The record may say that the cluster is being destroyed only once the guests have been seen to.
            (pass.hooked, pass.purpose) = (vec![Step::Nova], Purpose::Remove);
            pass.plan.add(nested(Step::Nova, planned.outline(), nova.down(*extent)))
        });
        let removing = async move {
            if first.is_some() {
                cloud.look_again().await?;
            }
            handle.converge(cloud).await
        };
        pass.plan.add(nested(Step::Network, rest, removing).after(first));
        pass
    }

    async fn look_again(&mut self) -> Result<()> {
        *self = Self::observe(self.handle, self.files, self.removal.clone()).await?;
        self.cloud.refuse_unworkable()
    }
}
