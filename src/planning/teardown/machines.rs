//! Removes servers with what belongs to them, and the bootstrap config with its token.

use std::collections::HashMap;

use serde_json::json;

use super::{RemovalPlanner, holders};
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::clients::kubernetes::some_of;
use crate::openstack::kind::{Key, Kind, Known};
use crate::openstack::load_balancer::members;
use crate::openstack::plan::{Draft, Finding};
use crate::openstack::port::Port;
use crate::openstack::token;
use crate::openstack::{Op, floating_ip, ignition, root_volume};

pub fn plan(work: &mut RemovalPlanner, has_plain_token: bool) {
    let world = work.owned.world;
    let before_server = plan_server_belongings(work);
    let members = plan_members(work);
    if work.removal.only.is_none() {
        plan_ignition(work, has_plain_token);
    }
    // A token that nothing else leads to can be read only from its server's user data.
    let is_traced = has_plain_token || !world.credentials.is_empty() || world.images.iter().any(ignition::is_copied);
    for server in work.owned.servers().filter(|server| work.wants_machine(&server.name)).collect::<Vec<_>>() {
        let step = work.owned.step_of(&server.name);
        let draft = work
            .delete(step, Kind::Server, &server.name, &server.id)
            .after(members.get(&step).cloned().unwrap_or_default());
        work.planner.add(
            draft
                .destructive(server.has_run())
                .after((!is_traced).then(|| Kind::Token.key(&server.name)))
                .needs(before_server.get(server.id.as_str()).cloned().unwrap_or_default()),
        );
    }
    plan_ports(work);
    for volume in &world.stored {
        if let Some(name) = root_volume::server_name(volume, &world.owner).filter(|name| work.wants_machine(name)) {
            // Consent to a machine's removal does not cover the disk of an earlier one.
            if work.removal.only.is_some() && root_volume::is_kept(volume) {
                continue;
            }
            let (step, strangers) = (work.owned.step_of(name), holders::of_volume(&work.owned, volume));
            if !strangers.is_empty() {
                work.hold(step, format!("volume `{}`", volume.name), &strangers);
                continue;
            }
            let servers = work.owned.servers().filter(|server| server.name == name);
            let servers: Vec<Key> = servers.map(|server| Kind::Server.key(&server.id)).collect();
            let draft = work.deletion(step, Kind::Volume, &volume.name, &volume.id, volume.removal());
            // Without its server, a node's disk may be all that is left of it.
            work.planner.add(draft.destructive(servers.is_empty() && step != Step::Bootstrap).needs(servers));
        }
    }
}

/// Takes the machines out of the balancers that stay, so that no connection is sent to a server that is going.
fn plan_members(work: &mut RemovalPlanner) -> HashMap<Step, Vec<Key>> {
    let mut planned: HashMap<Step, Vec<Key>> = HashMap::new();
    let steps = [Step::Bootstrap, Step::ControlPlane, Step::ComputeNodes].into_iter();
    for step in steps.filter(|step| work.removal.steps.contains(step) && !work.removal.steps.contains(&Step::Network)) {
        let goes = |name: &str, its: Step, _| its == step && work.wants_machine(name);
        for selection in members::select(work.owned.world, work.owned.names(), goes) {
            // Octavia takes one change to a balancer at a time.
            let (turn, id) = (Kind::Members.key(selection.balancer_id()), format!("{} {step}", selection.name));
            let (name, detail) = (selection.name.clone(), some_of(&selection.machines));
            let draft = work.deletion(step, Kind::Members, &name, &id, selection.removal());
            work.planner.add(draft.detail(detail).after([turn.clone()]).provides([turn]));
            planned.entry(step).or_default().push(Kind::Members.key(id));
        }
    }
    planned
}

/// Egress ports and server groups, which go first because only their servers identify them.
fn plan_server_belongings<'a>(work: &mut RemovalPlanner<'a>) -> HashMap<&'a str, Vec<Key>> {
    let world = work.owned.world;
    let mut before_server: HashMap<&str, Vec<Key>> = HashMap::new();
    for port in &world.ports {
        if let Some(server) = work.owned.egress_server(port).filter(|server| work.wants_machine(&server.name)) {
            let draft = work.delete(work.owned.step_of(&server.name), Kind::Port, &port.common.name, &port.common.id);
            work.planner.add(draft.detail("an egress IP's"));
            before_server.entry(&server.id).or_default().push(Kind::Port.key(&port.common.id));
        }
    }
    for group in world.server_groups.iter().filter(|_| work.removal.only.is_none()) {
        if let Some(step) = work.owned.server_group_step(group) {
            let draft = work.delete(step, Kind::ServerGroup, &group.name, &group.id);
            work.planner.add(draft);
        } else if work.owned.may_be_machine_sets(group) {
            if group.members.is_empty() {
                let message =
                    format!("server group ({}) is kept, since no member shows it to be the cluster's", group.id);
                work.planner.note(Step::ComputeNodes, Finding::Kept, &group.name, message);
                continue;
            }
            let draft = work.delete(Step::ComputeNodes, Kind::ServerGroup, &group.name, &group.id);
            work.planner.add(draft);
            for server in group.members.iter().filter(|id| is_worker(work, id)) {
                before_server.entry(server).or_default().push(Kind::ServerGroup.key(&group.id));
            }
        }
    }
    before_server
}

