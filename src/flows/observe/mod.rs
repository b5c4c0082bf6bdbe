//! One observation for `up`. The service filters the long listings, of ports and servers. Other kinds are listed for
//! the whole project until their names have been found.

mod neutron;

use std::collections::HashSet;

use super::Run;
use crate::base::error::{Class, Result};
use crate::clients::cloud::ApiError;
use crate::config::install;
use crate::config::inventory::{IgnitionHost, Machine, Role};
use crate::openstack::kind::Kind;
use crate::openstack::naming::step_of;
use crate::openstack::record::Phase;
use crate::openstack::server::Server;
use crate::openstack::{
    World, container, dns, flavor, ignition, image, rhcos, root_volume, server, server_group, token,
};
use crate::planning::desired::plan::bootstrap_is_retired;

/// `listing` if `wanted`; otherwise nothing, and no request.
pub async fn when<T>(
    wanted: bool,
    listing: impl Future<Output = Result<Vec<T>, ApiError>>,
) -> Result<Vec<T>, ApiError> {
    if wanted { listing.await } else { Ok(Vec::new()) }
}

impl Run {
    pub async fn observe(&self, machines: &[Machine]) -> Result<World> {
        self.handle.refuse_another_project()?;
        let (cloud, owner, cluster) = (&self.handle.cloud, &self.handle.owner, &self.cluster);
        let (infra_id, named) = (owner.infra_id.as_deref().unwrap_or_default(), owner.infra_id.is_some());
        let pools = || machines.iter().map(|machine| &*machine.pool).chain(cluster.pools());
        let ignition_image = (cluster.ignition.host == IgnitionHost::Glance).then(|| ignition::image_name(infra_id));
        let uploads = cluster.image.iter().flat_map(|source| [source.name.clone(), rhcos::partial_name(&source.name)]);
        let bootable: Vec<String> = pools().map(|pool| pool.image.clone()).collect();
        let images: Vec<String> = bootable.iter().cloned().chain(ignition_image).chain(uploads).collect();
        let pattern = server::name_pattern(infra_id);

        let rest = async {
            Ok(tokio::try_join!(
                when(named, server::list(cloud, &pattern)),
                when(named, flavor::list(cloud)),
                when(named, server_group::list(cloud)),
                when(named, image::list_named(cloud, &images, &bootable)),
                when(named, token::list(cloud, infra_id)),
                when(named && pools().any(|pool| pool.root_volume.is_some()), root_volume::list(cloud, infra_id)),
                when(named && cluster.ignition.host == IgnitionHost::Swift, container::list(cloud, infra_id)),
            )?)
        };
        let (world, rest, (dns, record_sets)) =
            tokio::try_join!(Box::pin(self.observe_neutron(machines)), Box::pin(rest), Box::pin(self.observe_dns()))?;
        let (servers, flavors, server_groups, found, credentials, stored, containers) = rest;
        let (is_our_group, is_wanted) =
            (|name: &str| owner.suffix(name).is_some(), |name: &str| images.iter().any(|it| it == name));
        let get_group = async |id: &str| server_group::get(cloud, id).await;
        let (servers, server_groups, images) = tokio::try_join!(
            self.seen.servers(cloud, servers, |_| true),
            self.seen.complete(Kind::ServerGroup, server_groups, |it| &it.id, is_our_group, get_group),
            self.seen.complete(Kind::Image, found, |it| &it.id, is_wanted, async |id| image::get(cloud, id).await),
        )?;
        let mut world = World {
            servers,
            flavors,
            server_groups,
            images,
            credentials,
            stored,
            containers,
            dns,
            record_sets,
            ..world
        };
        let renamed = self.renamed_images(&world).await?;
        world.images.extend(renamed);
        let with_config = cluster.ignition.host == IgnitionHost::Glance;
        let mut world = Box::pin(self.handle.identify(world, Some(cluster), with_config)).await?;
        self.seen.remember(&world);
        self.handle.lease.notice(world.master_group());
        let booted_from = Box::pin(self.images_in_use(&world)).await?;
        world.images.extend(booted_from);
        if world.master_group().is_some() {
            self.handle.note_project();
        }
        let config_in_swift = ignition::observe_in_swift(cloud, &world).await?;
        let rhcos = Box::pin(self.observe_rhcos(machines, &world)).await?;
        let bootstrap_complete = Box::pin(self.bootstrap_is_complete(&world)).await;
        Ok(World { rhcos, bootstrap_complete, config_in_swift, ..world })
    }

