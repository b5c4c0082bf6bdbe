//! VIPs and fixed addresses on subnets that exist already, and floating IPs that could not be bound.

use std::net::IpAddr;

use super::{Case, Findings};
use crate::base::error::Result;
use crate::config::inventory::Balancer;
use crate::openstack::kind::Kind;
use crate::openstack::load_balancer::LoadBalancer;
use crate::openstack::port::{Port, Spec};
use crate::openstack::subnet::Subnet;
use crate::openstack::{Op, load_balancer, neutron};

/// An address that the plan asks for.
struct Claim<'a> {
    /// In the inventory's words.
    what: String,
    subnet: &'a Subnet,
    address: IpAddr,
    is_vip: bool,
    /// The installer wants it outside the allocation pools.
    shuns_pools: bool,
}

fn claims<'a>(case: &Case<'a>) -> Vec<Claim<'a>> {
    let mut claims = Vec::new();
    for spec in case.new_ports() {
        for (subnet, address) in &spec.addresses {
            let Some((subnet, address)) = case.find(&case.world.subnets, &subnet.key.name).zip(*address) else {
                continue;
            };
            let shuns_pools = spec.is_vip() && spec.mac().is_none_or(|_| address.is_ipv4());
            claims.push(Claim {
                what: purpose(case, spec, address),
                subnet,
                address,
                is_vip: spec.is_vip(),
                shuns_pools,
            });
        }
    }
    // One that is made anew still holds its own address.
    for spec in case.new_balancers().filter(|spec| load_balancer::find(case.world, spec.purpose).is_none()) {
        let Some(subnet) = case.find(&case.world.subnets, &spec.subnet.name) else { continue };
        let what = format!("os_{}VIP {}", spec.purpose, spec.address);
        claims.push(Claim { what, subnet, address: spec.address, is_vip: true, shuns_pools: false });
    }
    claims
}

pub async fn check(case: &Case<'_>, findings: &mut Findings) -> Result<()> {
    check_external(case, findings);
    let claims = claims(case);
    let filters: Vec<String> = claims.iter().map(|claim| format!("ip_address={}", claim.address)).collect();
    let holders = neutron::list_by::<Port>(&case.run.handle.cloud, "fixed_ips", &filters).await;
    let mut holders = findings.readable("the VIPs and fixed addresses", holders)?.unwrap_or_default();
    let late = late_arrivals(case, &holders).await?;
    holders.retain(|port| !late.contains(&port.common.id));

    for Claim { what, subnet, address, is_vip, shuns_pools } in claims {
        let (label, range) = (subnet.common.label(), subnet.cidr);
        let holds =
            |port: &&Port| port.fixed_ips.iter().any(|ip| ip.ip_address == address && ip.subnet_id == subnet.common.id);
        if !range.contains(&address)
            || address == range.network()
            || (address.is_ipv4() && address == range.broadcast())
        {
            findings.fault(
                format!("{what} is outside the usable addresses of subnet `{label}`, {range}"),
                "Choose an address within it",
            );
        } else if subnet.gateway() == Some(address) {
            findings.fault(format!("{what} is the gateway of subnet `{label}`"), "Choose another address");
        } else if let Some(port) = holders.iter().find(holds) {
            let owner = if port.device_owner.is_empty() {
                "no device".to_owned()
            } else {
                format!("{} {}", port.device_owner, port.device_id)
            };
            let message = format!(
                "{what} is in use by port `{}` ({}), of {}",
                port.common.label(),
                port.common.id,
                owner.trim_end()
            );
            let hint = if port.device_owner.starts_with("network:") {
                "That port is Neutron's own, so choose another address"
            } else if is_vip {
                "Delete that port; another VIP would need new Ignition files"
            } else {
                "Delete that port, or choose another address"
            };
            findings.fault(message, hint);
        } else if let Some(pool) = subnet.describe_pool_with(address)
            && shuns_pools
            && !case.world.owner.owns(&subnet.common, true)
        {
            let message = format!("{what} is inside {pool}");
            findings.warn(message, "Its port is made before any node's, but the installer refuses such a VIP, and others may take it between clusters");
        }
    }
    check_balancers_addresses(case, findings).await
}

