//! The last step of every observation: fetches the machines' things that a rename has hidden from the listings.

use super::ClusterHandle;
use crate::base::error::Result;
use crate::config::inventory::Cluster;
use crate::openstack::neutron::looks_like_id;
use crate::openstack::server::IGNITION_KEY;
use crate::openstack::{World, identity, image, server};

impl ClusterHandle {
    /// `with_config` says that the bootstrap config's image was looked for. No request unless something is amiss.
    pub(super) async fn identify(
        &self,
        mut world: World,
        cluster: Option<&Cluster>,
        with_config: bool,
    ) -> Result<World> {
        let unlisted = identity::unlisted_servers(&world, cluster);
        let found = server::get_visible(&self.cloud, unlisted.iter().map(String::as_str)).await?;
        world.servers.extend(found.into_iter().filter(|server| !server.is_gone()));

        let ours = world.servers.iter().filter(|server| with_config && server.is_ours(&self.owner, false));
        let mut in_shims = ours.filter_map(|server| server.metadata.get(IGNITION_KEY)).filter(|id| looks_like_id(id));
        if let Some(id) = in_shims.find(|id| world.images.iter().all(|image| image.id != **id)).cloned() {
            world.images.extend(image::get(&self.cloud, &id).await?);
        }
        identity::restore_machines(&mut world, cluster);
        Ok(world)
    }
}
