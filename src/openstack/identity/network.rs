//! Which of Neutron's things are the cluster's groups, network, subnets, router and VIP ports.

use ipnet::IpNet;

use super::{give, is_built};
use crate::base::error::Result;
use crate::base::step::Step;
use crate::config::inventory::{API_OFFSET, Balancer, Cluster, Generation, INGRESS_OFFSET, Vip, nth_address};
use crate::openstack::World;
use crate::openstack::kind::Kind;
use crate::openstack::lease::is_lease;
use crate::openstack::neutron::{Common, Resource, age};
use crate::openstack::port::Port;
use crate::openstack::record::Record;

/// The tags that only the master group gets.
pub fn holds_record(group: &Common) -> bool {
    group.tags.iter().any(|tag| is_lease(tag)) || Record::read(group).map_or(true, |it| it.written || it.disposable)
}

/// Also reads the record. Without an inventory, only the groups' names matter.
pub fn restore_network(mut world: World, cluster: Option<&Cluster>) -> Result<World> {
    let with_vips = cluster.filter(|cluster| cluster.network.balancer == Balancer::BuiltIn);
    // A VIP's port can show which group is which, and without an IPv4 address it is the other way round.
    with_vips.into_iter().for_each(|cluster| restore_vips(&mut world, cluster));
    restore_groups(&mut world, cluster);
    with_vips.into_iter().for_each(|cluster| restore_vips(&mut world, cluster));
    if let Some(cluster) = cluster {
        restore_kuryr(&mut world, cluster);
        if cluster.network.existing_subnets.is_empty() {
            restore_own_network(&mut world, cluster);
        }
    }
    world.with_record()
}

fn oldest<'a, T: Resource + 'a>(items: impl Iterator<Item = &'a T>) -> Option<Common> {
    items.map(|item| item.common()).min_by_key(|common| age(common)).cloned()
}

/// The oldest of ours that `fits`, unless one of ours has the name.
fn stand_in<T: Resource>(world: &World, items: &[T], name: &str, fits: impl Fn(&T) -> bool) -> Option<Common> {
    let owner = &world.owner;
    if items.iter().any(|item| item.common().name == name && owner.owns(item.common(), true)) {
        return None;
    }
    oldest(items.iter().filter(|item| is_built(item.common(), owner) && fits(item)))
}

/// The same, or else the user's own that `serves` the cluster, where the inventory can name such a one.
fn stand_in_or_brought<T: Resource>(
    world: &World,
    cluster: &Cluster,
    (items, name): (&[T], &str),
    fits: impl Fn(&T) -> bool,
    serves: impl Fn(&T) -> bool,
) -> Option<Common> {
    let may_be_brought = cluster.generation == Generation::Named && items.iter().all(|it| it.common().name != name);
    // A name that holds the infra ID would pass for proof that the thing is ours.
    let stays_theirs = |item: &T| {
        let mut named = item.common().clone();
        name.clone_into(&mut named.name);
        named.project() == world.owner.project_id && !world.owner.owns(&named, true)
    };
    stand_in(world, items, name, fits)
        .or_else(|| oldest(items.iter().filter(|item| may_be_brought && serves(item) && stays_theirs(item))))
}

fn restore(world: &mut World, kind: Kind, found: Option<Common>, name: &str) {
    let Some(found) = found else { return };
    let step = if kind == Kind::SecurityGroup { Step::SecurityGroups } else { Step::Network };
    let step = world.owner.owns(&found, false).then_some(step);
    give(world, kind, &found.id, name, step);
}

fn restore_groups(world: &mut World, cluster: Option<&Cluster>) {
    let owner = world.owner.clone();
    let Some((master, worker)) = owner.named("master").zip(owner.named("worker")) else { return };
    let users: Vec<&String> = cluster.into_iter().flat_map(Cluster::pools).flat_map(|it| &it.security_groups).collect();
    // The playbooks leave no record, and their tag may be on further groups. Then the nodes' ports tell.
    let guards = |world: &World, group: &Common, role: &str, vip: &str| {
        let of_role = |port: &&Port| port.common.name.starts_with(&format!("{role}-port-")) || port.common.name == vip;
        !users.iter().any(|user| **user == group.name || **user == group.id)
            && world.ports.iter().filter(of_role).any(|port| port.security_groups.contains(&group.id))
    };
    let names = cluster.map(|cluster| &cluster.network.names);
    let (api, ingress) = names.map_or((&master, &worker), |names| (&names.api_port, &names.ingress_port));

    let holders = || world.groups.iter().filter(|it| owner.owns(&it.common, false) && holds_record(&it.common));
    if holders().all(|group| group.common.name != master) {
        let found = oldest(holders())
            .or_else(|| stand_in(world, &world.groups, &master, |it| guards(world, &it.common, &master, api)));
        restore(world, Kind::SecurityGroup, found, &master);
    }
    let master_id = world.master_group().map(|group| group.common.id.clone());
    let found = stand_in(world, &world.groups, &worker, |group| {
        let group = &group.common;
        let only_other = owner.marked(&group.description) && group.name != master;
        Some(&group.id) != master_id.as_ref()
            && !holds_record(group)
            && (only_other || guards(world, group, &worker, ingress))
    });
    restore(world, Kind::SecurityGroup, found, &worker);
}

