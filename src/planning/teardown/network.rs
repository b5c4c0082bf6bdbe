//! Removes the network with everything of ours on it, and last the security groups.

use serde_json::json;

use super::{RemovalPlanner, holders, machines};
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::openstack::credential;
use crate::openstack::kind::{Key, Kind, Known};
use crate::openstack::load_balancer::LoadBalancer;
use crate::openstack::plan::{Draft, Finding};
use crate::openstack::port::Port;
use crate::openstack::record::Phase;
use crate::openstack::trunk::Trunk;
use crate::openstack::{Op, port, router};

const STEP: Step = Step::Network;
/// OVN's provider sends its health checks from such a port, which goes with the subnet's last monitor.
const MONITOR_OWNER: &str = "ovn-lb-hm:distributed";

pub fn plan(work: &mut RemovalPlanner, complete: bool) {
    plan_own_balancers(work);
    plan_trunks(work);
    plan_ports(work);
    plan_routers(work);
    plan_networks(work);
    plan_groups(work, complete);
}

/// No part of the network is taken from under a server that stays, even where Neutron would allow it.
fn add(work: &mut RemovalPlanner, draft: Draft) {
    let RemovalPlanner { owned, planner, .. } = work;
    let staying = owned.servers().filter(|server| !planner.asked_for(owned.step_of(&server.name)));
    let staying: Vec<Key> = staying.map(|server| Kind::Server.key(&server.id)).collect();
    planner.add(draft.needs(staying));
}

/// Their listeners, pools and members go with them, and a floating IP is unbound with its port.
fn plan_own_balancers(work: &mut RemovalPlanner) {
    let world = work.owned.world;
    for balancer in world.balancers.iter().filter(|balancer| balancer.purpose(&world.owner).is_some()) {
        let draft = work.delete(STEP, Kind::LoadBalancer, &balancer.common.name, &balancer.common.id);
        add(work, draft);
    }
}

fn balancer_keys(work: &RemovalPlanner) -> Vec<Key> {
    work.owned.balancers().iter().map(|balancer| Kind::LoadBalancer.key(&balancer.common.id)).collect()
}

fn is_borrowed(work: &RemovalPlanner, port: &Port) -> bool {
    work.owned.owner().borrowed_port_tag().is_some_and(|tag| port.common.tags.contains(&tag))
}

/// The VIP ports, and any other of ours that no machine took with it.
fn plan_ports(work: &mut RemovalPlanner) {
    let world = work.owned.world;
    for ip in world.floating_ips.iter().filter(|ip| ip.purpose(&world.owner).is_some()) {
        if work.owned.owns_floating(ip, &[]) && !work.doomed.contains(&Kind::FloatingIp.key(&ip.common.id)) {
            let draft = work.delete(STEP, Kind::FloatingIp, &ip.address.to_string(), &ip.common.id);
            add(work, draft);
        }
    }
    let groups: Vec<String> = work.owned.among(&world.groups).iter().map(|group| group.common.id.clone()).collect();
    let balancers = balancer_keys(work);
    for port in &world.ports {
        let (id, key) = (&port.common.id, Kind::Port.key(&port.common.id));
        let bound = world.floating_ips.iter().filter(|ip| ip.port_id.as_ref() == Some(id));
        let addresses: Vec<Key> = bound.clone().map(|ip| Kind::FloatingIp.key(&ip.common.id)).collect();
        if is_borrowed(work, port) {
            for ip in bound.filter(|ip| ip.purpose(&world.owner).is_none()) {
                machines::unbind(work, STEP, ip);
            }
            let op = Op::with(&(id.clone(), groups.clone()), port::give_back);
            let draft = Draft::new(STEP, Verb::Update, &Kind::Port.key(port.common.label()), op);
            add(work, draft.detail("take this cluster's groups off it").needs(addresses).provides([key]));
        } else if is_loose(work, port) {
            let trunks = world.trunks.iter().filter(|trunk| carries(trunk, port));
            let trunks = trunks.map(|trunk| Kind::Trunk.key(&trunk.common.id));
            let mut draft = work.delete(STEP, Kind::Port, &port.common.name, id).after(addresses).needs(trunks);
            // Any other may be that of a MachineSet's server which is still being built.
            if !["-api-port", "-ingress-port"].iter().any(|suffix| port.common.name.ends_with(suffix)) {
                let servers = work.owned.servers().map(|server| Kind::Server.key(&server.id));
                draft = draft.needs(balancers.clone()).after(servers);
            }
            add(work, draft);
        }
    }
}

/// A port of ours that no machine takes with it.
fn is_loose(work: &RemovalPlanner, port: &Port) -> bool {
    (work.owned.owns(port) || work.owned.is_stranded_egress(port))
        && !is_borrowed(work, port)
        && !port.device_owner.starts_with("network:")
        && work.owned.machine(port).is_none()
        && !work.doomed.contains(&Kind::Port.key(&port.common.id))
}

fn carries(trunk: &Trunk, port: &Port) -> bool {
    trunk.port_id == port.common.id || trunk.sub_ports.iter().any(|subport| subport.port_id == port.common.id)
}

