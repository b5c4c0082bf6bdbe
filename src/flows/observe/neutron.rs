//! Neutron's part of an observation. For a cluster that is as it should be, it takes two round trips.

use std::collections::HashSet;

use super::when;
use crate::base::error::{Error, Result};
use crate::clients::cloud::ApiError;
use crate::config::inventory::{Balancer, Floating, Generation, Machine};
use crate::flows::Run;
use crate::flows::preflight::NO_BALANCER_ROLE;
use crate::openstack::floating_ip::FloatingIp;
use crate::openstack::kind::Kind;
use crate::openstack::naming::extra_port_prefix;
use crate::openstack::network::Network;
use crate::openstack::neutron::{self, Resource, list_by, list_in_project, list_named, merged, read_whole};
use crate::openstack::port::{self, Port};
use crate::openstack::subnet::Subnet;
use crate::openstack::{World, identity, load_balancer, reference, security_group};

/// What a kind is looked for under.
#[derive(Default)]
struct Names {
    /// The cluster's own.
    given: Vec<String>,
    /// The same, where the inventory no longer asks for them.
    dropped: Vec<String>,
    /// Names or IDs, of things that another project may share.
    users: Vec<String>,
}

impl Run {
    pub(super) async fn observe_neutron(&self, machines: &[Machine]) -> Result<World> {
        let (cloud, owner, settings) = (&self.handle.cloud, &self.handle.owner, &self.cluster.network);
        let (names, own) = (&settings.names, settings.existing_subnets.is_empty());
        let kuryr = |suffix: &str| owner.named(suffix).filter(|_| settings.kuryr.is_some());
        let extras = || machines.iter().flat_map(|machine| &machine.pool.networks);

        let users_groups = machines.iter().flat_map(|machine| &machine.pool.security_groups);
        let users_groups = users_groups.chain(extras().flat_map(|extra| &extra.security_groups));
        let groups = Names {
            given: ["master", "worker"].iter().filter_map(|role| owner.named(role)).collect(),
            users: users_groups.cloned().collect(),
            ..Names::default()
        };
        let networks = Names {
            given: own.then(|| names.network.clone()).into_iter().chain(kuryr("kuryr-service-network")).collect(),
            users: settings.external.iter().chain(extras().map(|extra| &extra.network)).cloned().collect(),
            ..Names::default()
        };
        let families = [(&names.subnet, settings.ipv4.is_some()), (&names.subnet6, settings.ipv6.is_some())];
        let family = |is_used| families.iter().filter(move |it| own && it.1 == is_used).map(|it| it.0.clone());
        let subnets = Names {
            given: family(true).chain(kuryr("kuryr-service-subnet")).collect(),
            dropped: family(false).collect(),
            users: settings.existing_subnets.clone(),
        };
        let routers =
            Names { given: Vec::from_iter(settings.router.then(|| names.router.clone())), ..Names::default() };
        let pools = Names { given: Vec::from_iter(kuryr("kuryr-pod-subnetpool")), ..Names::default() };
        // One that the inventory has dropped is drift.
        let dropped = Vec::from_iter((own && !settings.router).then(|| names.router.clone()));
        let (marks, is_expected) = (owner.marks(), self.handle.expects_cluster());

        let (ports_take_tags, groups, networks, subnets, routers, subnet_pools, dropped, marked, floating_ips) = tokio::try_join!(
            cloud.has_extension(port::TAGS_ON_CREATE),
            self.with_candidates(&groups, is_expected),
            self.with_candidates::<Network>(&networks, is_expected),
            self.with_candidates::<Subnet>(&subnets, is_expected),
            self.with_candidates(&routers, is_expected),
            self.with_candidates(&pools, is_expected),
            list_by(cloud, "name", &dropped),
            list_by::<Port>(cloud, "description", &marks),
            // They are scarce, so the project's listing is short, and it answers every question at once.
            list_in_project::<FloatingIp>(cloud),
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
            world.ports = self.observe_ports(machines, marked, &world).await?;
        }
        let mut world = identity::restore_network(world, Some(&self.cluster))?;
        strangers.retain(|id| world.renamed.iter().all(|renamed| renamed.id != *id));
        world.groups.retain(|it| !strangers.contains(&it.common.id));
        world.networks.retain(|it| !strangers.contains(&it.common.id));
        world.subnets.retain(|it| !strangers.contains(&it.common.id));
        world.subnet_pools.retain(|it| !strangers.contains(&it.common.id));
        world.routers.retain(|it| !strangers.contains(&it.common.id));
        world.ports.retain(|port| !strangers.contains(&port.device_id));
        world.routers.extend(dropped);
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
        let trunks = when(settings.kuryr.is_some(), list_by(cloud, "port_id", &parents)).await?;
        let floating_ips = self.floating_ips_of(&world, floating_ips);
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
            Err(error) if error.is_closed_to_user() => Err(Error::refused(NO_BALANCER_ROLE.0).hint(NO_BALANCER_ROLE.1)),
            listed => Ok(listed?),
        }
    }

    /// Those of these names; and unless something of ours has each given name, the project's others too, with their IDs.
    async fn with_candidates<T: Resource>(
        &self,
        names: &Names,
        is_expected: bool,
    ) -> Result<(Vec<T>, Vec<String>), ApiError> {
        let (cloud, owner, given) = (&self.handle.cloud, &self.handle.owner, &names.given);
        let own = [given.as_slice(), &names.dropped].concat();
        // A new cluster lacks every name, so the project's listing is all that it needs.
        let (mut items, mut others): (Vec<T>, Vec<T>) = if given.is_empty() || is_expected {
            let items = list_named(cloud, &[own.as_slice(), &names.users].concat()).await?;
            let items: Vec<T> = self.seen.neutron(cloud, items, |_| true).await?;
            let has = |name: &String| items.iter().any(|it| it.common().name == *name && owner.owns(it.common(), true));
            let others = when(!given.iter().all(has), list_in_project(cloud)).await?;
            (items, others)
        } else {
            let (users, all) = tokio::try_join!(list_named(cloud, &names.users), list_in_project::<T>(cloud))?;
            let (named, others) = all.into_iter().partition(|it| own.contains(&it.common().name));
            let named = read_whole(cloud, named, &|_| true).await?;
            (self.seen.neutron(cloud, merged([named, users]), |_| true).await?, others)
        };
        others.retain(|other| items.iter().all(|item| item.common().id != other.common().id));
        let mut others = read_whole(cloud, others, &|it| given.contains(&it.name) || owner.owns(it, false)).await?;
        // One with a given name was wrongly left out of the first listing.
        let strangers = others.iter().map(|it| it.common()).filter(|it| !given.contains(&it.name));
        let strangers = strangers.map(|it| it.id.clone()).collect();
        items.append(&mut others);
        Ok((items, strangers))
    }

    async fn observe_ports(
        &self,
        machines: &[Machine],
        marked: Vec<Port>,
        world: &World,
    ) -> Result<Vec<Port>, ApiError> {
        let (cloud, owner, settings) = (&self.handle.cloud, &self.handle.owner, &self.cluster.network);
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
        let routers: Vec<String> = world.routers.iter().map(|router| router.common.id.clone()).collect();
        let (unmarked, mut interfaces) =
            tokio::try_join!(list_by(cloud, "name", &names), list_by(cloud, "device_id", &routers))?;
        // No ID is known of an interface that this run has just added.
        if interfaces.is_empty() && self.seen.has_any(Kind::Router) {
            interfaces = list_by(cloud, "device_id", &routers).await?;
        }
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

    /// Those that the inventory names, those that `upi` allocated, and any other on a VIP.
    fn floating_ips_of(&self, world: &World, mut all: Vec<FloatingIp>) -> Vec<FloatingIp> {
        let (owner, settings) = (&world.owner, &self.cluster.network);
        let wanted = [settings.api.floating, settings.ingress.floating, settings.bootstrap_floating];
        let is_given = |ip: &FloatingIp| {
            wanted.iter().any(|it| matches!(it, Some(Floating::Given(address)) if ip.address == *address))
        };
        let names = [&settings.names.api_port, &settings.names.ingress_port];
        let ports = world.ports.iter().filter(|port| names.contains(&&port.common.name)).map(|port| &port.common.id);
        let balancers = world.balancers.iter().filter(|balancer| balancer.purpose(owner).is_some());
        let vips: Vec<&String> = ports.chain(balancers.map(|balancer| &balancer.vip_port_id)).collect();
        // Otherwise the inventory has no way to name an address.
        let routed = settings.external.is_some() && (settings.router || !settings.existing_subnets.is_empty());
        let is_on_vip = |ip: &FloatingIp| routed && ip.port_id.as_ref().is_some_and(|id| vips.contains(&id));
        all.retain(|ip| is_given(ip) || ip.purpose(owner).is_some() || is_on_vip(ip));
        all
    }
}
