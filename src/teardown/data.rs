//! Removes what the cluster made for itself: load balancers, containers and, on request, persistent storage.
//! The image and the DNS records go with them.

use super::Work;
use crate::engine::graph::{Key, Kind};
use crate::engine::plan::Finding;
use crate::engine::step::Step;
use crate::resources::storage::Stored;
use crate::resources::{Op, ignition};

pub fn plan_balancers(work: &mut Work) {
    let (world, step) = (work.property.world, Step::LoadBalancers);
    let balancers = work.property.balancers();
    // An address may be known only by the balancer that it is bound to, so it goes first.
    for ip in world.floating_ips.iter().filter(|ip| ip.purpose(&world.owner).is_none()) {
        if work.property.owns_floating(ip, &balancers) {
            let draft = work.delete(step, Kind::FloatingIp, &ip.address.to_string(), &ip.common.id);
            work.planner.add(draft);
        }
    }
    for balancer in &balancers {
        let bound = world.floating_ips.iter().filter(|ip| ip.port_id.as_ref() == Some(&balancer.vip_port_id));
        let addresses: Vec<Key> = bound.map(|ip| Kind::FloatingIp.key(&ip.common.id)).collect();
        let draft = work.delete(step, Kind::LoadBalancer, &balancer.common.name, &balancer.common.id);
        work.planner.add(draft.needs(addresses));
    }
    let first_node_step =
        [Step::ControlPlane, Step::ComputeNodes].into_iter().find(|step| work.planner.asked_for(*step));
    if let Some(step) = first_node_step.filter(|_| work.removal.only.is_none()) {
        for group in world.groups.iter().filter(|group| work.property.is_service_group(group)).collect::<Vec<_>>() {
            work.mark(step, Kind::SecurityGroup, &group.common);
        }
    }
}

pub fn plan_storage(work: &mut Work) {
    let world = work.property.world;
    let Some(infra_id) = &world.owner.infra_id else { return };
    // A running cluster would write to them again.
    let servers: Vec<Key> = work.property.servers().map(|server| Kind::Server.key(&server.id)).collect();
    for container in world.containers.iter().filter(|container| container.name != ignition::container_name(infra_id)) {
        let draft = work.delete(Step::Containers, Kind::Container, &container.name, &container.name);
        work.planner.add(draft.detail(format!("{} objects", container.count)).destructive(true).after(servers.clone()));
    }
    for image in world
        .images
        .iter()
        .filter(|image| image.is_uploaded_for(&world.owner) && image.name != ignition::image_name(infra_id))
    {
        let mut others = world
            .servers
            .iter()
            .filter(|server| work.property.server(&server.id).is_none() && !server.is_being_deleted());
        if let Some(other) = others.find(|server| server.image_id.as_ref() == Some(&image.id)) {
            let message = format!("image ({}) is kept, since the server `{}` runs from it", image.id, other.name);
            work.planner.note(Step::Image, Finding::Kept, &image.name, message);
        } else {
            let draft = work.delete(Step::Image, Kind::Image, &image.name, &image.id);
            work.planner.add(draft.after(servers.clone()));
        }
    }
    for set in world.record_sets.iter().filter(|set| set.is_ours(&world.owner)) {
        let (key, op) = set.removal();
        let draft = work.deletion(Step::Dns, key.kind, &key.name, &set.id, op);
        work.planner.add(draft);
    }
    let (snapshots, sources): (Vec<&Stored>, Vec<&Stored>) = world
        .stored
        .iter()
        .filter(|item| work.property.is_persistent(item))
        .partition(|item| matches!(item.kind, Kind::Snapshot | Kind::ShareSnapshot));
    for item in snapshots.iter().chain(&sources) {
        plan_persistent(work, item, &snapshots);
    }
}

fn plan_persistent(work: &mut Work, item: &Stored, our_snapshots: &[&Stored]) {
    let (world, step, noun) = (work.property.world, Step::Volumes, item.kind.noun());
    if !work.removal.delete_volumes {
        let message = format!("{noun} of {} GiB ({}) is kept; --delete-volumes removes it", item.size, item.id);
        return work.planner.note(step, Finding::Kept, &item.name, message);
    }
    let of_it = |snapshot: &&Stored| snapshot.source_id.as_ref() == Some(&item.id);
    let others =
        world.stored.iter().filter(of_it).filter(|snapshot| !our_snapshots.iter().any(|own| own.id == snapshot.id));
    let others = others.map(|snapshot| format!("snapshot `{}` ({})", snapshot.name, snapshot.id));
    // A server of ours that has just been deleted may still be listed, so only one that exists counts.
    let strangers = item
        .servers()
        .filter(|id| work.property.server(id).is_none() && world.servers.iter().any(|server| server.id == *id));
    let holders: Vec<String> = others.chain(strangers.map(|id| format!("server {id}"))).collect();
    if !holders.is_empty() {
        return work.hold(step, format!("{noun} `{}`", item.name), &holders);
    }
    let snapshots = our_snapshots.iter().copied().filter(of_it).map(|snapshot| snapshot.kind.key(&snapshot.id));
    let draft = work.deletion(step, item.kind, &item.name, &item.id, Op::DeleteStored(item.clone()));
    let draft = draft.detail(format!("{} GiB", item.size)).destructive(true);
    work.planner.add(draft.needs(snapshots).needs(item.servers().map(|id| Kind::Server.key(id))));
}
