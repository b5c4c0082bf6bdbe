//! The nodes' network: the one that `upi` makes, or the user's.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use crate::base::error::{Error, Problem, Result};
use crate::config::inventory::{Cluster, Kuryr, POOL_OFFSET, nth_address};
use crate::openstack::kind::{Key, Kind};
use crate::openstack::port::NodeSubnet;
use crate::openstack::subnet::{self, Pool};
use crate::openstack::{World, network, reference, router, subnet_pool};

#[derive(Default)]
pub struct Networks {
    pub networks: Vec<network::Spec>,
    pub subnets: Vec<subnet::Spec>,
    pub subnet_pools: Vec<subnet_pool::Spec>,
    pub routers: Vec<router::Spec>,
}

/// Where the nodes' ports go.
pub struct Layout {
    pub network: Key,
    pub subnets: Vec<NodeSubnet>,
    /// The router and its interfaces, where the router is ours to see to.
    pub routes: Vec<Key>,
    /// The user's network gives its ports no port security unless they ask.
    pub unfiltered: bool,
}

fn is_automatic(address_mode: Option<&str>) -> bool {
    matches!(address_mode, Some("slaac" | "dhcpv6-stateless"))
}

fn pool(start: u32, end: u32) -> Pool {
    Pool { start: IpAddr::V4(start.into()), end: IpAddr::V4(end.into()) }
}

/// From `first` to `last`, without the `reserved` addresses: Neutron's own ports take the lowest ones of a pool.
fn pools_around(first: IpAddr, last: IpAddr, reserved: &BTreeSet<IpAddr>) -> Vec<Pool> {
    let moved = |address: IpAddr, by: i32| match address {
        IpAddr::V4(address) => IpAddr::V4(address.to_bits().saturating_add_signed(by).into()),
        IpAddr::V6(address) => IpAddr::V6(address.to_bits().saturating_add_signed(by.into()).into()),
    };
    let holes = || reserved.iter().copied().filter(|address| (first..=last).contains(address));
    let starts = [first].into_iter().chain(holes().map(|hole| moved(hole, 1)));
    let ends = holes().map(|hole| moved(hole, -1)).chain([last]);
    starts.zip(ends).filter(|(start, end)| start <= end).map(|(start, end)| Pool { start, end }).collect()
}

/// The VIPs, and the addresses that the inventory gives to machines.
fn reserved(cluster: &Cluster) -> BTreeSet<IpAddr> {
    let vips = [cluster.network.api, cluster.network.ingress];
    let vips = vips.into_iter().flat_map(|vip| [vip.ipv4.map(IpAddr::from), vip.ipv6.map(IpAddr::from)]).flatten();
    vips.chain(cluster.pools().flat_map(|pool| pool.addresses.iter().flatten().copied())).collect()
}

pub fn layout(cluster: &Cluster, world: &World) -> Result<(Layout, Networks)> {
    let mut made = Networks::default();
    let layout = if cluster.network.existing_subnets.is_empty() {
        own(cluster, world, &mut made)
    } else {
        brought(cluster, world)?
    };
    if let Some((kuryr, infra_id)) = cluster.network.kuryr.zip(cluster.infra_id.as_deref()) {
        add_kuryr(kuryr, infra_id, world, &mut made);
    }
    Ok((layout, made))
}

fn own(cluster: &Cluster, world: &World, made: &mut Networks) -> Layout {
    let (settings, names) = (&cluster.network, &cluster.network.names);
    let network = Kind::Network.key(&names.network);
    let tags = world.owner.tag().into_iter().chain(world.owner.named("primaryClusterNetwork")).collect();
    made.networks.push(network::Spec { key: network.clone(), mtu: settings.mtu, tags });

    let subnet = |name: &str, range: IpNet| {
        let in_family =
            |all: &Vec<IpAddr>| all.iter().copied().filter(|ip| ip.is_ipv6() == range.addr().is_ipv6()).collect();
        let is_emptied = settings.resolvers.as_ref().is_some_and(Vec::is_empty);
        let resolvers =
            settings.resolvers.as_ref().map(in_family).filter(|own: &Vec<IpAddr>| is_emptied || !own.is_empty());
        subnet::Spec {
            key: Kind::Subnet.key(name),
            network: network.clone(),
            range,
            pools: Vec::new(),
            gateway: None,
            routed: settings.router,
            dhcp: true,
            resolvers,
            ipv6_modes: None,
        }
    };
    let reserved = reserved(cluster);
    if let Some(range) = settings.ipv4 {
        let last = Ipv4Addr::from_bits(range.broadcast().to_bits().saturating_sub(1));
        let pools = pools_around(nth_address(range, POOL_OFFSET).into(), last.into(), &reserved);
        made.subnets.push(subnet::Spec { pools, ..subnet(&names.subnet, range.into()) });
    }
    if let Some(ipv6) = &settings.ipv6 {
        let ipv6_modes = Some((ipv6.address_mode.clone(), ipv6.ra_mode.clone()));
        let mut spec = subnet::Spec { ipv6_modes, ..subnet(&names.subnet6, ipv6.range.into()) };
        if !ipv6.assigns_addresses_itself() && reserved.iter().any(IpAddr::is_ipv6) {
            // The gateway is the first address or the second, by Neutron's release.
            let first = IpAddr::V6(ipv6.range.network().to_bits().saturating_add(2).into());
            spec.pools = pools_around(first, ipv6.range.broadcast().into(), &reserved);
        }
        made.subnets.push(spec);
    }
    let node_subnet = |spec: &subnet::Spec| NodeSubnet {
        key: spec.key.clone(),
        range: spec.range,
        automatic: is_automatic(spec.ipv6_modes.as_ref().map(|(address_mode, _)| address_mode.as_str())),
    };
    let subnets: Vec<NodeSubnet> = made.subnets.iter().map(node_subnet).collect();
    let mut routes = Vec::new();
    if settings.router {
        let keys: Vec<Key> = subnets.iter().map(|subnet| subnet.key.clone()).collect();
        let key = Kind::Router.key(&names.router);
        routes = keys.iter().map(router::interface_key).chain([key.clone()]).collect();
        let external = settings.external.as_ref().map(|name| Kind::Network.key(name));
        made.routers.push(router::Spec { key, external, subnets: keys });
    }
    Layout { network, subnets, routes, unfiltered: false }
}

