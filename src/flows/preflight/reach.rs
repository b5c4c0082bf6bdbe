//! Whether the nodes will get addresses, and be routed to the external network.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Case, Findings};
use crate::base::error::Result;
use crate::openstack::floating_ip::FloatingIp;
use crate::openstack::kind::Kind;
use crate::openstack::port::{Port, Spec};
use crate::openstack::router::Router;
use crate::openstack::subnet::{Pool, Subnet};
use crate::openstack::{Op, neutron};

/// A larger pool is taken to have room, since counting its ports could take many requests.
const LARGEST_COUNTED_POOL: usize = 1024;

pub async fn check(case: &Case<'_>, findings: &mut Findings) -> Result<()> {
    let ports: Vec<&Spec> = case.new_ports().collect();
    ports.iter().for_each(|spec| check_port(case, spec, findings));
    let brought: Vec<&Subnet> = case.world.subnets_named(&case.run.cluster.network.existing_subnets).collect();
    for subnet in brought.iter().filter(|subnet| case.id(Kind::Subnet, &subnet.common.id).is_some()) {
        // Beside IPv4, a router outside Neutron may be what announces the IPv6 subnet.
        let is_first = subnet.cidr.addr().is_ipv4() || brought.len() == 1;
        if subnet.enable_dhcp == Some(false) && is_first && ports.iter().any(|spec| !spec.is_vip()) {
            let label = subnet.common.label();
            let message = format!("subnet `{label}` has no DHCP, so RHCOS would get no address and no Ignition config");
            findings.fault(message, "Run `openstack subnet set --dhcp`, unless a server outside Neutron does that job");
        }
        check_room(case, subnet, &ports, findings).await?;
        check_users_router(case, subnet, findings).await?;
    }
    check_overlap(case, findings).await
}

fn check_port(case: &Case, spec: &Spec, findings: &mut Findings) {
    if let Some(bare) = case
        .find(&case.world.networks, &spec.network.name)
        .filter(|it| spec.addresses.is_empty() && it.subnets.is_empty())
    {
        let message =
            format!("network `{}` has no subnet, and Nova takes no port without an address", bare.common.label());
        findings.fault(message, "Give it a subnet, or take it out of `networks`");
    }
    let is_used = |id: &str| spec.groups.iter().any(|group| case.id(Kind::SecurityGroup, &group.name) == Some(id));
    let stateless = case.world.groups.iter().filter(|it| it.stateful == Some(false) && is_used(&it.common.id));
    for group in stateless.filter(|it| !spec.addresses.is_empty() && !case.world.owner.owns(&it.common, true)) {
        let label = group.common.label();
        let message = format!("security group `{label}` is stateless, and cannot share a port with the cluster's own");
        findings.fault(message, "Name a stateful one in security_groups");
    }
}

async fn check_room(case: &Case<'_>, subnet: &Subnet, ports: &[&Spec], findings: &mut Findings) -> Result<()> {
    let size = |pool: &Pool| match (pool.start, pool.end) {
        (IpAddr::V4(start), IpAddr::V4(end)) => (start.to_bits()..=end.to_bits()).size_hint().0,
        _ => usize::MAX,
    };
    let size = subnet.allocation_pools.iter().map(size).fold(0, usize::saturating_add);
    let in_pool = |address: IpAddr| subnet.pool_with(address).is_some();
    let wanted = ports.iter().flat_map(|spec| &spec.addresses).filter(|(on, _)| on.key.name == subnet.common.id);
    let needed = wanted.filter(|(on, address)| !on.automatic && address.is_none_or(in_pool)).count();
    if needed == 0 || size > LARGEST_COUNTED_POOL.max(needed) {
        return Ok(());
    }
    let present =
        neutron::list::<Port>(&case.run.handle.cloud, &[("fixed_ips", &format!("subnet_id={}", subnet.common.id))])
            .await;
    let present = findings.readable("the subnet's free addresses", present)?.unwrap_or_default();
    let free =
        size.saturating_sub(present.iter().flat_map(Port::addresses).filter(|address| in_pool(*address)).count());
    if free < needed {
        let message = format!("subnet `{}` is short of addresses: {needed} needed, {free} free", subnet.common.label());
        findings.fault(message, "Widen its allocation pool, or ask for fewer machines");
    }
    Ok(())
}

