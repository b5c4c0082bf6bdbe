//! VIPs and fixed addresses on subnets that exist already, and floating IPs that could not be bound.

use std::net::IpAddr;

use super::{Case, Findings};
use crate::engine::graph::Kind;
use crate::engine::step::Step;
use crate::error::Result;
use crate::resources::port::{Port, Spec};
use crate::resources::subnet::Subnet;
use crate::resources::{Op, neutron};

pub async fn check(case: &Case<'_>, findings: &mut Findings) -> Result<()> {
    check_external(case, findings);
    check_network_owner(case, findings);
    let mut claims: Vec<(&Spec, &Subnet, IpAddr)> = Vec::new();
    for op in case.ops() {
        let Op::CreatePorts(specs) = op else { continue };
        for (spec, (subnet, address)) in
            specs.iter().flat_map(|spec| spec.addresses.iter().map(move |pair| (spec, pair)))
        {
            let id = case.id(Kind::Subnet, &subnet.name);
            let subnet = case.world.subnets.iter().find(|subnet| Some(subnet.common.id.as_str()) == id);
            claims.extend(subnet.zip(*address).map(|(subnet, address)| (spec, subnet, address)));
        }
    }
    let filters: Vec<String> = claims.iter().map(|(.., address)| format!("ip_address={address}")).collect();
    let holders = neutron::list_by::<Port>(&case.run.site.cloud, "fixed_ips", &filters).await;
    let holders = findings.readable("the VIPs and fixed addresses", holders)?.unwrap_or_default();

    for (spec, subnet, address) in claims {
        let (what, label, range) = (purpose(case, spec, address), subnet.common.label(), subnet.cidr);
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
            let hint = if spec.step == Step::Network {
                "Delete that port; another VIP would need new Ignition files"
            } else {
                "Delete that port, or choose another address"
            };
            findings.fault(message, hint);
        } else if let Some(pool) =
            subnet.allocation_pools.iter().find(|pool| (pool.start..=pool.end).contains(&address))
            && spec.step == Step::Network
        {
            let message =
                format!("{what} is inside the allocation pool of subnet `{label}`, {} to {}", pool.start, pool.end);
            findings.warn(message, "It is safe once its port exists, but the installer refuses such a VIP, and others may take it between clusters");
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

/// Only a warning, since a cloud that offers provider networks has often changed this policy.
fn check_network_owner(case: &Case, findings: &mut Findings) {
    let privileged = |spec: &Spec| {
        !spec.pairs.is_empty() || spec.port_security.is_some() || spec.addresses.iter().any(|(_, ip)| ip.is_some())
    };
    let others = case.world.networks.iter().filter(|network| network.common.project() != case.world.owner.project_id);
    for network in others.filter(|_| !case.run.site.cloud.is_admin()) {
        let is_there = |spec: &Spec| case.id(Kind::Network, &spec.network.name) == Some(&network.common.id);
        if case.ops().any(
            |op| matches!(op, Op::CreatePorts(specs) if specs.iter().any(|spec| is_there(spec) && privileged(spec))),
        ) {
            let message = format!(
                "network `{}` is another project's, and by default only its owner may set a port's address, \
                 address pairs or port security",
                network.common.label()
            );
            findings.warn(
                message,
                "If Neutron refuses the ports, have the network made in this project, or the policy widened",
            );
        }
    }
}

fn check_external(case: &Case, findings: &mut Findings) {
    let settings = &case.run.cluster.network;
    let Some(name) = &settings.external else { return };
    let Some(external) =
        case.world.networks.iter().find(|network| Some(network.common.id.as_str()) == case.id(Kind::Network, name))
    else {
        return;
    };
    if !external.external {
        let hint = "Name one that `openstack network list --external` shows";
        return findings.fault(format!("os_external_network: `{name}` is not an external network"), hint);
    }
    // Only the router that upi makes is known to lead to that network alone.
    for op in case.ops().filter(|_| settings.router) {
        let Op::BindFloatingIp(spec) = op else { continue };
        let found = case
            .world
            .floating_ips
            .iter()
            .find(|ip| Some(ip.common.id.as_str()) == case.id(Kind::FloatingIp, &spec.key.name));
        if let Some((ip, network)) = found.and_then(|ip| Some((ip, ip.floating_network_id.as_ref()?)))
            && *network != external.common.id
        {
            let message =
                format!("os_{}_fip: {} belongs to network {network}, not to `{name}`", spec.key.name, ip.address);
            findings.fault(message, "Give an address of os_external_network, or `auto`");
        }
    }
}
