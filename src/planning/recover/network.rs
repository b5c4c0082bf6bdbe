//! The subnets, the names of their generation, the VIPs, the floating IPs and the DNS zone.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net, Ipv4Subnets};
use serde_json::json;

use super::{Recovered, reference_to, unless_empty};
use crate::openstack::kind::Kind;

use crate::openstack::port::Port;
use crate::openstack::router::Router;
use crate::openstack::rule::Rule;
use crate::openstack::subnet::Subnet;
use crate::openstack::{World, floating_ip, load_balancer, neutron};

const ETHERNET_MTU: u32 = 1500;

/// From a master's port. Returns the nodes' ranges.
pub fn recover(master: &Port, world: &World, found: &mut Recovered) -> Vec<IpNet> {
    let owner = &world.owner;
    // Neutron gives a port an address on each SLAAC subnet of its network, also where the cluster uses none.
    let rules = world.master_group().into_iter().flat_map(|group| &group.rules).map(Rule::reach);
    let uses_ipv6 = Vec::from_iter(rules).iter().any(|rule| rule.ipv6 && !rule.egress);
    let is_used = |it: &&Subnet| uses_ipv6 || it.cidr.addr().is_ipv4() || owner.owns(&it.common, false);
    let subnets = Vec::from_iter(world.subnets.iter().filter(|it| master.is_on(&it.common.id)).filter(is_used));
    let of_family = |ipv6: bool| subnets.iter().copied().find(|subnet| subnet.cidr.addr().is_ipv6() == ipv6);
    let (ipv4, ipv6) = (of_family(false), of_family(true));
    let is_own = subnets.iter().all(|subnet| owner.owns(&subnet.common, true));
    let interfaces = world.ports.iter().filter(|it| it.is_router_interface() && it.network_id == master.network_id);
    let routers = Vec::from_iter(interfaces.map(|port| &port.device_id));
    let router =
        world.routers.iter().find(|it| is_own && routers.contains(&&it.common.id) && owner.owns(&it.common, true));
    let network = world.networks.iter().find(|network| is_own && network.common.id == master.network_id);

    found.set("os_subnet_range", ipv4.map(|subnet| subnet.cidr));
    found.set("os_subnet6_range", ipv6.map(|subnet| subnet.cidr));
    if is_own {
        found.set("os_subnet6_address_mode", ipv6.and_then(|subnet| subnet.ipv6_address_mode.as_ref()));
        found.set("os_external_dns", unless_empty(Vec::from_iter(subnets.iter().flat_map(|it| &it.dns_nameservers))));
        found.set("os_network_mtu", network.and_then(|network| network.mtu).filter(|mtu| *mtu != ETHERNET_MTU));
    } else {
        for (key, subnet) in [("os_machines_subnet", ipv4), ("os_machines_subnet6", ipv6)] {
            found.set(key, subnet.map(|subnet| reference_to(world, Kind::Subnet, &subnet.common.id)));
        }
    }
    let vips = vips(master, world, found);
    let bootstrap = world.ports.iter().find(|port| Some(&port.common.name) == owner.named("bootstrap-port").as_ref());
    let id = |port: Option<&Port>| port.map(|port| port.common.id.clone());
    let [api, ingress] = balancers(world, found);
    let floating_from = floating([id(vips[0]).or(api), id(vips[1]).or(ingress), id(bootstrap)], world, found);
    let external = router.and_then(Router::gateway_network).or(floating_from);
    found.set("os_external_network", external.map(|id| reference_to(world, Kind::Network, id)));
    let by_default = is_own && external.is_some();
    found.set("os_create_router", (is_own && (!by_default || router.is_none())).then_some(router.is_some()));

    let own = |subnet: Option<&Subnet>| subnet.filter(|_| is_own).map(|subnet| subnet.common.name.clone());
    let names = [
        ("os_network", "network", network.map(|network| network.common.name.clone())),
        ("os_subnet", "nodes", own(ipv4)),
        ("os_subnet6", "nodes-v6", own(ipv6)),
        ("os_router", "external-router", router.map(|router| router.common.name.clone())),
        ("os_port_api", "api-port", vips[0].map(|port| port.common.name.clone())),
        ("os_port_ingress", "ingress-port", vips[1].map(|port| port.common.name.clone())),
    ];
    generation(&Vec::from_iter(names.into_iter().filter_map(|(key, end, name)| Some((key, end, name?)))), world, found);
    kuryr(world, found);
    zone(world, found);
    subnets.iter().map(|subnet| subnet.cidr).collect()
}

/// Each of `names` is a key, how the two generations with computed names end it, and the name.
fn generation(names: &[(&str, &str, String)], world: &World, found: &mut Recovered) {
    let stems = names.iter().map(|(_, end, name)| name.strip_suffix(end)?.strip_suffix('-'));
    let stems: Vec<Option<&str>> = stems.collect();
    match stems.first().copied().unwrap_or(world.owner.infra_id.as_deref()) {
        Some(stem) if stems.iter().all(|other| *other == Some(stem)) => {
            let is_net_id = Some(stem) != world.owner.infra_id.as_deref();
            found.set("os_generation", if is_net_id { "4.21" } else { "4.14" });
            found.set("os_net_id", is_net_id.then_some(stem));
        }
        _ => {
            found.set("os_generation", "4.15");
            names.iter().for_each(|(key, _, name)| found.set(key, name));
        }
    }
}

