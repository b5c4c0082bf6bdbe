//! Each role's and pool's settings, from its machines.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::{Member, Pools, Recovered, reference_to, unless_empty};
use crate::clients::kubernetes::Node;
use crate::config::inventory::RECOMMENDED_DISK_GIB;
use crate::openstack::kind::Kind;
use crate::openstack::owner::CLUSTER_KEY;
use crate::openstack::port::Port;
use crate::openstack::server::{self, Server};
use crate::openstack::{World, root_volume};

/// Where Nova and Cinder put what names no zone, on a cloud that has only one.
const USUAL_ZONE: &str = "nova";
const USUAL_POLICY: &str = "soft-anti-affinity";

struct Pool<'a> {
    name: &'a str,
    members: &'a BTreeMap<usize, Member<'a>>,
    /// Where the machines differ, it is the nearest to what was last asked for.
    newest: Option<&'a Server>,
    world: &'a World,
}

pub fn recover(pools: &Pools, nodes: Option<&[Node]>, world: &World, found: &mut Recovered) {
    let none = BTreeMap::new();
    let pool = |name| {
        let members = pools.get(name).unwrap_or(&none);
        let newest = members.values().filter_map(|member| member.server).max_by_key(|server| &server.created);
        Pool { name, members, newest, world }
    };
    let (masters, workers) = (pool("master"), pool("worker"));
    let image = workers.image().or(masters.image());
    found.set("os_image_rhcos", image.as_deref().unwrap_or("rhcos"));
    if image.as_ref().is_none_or(|image| world.images.iter().all(|it| it.name != *image && it.id != *image)) {
        found.unknown.push("os_image_rhcos, since the servers' image is gone or cannot be seen".into());
    }
    found.set("os_cp_nodes_number", masters.members.keys().max().map(|last| last.saturating_add(1)));
    found.set("os_compute_nodes_number", workers.members.len());
    found.set("os_flavor_master", masters.flavor());
    found.set("os_flavor_worker", workers.flavor().or(masters.flavor()));
    for (key, pool) in [("os_control_plane", &masters), ("os_compute", &workers)] {
        let settings = pool.settings(image.as_deref(), nodes, found);
        found.set(key, unless_empty(settings));
    }
    let mut named = Vec::new();
    for pool in pools.keys().filter(|name| !["master", "worker"].contains(&name.as_str())).map(|name| pool(name)) {
        let role = world.record.nova_pools.contains(pool.name).then_some("nova-compute");
        if role.is_some() {
            found.unknown.push(format!("the `nova` block, without which `up` refuses the pool {}", pool.name));
        }
        let head = json!({"name": pool.name, "count": pool.members.len(), "role": role, "flavor": pool.flavor()});
        named.push(
            without_nulls(head).into_iter().chain(pool.settings(image.as_deref(), nodes, found)).collect::<Value>(),
        );
    }
    found.set("os_compute_pools", unless_empty(named));
    if nodes.is_none() {
        let marks =
            "the pools' labels and taints, which `up` would then take off their Nodes; --kubeconfig recovers them";
        found.unknown.push(marks.into());
    }
}

fn without_nulls(value: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = value else { return Map::new() };
    fields.retain(|_, value| !value.is_null());
    fields
}

/// The shortest list that gives each index its value, when machine n takes entry n and the list repeats.
fn cycle<'a>(values: &[(usize, &'a str)]) -> Vec<&'a str> {
    let (Some((_, first)), Some((last, _))) = (values.first(), values.last()) else { return Vec::new() };
    let of_length = |length: usize| -> Vec<&str> {
        let entry = |at: usize| values.iter().find(|(index, _)| index % length == at).map_or(*first, |(_, it)| *it);
        (0..length).map(entry).collect()
    };
    let fits = |list: &Vec<&str>| values.iter().all(|(index, value)| list[index % list.len()] == *value);
    (1..=last.saturating_add(1)).map(of_length).find(fits).unwrap_or_default()
}

impl<'a> Pool<'a> {
    fn servers(&self) -> impl Iterator<Item = (usize, &'a Server)> {
        self.members.iter().filter_map(|(index, member)| Some((*index, member.server?)))
    }

    fn flavor(&self) -> Option<String> {
        Some(reference_to(self.world, Kind::Flavor, self.newest?.flavor_id.as_ref()?))
    }

    fn image(&self) -> Option<String> {
        Some(reference_to(self.world, Kind::Image, server::image_of(self.newest?, self.world)?))
    }