    /// The cluster's servers as they are now, under their given names.
    pub async fn servers(&self) -> Result<Vec<Server>> {
        Ok(self.seen.list_servers(&self.handle.cloud, &server::name_pattern(self.infra_id()?), |_| true).await?)
    }

    /// The servers' own images, where the inventory names others. A misspelt name is then told from a deleted image.
    async fn images_in_use(&self, world: &World) -> Result<Vec<image::Image>, ApiError> {
        let ids = world.servers.iter().filter_map(|server| server::image_of(server, world));
        let ids = HashSet::<&String>::from_iter(ids.filter(|id| world.images.iter().all(|image| image.id != **id)));
        image::list_named(&self.handle.cloud, &Vec::from_iter(ids.into_iter().cloned()), &[]).await
    }

    /// The other images with the cluster's tag, if one that `up` would upload is not there by name.
    async fn renamed_images(&self, world: &World) -> Result<Vec<image::Image>, ApiError> {
        let (cluster, Some(tag)) = (&self.cluster, world.owner.tag()) else { return Ok(Vec::new()) };
        let lacks_config = cluster.ignition.host == IgnitionHost::Glance
            && world.record.phase < Phase::Installed
            && (world.record.phase > Phase::Building || !bootstrap_is_retired(world))
            && ignition::images(&world.images, &world.owner).is_empty();
        let lacks_rhcos = cluster.image.iter().any(|source| world.images.iter().all(|it| it.name != source.name));
        let wanted = lacks_rhcos || (lacks_config && world.master_group().is_some());
        let mut tagged = when(wanted, image::list(&self.handle.cloud, "tag", &tag)).await?;
        tagged.retain(|image| world.images.iter().all(|known| known.id != image.id));
        Ok(tagged)
    }

    async fn observe_rhcos(&self, machines: &[Machine], world: &World) -> Result<Option<Result<rhcos::Verdict>>> {
        let (handle, Some(source)) = (&self.handle, &self.cluster.image) else { return Ok(None) };
        // An image is marked with the infra ID, or no teardown could find it.
        if let Err(error) = self.infra_id() {
            return Ok(Some(Err(error)));
        }
        let retired = bootstrap_is_retired(world) && !self.revives_bootstrap;
        let is_due = |machine: &&Machine| match world.server(&machine.name) {
            _ if machine.pool.role == Role::Bootstrap && retired => false,
            Some(found) if found.has_run() && !found.is_being_deleted() => {
                machine.pool.role == Role::Worker && !server::differences(machine, found, world).is_empty()
            }
            _ => true,
        };
        let due = machines.iter().filter(|machine| machine.pool.image == source.name).filter(is_due);
        let booting = due.map(|machine| step_of(machine.pool.role)).collect();
        handle.stop.or_abandon(self.rhcos.judge(source, booting, world, &handle.cloud, &handle.events)).await.map(Some)
    }

    async fn observe_dns(&self) -> Result<(Option<Result<dns::Place>>, Vec<dns::RecordSet>)> {
        let (cloud, owner) = (&self.handle.cloud, &self.handle.owner);
        let (Some(zone), Some(name)) = (&self.cluster.dns_zone, self.cluster_name()) else {
            return Ok((None, Vec::new()));
        };
        let place = dns::locate(cloud, zone, install::domain(&self.dir), &name).await;
        let record_sets = match &place {
            Ok(place) => dns::observe(cloud, owner, self.cluster.platform, place).await?,
            Err(error) if error.class == Class::Refused => Vec::new(),
            Err(error) => return Err(error.clone()),
        };
        Ok((Some(place), record_sets))
    }
}
