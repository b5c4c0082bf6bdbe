//! Edits that would give a running cluster another network than the one that it was installed on.

use crate::base::error::Problem;
use crate::base::step::Step;
use crate::config::inventory::{Balancer, Cluster, Platform};
use crate::openstack::kind::Kind;
use crate::openstack::plan::{Finding, Planner};
use crate::openstack::{World, reference};

/// Refuses those that `up` would carry out by halves, and reports what the inventory has dropped.
pub fn guard(cluster: &Cluster, world: &World, planner: &mut Planner) {
    let (owner, settings, names) = (&world.owner, &cluster.network, &cluster.network.names);
    let is_master = |id: &String| world.servers.iter().any(|server| server.id == *id && server.is_master(owner));
    let is_primary = |name: &str| owner.suffix(name).is_some_and(|suffix| suffix.starts_with("master-port-"));
    let ports = world.ports.iter().filter(|port| is_primary(&port.common.name) && is_master(&port.device_id));
    let ports = Vec::from_iter(ports);
    if ports.is_empty() {
        return;
    }
    let has_masters_on = |subnet_id: &str| ports.iter().any(|port| port.is_on(subnet_id));
    let mut refuse = |message: String| {
        let hint = "A cluster keeps the network that it was installed on: undo that edit, or install a new cluster";
        planner.refuse(Step::Network, Problem::new(message).hint(hint));
    };
    for name in &settings.existing_subnets {
        let ids = reference::candidates(world, &Kind::Subnet.key(name));
        if !ids.is_empty() && !ids.into_iter().any(has_masters_on) {
            refuse(format!("os_machines_subnet names the subnet `{name}`, but the masters are not on it"));
        }
    }
    let subnet = |name: &str| world.subnets.iter().find(|it| it.common.name == name && has_masters_on(&it.common.id));
    let is_own = settings.existing_subnets.is_empty();
    for (name, wanted, family) in
        [(&names.subnet, settings.ipv4.is_some(), "IPv4"), (&names.subnet6, settings.ipv6.is_some(), "IPv6")]
    {
        if is_own && !wanted && subnet(name).is_some_and(|it| owner.owns(&it.common, true)) {
            refuse(format!("the inventory has no {family}, but the masters are on the subnet `{name}`"));
        } else if is_own && wanted && world.subnets.iter().all(|it| it.common.name != *name) {
            refuse(format!("the inventory has the {family} subnet `{name}`, but the masters were made without it"));
        }
    }
    if settings.kuryr.is_some() && world.trunks.is_empty() {
        refuse("os_networking_type is Kuryr, but the masters were made without trunks".to_owned());
    }
    if world.record.has_no_platform && cluster.platform != Platform::None {
        refuse("os_platform is openstack, but the cluster was installed with the platform none".to_owned());
    }
    let vips = world.ports.iter().filter(|port| [&names.api_port, &names.ingress_port].contains(&&port.common.name));
    let vips = Vec::from_iter(vips.filter(|port| owner.owns(&port.common, true)));
    if settings.balancer.is_octavia() && !vips.is_empty() {
        refuse("os_load_balancer is Octavia, but the nodes were installed to serve the VIPs themselves".to_owned());
    }
    let balancers = Vec::from_iter(world.balancers.iter().filter(|balancer| balancer.purpose(owner).is_some()));
    if settings.balancer == Balancer::BuiltIn && !balancers.is_empty() {
        refuse("os_load_balancer is not Octavia, but the cluster was installed behind Octavia's balancers".to_owned());
    }

    let mut report = |name: &str, message: &str| planner.note(Step::Network, Finding::Drift, name, message);
    let mode = subnet(&names.subnet6).filter(|_| is_own).and_then(|it| it.ipv6_address_mode.as_ref());
    if let Some((mode, _)) = mode.zip(settings.ipv6.as_ref()).filter(|(mode, wanted)| **mode != wanted.address_mode) {
        report(&names.subnet6, &format!("has {mode}, not os_subnet6_address_mode; Neutron cannot change that"));
    }
    for router in world.routers.iter().filter(|router| !settings.router && owner.owns(&router.common, true)) {
        report(&router.common.name, "is no longer in the inventory; delete it, or put os_external_network back");
    }
    let holders = vips.iter().map(|port| &port.common).chain(balancers.iter().map(|balancer| &balancer.common));
    for holder in holders.filter(|_| settings.balancer == Balancer::UserManaged) {
        report(&holder.name, "is not used with os_load_balancer: UserManaged; delete it once yours serves");
    }
}
