//! The nodes' resolvers, and their network's MTU.

use std::net::{IpAddr, Ipv4Addr};

use super::{Case, Findings, agreement};
use crate::clients::cloud::Service;
use crate::config::inventory::{IgnitionHost, Role};
use crate::openstack::Op;
use crate::openstack::kind::Kind;
use crate::openstack::network::small_mtu;

/// What upstream's inventory comes with.
const DUMMY_RESOLVERS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 2, 53)), IpAddr::V4(Ipv4Addr::new(192, 0, 2, 153))];
/// What OVN-Kubernetes adds to each packet.
const OVERLAY_BYTES: u32 = 100;

pub fn check_resolvers(case: &Case, findings: &mut Findings) {
    let settings = &case.run.cluster.network;
    if !settings.existing_subnets.is_empty() {
        return;
    }
    let resolvers = settings.resolvers.as_deref().unwrap_or_default();
    let dummies: Vec<String> =
        resolvers.iter().filter(|ip| DUMMY_RESOLVERS.contains(ip)).map(IpAddr::to_string).collect();
    let sets_them = case.creates(Kind::Subnet)
        || case.ops().any(|op| matches!(op, Op::Update(_, fields) if fields.get("dns_nameservers").is_some()));
    if !dummies.is_empty() {
        let message =
            format!("os_external_dns still has the example resolvers {}, which answer nobody", dummies.join(", "));
        let hint = "Give resolvers that the nodes can reach, or null for the cloud's own";
        if sets_them || case.boots(Role::Bootstrap) {
            findings.fault(message, hint)
        } else {
            findings.warn(message, hint)
        }
    }
    let has_own =
        case.find(&case.world.subnets, &settings.names.subnet).is_some_and(|it| !it.dns_nameservers.is_empty());
    if let Some(host) = ignition_host(case).filter(|_| resolvers.is_empty() && !has_own && case.boots(Role::Bootstrap))
    {
        let message =
            format!("os_external_dns is not set, and the bootstrap server must resolve {host} to get its config");
        findings.warn(message, "Set it, unless the cloud gives new subnets a resolver that knows that name");
    }
}

/// `None` for an address, which needs no resolver.
fn ignition_host(case: &Case) -> Option<String> {
    let cloud = &case.run.handle.cloud;
    let url = match &case.run.cluster.ignition.host {
        IgnitionHost::Glance => cloud.public_url(Service::Image, &[]).ok()?,
        IgnitionHost::Swift => cloud.public_url(Service::ObjectStore, &[]).ok()?,
        IgnitionHost::Url(url) => url.parse().ok()?,
    };
    url.domain().map(str::to_owned)
}

pub fn check_mtu(case: &Case, findings: &mut Findings) {
    let (world, settings) = (case.world, &case.run.cluster.network);
    let brought = world.subnets_named(&settings.existing_subnets).next().map(|subnet| subnet.network_id.as_str());
    let id = brought.or(case.id(Kind::Network, &settings.names.network));
    let found = world.networks.iter().find(|network| Some(network.common.id.as_str()) == id);
    let (name, mtu) =
        found.map_or((settings.names.network.as_str(), settings.mtu), |network| (network.common.label(), network.mtu));
    let Some(mtu) = mtu.filter(|_| found.is_none() || !case.booting.is_empty()) else { return };
    match small_mtu(name, mtu) {
        Some(warning) => findings.warnings.push(warning),
        None if case.boots(Role::Bootstrap) => case.run.handle.events.note(format!("Network {name} has MTU {mtu}")),
        None => {}
    }
    let overlay = || {
        agreement::install_config(case)?
            .1
            .root()
            .find(&["networking", "clusterNetworkMTU"])?
            .text()?
            .parse::<u32>()
            .ok()
    };
    if let Some(overlay) = case
        .boots(Role::Bootstrap)
        .then(overlay)
        .flatten()
        .filter(|overlay| overlay.saturating_add(OVERLAY_BYTES) > mtu)
    {
        let message =
            format!("install-config's clusterNetworkMTU is {overlay}, too much for network `{name}` with MTU {mtu}");
        findings.fault(
            message,
            format!("Set it to {} or less, and make the Ignition files anew", mtu.saturating_sub(OVERLAY_BYTES)),
        );
    }
}
