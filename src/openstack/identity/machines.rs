//! Which machine each server, port, trunk and root volume is for, and which images are the cluster's.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{give, is_built};
use crate::base::step::Step;
use crate::config::inventory::{Cluster, Machine, Role};
use crate::openstack::kind::Kind;
use crate::openstack::naming::{Names, extra_port_prefix, step_of};
use crate::openstack::neutron::{age, looks_like_id};
use crate::openstack::port::Port;
use crate::openstack::server::{IGNITION_KEY, MACHINE_KEY, POOL_KEY, Server};
use crate::openstack::{World, ignition, image, reference, root_volume};

/// The servers on our ports and in our server groups that the listing by name did not have.
pub fn unlisted_servers(world: &World, cluster: Option<&Cluster>) -> BTreeSet<String> {
    let (owner, names) = (&world.owner, Names::new(world, cluster));
    let ports = world.ports.iter().filter(|port| !port.device_owner.starts_with("network:"));
    let is_machines = |port: &Port| names.machine(&port.common.name).is_some() && owner.owns(&port.common, true);
    let ports = ports.filter(|port| is_built(&port.common, owner) || is_machines(port));
    let groups =
        world.server_groups.iter().filter(|it| owner.suffix(&it.name).is_some_and(|it| names.pools.contains(it)));
    let listed: HashSet<&String> = world.servers.iter().map(|server| &server.id).collect();
    let ids = ports.map(|port| &port.device_id).chain(groups.flat_map(|group| &group.members));
    ids.filter(|id| looks_like_id(id) && !listed.contains(id)).cloned().collect()
}

/// Comes after [`super::restore_network`].
pub fn restore_machines(world: &mut World, cluster: Option<&Cluster>) {
    let (names, machines) = (Names::new(world, cluster), cluster.map(Cluster::machines).unwrap_or_default());
    for (id, name) in server_names(world, &names, &machines) {
        give(world, Kind::Server, &id, &name, names.step(&name));
    }
    for (id, name, step) in port_names(world, &names, &machines, cluster) {
        give(world, Kind::Port, &id, &name, Some(step));
    }
    restore_belongings(world, &names);
    restore_images(world, cluster);
}

fn nodes_network(world: &World, cluster: &Cluster) -> Option<String> {
    let settings = &cluster.network;
    if !settings.existing_subnets.is_empty() {
        return world.subnets_named(&settings.existing_subnets).next().map(|subnet| subnet.network_id.clone());
    }
    let named = world.networks.iter().filter(|network| network.common.name == settings.names.network);
    named.map(|network| &network.common.id).find(|id| world.ports.iter().any(|port| port.network_id == **id)).cloned()
}

/// The IDs and given names of the servers that are called otherwise.
fn server_names(world: &World, names: &Names, machines: &[Machine]) -> Vec<(String, String)> {
    let owner = &world.owner;
    let ports = world.ports.iter().filter(|port| !port.device_id.is_empty() && owner.owns(&port.common, true));
    let mut by_port: HashMap<&str, Vec<String>> = HashMap::new();
    for (port, machine) in ports.filter_map(|port| Some((port, names.machine(&port.common.name)?))) {
        by_port.entry(&port.device_id).or_default().push(machine);
    }
    let held = |server: &Server| by_port.get(server.id.as_str()).cloned().unwrap_or_default();
    let marked = |server: &Server| server.metadata.get(MACHINE_KEY).filter(|name| names.step(name).is_some()).cloned();
    let keeps_name = |server: &&Server| match (marked(server), held(server)) {
        (Some(name), _) => name == server.name,
        (None, held) if held.is_empty() => names.step(&server.name).is_some(),
        (None, held) => held.contains(&server.name),
    };
    let ours = world.servers.iter().filter(|server| server.is_ours(owner, false) && !server.is_gone());
    let (settled, doubtful): (Vec<&Server>, Vec<&Server>) = ours.partition(keeps_name);
    let mut taken: HashSet<String> = settled.iter().map(|server| server.name.clone()).collect();
    let wanted = |name: &String| machines.iter().any(|machine| machine.name == *name);

    let (mut found, mut unplaced) = (Vec::new(), Vec::new());
    for server in doubtful {
        let (own, held) = (&server.name, held(server));
        let name = match (marked(server), held.first()) {
            // A copy of a server has its metadata, but not its port.
            (Some(name), _) if taken.contains(&name) && !held.contains(&name) => continue,
            (Some(name), _) => name,
            // Both names are a machine's, so it may be the port that was renamed.
            (None, Some(name))
                if names.step(own).is_some()
                    && !taken.contains(own)
                    && (taken.contains(name) || (wanted(own) && !wanted(name))) =>
            {
                own.clone()
            }
            (None, Some(name)) => name.clone(),
            (None, None) => {
                unplaced.extend(server.metadata.get(POOL_KEY).map(|pool| (server, pool)));
                continue;
            }
        };
        taken.insert(name.clone());
        found.push((server.id.clone(), name));
    }
    // With its port renamed too, an older `upi`'s server can only be its pool's one missing machine.
    for (server, pool) in &unplaced {
        let mut vacant = machines.iter().filter(|it| it.pool.name == **pool && !taken.contains(&it.name));
        let alone = unplaced.iter().filter(|(_, other)| other == pool).count() == 1;
        if let (true, Some(machine), None) = (alone, vacant.next(), vacant.next()) {
            found.push((server.id.clone(), machine.name.clone()));
        }
    }
    found
}

