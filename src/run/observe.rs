//! One observation for `up`. Every listing that could be long is filtered by the service.

use std::collections::HashSet;

use super::Run;
use crate::cloud::{ApiError, Cloud};
use crate::desired::extra_port_prefix;
use crate::engine::graph::Kind;
use crate::error::{Class, Result};
use crate::install;
use crate::inventory::{Floating, IgnitionHost, Machine};
use crate::resources::floating_ip::{self, FloatingIp};
use crate::resources::network::Network;
use crate::resources::neutron::{self, list_by, list_named, merged};
use crate::resources::port::{self, Port};
use crate::resources::subnet::Subnet;
use crate::resources::{
    World, container, dns, flavor, ignition, image, reference, rhcos, root_volume, server, server_group, token,
};

/// `listing` if `wanted`; otherwise nothing, and no request.
pub async fn when<T>(
    wanted: bool,
    listing: impl Future<Output = Result<Vec<T>, ApiError>>,
) -> Result<Vec<T>, ApiError> {
    if wanted { listing.await } else { Ok(Vec::new()) }
}

impl Run {
    pub async fn observe(&self, machines: &[Machine]) -> Result<World> {
        let (cloud, owner, cluster) = (&self.site.cloud, &self.site.owner, &self.cluster);
        let (infra_id, named) = (owner.infra_id.as_deref().unwrap_or_default(), owner.infra_id.is_some());
        let pools = || machines.iter().map(|machine| &*machine.pool).chain(cluster.pools());
        let ignition_image = (cluster.ignition.host == IgnitionHost::Glance).then(|| ignition::image_name(infra_id));
        let uploads = cluster.image.iter().flat_map(|source| [source.name.clone(), rhcos::partial_name(&source.name)]);
        let images: Vec<String> = pools().map(|pool| pool.image.clone()).chain(ignition_image).chain(uploads).collect();
        let pattern = server::name_pattern(infra_id);

        let rest = async {
            Ok(tokio::try_join!(
                when(named, server::list(cloud, &pattern)),
                when(named, flavor::list(cloud)),
                when(named, server_group::list(cloud)),
                when(named, image::list_named(cloud, &images)),
                when(named, token::list(cloud, infra_id)),
                when(named && pools().any(|pool| pool.root_volume.is_some()), root_volume::list(cloud, infra_id)),
                when(named && cluster.ignition.host == IgnitionHost::Swift, container::list(cloud, infra_id)),
            )?)
        };
        let (world, rest, (dns, record_sets)) =
            tokio::try_join!(Box::pin(self.observe_neutron(machines)), Box::pin(rest), Box::pin(self.observe_dns()))?;
        let (servers, flavors, server_groups, images, credentials, stored, containers) = rest;
        let world = World {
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
        let rhcos = Box::pin(self.observe_rhcos(&world)).await?;
        World { rhcos, ..world }.with_record()
    }

    async fn observe_rhcos(&self, world: &World) -> Result<Option<Result<rhcos::Verdict>>> {
        let (site, Some(source)) = (&self.site, &self.cluster.image) else { return Ok(None) };
        // An image is marked with the infra ID, or no teardown could find it.
        if let Err(error) = self.infra_id() {
            return Ok(Some(Err(error)));
        }
        site.stop.or_abandon(self.rhcos.judge(source, world, &site.cloud, &site.events)).await.map(Some)
    }

    async fn observe_dns(&self) -> Result<(Option<Result<dns::Place>>, Vec<dns::RecordSet>)> {
        let (cloud, owner) = (&self.site.cloud, &self.site.owner);
        let (Some(zone), Some(name)) = (&self.cluster.dns_zone, self.cluster_name()) else {
            return Ok((None, Vec::new()));
        };
        let place = dns::locate(cloud, zone, install::domain(&self.dir), &name).await;
        let record_sets = match &place {
            Ok(place) => dns::observe(cloud, owner, place).await?,
            Err(error) if error.class == Class::Refused => Vec::new(),
            Err(error) => return Err(error.clone()),
        };
        Ok((Some(place), record_sets))
    }

    async fn observe_neutron(&self, machines: &[Machine]) -> Result<World> {
        let (cloud, owner, settings) = (&self.site.cloud, &self.site.owner, &self.cluster.network);
        let (names, own) = (&settings.names, settings.existing_subnets.is_empty());
        let kuryr = |suffix: &str| owner.named(suffix).filter(|_| settings.kuryr.is_some());
        let extras = || machines.iter().flat_map(|machine| &machine.pool.networks);

        let users_groups = machines
            .iter()
            .flat_map(|m| &m.pool.security_groups)
            .chain(extras().flat_map(|extra| &extra.security_groups));
        let groups: Vec<String> =
            ["master", "worker"].iter().filter_map(|role| owner.named(role)).chain(users_groups.cloned()).collect();
        let own_network = own.then(|| names.network.clone()).into_iter().chain(kuryr("kuryr-service-network"));
        let networks: Vec<String> =
            own_network.chain(settings.external.clone()).chain(extras().map(|extra| extra.network.clone())).collect();
        let own_subnets = [names.subnet.clone(), names.subnet6.clone()].into_iter().filter(|_| own);
        let subnets: Vec<String> =
            own_subnets.chain(kuryr("kuryr-service-subnet")).chain(settings.existing_subnets.clone()).collect();
        let routers = Vec::from_iter(settings.router.then(|| names.router.clone()));
        let subnet_pools = Vec::from_iter(kuryr("kuryr-pod-subnetpool"));

        let (ports_take_tags, groups, networks, subnets, routers, subnet_pools) = tokio::try_join!(
            cloud.has_extension(port::TAGS_ON_CREATE),
            list_named(cloud, &groups),
            list_named::<Network>(cloud, &networks),
            list_named::<Subnet>(cloud, &subnets),
            list_by(cloud, "name", &routers),
            list_by(cloud, "name", &subnet_pools),
        )?;
        let brought: Vec<String> = subnets.iter().filter(|_| !own).map(|subnet| subnet.network_id.clone()).collect();
        let networks = merged([networks, list_by(cloud, "id", &brought).await?]);
        let mut world =
            World { ports_take_tags, groups, networks, subnets, routers, subnet_pools, ..World::empty(owner.clone()) };

        let has_network = !own || world.networks.iter().any(|network| network.common.name == names.network);
        if has_network || extras().next().is_some() {
            world.ports = self.observe_ports(machines, &world).await?;
        }
        let parents: Vec<String> = world
            .ports
            .iter()
            .filter(|port| port.common.name.contains("-port-"))
            .map(|port| port.common.id.clone())
            .collect();
        (world.trunks, world.floating_ips) = tokio::try_join!(
            when(settings.kuryr.is_some(), list_by(cloud, "port_id", &parents)),
            self.observe_floating_ips(&world),
        )?;
        Ok(world)
    }

    async fn observe_ports(&self, machines: &[Machine], world: &World) -> Result<Vec<Port>, ApiError> {
        let (cloud, owner, settings) = (&self.site.cloud, &self.site.owner, &self.cluster.network);
        let routers: Vec<String> = world.routers.iter().map(|router| router.common.id.clone()).collect();
        let marks = owner.marks();
        let (marked, interfaces) =
            tokio::try_join!(list_by::<Port>(cloud, "description", &marks), list_by(cloud, "device_id", &routers))?;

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
        Ok(merged([marked, interfaces, unmarked]))
    }

    async fn observe_floating_ips(&self, world: &World) -> Result<Vec<FloatingIp>, ApiError> {
        let (cloud, owner, settings) = (&self.site.cloud, &self.site.owner, &self.cluster.network);
        let wanted = [settings.api.floating, settings.ingress.floating, settings.bootstrap_floating];
        let given = wanted.iter().flatten().filter_map(|floating| match floating {
            Floating::Given(address) => Some(address.to_string()),
            Floating::Auto => None,
        });
        let given: Vec<String> = given.collect();
        let marks =
            [floating_ip::API, floating_ip::INGRESS, floating_ip::BOOTSTRAP].map(|purpose| owner.mark_with(purpose));
        let founded = world.master_group().is_some() && settings.external.is_some();
        let (given, allocated) = tokio::try_join!(
            list_by(cloud, "floating_ip_address", &given),
            when(founded, list_by(cloud, "description", &marks))
        )?;
        let known = merged([given, allocated]);
        Ok(merged([bound_to_others(cloud, world, &known, settings).await?, known]))
    }
}

/// Addresses on the VIP ports that the inventory does not know of, which would be in the way of its own.
async fn bound_to_others(
    cloud: &Cloud,
    world: &World,
    known: &[FloatingIp],
    settings: &crate::inventory::Network,
) -> Result<Vec<FloatingIp>, ApiError> {
    let vips = [(&settings.names.api_port, settings.api), (&settings.names.ingress_port, settings.ingress)];
    let wants_one = |port: &&Port| vips.iter().any(|(name, vip)| port.common.name == **name && vip.floating.is_some());
    let ids = world.ports.iter().filter(wants_one).map(|port| port.common.id.clone());
    let bare: Vec<String> = ids.filter(|id| !known.iter().any(|ip| ip.port_id.as_ref() == Some(id))).collect();
    neutron::list_by(cloud, "port_id", &bare).await
}