/// A trunk cannot outlive its parent, whoever made it. Its subports can, and nothing shows them to be ours.
fn plan_trunks(work: &mut RemovalPlanner) {
    let world = work.owned.world;
    for trunk in &world.trunks {
        if world.ports.iter().any(|port| port.common.id == trunk.port_id && is_loose(work, port)) {
            let draft = work.delete(STEP, Kind::Trunk, &trunk.common.name, &trunk.common.id);
            add(work, draft);
        }
    }
}

/// Whether the port goes by this plan, or by itself: with its server, its balancer or its network.
fn goes(work: &RemovalPlanner, port: &Port) -> bool {
    let owned = &work.owned;
    let neutrons_own = port.device_owner.starts_with("network:") && !port.is_router_interface();
    // Beside its VIP's port, a balancer has one for each amphora, in Octavia's own project.
    let amphoras = ["octavia-lb-vrrp-", "octavia-lb-member-"].iter().any(|start| port.common.name.starts_with(start));
    let serves = |balancer: &&LoadBalancer| {
        balancer.vip_port_id == port.common.id || (amphoras && balancer.vip_network_id == port.network_id)
    };
    neutrons_own
        || port.device_owner == MONITOR_OWNER
        || work.doomed.contains(&Kind::Port.key(&port.common.id))
        || owned.server(&port.device_id).is_some()
        || owned.balancers().iter().any(serves)
}

/// What must be gone before any of `ports` is.
fn prerequisites<'p>(work: &RemovalPlanner, ports: impl Iterator<Item = &'p Port>) -> Vec<Key> {
    let keys = ports.flat_map(|port| [Kind::Port.key(&port.common.id), Kind::Server.key(&port.device_id)]);
    keys.chain(balancer_keys(work)).collect()
}

/// What must be gone before a router's interface can go, and what others have behind it that needs the router.
fn behind(work: &RemovalPlanner, interface: &Port) -> (Vec<Key>, Vec<String>) {
    let world = work.owned.world;
    let (mut needs, mut holders) = (balancer_keys(work), Vec::new());
    for port in world.ports.iter().filter(|port| interface.fixed_ips.iter().any(|ip| port.is_on(&ip.subnet_id))) {
        let held_before = holders.len();
        for ip in world.floating_ips.iter().filter(|ip| ip.port_id.as_ref() == Some(&port.common.id)) {
            let address = Kind::FloatingIp.key(&ip.common.id);
            if work.planner.provided(&address) {
                needs.push(address);
            } else if goes(work, port) {
                needs.extend(prerequisites(work, [port].into_iter()));
            } else {
                holders.push(format!("floating IP {} on {}", ip.address, holders::port(world, port)));
            }
        }
        // Neutron would let the interface go, and so cut the port's user off.
        let in_use = !port.device_id.is_empty() && !port.is_router_interface();
        if in_use && holders.len() == held_before && !goes(work, port) {
            holders.push(holders::port(world, port));
        }
    }
    (needs, holders)
}

fn plan_routers(work: &mut RemovalPlanner) {
    let world = work.owned.world;
    let routers = work.owned.among(&world.routers);
    let interfaces = world.ports.iter().filter(|port| work.owned.owns_interface(port));
    let interfaces: Vec<_> = interfaces.map(|interface| (interface, behind(work, interface))).collect();
    let stays =
        |id: &String| interfaces.iter().any(|(port, (_, holders))| port.device_id == *id && !holders.is_empty());
    for router in routers.iter().filter(|router| !router.routes.is_empty() && !stays(&router.common.id)) {
        // A route through an interface holds that interface.
        let key = Kind::Router.key(&router.common.id);
        work.planner.found(&key, Known::id(&router.common.id));
        let op = Op::Update(key, json!({"routes": []}));
        let draft = Draft::new(STEP, Verb::Update, &Kind::Router.key(router.common.label()), op);
        add(work, draft.detail("clear its routes").provides([Kind::RouterInterface.key(&router.common.id)]));
    }
    for (interface, (needs, holders)) in interfaces {
        let subnet = world.subnets.iter().find(|subnet| interface.is_on(&subnet.common.id));
        let name = subnet.map_or(interface.common.id.as_str(), |subnet| subnet.common.label());
        if !holders.is_empty() {
            work.hold(STEP, format!("the router's interface on `{name}`"), &holders);
            continue;
        }
        // One at a time for each router, as when they were added.
        let (turn, port) = (Kind::RouterInterface.key(&interface.device_id), Kind::Port.key(&interface.common.id));
        work.doomed.insert(port.clone());
        let op = Op::with(interface, router::remove_interface);
        let draft = Draft::new(STEP, Verb::Delete, &Kind::RouterInterface.key(name), op).removes(&interface.common.id);
        add(work, draft.needs(needs).after([turn.clone()]).provides([turn, port]));
    }
    for router in routers {
        let id = &router.common.id;
        if world.ports.iter().filter(|port| port.device_id == *id).all(|port| goes(work, port)) {
            let draft = work.delete(STEP, Kind::Router, &router.common.name, id);
            add(work, draft.needs([Kind::RouterInterface.key(id)]));
        }
    }
}