/// The ports of the API's and the ingress VIP: those whose addresses a master may answer for.
fn vips<'a>(master: &Port, world: &'a World, found: &mut Recovered) -> [Option<&'a Port>; 2] {
    let pairs: Vec<IpNet> = master.pairs().collect();
    let is_vip = |port: &&Port| {
        port.network_id == master.network_id && port.addresses().iter().any(|ip| pairs.contains(&IpNet::from(*ip)))
    };
    let with_group = |role: &str| {
        let group = world.groups.iter().find(|group| Some(&group.common.name) == world.owner.named(role).as_ref())?;
        world.ports.iter().filter(is_vip).find(|port| port.security_groups.contains(&group.common.id))
    };
    let named = |word: &str| world.ports.iter().filter(is_vip).find(|port| port.common.name.contains(word));
    let ports = [with_group("master").or_else(|| named("api")), with_group("worker").or_else(|| named("ingress"))];
    for (key, port) in ["os_apiVIP", "os_ingressVIP"].into_iter().zip(ports) {
        let addresses = port.map(Port::addresses).unwrap_or_default();
        let paired = || addresses.iter().filter(|ip| pairs.contains(&IpNet::from(**ip)));
        found.set(key, paired().find(|ip| ip.is_ipv4()));
        found.set(&format!("{key}6"), paired().find(|ip| ip.is_ipv6()));
    }
    if ports.iter().all(Option::is_none) && world.balancers.iter().all(|it| it.purpose(&world.owner).is_none()) {
        found.set("os_load_balancer", "UserManaged");
        found.unknown.push("os_apiVIP and os_ingressVIP, which are your balancer's".into());
    }
    ports
}

/// Returns the IDs of the ports of `upi`'s balancers.
fn balancers(world: &World, found: &mut Recovered) -> [Option<String>; 2] {
    [floating_ip::API, floating_ip::INGRESS].map(|purpose| {
        let balancer = load_balancer::find(world, purpose)?;
        found.set("os_load_balancer", "Octavia");
        found.set(&format!("os_{purpose}VIP"), balancer.vip_address);
        let is_named = balancer.provider == balancer.family().to_string();
        found.set("os_octavia", is_named.then(|| json!({"provider": balancer.provider})));
        Some(balancer.vip_port_id.clone())
    })
}

/// `ports` are IDs. Returns the network that the addresses are from.
fn floating<'a>(ports: [Option<String>; 3], world: &'a World, found: &mut Recovered) -> Option<&'a str> {
    let mut network = None;
    for (purpose, port) in [floating_ip::API, floating_ip::INGRESS, floating_ip::BOOTSTRAP].into_iter().zip(ports) {
        let allocated = world.floating_ips.iter().find(|ip| ip.purpose(&world.owner) == Some(purpose));
        let bound = world.floating_ips.iter().find(|ip| port.is_some() && ip.port_id == port);
        let setting = allocated.map(|_| "auto".to_owned()).or(bound.map(|ip| ip.address.to_string()));
        found.set(&format!("os_{purpose}_fip"), setting);
        network = network.or(allocated.or(bound).and_then(|ip| ip.floating_network_id.as_deref()));
    }
    network
}

fn kuryr(world: &World, found: &mut Recovered) {
    let is_named = |name: &String, suffix: &str| world.owner.suffix(name) == Some(suffix);
    let Some(subnet) = world.subnets.iter().find(|it| is_named(&it.common.name, "kuryr-service-subnet")) else {
        return;
    };
    let pool = world.subnet_pools.iter().find(|it| is_named(&it.common.name, "kuryr-pod-subnetpool"));
    found.set("os_networking_type", "Kuryr");
    found.set("os_svc_network_range", subnet.cidr);
    found.set("svc_subnet_range", services_range(subnet));
    found.set("cluster_network_cidrs", pool.and_then(|pool| pool.prefixes.first()));
    found.set("host_prefix", pool.and_then(|pool| neutron::number::<u8>(&pool.default_prefixlen)));
}

/// Kubernetes' own range is what Neutron's pools leave out.
fn services_range(subnet: &Subnet) -> Option<Ipv4Net> {
    let IpNet::V4(whole) = subnet.cidr else { return None };
    let bits = |address: IpAddr| if let IpAddr::V4(address) = address { address.to_bits() } else { 0 };
    let pools = || subnet.allocation_pools.iter().map(|pool| (bits(pool.start), bits(pool.end)));
    let below = pools().find(|(start, _)| *start == whole.network().to_bits().saturating_add(1));

    let first = below.map_or(whole.network().to_bits(), |(_, end)| end.saturating_add(1));
    let last = pools().map(|(start, _)| start).find(|start| *start > first).map(|start| start - 1);
    let ranges = Ipv4Subnets::new(first.into(), last.map_or(whole.broadcast(), Ipv4Addr::from_bits), 0);
    ranges.min_by_key(Ipv4Net::prefix_len)
}

fn zone(world: &World, found: &mut Recovered) {
    let records = world.record_sets.iter().filter(|set| set.is_ours(&world.owner));
    let Some((set, domain)) = records.filter_map(|set| Some((set, set.name.strip_prefix("api.")?))).next() else {
        return;
    };
    found.set("os_dns_zone", if set.zone_name.is_empty() { &set.zone_id } else { &set.zone_name });
    found.domain = Some(domain.trim_end_matches('.').to_owned());
    // Without the installer's files, the records' names are made from the cluster's name and the zone.
    let within = domain.strip_suffix(&format!(".{}", set.zone_name));
    within.or(domain.split('.').next()).unwrap_or_default().clone_into(&mut found.cluster_name);
}