/// Neutron binds a floating IP only through a router that joins the subnet to the address's network.
async fn check_users_router(case: &Case<'_>, subnet: &Subnet, findings: &mut Findings) -> Result<()> {
    let (cloud, world) = (&case.run.handle.cloud, case.world);
    let wanted = case.ops().filter_map(|op| match op {
        Op::AllocateFloatingIp(spec) => Some((&spec.key.name, case.id(Kind::Network, &spec.external.name)?)),
        Op::BindFloatingIp(spec, _) => {
            let ip = case.find(&world.floating_ips, &spec.key.name)?;
            Some((&spec.key.name, ip.floating_network_id.as_deref()?))
        }
        _ => None,
    });
    let wanted: Vec<(&String, &str)> = wanted.collect();
    // Only a network's owner sees every port on it.
    let is_seen =
        world.networks.iter().any(|it| it.common.id == subnet.network_id && it.common.project() == cloud.project_id());
    if wanted.is_empty() || subnet.cidr.addr().is_ipv6() || !is_seen {
        return Ok(());
    }
    let owners = Port::ROUTER_INTERFACES.map(|owner| ("device_owner", owner));
    let interfaces =
        neutron::list::<Port>(cloud, &[&owners[..], &[("network_id", subnet.network_id.as_str())]].concat()).await;
    let Some(interfaces) = findings.readable("the subnet's router", interfaces)? else { return Ok(()) };
    let ids: Vec<String> =
        interfaces.into_iter().filter(|it| it.is_on(&subnet.common.id)).map(|it| it.device_id).collect();
    let Some(routers) =
        findings.readable("the subnet's router", neutron::list_by::<Router>(cloud, "id", &ids).await)?
    else {
        return Ok(());
    };
    // Another project's router is hidden, and may be the right one.
    let may_lead = |id: &String, external: &str| {
        routers
            .iter()
            .find(|router| router.common.id == *id)
            .is_none_or(|router| router.gateway_network() == Some(external))
    };
    for (purpose, external) in wanted.into_iter().filter(|(_, external)| !ids.iter().any(|id| may_lead(id, external))) {
        let label = subnet.common.label();
        let message = format!("os_{purpose}_fip: no router joins subnet `{label}` to the external network {external}");
        findings.fault(message, "Add the subnet to a router with its gateway there, or remove that key");
    }
    Ok(())
}

/// A router takes no subnet that overlaps one of its external network's.
async fn check_overlap(case: &Case<'_>, findings: &mut Findings) -> Result<()> {
    let (cloud, settings) = (&case.run.handle.cloud, &case.run.cluster.network);
    let joins = case.creates(Kind::RouterInterface);
    let Some(external) =
        settings.external.as_ref().filter(|_| joins).and_then(|name| case.find(&case.world.networks, name))
    else {
        return Ok(());
    };
    let (what, id) = ("the external network's ranges", external.common.id.as_str());
    let subnets =
        findings.readable(what, neutron::list_by::<Subnet>(cloud, "id", &external.subnets).await)?.unwrap_or_default();
    let mut outside: Vec<(IpNet, String)> =
        subnets.iter().map(|it| (it.cidr, format!("the range {}", it.cidr))).collect();
    if subnets.len() < external.subnets.len() {
        // Before 2024.1 a member sees no external subnet, but does see the project's addresses on it.
        let filter = [("floating_network_id", id)];
        let listings =
            tokio::try_join!(neutron::list::<FloatingIp>(cloud, &filter), neutron::list_in_project::<Router>(cloud));
        let (floating, routers) = findings.readable(what, listings)?.unwrap_or_default();
        let gateways =
            routers.iter().filter(|router| router.gateway_network() == Some(id)).flat_map(Router::gateway_addresses);
        let addresses = floating.iter().map(|ip| ip.address).chain(gateways);
        outside.extend(addresses.map(|address| (IpNet::from(address), format!("the address {address}"))));
    }
    let ipv4 = settings.ipv4.map(|range| ("os_subnet_range", IpNet::from(range)));
    for (key, range) in
        ipv4.into_iter().chain(settings.ipv6.as_ref().map(|ipv6| ("os_subnet6_range", ipv6.range.into())))
    {
        if let Some((_, other)) = outside.iter().find(|(other, _)| other.contains(&range) || range.contains(other)) {
            let message =
                format!("{key} {range} overlaps {other} of the external network `{}`", external.common.label());
            findings.fault(message, "Choose a range outside it, here and as install-config's machineNetwork");
        }
    }
    Ok(())
}