/// The names and networks of a machine's further ports.
fn extra_ports<'a>(machine: &Machine, world: &'a World) -> Vec<(String, &'a str)> {
    let mut ports: Vec<(String, &str)> = Vec::new();
    for extra in &machine.pool.networks {
        let [id] = reference::candidates(world, &Kind::Network.key(&extra.network))[..] else { continue };
        let first = ports.iter().filter(|(_, other)| *other == id).count();
        let prefix = extra_port_prefix(machine, id);
        ports.extend((first..first + extra.count).map(|index| (format!("{prefix}-{index}"), id)));
    }
    ports
}

/// The IDs, given names and steps of the machines' ports that are called otherwise.
fn port_names(
    world: &World,
    names: &Names,
    machines: &[Machine],
    cluster: Option<&Cluster>,
) -> Vec<(String, String, Step)> {
    let (owner, nodes_network) = (&world.owner, cluster.and_then(|cluster| nodes_network(world, cluster)));
    let nodes_network = nodes_network.as_deref();
    let mut ours: Vec<&Port> = world.ports.iter().filter(|port| owner.owns(&port.common, true)).collect();
    ours.sort_by_cached_key(|port| age(&port.common));
    let mut on_device: HashMap<&str, Vec<&Port>> = HashMap::new();
    ours.iter().for_each(|&port| on_device.entry(&port.device_id).or_default().push(port));
    let loose = on_device.remove("").unwrap_or_default();
    let loose_names: HashSet<&String> = loose.iter().map(|port| &port.common.name).collect();
    let by_name: HashMap<&String, &Machine> = machines.iter().map(|machine| (&machine.name, machine)).collect();

    let mut found: Vec<(String, String, Step)> = Vec::new();
    let mut served = HashSet::new();
    for server in world.servers.iter().filter(|server| server.is_ours(owner, true)) {
        let Some(step) = names.step(&server.name) else { continue };
        served.insert(&server.name);
        let extras = by_name.get(&server.name).map(|machine| extra_ports(machine, world)).unwrap_or_default();
        let extras = extras.into_iter().map(|(name, network)| (name, Some(network)));
        let places: Vec<_> = [(names.part(&server.name, "port"), nodes_network)].into_iter().chain(extras).collect();
        let attached = on_device.get(server.id.as_str()).map_or(&[][..], Vec::as_slice);
        let is_placed = |port: &Port| places.iter().any(|(name, _)| *name == port.common.name);
        let mut strays: Vec<&Port> =
            attached.iter().copied().filter(|port| !is_placed(port) && is_built(&port.common, owner)).collect();
        for (name, network) in &places {
            let vacant = !loose_names.contains(name) && attached.iter().all(|port| port.common.name != *name);
            let fits = |port: &&Port| vacant && network.is_none_or(|id| port.network_id == id);
            if let Some(at) = strays.iter().position(fits) {
                found.push((strays.remove(at).common.id.clone(), name.clone(), step));
            }
        }
    }

    // Without a server, one port of a role is as good as another, but for an address that the inventory gives.
    let vips = cluster.map(|cluster| &cluster.network.names);
    let is_stray = |port: &&Port| {
        owner.marked(&port.common.description)
            && Some(port.network_id.as_str()) == nodes_network
            && vips.is_some_and(|vips| ![&vips.api_port, &vips.ingress_port].contains(&&port.common.name))
            && names.machine(&port.common.name).is_none()
    };
    let mut strays: Vec<&Port> = loose.iter().copied().filter(is_stray).collect();
    let present: HashSet<&String> = ours.iter().map(|port| &port.common.name).collect();
    for machine in machines.iter().filter(|it| !served.contains(&it.name) && !present.contains(&it.port_name)) {
        let role = match machine.pool.role {
            Role::Master => "master",
            Role::Worker => "worker",
            // That port would say that bootstrap is not retired.
            Role::Bootstrap => continue,
        };
        let group = world.groups.iter().find(|group| owner.suffix(&group.common.name) == Some(role));
        let fixed = machine.pool.addresses.get(machine.index).map_or(&[][..], Vec::as_slice);
        let fits = |port: &&Port| {
            group.is_some_and(|group| port.security_groups.contains(&group.common.id))
                && fixed.iter().all(|address| port.addresses().contains(address))
        };
        if let Some(at) = strays.iter().position(fits) {
            found.push((strays.remove(at).common.id.clone(), machine.port_name.clone(), step_of(machine.pool.role)));
        }
    }
    found
}