fn brought(cluster: &Cluster, world: &World) -> Result<Layout> {
    let (settings, mut problems, mut found) = (&cluster.network, Vec::new(), Vec::new());
    for name in &settings.existing_subnets {
        let key = Kind::Subnet.key(name);
        match reference::candidates(world, &key).as_slice() {
            [] => problems.push(
                Problem::new(format!("os_machines_subnet: this project can use no subnet `{name}`"))
                    .hint("Give the name or ID of one that `openstack subnet list` shows"),
            ),
            [id] => found.extend(world.subnets.iter().find(|subnet| subnet.common.id == *id)),
            ids => problems.push(reference::ambiguous(&key, ids.iter().copied())),
        }
    }
    found.sort_by_key(|subnet| subnet.cidr);
    for subnet in &found {
        let (key, given): (&str, Option<IpNet>) = match subnet.cidr {
            IpNet::V4(_) => ("os_subnet_range", settings.ipv4.map(IpNet::from)),
            IpNet::V6(_) => ("os_subnet6_range", settings.ipv6.as_ref().map(|ipv6| ipv6.range.into())),
        };
        if let Some(given) = given.filter(|given| *given != subnet.cidr) {
            let problem =
                Problem::new(format!("{key} is {given}, but subnet `{}` is {}", subnet.common.label(), subnet.cidr));
            problems.push(
                problem.hint(format!("Set {key} to {}, as install-config's machineNetwork must be", subnet.cidr)),
            );
        }
    }
    if let [first, second] = found.as_slice()
        && (first.network_id != second.network_id || first.cidr.addr().is_ipv6() == second.cidr.addr().is_ipv6())
    {
        let problem =
            Problem::new("os_machines_subnet and os_machines_subnet6 are not the two families of one network");
        problems.push(problem.hint("Name an IPv4 and an IPv6 subnet of the same network"));
    }
    Error::refuse_any(problems)?;
    let node_subnet = |subnet: &&subnet::Subnet| NodeSubnet {
        key: Kind::Subnet.key(&subnet.common.id),
        range: subnet.cidr,
        automatic: is_automatic(subnet.ipv6_address_mode.as_deref()),
    };
    let network = Kind::Network.key(found.first().map_or("", |subnet| &subnet.network_id));
    let unfiltered =
        world.networks.iter().any(|it| it.common.id == network.name && it.port_security_enabled == Some(false));
    Ok(Layout { network, subnets: found.iter().map(node_subnet).collect(), routes: Vec::new(), unfiltered })
}

/// Kubernetes hands out the service range itself, so Neutron's pools are what lies around it.
fn add_kuryr(kuryr: Kuryr, infra_id: &str, world: &World, made: &mut Networks) {
    let network = Kind::Network.key(format!("{infra_id}-kuryr-service-network"));
    made.networks.push(network::Spec {
        key: network.clone(),
        mtu: None,
        tags: world.owner.tag().into_iter().collect(),
    });
    let (whole, services) = (kuryr.service_network, kuryr.services);
    let below = (whole.network().to_bits().saturating_add(1), services.network().to_bits().saturating_sub(1));
    let above = (services.broadcast().to_bits().saturating_add(1), whole.broadcast().to_bits().saturating_sub(1));
    let mut spans: Vec<(u32, u32)> = [below, above].into_iter().filter(|(start, end)| start < end).collect();
    let gateway = spans.last_mut().map(|(_, end)| Ipv4Addr::from_bits(std::mem::replace(end, *end - 1)));
    made.subnets.push(subnet::Spec {
        key: Kind::Subnet.key(format!("{infra_id}-kuryr-service-subnet")),
        network,
        range: whole.into(),
        pools: spans.into_iter().map(|(start, end)| pool(start, end)).collect(),
        gateway,
        routed: false,
        dhcp: false,
        resolvers: None,
        ipv6_modes: None,
    });
    let key = Kind::SubnetPool.key(format!("{infra_id}-kuryr-pod-subnetpool"));
    made.subnet_pools.push(subnet_pool::Spec { key, prefix: kuryr.pods, default_length: kuryr.host_prefix });
}
