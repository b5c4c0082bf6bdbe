//! The subnets, the VIPs and the floating IPs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

use super::section::Section;
use super::values::{self, Parsed};
use super::{
    API_OFFSET, Balancer, Floating, Generation, INGRESS_OFFSET, Ipv6Subnet, Network, NetworkNames, Overlay6,
    POOL_OFFSET, Platform, Vip, balancer, kuryr, nth_address,
};
use crate::config::files::yaml::Node;

const IPV6_MODES: [&str; 3] = ["slaac", "dhcpv6-stateful", "dhcpv6-stateless"];
const FLOATING_KEYS: [&str; 3] = ["os_api_fip", "os_ingress_fip", "os_bootstrap_fip"];

pub fn read(top: &mut Section, generation: Generation, platform: Platform, names: NetworkNames) -> Network {
    let existing_subnets: Vec<String> =
        ["os_machines_subnet", "os_machines_subnet6"].iter().filter_map(|key| top.get(key, values::name)).collect();
    let ipv4 = top.get("os_subnet_range", values::range4);
    let ipv6 = ipv6_subnet(top, generation);
    let external = top.get("os_external_network", values::name);
    let has_ipv6 = ipv6.is_some() || top.has("os_machines_subnet6");
    let balancer = balancer::read(top, platform, has_ipv6);
    let [api_floating, ingress_floating, bootstrap_floating] = FLOATING_KEYS.map(|key| top.get(key, floating));
    let mut vip = |key: &str, offset: u32, floating| {
        let default = ipv4.filter(|_| balancer != Balancer::UserManaged).map(|range| nth_address(range, offset));
        let vip4 = top.or(key, |node| values::ipv4(node).map(Some), default);
        let key6 = format!("{key}6");
        top.allow(&key6);
        Vip { ipv4: vip4, ipv6: has_ipv6.then(|| top.get(&key6, values::ipv6)).flatten(), floating }
    };
    let (api, ingress) =
        (vip("os_apiVIP", API_OFFSET, api_floating), vip("os_ingressVIP", INGRESS_OFFSET, ingress_floating));
    let network = Network {
        router: top.or("os_create_router", values::boolean, external.is_some() && existing_subnets.is_empty()),
        resolvers: top.words("os_external_dns", values::address),
        mtu: top.get("os_network_mtu", values::number(576..=65_535)),
        kuryr: kuryr::read(top, generation),
        names,
        ipv4,
        ipv6,
        existing_subnets,
        external,
        api,
        ingress,
        bootstrap_floating,
        balancer,
    };
    check_subnets(top, &network);
    check_vips(top, &network);
    check_floating(top, &network);
    network
}

fn floating(node: &Node) -> Parsed<Floating> {
    if node.text().is_some_and(|text| text.trim().eq_ignore_ascii_case("auto")) {
        return Ok(Floating::Auto);
    }
    let fix = "give an address that the project holds, or `auto`, or '' for none";
    values::ipv4(node).map(Floating::Given).map_err(|problem| problem.hint(fix))
}

fn has_ipv4(top: &Section) -> bool {
    top.has("os_subnet_range") || top.has("os_machines_subnet")
}

fn ipv6_subnet(top: &mut Section, generation: Generation) -> Option<Ipv6Subnet> {
    // Early 4.15 ships the range set, and switches on by the subnet's name.
    let switch = if generation == Generation::Named { "os_subnet6" } else { "os_subnet6_range" };
    let single_stack = !has_ipv4(top) && (top.has("os_subnet6_range") || top.has("os_machines_subnet6"));
    let implied = !single_stack && (top.has(switch) || top.has("os_machines_subnet6"));
    let dual_stack = top.or("os_dualstack", values::boolean, implied);
    if dual_stack && single_stack {
        top.refuse("os_dualstack", "needs an IPv4 subnet too", "set os_subnet_range, or remove this key");
    } else if !dual_stack && !single_stack && top.has("os_machines_subnet6") {
        top.refuse("os_dualstack", "is false, but os_machines_subnet6 is set", "remove one of the two");
    }

    let (address_key, ra_key) = ("os_subnet6_address_mode", "os_subnet6_router_advertisements_mode");
    if !dual_stack && !single_stack {
        ["os_subnet6_range", address_key, ra_key].iter().for_each(|key| top.allow(key));
        return None;
    }
    let range = if top.has("os_machines_subnet6") {
        top.get("os_subnet6_range", values::range6)
    } else {
        top.require("os_subnet6_range", values::range6, "the IPv6 range of the nodes, or switch IPv6 off")
    };
    let default_mode = if single_stack { "dhcpv6-stateful" } else { "slaac" };
    let address_mode = top.or(address_key, values::choice(&IPV6_MODES), default_mode.to_owned());
    let ra_mode = top.or(ra_key, values::choice(&IPV6_MODES), address_mode.clone());
    let subnet = Ipv6Subnet { range: range?, address_mode, ra_mode };
    if top.has("os_machines_subnet6") {
        return Some(subnet);
    }
    if top.has("os_machines_subnet") {
        top.refuse(
            "os_subnet6_range",
            "upi adds no subnet to an existing network",
            "name its IPv6 subnet in os_machines_subnet6",
        );
    }
    if subnet.ra_mode != subnet.address_mode {
        top.refuse(ra_key, format!("differs from {address_key}, which Neutron refuses"), "give both the same value");
    }
    if subnet.assigns_addresses_itself() && subnet.range.prefix_len() != 64 {
        top.refuse(
            "os_subnet6_range",
            format!("must be a /64 for {}", subnet.address_mode),
            "use a /64, or dhcpv6-stateful",
        );
    }
    if single_stack && subnet.address_mode == "slaac" {
        top.warn(address_key, "OpenShift does not support slaac in single-stack IPv6", "use dhcpv6-stateful");
    }
    Some(subnet)
}