/// The ports of what a killed run had asked for, where that landed after the observation. Creating it again finds it.
async fn late_arrivals(case: &Case<'_>, holders: &[Port]) -> Result<Vec<String>> {
    let owner = &case.world.owner;
    let is_planned = |port: &&Port| {
        owner.marked(&port.common.description) && case.new_ports().any(|spec| spec.key.name == port.common.name)
    };
    let mut late: Vec<String> = holders.iter().filter(is_planned).map(|port| port.common.id.clone()).collect();
    if late.len() < holders.len() && case.new_balancers().next().is_some() {
        let balancers = load_balancer::list(&case.run.handle.cloud).await?;
        let is_planned = |it: &LoadBalancer| {
            case.new_balancers()
                .any(|spec| it.purpose(owner) == Some(spec.purpose) && it.vip_address == Some(spec.address))
        };
        late.extend(balancers.into_iter().filter(is_planned).map(|it| it.vip_port_id));
    }
    Ok(late)
}

/// With the user's own balancer `upi` makes no VIP port, so nothing keeps Neutron from giving a VIP to a node.
async fn check_balancers_addresses(case: &Case<'_>, findings: &mut Findings) -> Result<()> {
    let settings = &case.run.cluster.network;
    if settings.balancer != Balancer::UserManaged || !case.creates(Kind::Port) {
        return Ok(());
    }
    for (key, vip) in [("os_apiVIP", settings.api), ("os_ingressVIP", settings.ingress)] {
        let Some(address) = vip.ipv4.map(IpAddr::from) else { continue };
        let has_in_pool = |subnet: &&Subnet| subnet.pool_with(address).is_some();
        // On another project's network the port that holds it may be hidden.
        let in_project = |subnet: &&Subnet| subnet.common.project() == case.world.owner.project_id;
        let Some(subnet) = case.world.subnets_named(&settings.existing_subnets).filter(in_project).find(has_in_pool)
        else {
            continue;
        };
        let holders =
            neutron::list::<Port>(&case.run.handle.cloud, &[("fixed_ips", &format!("ip_address={address}"))]).await;
        if findings
            .readable("the VIPs", holders)?
            .is_some_and(|ports| !ports.iter().any(|it| it.is_on(&subnet.common.id)))
        {
            let label = subnet.common.label();
            let message =
                format!("{key} {address} is free in the allocation pool of subnet `{label}`, so a node may get it");
            findings.fault(message, "Make the balancer or a port with that address first, or take it out of the pool");
        }
    }
    Ok(())
}

fn purpose(case: &Case, spec: &Spec, address: IpAddr) -> String {
    let (names, family) = (&case.run.cluster.network.names, if address.is_ipv6() { "6" } else { "" });
    match &spec.key.name {
        name if *name == names.api_port => format!("os_apiVIP{family} {address}"),
        name if *name == names.ingress_port => format!("os_ingressVIP{family} {address}"),
        name => format!("the address {address} of `{name}`"),
    }
}

fn check_external(case: &Case, findings: &mut Findings) {
    let settings = &case.run.cluster.network;
    let Some(name) = &settings.external else { return };
    let Some(external) = case.find(&case.world.networks, name) else { return };
    if !external.external {
        let hint = "Name one that `openstack network list --external` shows";
        return findings.fault(format!("os_external_network: `{name}` is not an external network"), hint);
    }
    if external.subnets.is_empty() && case.creates(Kind::FloatingIp) {
        let message = format!("os_external_network: `{name}` has no subnet, and so no floating IP to give");
        findings.fault(message, "Name another that `openstack network list --external` shows");
    }
    // Only the router that upi makes is known to lead to that network alone.
    for op in case.ops().filter(|_| settings.router) {
        let Op::BindFloatingIp(spec, _) = op else { continue };
        let found = case.find(&case.world.floating_ips, &spec.key.name);
        if let Some((ip, network)) = found.and_then(|ip| Some((ip, ip.floating_network_id.as_ref()?)))
            && *network != external.common.id
        {
            let message =
                format!("os_{}_fip: {} belongs to network {network}, not to `{name}`", spec.key.name, ip.address);
            findings.fault(message, "Give an address of os_external_network, or `auto`");
        }
    }
}