fn restore_kuryr(world: &mut World, cluster: &Cluster) {
    let Some((kuryr, stem)) = cluster.network.kuryr.zip(world.owner.named("kuryr")) else { return };
    let range = IpNet::from(kuryr.service_network);
    let name = format!("{stem}-service-subnet");
    let found = stand_in(world, &world.subnets, &name, |subnet| subnet.cidr == range);
    restore(world, Kind::Subnet, found, &name);

    let holder = world.subnets.iter().find(|subnet| subnet.common.name == name).map(|it| it.network_id.clone());
    let name = format!("{stem}-service-network");
    let found = stand_in(world, &world.networks, &name, |network| Some(&network.common.id) == holder.as_ref());
    restore(world, Kind::Network, found, &name);

    let name = format!("{stem}-pod-subnetpool");
    let found = stand_in(world, &world.subnet_pools, &name, |_| true);
    restore(world, Kind::SubnetPool, found, &name);
}

fn restore_own_network(world: &mut World, cluster: &Cluster) {
    let (settings, names, owner) = (&cluster.network, &cluster.network.names, world.owner.clone());
    let (primary, kuryrs) = (owner.named("primaryClusterNetwork"), owner.named("kuryr-service-network"));
    let in_use = |world: &World, id: &str| {
        let is_nodes = |name: &str| name == names.subnet || name == names.subnet6 || name == names.api_port;
        let subnets = world.subnets.iter().filter(|it| it.network_id == id).map(|it| &it.common);
        let ports = world.ports.iter().filter(|it| it.network_id == id).map(|it| &it.common);
        subnets.chain(ports).any(|item| is_nodes(&item.name) && owner.owns(item, false))
    };
    let found = stand_in_or_brought(
        world,
        cluster,
        (&world.networks, &names.network),
        |network| {
            let network = &network.common;
            let is_primary = primary.as_ref().is_some_and(|tag| network.tags.contains(tag));
            let only_one = owner.marked(&network.description) && Some(&network.name) != kuryrs.as_ref();
            is_primary || only_one || in_use(world, &network.id)
        },
        |network| in_use(world, &network.common.id),
    );
    restore(world, Kind::Network, found, &names.network);

    let networks = world.networks.iter().filter(|network| network.common.name == names.network);
    let networks: Vec<String> = networks.map(|network| network.common.id.clone()).collect();
    let ranges = [
        (&names.subnet, settings.ipv4.map(IpNet::from)),
        (&names.subnet6, settings.ipv6.as_ref().map(|ipv6| IpNet::from(ipv6.range))),
    ];
    for (name, range) in ranges {
        let Some(range) = range else { continue };
        let found = stand_in_or_brought(
            world,
            cluster,
            (&world.subnets, name),
            |subnet| networks.contains(&subnet.network_id) && subnet.cidr.addr().is_ipv6() == range.addr().is_ipv6(),
            |subnet| {
                let has_ours = |port: &Port| port.is_on(&subnet.common.id) && owner.owns(&port.common, false);
                networks.contains(&subnet.network_id) && subnet.cidr == range && world.ports.iter().any(has_ours)
            },
        );
        restore(world, Kind::Subnet, found, name);
    }

    let joins = |world: &World, router: &Common| {
        let mut interfaces = world.ports.iter().filter(|it| it.is_router_interface() && it.device_id == router.id);
        interfaces.any(|port| networks.contains(&port.network_id))
    };
    let found = stand_in_or_brought(
        world,
        cluster,
        (&world.routers, &names.router),
        |router| owner.marked(&router.common.description) || joins(world, &router.common),
        |router| joins(world, &router.common),
    );
    restore(world, Kind::Router, found.filter(|_| settings.router), &names.router);
}

fn restore_vips(world: &mut World, cluster: &Cluster) {
    let (settings, names, owner) = (&cluster.network, &cluster.network.names, world.owner.clone());
    let brought = world.subnets_named(&settings.existing_subnets).find_map(|subnet| match subnet.cidr {
        IpNet::V4(range) => Some(range),
        IpNet::V6(_) => None,
    });
    let is_borrowed = |port: &Port| owner.borrowed_port_tag().is_some_and(|tag| port.common.tags.contains(&tag));
    for (name, vip, offset, role) in [
        (&names.api_port, settings.api, API_OFFSET, "master"),
        (&names.ingress_port, settings.ingress, INGRESS_OFFSET, "worker"),
    ] {
        let ipv4 = vip.ipv4.or(settings.ipv4.or(brought).map(|range| nth_address(range, offset)));
        let wanted = Vip { ipv4, ..vip }.addresses();
        let group = world.groups.iter().find(|group| owner.suffix(&group.common.name) == Some(role));
        let fits = |port: &Port| {
            let listed = &port.common.name;
            let has_a_place = *listed == names.api_port
                || *listed == names.ingress_port
                || owner.suffix(listed).is_some_and(|suffix| suffix.contains("-port-") || suffix == "bootstrap-port");
            // Where Neutron picks the address, the group tells. A VIP's port is older than any node's.
            let by_group = ipv4.is_none() && group.is_some_and(|it| port.security_groups.contains(&it.common.id));
            !has_a_place
                && port.device_id.is_empty()
                && (by_group || port.addresses().iter().any(|ip| wanted.contains(ip)))
        };
        let unnamed = world.ports.iter().all(|port| port.common.name != *name);
        let found = stand_in(world, &world.ports, name, fits)
            .or_else(|| oldest(world.ports.iter().filter(|port| unnamed && is_borrowed(port) && fits(port))));
        restore(world, Kind::Port, found, name);
    }
}