pub fn overlay6(top: &mut Section, network: &Network) -> Overlay6 {
    let shipped = Overlay6 {
        services: Ipv6Net::new_assert(Ipv6Addr::new(0xfd02, 0, 0, 0, 0, 0, 0, 0), 112),
        pods: Ipv6Net::new_assert(Ipv6Addr::new(0xfd01, 0, 0, 0, 0, 0, 0, 0), 48),
        host_prefix: 64,
    };
    let [services, pods, prefix] = ["service_subnet6_range", "cluster_network6_cidr", "cluster_network6_prefix"];
    if network.ipv6.is_none() && !top.has("os_machines_subnet6") {
        [services, pods, prefix].iter().for_each(|key| top.allow(key));
        return shipped;
    }
    Overlay6 {
        services: top.or(services, values::range6, shipped.services),
        pods: top.or(pods, values::range6, shipped.pods),
        host_prefix: top.or(prefix, values::number(1..=128), shipped.host_prefix),
    }
}

fn check_subnets(top: &mut Section, network: &Network) {
    let own_network = network.existing_subnets.is_empty();
    if own_network && !has_ipv4(top) && !top.has("os_subnet6_range") {
        top.refuse(
            "os_subnet_range",
            "is missing",
            "set it to the nodes' CIDR, or name a subnet in os_machines_subnet",
        );
    }
    if top.has("os_machines_subnet6") && top.has("os_subnet_range") && !top.has("os_machines_subnet") {
        let fix = "name its IPv4 subnet in os_machines_subnet, or remove this key for IPv6 alone";
        top.refuse("os_subnet_range", "upi adds no subnet to an existing network", fix);
    }
    if network.kuryr.is_some() && (network.ipv6.is_some() || top.has("os_machines_subnet6")) {
        top.refuse("os_networking_type", "Kuryr does not support IPv6", "use OVNKubernetes");
    }
    if !own_network {
        if network.router {
            top.refuse("os_create_router", "an existing subnet keeps its own router", "remove this key");
        }
        for key in ["os_external_dns", "os_network_mtu"] {
            if top.has(key) {
                top.warn(
                    key,
                    "ignored, as an existing subnet is left as it is",
                    "set it on that subnet or its network",
                );
            }
        }
        return;
    }
    if let Some(range) = network.ipv4.filter(|&range| pool_size(range) == 0) {
        let cause = format!("{range} is too small: the nodes' addresses start at offset {POOL_OFFSET}");
        top.refuse("os_subnet_range", cause, "use a /27 or larger");
    }
    if !network.router && !top.has("os_create_router") && !top.has("os_external_network") {
        let cause = "not set, so there is no router and no floating IP: connectivity has to come from elsewhere";
        top.warn("os_external_network", cause, "set os_create_router: false if that is what you want");
    }
    for resolver in network.resolvers.iter().flatten() {
        if if resolver.is_ipv4() { !has_ipv4(top) } else { network.ipv6.is_none() } {
            top.refuse(
                "os_external_dns",
                format!("the cluster has no subnet of {resolver}'s address family"),
                "remove it",
            );
        }
    }
    if network.ipv6.is_some() && network.mtu.is_some_and(|mtu| mtu < 1280) {
        top.refuse("os_network_mtu", "IPv6 needs at least 1280", "raise it; OVN-Kubernetes wants 1400 or more");
    }
}