    /// `image` is the cluster's.
    fn settings(&self, image: Option<&str>, nodes: Option<&[Node]>, found: &mut Recovered) -> Map<String, Value> {
        let (world, owner) = (self.world, &self.world.owner);
        let last = self.members.keys().max().copied().filter(|_| self.name != "master").unwrap_or_default();
        let skip = Vec::from_iter((0..last).filter(|index| !self.members.contains_key(index)));
        let zones = self.servers().map(|(index, server)| (index, server.zone.as_str()));
        let zones = cycle(&Vec::from_iter(zones.filter(|(_, zone)| !zone.is_empty())));
        let group = world.server_groups.iter().find(|group| owner.suffix(&group.name) == Some(self.name));
        let ports = || self.members.values().filter_map(|member| member.port);
        let own_groups = ports().next().into_iter().flat_map(|port| self.groups_of(port));
        let groups = own_groups.filter(|id| ports().all(|port| port.security_groups.contains(id)));
        let groups = groups.map(|id| reference_to(world, Kind::SecurityGroup, id));
        let is_users = |key: &str| key != CLUSTER_KEY && key.split(['-', '_', ':', '.']).next() != Some("upi");
        let metadata = self.newest.into_iter().flat_map(|server| &server.metadata);
        let metadata = metadata
            .filter(|(key, value)| is_users(key) && self.servers().all(|(_, it)| it.metadata.get(*key) == Some(value)));
        let node = nodes.into_iter().flatten().find(|node| self.newest.is_some_and(|it| it.name == node.machine()));
        let (labels, taints) = node.map(Node::recorded_marks).unwrap_or_default();
        without_nulls(json!({
            "image": self.image().filter(|own| Some(own.as_str()) != image),
            "skip": unless_empty(skip),
            "zones": unless_empty(&zones).filter(|_| zones != [USUAL_ZONE]),
            "root_volume": self.root_volume(found),
            "server_group_policy": group.and_then(|it| it.policies.first()).filter(|policy| *policy != USUAL_POLICY),
            "security_groups": unless_empty(Vec::from_iter(groups)),
            "key_pair": self.newest.and_then(|server| server.key_name.as_ref()),
            "config_drive": self.newest.is_some_and(|server| server.config_drive == "True").then_some(true),
            "metadata": unless_empty(BTreeMap::from_iter(metadata)),
            "addresses": unless_empty(self.addresses()),
            "networks": unless_empty(self.networks()),
            "labels": unless_empty(labels),
            "taints": unless_empty(taints),
        }))
    }

    /// Those that are not the cluster's own.
    fn groups_of(&self, port: &'a Port) -> impl Iterator<Item = &'a String> {
        let world = self.world;
        let is_ours =
            |id: &String| world.groups.iter().any(|it| it.common.id == *id && world.owner.owns(&it.common, true));
        port.security_groups.iter().filter(move |id| !is_ours(id))
    }

    fn root_volume(&self, found: &mut Recovered) -> Option<Map<String, Value>> {
        let newest = self.newest.filter(|server| server.image_id.is_none())?;
        let size = root_volume::of(newest, self.world).map(|volume| volume.size);
        if size.is_none() {
            found.unknown.push(format!("the size, type and image of the root volumes of the pool {}", self.name));
        }
        let volumes = || self.servers().filter_map(|(index, it)| Some((index, root_volume::of(it, self.world)?)));
        let types = cycle(&Vec::from_iter(volumes().filter_map(|(at, it)| Some((at, it.volume_type.as_deref()?)))));
        let zones =
            cycle(&Vec::from_iter(volumes().filter_map(|(at, it)| Some((at, it.availability_zone.as_deref()?)))));
        Some(without_nulls(json!({
            "size": size.unwrap_or(RECOMMENDED_DISK_GIB),
            "types": unless_empty(types),
            "zones": unless_empty(&zones).filter(|_| zones != [USUAL_ZONE]),
        })))
    }

    /// An address outside every allocation pool can only have been asked for.
    fn addresses(&self) -> Vec<Vec<String>> {
        let asked = |port: &Port| -> Vec<String> {
            let subnet = |id: &String| self.world.subnets.iter().find(|subnet| subnet.common.id == *id);
            let fixed = port
                .fixed_ips
                .iter()
                .filter(|ip| subnet(&ip.subnet_id).is_some_and(|subnet| subnet.pool_with(ip.ip_address).is_none()));
            fixed.map(|ip| ip.ip_address.to_string()).collect()
        };
        let each = (0..).map_while(|index| self.members.get(&index)?.port).map(asked);
        each.take_while(|addresses| !addresses.is_empty()).collect()
    }

    fn networks(&self) -> Vec<Map<String, Value>> {
        let Some(server) = self.newest else { return Vec::new() };
        let is_extra =
            |port: &&Port| port.device_id == server.id && port.common.name.starts_with(&format!("{}-", server.name));
        let mut ports: Vec<&Port> = self.world.ports.iter().filter(is_extra).collect();
        ports.sort_by_key(|port| (&port.network_id, port.common.name.len(), &port.common.name));
        let groups = |port: &'a Port| BTreeSet::from_iter(self.groups_of(port));
        let alike = |a: &&'a Port, b: &&'a Port| {
            (&a.network_id, &a.vnic_type, a.port_security_enabled, groups(a))
                == (&b.network_id, &b.vnic_type, b.port_security_enabled, groups(b))
        };
        let entry = |ports: &[&'a Port]| {
            let port = ports[0];
            let groups = groups(port).into_iter().map(|id| reference_to(self.world, Kind::SecurityGroup, id));
            without_nulls(json!({
                "id": reference_to(self.world, Kind::Network, &port.network_id),
                "count": ports.len(),
                "type": port.vnic_type,
                "port_security_enabled": port.port_security_enabled.filter(|enabled| !enabled),
                "security_groups": unless_empty(Vec::from_iter(groups)),
            }))
        };
        ports.chunk_by(alike).map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::cycle;

    #[test]
    fn the_shortest_list_that_fits_every_index_is_found() {
        assert_eq!(cycle(&[(0, "a"), (1, "b"), (2, "a"), (5, "b")]), ["a", "b"]);
        assert_eq!(cycle(&[(0, "a"), (1, "a"), (2, "b")]), ["a", "a", "b"]);
        assert_eq!(cycle(&[(3, "a")]), ["a"]);
        assert_eq!(cycle(&[]), [""; 0]);
    }
}
