//! What each machine needs: its ports, trunk, server group and server.

use super::rules::Group;
use super::{Frame, Graph};
use crate::config::inventory::{Machine, Pool, Role};
use crate::openstack::kind::{Key, Kind};
use crate::openstack::naming::{extra_port_prefix, step_of};
use crate::openstack::{World, floating_ip, ignition, port, reference, server, server_group, trunk};

pub fn add(
    graph: &mut Graph,
    frame: &Frame,
    infra_id: &str,
    machines: &[Machine],
    hosted: impl Fn() -> ignition::Spec,
    world: &World,
) {
    let cluster = frame.cluster;
    // Upstream makes both groups even when there is no worker.
    for pool in [&cluster.masters].into_iter().chain(cluster.workers.first()) {
        add_server_group(graph, infra_id, pool);
    }
    let bootstrap_port = Kind::Port.key(cluster.bootstrap.machine(infra_id, 0).port_name);
    for machine in machines {
        let (pool, step) = (&machine.pool, step_of(machine.pool.role));
        let primary = primary_port(frame, machine);
        let rules = primary.groups.first().map(|group| Kind::Rules.key(&group.name));
        let mut spec = server::Spec {
            key: Kind::Server.key(&machine.name),
            step,
            machine: machine.clone(),
            ports: vec![primary.key.clone()],
            group: None,
            needs: rules.into_iter().chain(frame.layout.routes.iter().cloned()).collect(),
            hosted: None,
        };
        if pool.role == Role::Bootstrap {
            frame.add_floating(graph, floating_ip::BOOTSTRAP, cluster.network.bootstrap_floating, &primary.key, step);
            let hosted = hosted();
            spec.needs.push(hosted.key.clone());
            (spec.hosted, graph.ignition) = (Some(hosted.clone()), Some(hosted));
        } else {
            spec.group = Some(add_server_group(graph, infra_id, pool));
            if cluster.network.kuryr.is_some() {
                let key = Kind::Trunk.key(format!("{infra_id}-{}-trunk-{}", pool.name, machine.index));
                spec.needs.push(key.clone());
                graph.trunks.push(trunk::Spec { key, step, port: primary.key.clone() });
            }
        }
        if pool.role == Role::Master {
            // Masters without that port are how a later run knows that bootstrap was retired.
            spec.needs.push(bootstrap_port.clone());
        }
        graph.ports.push(primary);
        for extra in extra_ports(machine, world) {
            spec.ports.push(extra.key.clone());
            graph.ports.push(extra);
        }
        graph.servers.push(spec);
    }
}

fn add_server_group(graph: &mut Graph, infra_id: &str, pool: &Pool) -> Key {
    let key = Kind::ServerGroup.key(format!("{infra_id}-{}", pool.name));
    if !graph.server_groups.iter().any(|group| group.key == key) {
        let policy = pool.server_group_policy.clone();
        graph.server_groups.push(server_group::Spec { key: key.clone(), step: step_of(pool.role), policy });
    }
    key
}

fn primary_port(frame: &Frame, machine: &Machine) -> port::Spec {
    let pool = &machine.pool;
    let (group, vips) = match pool.role {
        Role::Bootstrap => (Group::Master, [&frame.api, &None]),
        Role::Master => (Group::Master, [&frame.api, &frame.ingress]),
        Role::Worker => (Group::Worker, [&frame.ingress, &None]),
    };
    let addresses = pool.addresses.get(machine.index).map_or(&[][..], Vec::as_slice);
    port::Spec {
        groups: frame
            .group(group)
            .into_iter()
            .chain(pool.security_groups.iter().map(|name| Kind::SecurityGroup.key(name)))
            .collect(),
        pairs: vips.into_iter().flatten().cloned().collect(),
        ..frame.port(&machine.port_name, step_of(pool.role), addresses)
    }
}

fn extra_ports(machine: &Machine, world: &World) -> Vec<port::Spec> {
    let mut ports: Vec<port::Spec> = Vec::new();
    for extra in &machine.pool.networks {
        let network = Kind::Network.key(&extra.network);
        // If the network cannot be found, planning the port says so.
        let prefix = extra_port_prefix(
            machine,
            reference::candidates(world, &network).first().unwrap_or(&extra.network.as_str()),
        );
        let first = ports.iter().filter(|port| port.key.name.starts_with(&prefix)).count();
        ports.extend((first..first + extra.count).map(|index| port::Spec {
            key: Kind::Port.key(format!("{prefix}-{index}")),
            step: step_of(machine.pool.role),
            network: network.clone(),
            addresses: Vec::new(),
            groups: extra.security_groups.iter().map(|name| Kind::SecurityGroup.key(name)).collect(),
            groups_can_wait: false,
            pairs: Vec::new(),
            // Some policies forbid even naming the default.
            vnic_type: Some(extra.vnic_type.clone()).filter(|name| name != "normal"),
            port_security: extra.port_security,
        }));
    }
    ports
}