/// How many addresses the pool of a subnet that `upi` makes has.
pub fn pool_size(range: Ipv4Net) -> u32 {
    range.hostmask().to_bits().saturating_sub(POOL_OFFSET)
}

/// Why a port cannot have `address` on the cluster's subnets, as far as the inventory describes them.
pub fn unusable(network: &Network, address: IpAddr) -> Option<String> {
    let own_network = network.existing_subnets.is_empty();
    let range: ipnet::IpNet = match (address, network.ipv4, &network.ipv6) {
        (IpAddr::V4(_), Some(range), _) => range.into(),
        (IpAddr::V6(_), _, Some(subnet)) => subnet.range.into(),
        (IpAddr::V4(_), None, Some(_)) | (IpAddr::V6(_), Some(_), None) if own_network => {
            return Some(format!("the cluster has no subnet of {address}'s address family"));
        }
        _ => return None,
    };
    let is_gateway = network.ipv4.is_some_and(|range| address == nth_address(range, 1));
    if !range.contains(&address) {
        Some(format!("{address} is outside the subnet {range}"))
    } else if address == range.network() || address == range.broadcast() || (own_network && is_gateway) {
        Some(format!("{address} is the gateway or an end of the subnet {range}"))
    } else {
        None
    }
}

fn check_vips(top: &mut Section, network: &Network) {
    // The user's balancer may serve both from one address, on any network.
    if network.balancer == Balancer::UserManaged || network.ipv4.is_some_and(|range| pool_size(range) == 0) {
        return;
    }
    for (key, vip, offset) in
        [("os_apiVIP", network.api, API_OFFSET), ("os_ingressVIP", network.ingress, INGRESS_OFFSET)]
    {
        let at = |offset| network.ipv4.map(|range| nth_address(range, offset));
        let fix = at(offset).map_or("remove it".to_owned(), |default| format!("remove it, to get {default}"));
        // In dual stack the playbooks let Neutron pick from the pool, and write both addresses back.
        let own_pool = at(POOL_OFFSET).filter(|_| network.existing_subnets.is_empty() && vip.ipv6.is_none());
        let in_pool = |address: Ipv4Addr| {
            let start = own_pool.filter(|&start| address >= start)?;
            Some(format!("{address} is inside the allocation pool, which starts at {start}, so DHCP may take it"))
        };
        if let Some(cause) = vip.ipv4.and_then(|address| unusable(network, address.into()).or_else(|| in_pool(address)))
        {
            top.refuse(key, cause, fix);
        }
        if let Some(cause) = vip.ipv6.and_then(|address| unusable(network, address.into())) {
            top.refuse(&format!("{key}6"), cause, "remove it, and Neutron picks one");
        }
    }
    if network.api.ipv4.is_some() && network.api.ipv4 == network.ingress.ipv4 {
        top.refuse("os_ingressVIP", "is the same as os_apiVIP", "give each its own address");
    }
    if network.api.ipv6.is_some() && network.api.ipv6 == network.ingress.ipv6 {
        top.refuse("os_ingressVIP6", "is the same as os_apiVIP6", "give each its own address");
    }
}

fn check_floating(top: &mut Section, network: &Network) {
    let mut seen: Vec<(&str, Floating)> = Vec::new();
    let settings = [network.api.floating, network.ingress.floating, network.bootstrap_floating];
    for (key, floating) in FLOATING_KEYS.into_iter().zip(settings) {
        let Some(floating) = floating else { continue };
        if !top.has("os_external_network") {
            top.refuse(key, "a floating IP needs an external network", "set os_external_network, or remove this key");
        } else if network.external.is_some() && !network.router && network.existing_subnets.is_empty() {
            top.refuse(key, "a floating IP needs a router", "remove os_create_router, or this key");
        } else if !has_ipv4(top) && (network.ipv6.is_some() || !network.existing_subnets.is_empty()) {
            top.refuse(key, "a floating IP needs an IPv4 subnet", "remove this key");
        } else if network.balancer == Balancer::UserManaged && key != "os_bootstrap_fip" {
            top.refuse(key, "with a user-managed balancer there is no VIP port to bind it to", "remove this key");
        } else if let Some((other, _)) =
            seen.iter().find(|(_, earlier)| *earlier == floating && floating != Floating::Auto)
        {
            top.refuse(key, format!("is the same as {other}"), "give each its own address, or `auto`");
        }
        seen.push((key, floating));
    }
}
