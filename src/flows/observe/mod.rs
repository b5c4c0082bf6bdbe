//! One observation for `up`. Every listing that could be long is filtered by the service.

use crate::openstack::reference;
use std::collections::HashSet;

use super::Run;
use crate::base::error::{Class, Error, Result};
use crate::clients::cloud::{ApiError, Cloud};
use crate::config::install;
use crate::config::inventory::{Balancer, Floating, Generation, IgnitionHost, Machine, Role};
use crate::openstack::floating_ip::{self, FloatingIp};
use crate::openstack::kind::Kind;
use crate::openstack::naming::{extra_port_prefix, step_of};
use crate::openstack::network::Network;
use crate::openstack::neutron::{self, Resource, list_by, list_in_project, list_named, merged};
use crate::openstack::port::{self, Port};
use crate::openstack::record::Phase;
use crate::openstack::server::Server;
use crate::openstack::subnet::Subnet;
use crate::openstack::{
    World, container, dns, flavor, identity, ignition, image, load_balancer, rhcos, root_volume, security_group,
    server, server_group, token,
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

    async fn observe_neutron(&self, machines: &[Machine]) -> Result<World> {
        let (cloud, owner, settings) = (&self.handle.cloud, &self.handle.owner, &self.cluster.network);
        let (names, own) = (&settings.names, settings.existing_subnets.is_empty());
        let kuryr = |suffix: &str| owner.named(suffix).filter(|_| settings.kuryr.is_some());
        let extras = || machines.iter().flat_map(|machine| &machine.pool.networks);

        let users_groups = machines
            .iter()
            .flat_map(|m| &m.pool.security_groups)
            .chain(extras().flat_map(|extra| &extra.security_groups));
        let own_groups: Vec<String> = ["master", "worker"].iter().filter_map(|role| owner.named(role)).collect();
        let groups: Vec<String> = own_groups.iter().chain(users_groups).cloned().collect();
        let own_networks = own.then(|| names.network.clone()).into_iter().chain(kuryr("kuryr-service-network"));
        let own_networks: Vec<String> = own_networks.collect();
        let users_networks = settings.external.iter().chain(extras().map(|extra| &extra.network));
        let networks: Vec<String> = own_networks.iter().chain(users_networks).cloned().collect();
        let families = [(&names.subnet, settings.ipv4.is_some()), (&names.subnet6, settings.ipv6.is_some())];
        let own_subnets = families.into_iter().filter(|(_, used)| own && *used).map(|(name, _)| name.clone());
        let own_subnets: Vec<String> = own_subnets.chain(kuryr("kuryr-service-subnet")).collect();
        let subnets = [names.subnet.clone(), names.subnet6.clone()].into_iter().filter(|_| own);
        let subnets: Vec<String> =
            subnets.chain(kuryr("kuryr-service-subnet")).chain(settings.existing_subnets.clone()).collect();
        let own_routers = Vec::from_iter(settings.router.then(|| names.router.clone()));
        let own_pools = Vec::from_iter(kuryr("kuryr-pod-subnetpool"));

        let (ports_take_tags, groups, networks, subnets, routers, subnet_pools) = tokio::try_join!(
            cloud.has_extension(port::TAGS_ON_CREATE),
            self.with_candidates(list_named(cloud, &groups), &own_groups),
            self.with_candidates(list_named::<Network>(cloud, &networks), &own_networks),
            self.with_candidates(list_named::<Subnet>(cloud, &subnets), &own_subnets),
            self.with_candidates(list_by(cloud, "name", &own_routers), &own_routers),
            self.with_candidates(list_by(cloud, "name", &own_pools), &own_pools),
        )?;
        let mut strangers: HashSet<String> =
            [groups.1, networks.1, subnets.1, routers.1, subnet_pools.1].into_iter().flatten().collect();
        let (groups, subnets, routers, subnet_pools) = (groups.0, subnets.0, routers.0, subnet_pools.0);
        let named = subnets.iter().filter(|subnet| !own && !strangers.contains(&subnet.common.id));
        let brought: Vec<String> = named.map(|subnet| subnet.network_id.clone()).collect();
        strangers.retain(|id| !brought.contains(id));
        let networks = merged([networks.0, list_by(cloud, "id", &brought).await?]);
        let mut world =
            World { ports_take_tags, groups, networks, subnets, routers, subnet_pools, ..World::empty(owner.clone()) };

        // With that generation, the network may be the user's, and only our ports may show which it is.
        let may_be_ours = |network: &Network| {
            network.common.name == names.network
                || owner.owns(&network.common, false)
                || self.cluster.generation == Generation::Named
        };
        if !own || world.networks.iter().any(may_be_ours) || extras().next().is_some() {
            world.ports = self.observe_ports(machines, &world).await?;
        }
        let mut world = identity::restore_network(world, Some(&self.cluster))?;
        strangers.retain(|id| world.renamed.iter().all(|renamed| renamed.id != *id));
        world.groups.retain(|it| !strangers.contains(&it.common.id));
        world.networks.retain(|it| !strangers.contains(&it.common.id));
        world.subnets.retain(|it| !strangers.contains(&it.common.id));
        world.subnet_pools.retain(|it| !strangers.contains(&it.common.id));
        world.routers.retain(|it| !strangers.contains(&it.common.id));
        world.ports.retain(|port| !strangers.contains(&port.device_id));
        // One that the inventory has dropped is drift.
        let dropped = Vec::from_iter((own && !settings.router).then(|| names.router.clone()));
        world.routers.extend(list_by(cloud, "name", &dropped).await?);
        world.balancers = Box::pin(self.observe_balancers(&world)).await?;
        let security = &self.cluster.security;
        let restricts = settings.balancer.is_octavia()
            || !security.api_sources.is_empty()
            || !security.ssh_sources.is_empty()
            || security.extra_rules.iter().any(|rule| rule.source.is_some());
        let added = when(restricts, security_group::list_added(cloud, &world)).await?;
        world.groups.extend(added);

        let parents: Vec<String> = world
            .ports
            .iter()
            .filter(|port| owner.owns(&port.common, true) && !port.is_router_interface())
            .map(|port| port.common.id.clone())
            .collect();
        let (trunks, floating_ips) = tokio::try_join!(
            when(settings.kuryr.is_some(), list_by(cloud, "port_id", &parents)),
            self.observe_floating_ips(&world),
        )?;
        (world.trunks, world.floating_ips) = tokio::try_join!(
            self.seen.neutron(cloud, trunks, |_| true),
            self.seen.neutron(cloud, floating_ips, |_| true),
        )?;
        Ok(world)
    }

    /// Also those that the inventory has dropped, which are drift.
    async fn observe_balancers(&self, world: &World) -> Result<Vec<load_balancer::LoadBalancer>> {
        let used = self.cluster.network.balancer.is_octavia() || world.record.has_balancers;
        let listing = load_balancer::list_with_parts(&self.handle.cloud, &world.owner);
        match when(used && world.owner.infra_id.is_some(), listing).await {
            Err(error) if error.is_closed_to_user() => {
                Err(Error::refused(super::preflight::NO_BALANCER_ROLE.0).hint(super::preflight::NO_BALANCER_ROLE.1))
            }
            listed => Ok(listed?),
        }
    }

    /// `listing`; and unless something of ours has each of `given`, the project's others too, with their IDs.
    async fn with_candidates<T: Resource>(
        &self,
        listing: impl Future<Output = Result<Vec<T>, ApiError>>,
        given: &[String],
    ) -> Result<(Vec<T>, Vec<String>), ApiError> {
        let (cloud, owner) = (&self.handle.cloud, &self.handle.owner);
        let mut items = self.seen.neutron(cloud, listing.await?, |_| true).await?;
        let has = |name: &String| items.iter().any(|it| it.common().name == *name && owner.owns(it.common(), true));
        let mut others: Vec<T> = when(!given.iter().all(has), list_in_project(cloud)).await?;
        others.retain(|other| items.iter().all(|item| item.common().id != other.common().id));
        // One with a given name was wrongly left out of the first listing.
        let strangers = others.iter().map(|it| it.common()).filter(|it| !given.contains(&it.name));
        let strangers = strangers.map(|it| it.id.clone()).collect();
        items.extend(others);
        Ok((items, strangers))
    }

    async fn observe_ports(&self, machines: &[Machine], world: &World) -> Result<Vec<Port>, ApiError> {
        let (cloud, owner, settings) = (&self.handle.cloud, &self.handle.owner, &self.cluster.network);
        let routers: Vec<String> = world.routers.iter().map(|router| router.common.id.clone()).collect();
        let marks = owner.marks();
        let (marked, mut interfaces) =
            tokio::try_join!(list_by::<Port>(cloud, "description", &marks), list_by(cloud, "device_id", &routers))?;
        // No ID is known of an interface that this run has just added.
        if interfaces.is_empty() && self.seen.has_any(Kind::Router) {
            interfaces = list_by(cloud, "device_id", &routers).await?;
        }

        // The rest were made by the playbooks or by the user, or are still to be made.
        let found: HashSet<&str> = marked.iter().map(|port| port.common.name.as_str()).collect();
        let mut names = vec![settings.names.api_port.clone(), settings.names.ingress_port.clone()];
        names.extend(owner.named("bootstrap-port"));
        for machine in machines {
            names.push(machine.port_name.clone());
            let count: usize = machine.pool.networks.iter().map(|extra| extra.count).sum();
            for id in machine
                .pool
                .networks
                .iter()
                .flat_map(|extra| reference::candidates(world, &Kind::Network.key(&extra.network)))
            {
                names.extend((0..count).map(|index| format!("{}-{index}", extra_port_prefix(machine, id))));
            }
        }
        names.retain(|name| !found.contains(name.as_str()));
        let unmarked = list_by(cloud, "name", &names).await?;
        let wanted: HashSet<&str> = names.iter().map(String::as_str).chain([""]).collect();
        let ports =
            self.seen.neutron(cloud, merged([marked, interfaces, unmarked]), |name| wanted.contains(name)).await?;

        // One without our mark that was renamed has only its tag left. Bootstrap's port is gone in any older cluster.
        let found: HashSet<&String> = ports.iter().map(|port| &port.common.name).collect();
        let is_adopted =
            world.groups.iter().any(|it| owner.owns(&it.common, false) && !owner.marked(&it.common.description));
        let vips = [&settings.names.api_port, &settings.names.ingress_port];
        let is_hidden = |name: &String| {
            let is_vip = vips.contains(&name);
            !found.contains(name)
                && if is_vip {
                    settings.balancer == Balancer::BuiltIn
                } else {
                    is_adopted && !name.ends_with("-bootstrap-port")
                }
        };
        let tags = Vec::from_iter(owner.tag().into_iter().chain(owner.borrowed_port_tag())).join(",");
        let by_tag = [("tags-any", tags.as_str())];
        let tagged = when(!tags.is_empty() && names.iter().any(is_hidden), neutron::list(cloud, &by_tag)).await?;
        Ok(merged([ports, tagged]))
    }

    async fn observe_floating_ips(&self, world: &World) -> Result<Vec<FloatingIp>, ApiError> {
        let (cloud, owner, settings) = (&self.handle.cloud, &self.handle.owner, &self.cluster.network);
        let wanted = [settings.api.floating, settings.ingress.floating, settings.bootstrap_floating];
        let given = wanted.iter().flatten().filter_map(|floating| match floating {
            Floating::Given(address) => Some(address.to_string()),
            Floating::Auto => None,
        });
        let given: Vec<String> = given.collect();
        let marks =
            [floating_ip::API, floating_ip::INGRESS, floating_ip::BOOTSTRAP].map(|purpose| owner.mark_with(purpose));
        let founded = world.master_group().is_some();
        let (given, allocated) = tokio::try_join!(
            list_by(cloud, "floating_ip_address", &given),
            when(founded, list_by(cloud, "description", &marks))
        )?;
        let known = merged([given, allocated]);
        Ok(merged([bound_to_others(cloud, world, &known, settings).await?, known]))
    }
}

/// Addresses on the VIP ports that the inventory does not know of.
async fn bound_to_others(
    cloud: &Cloud,
    world: &World,
    known: &[FloatingIp],
    settings: &crate::config::inventory::Network,
) -> Result<Vec<FloatingIp>, ApiError> {
    let names = [&settings.names.api_port, &settings.names.ingress_port];
    // Otherwise the inventory has no way to name an address.
    let routed = settings.external.is_some() && (settings.router || !settings.existing_subnets.is_empty());
    let may_have_one = |port: &&Port| routed && names.contains(&&port.common.name);
    let ids = world.ports.iter().filter(may_have_one).map(|port| port.common.id.clone());
    let balancers = world.balancers.iter().filter(|balancer| routed && balancer.purpose(&world.owner).is_some());
    let ids = ids.chain(balancers.map(|balancer| balancer.vip_port_id.clone()));
    let bare: Vec<String> = ids.filter(|id| !known.iter().any(|ip| ip.port_id.as_ref() == Some(id))).collect();
    neutron::list_by(cloud, "port_id", &bare).await
}