fn plan_networks(work: &mut RemovalPlanner) {
    let world = work.owned.world;
    let networks = work.owned.among(&world.networks);
    let remove =
        |work: &mut RemovalPlanner, kind: Kind, name: &str, id: &str, ports: Vec<&Port>, mut holders: Vec<String>| {
            let staying: Vec<&&Port> = ports.iter().filter(|port| !goes(work, port)).collect();
            // An interface of ours that is held has been reported with its own holder.
            holders.extend(
                staying.iter().filter(|port| !work.owned.owns_interface(port)).map(|port| holders::port(world, port)),
            );
            if !holders.is_empty() {
                work.hold(STEP, format!("{} `{name}`", kind.noun()), &holders);
            } else if staying.is_empty() {
                // One that the provider has leaked would hold the subnet for good.
                for port in ports.iter().filter(|port| port.device_owner == MONITOR_OWNER) {
                    let draft =
                        work.delete(STEP, Kind::Port, &port.common.name, &port.common.id).needs(balancer_keys(work));
                    add(work, draft);
                }
                let needs = prerequisites(work, ports.into_iter());
                let draft = work.delete(STEP, kind, name, id);
                add(work, draft.needs(needs));
            }
        };
    for network in &networks {
        let id = &network.common.id;
        // Deleting a network takes its subnets along, whosever they are.
        let others = world.subnets.iter().filter(|subnet| subnet.network_id == *id && !work.owned.owns(*subnet));
        let holders = others.map(|subnet| holders::resource("subnet", &subnet.common)).collect();
        remove(
            work,
            Kind::Network,
            &network.common.name,
            id,
            world.ports.iter().filter(|port| port.network_id == *id).collect(),
            holders,
        );
    }
    for subnet in work.owned.among(&world.subnets) {
        let id = &subnet.common.id;
        if !networks.iter().any(|network| network.common.id == subnet.network_id) {
            remove(
                work,
                Kind::Subnet,
                &subnet.common.name,
                id,
                world.ports.iter().filter(|port| port.is_on(id)).collect(),
                Vec::new(),
            );
        }
    }
    let users: Vec<Key> =
        work.doomed.iter().filter(|key| matches!(key.kind, Kind::Network | Kind::Subnet)).cloned().collect();
    for pool in work.owned.among(&world.subnet_pools) {
        let draft = work.delete(STEP, Kind::SubnetPool, &pool.common.name, &pool.common.id);
        add(work, draft.needs(users.clone()));
    }
}

fn plan_groups(work: &mut RemovalPlanner, complete: bool) {
    let (world, step) = (work.owned.world, Step::SecurityGroups);
    let master = world.master_group().map(|group| &group.common.id);
    let mut groups: Vec<_> =
        world.groups.iter().filter(|group| work.owned.owns(*group) || work.owned.is_service_group(group)).collect();
    groups.sort_by_key(|group| Some(&group.common.id) == master);
    for group in groups {
        let id = &group.common.id;
        let users: Vec<&Port> = world.ports.iter().filter(|port| port.security_groups.contains(id)).collect();
        let holders: Vec<String> = users
            .iter()
            .filter(|port| !goes(work, port) && !is_borrowed(work, port))
            .map(|port| holders::port(world, port))
            .collect();
        if !holders.is_empty() {
            work.hold(step, format!("security group `{}`", group.common.label()), &holders);
            continue;
        }
        let needs = users.iter().flat_map(|port| [Kind::Port.key(&port.common.id), Kind::Server.key(&port.device_id)]);
        if Some(id) == master {
            plan_credentials(work, complete);
        }
        // The master group holds the record, by which `list` and `reap` find whatever else remains.
        let last: Vec<Key> =
            if Some(id) == master { work.doomed.iter().cloned().collect() } else { balancer_keys(work) };
        if Some(id) != master || (complete && work.held.is_empty()) {
            let draft = work.delete(step, Kind::SecurityGroup, &group.common.name, id);
            work.planner.add(draft.needs(needs).after(last).after([Kind::Record.key(id)]));
        }
    }
    if master.is_none() {
        plan_credentials(work, complete);
    }
}

/// The cluster needs its own for as long as anything of it runs, and only the record names it.
fn plan_credentials(work: &mut RemovalPlanner, complete: bool) {
    let (world, step) = (work.owned.world, Step::SecurityGroups);
    if !(work.removal.is_whole() && complete && work.held.is_empty()) {
        return;
    }
    let all_else: Vec<Key> = work.doomed.iter().cloned().collect();
    for own in &world.cluster_credentials {
        let draft = work.deletion(step, Kind::Credential, &own.name, &own.id, credential::deletion(&own.id));
        work.planner.add(draft.after(all_else.clone()));
    }
    // Once the removal has begun, it may be this very one that deleted them.
    if world.record.phase != Phase::Destroying {
        for name in credential::out_of_reach(&world.record.credentials, &world.cluster_credentials) {
            work.planner.note(step, Finding::Remark, &name, credential::OUT_OF_REACH);
        }
    }
}