/// Trunks and root volumes. A root volume that was detached and renamed has become the user's.
fn restore_belongings(world: &mut World, names: &Names) {
    let (owner, mut found) = (&world.owner, Vec::new());
    let ports: HashMap<&String, &String> = world.ports.iter().map(|it| (&it.common.id, &it.common.name)).collect();
    for trunk in world.trunks.iter().filter(|trunk| owner.marked(&trunk.common.description)) {
        if let Some(machine) = ports.get(&trunk.port_id).and_then(|name| names.machine(name)) {
            let name = names.part(&machine, "trunk");
            if trunk.common.name != name {
                found.push((Kind::Trunk, trunk.common.id.clone(), name, names.step(&machine)));
            }
        }
    }
    for volume in world.stored.iter().filter(|volume| root_volume::server_name(volume, owner).is_none()) {
        let server = root_volume::made_for(volume, owner).and_then(|name| world.server(name));
        if let Some(server) = server.filter(|it| volume.servers().any(|id| id == it.id))
            && root_volume::of(server, world).is_none()
        {
            found.push((
                Kind::Volume,
                volume.id.clone(),
                root_volume::name_for(&server.name),
                names.step(&server.name),
            ));
        }
    }
    for (kind, id, name, step) in found {
        give(world, kind, &id, &name, step);
    }
}

fn restore_images(world: &mut World, cluster: Option<&Cluster>) {
    let owner = world.owner.clone();
    let (Some(infra_id), Some(tag)) = (&owner.infra_id, owner.tag()) else { return };
    let mut ours = world.servers.iter().filter(|server| server.is_ours(&owner, false));
    let in_shim = ours.find_map(|server| server.metadata.get(IGNITION_KEY));
    let config = ignition::image_name(infra_id);
    let uploaded = cluster.and_then(|cluster| cluster.image.as_ref()).map(|source| &source.name);
    let mut found = Vec::new();
    for image in world.images.iter().filter(|it| it.owner == owner.project_id && it.tags.contains(&tag)) {
        let given = image.property(image::NAME_KEY);
        if Some(&image.id) == in_shim || given.as_ref() == Some(&config) {
            found.push((Kind::Ignition, image.id.clone(), config.clone(), Step::Ignition));
        } else if let Some(name) = given.filter(|name| Some(name) == uploaded && image.is_uploaded_for(&owner))
            && world.images.iter().all(|other| other.name != name)
        {
            found.push((Kind::Image, image.id.clone(), name, Step::Image));
        }
    }
    for (kind, id, name, step) in found {
        give(world, kind, &id, &name, Some(step));
    }
}
