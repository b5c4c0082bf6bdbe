//! Asks the cluster itself whether bootstrap is over, where the record does not say: another tool may have waited for it.

use super::Run;
use crate::openstack::World;
use crate::openstack::record::Phase;
use crate::planning::desired::plan::bootstrap_is_retired;

const STATUS: &str = "/api/v1/namespaces/kube-system/configmaps/bootstrap";

impl Run {
    /// Asks only if a bootstrap server could otherwise be booted beside running masters. `None` without an answer.
    pub(super) async fn bootstrap_is_complete(&self, world: &World) -> Option<bool> {
        let owner = &world.owner;
        let bootstrap = world.server(&owner.named("bootstrap")?);
        let stays = bootstrap.is_some_and(|it| !it.is_being_deleted() && (it.has_run() || it.status == "BUILD"));
        let masters_ran = world.servers.iter().any(|it| it.is_master(owner) && it.has_run());
        let may_boot =
            world.record.phase == Phase::Building && (self.revives_bootstrap || !bootstrap_is_retired(world));
        if stays || !masters_ran || !may_boot {
            return None;
        }
        let kube = self.kube().await.ok()?;
        let map = kube.briefly(kube.get(STATUS)).await.ok()?;
        Some(map.is_some_and(|map| map["data"]["status"] == "complete"))
    }
}
