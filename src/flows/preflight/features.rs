//! The services and Neutron extensions that the inventory needs.

use super::Findings;
use crate::base::error::Result;
use crate::clients::cloud::Service;
use crate::config::inventory::{Balancer, IgnitionHost};
use crate::flows::Run;

const ASK: &str = "Ask the cloud's operator to enable it";

pub async fn check(run: &Run, findings: &mut Findings) -> Result<()> {
    let (cloud, cluster, network) = (&run.handle.cloud, &run.cluster, &run.cluster.network);
    let (kuryr, pools) = (network.kuryr.is_some(), || cluster.pools().filter(|pool| pool.count > 0));
    let without_kuryr = "Use OVNKubernetes in place of Kuryr";
    let services = [
        (Service::Network, true, "the network", "Check region_name in clouds.yaml"),
        (Service::Compute, true, "the servers", "Check region_name in clouds.yaml"),
        (Service::Image, true, "the RHCOS image", "Check region_name in clouds.yaml"),
        (
            Service::Volume,
            pools().any(|pool| pool.root_volume.is_some()),
            "root volumes",
            "Use flavors that have a disk",
        ),
        (
            Service::ObjectStore,
            cluster.ignition.host == IgnitionHost::Swift,
            "os_ignition_host: swift",
            "Use glance, or os_ignition_url",
        ),
        (Service::LoadBalancer, kuryr, "Kuryr", without_kuryr),
        (Service::LoadBalancer, network.balancer.is_octavia(), "os_load_balancer: Octavia", "Choose another balancer"),
    ];
    for (service, _, purpose, hint) in
        services.into_iter().filter(|(service, needed, ..)| *needed && !cloud.has(*service))
    {
        findings.fault(format!("the cloud has no {}, which is needed for {purpose}", service.name()), hint);
    }
    if !cloud.has(Service::Network) {
        return Ok(());
    }

    let extras = || pools().flat_map(|pool| &pool.networks);
    let floating =
        [network.api.floating, network.ingress.floating, network.bootstrap_floating].iter().any(Option::is_some);
    let extensions = [
        ("security-group", true, "the security groups", ASK),
        ("standard-attr-tag", true, "the tags that teardown goes by", ASK),
        ("standard-attr-description", true, "the marks that teardown goes by", ASK),
        (
            "allowed-address-pairs",
            network.balancer == Balancer::BuiltIn,
            "the VIPs",
            "Set `os_load_balancer: UserManaged`, with a balancer of your own",
        ),
        (
            "router",
            network.router || floating,
            "a router and floating IPs",
            "Use a provider network, with os_machines_subnet and no floating IP",
        ),
        ("trunk", kuryr, "Kuryr", without_kuryr),
        ("subnet_allocation", kuryr, "Kuryr's subnet pool", without_kuryr),
        (
            "net-mtu-writable",
            network.mtu.is_some() && network.existing_subnets.is_empty(),
            "os_network_mtu",
            "Remove that key",
        ),
        ("binding", extras().any(|extra| extra.vnic_type != "normal"), "an extra network's `type`", ASK),
        (
            "port-security",
            extras().any(|extra| extra.port_security.is_some()),
            "port_security_enabled",
            "Remove that key",
        ),
    ];
    for (alias, _, purpose, hint) in extensions.into_iter().filter(|(_, needed, ..)| *needed) {
        if !cloud.has_extension(alias).await? {
            findings.fault(format!("Neutron lacks the extension `{alias}`, which is needed for {purpose}"), hint);
        }
    }
    Ok(())
}