fn is_worker(work: &RemovalPlanner, server_id: &str) -> bool {
    work.owned.server(server_id).is_some_and(|server| work.owned.step_of(&server.name) == Step::ComputeNodes)
}

fn plan_ports(work: &mut RemovalPlanner) {
    let world = work.owned.world;
    let ports: HashMap<&str, &Port> = world.ports.iter().map(|port| (port.common.id.as_str(), port)).collect();
    let mut servers: HashMap<String, Vec<Key>> = HashMap::new();
    work.owned
        .servers()
        .for_each(|server| servers.entry(server.name.clone()).or_default().push(Kind::Server.key(&server.id)));
    for port in work.owned.among(&world.ports) {
        let Some(machine) = work.owned.machine(port).filter(|name| work.wants_machine(name)) else { continue };
        let (step, id) = (work.owned.step_of(&machine), &port.common.id);
        if port.device_owner.starts_with("compute:")
            && !port.device_id.is_empty()
            && work.owned.server(&port.device_id).is_none()
            && world.servers.iter().any(|server| server.id == port.device_id)
        {
            work.hold(step, format!("port `{}`", port.common.label()), &[holders::server(world, &port.device_id)]);
            continue;
        }
        let mut needs = servers.get(&machine).cloned().unwrap_or_default();
        for trunk in world.trunks.iter().filter(|trunk| trunk.port_id == *id) {
            let subports: Vec<&Port> =
                trunk.sub_ports.iter().filter_map(|sub| ports.get(sub.port_id.as_str()).copied()).collect();
            let marked: Vec<Key> =
                subports.iter().filter_map(|subport| work.mark(step, Kind::Port, &subport.common)).collect();
            let draft = work.delete(step, Kind::Trunk, &trunk.common.name, &trunk.common.id);
            work.planner.add(draft.needs(needs.clone()).needs(marked));
            needs.push(Kind::Trunk.key(&trunk.common.id));
            for subport in subports {
                let draft = work.delete(step, Kind::Port, &subport.common.name, &subport.common.id);
                work.planner.add(draft.needs([Kind::Trunk.key(&trunk.common.id)]));
            }
        }
        // Deleting the port would unbind it too, but only once the server has gone, and the router waits for this.
        let bound = world
            .floating_ips
            .iter()
            .filter(|ip| ip.port_id.as_ref() == Some(id) && ip.purpose(&world.owner).is_none());
        for ip in bound.filter(|_| work.removal.is_whole()) {
            unbind(work, step, ip);
            needs.push(Kind::FloatingIp.key(&ip.common.id));
        }
        let marks = port.security_groups.iter().map(|group| Kind::Record.key(group));
        let draft = work.delete(step, Kind::Port, &port.common.name, id);
        work.planner.add(draft.needs(needs).after(marks));
    }
    let allocated = world.floating_ips.iter().filter(|ip| ip.purpose(&world.owner) == Some(floating_ip::BOOTSTRAP));
    for ip in
        allocated.filter(|ip| work.removal.only.is_none() && work.owned.owns_floating(ip, &[])).collect::<Vec<_>>()
    {
        let draft = work.delete(Step::Bootstrap, Kind::FloatingIp, &ip.address.to_string(), &ip.common.id);
        work.planner.add(draft);
    }
}

pub(super) fn unbind(work: &mut RemovalPlanner, step: Step, ip: &floating_ip::FloatingIp) {
    let key = Kind::FloatingIp.key(&ip.common.id);
    work.planner.found(&key, Known::id(&ip.common.id));
    let op = Op::Update(key.clone(), json!({"port_id": null}));
    let draft = Draft::new(step, Verb::Update, &Kind::FloatingIp.key(ip.address.to_string()), op);
    work.planner.add(draft.detail("unbind").provides([key]));
}

/// The token goes before the image, whose ID is all that identifies the token's access rule.
fn plan_ignition(work: &mut RemovalPlanner, has_plain_token: bool) {
    let (world, step) = (work.owned.world, Step::Ignition);
    let Some(infra_id) = &world.owner.infra_id else { return };
    let images = ignition::images(&world.images, &world.owner);
    let token = Kind::Token.key(format!("{infra_id}-bootstrap"));
    if has_plain_token || !world.credentials.is_empty() || !images.is_empty() {
        let ids: Vec<String> = images.iter().map(|image| image.id.clone()).collect();
        let draft = work.deletion(step, Kind::Token, &token.name, &token.name, token::revocation(ids));
        let known = has_plain_token || !world.credentials.is_empty();
        work.planner.add(if known { draft } else { draft.detail("if upi left any part of one") });
    }
    for image in images {
        let draft = work.delete(step, Kind::Ignition, &image.name, &image.id);
        work.planner.add(draft.needs([token.clone()]));
    }
    for container in world.containers.iter().filter(|container| container.name == ignition::container_name(infra_id)) {
        let draft = work.delete(step, Kind::Container, &container.name, &container.name);
        work.planner.add(draft);
    }
}
