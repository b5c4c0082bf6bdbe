//! Removes what the cluster made for itself: load balancers, containers and, on request, persistent storage.
//! The image and the DNS records go with them.

use std::collections::HashSet;

use super::{RemovalPlanner, holders};
use crate::base::step::Step;
use crate::openstack::ignition;
use crate::openstack::image::Image;
use crate::openstack::kind::{Key, Kind};
use crate::openstack::plan::Finding;
use crate::openstack::storage::Stored;

pub fn plan_service_balancers(work: &mut RemovalPlanner) {
    let (world, step) = (work.owned.world, Step::LoadBalancers);
    let balancers = work.owned.balancers();
    // An address may be known only by the balancer that it is bound to, so it goes first.
    for ip in world.floating_ips.iter().filter(|ip| ip.purpose(&world.owner).is_none()) {
        if work.owned.owns_floating(ip, &balancers) {
            let draft = work.delete(step, Kind::FloatingIp, &ip.address.to_string(), &ip.common.id);
            work.planner.add(draft);
        }
    }
    for balancer in balancers.iter().filter(|balancer| balancer.purpose(&world.owner).is_none()) {
        let bound = world.floating_ips.iter().filter(|ip| ip.port_id.as_ref() == Some(&balancer.vip_port_id));
        let addresses: Vec<Key> = bound.map(|ip| Kind::FloatingIp.key(&ip.common.id)).collect();
        let draft = work.delete(step, Kind::LoadBalancer, &balancer.common.name, &balancer.common.id);
        work.planner.add(draft.needs(addresses));
    }
    let first_node_step =
        [Step::ControlPlane, Step::ComputeNodes].into_iter().find(|step| work.planner.asked_for(*step));
    if let Some(step) = first_node_step.filter(|_| work.removal.only.is_none()) {
        for group in world.groups.iter().filter(|group| work.owned.is_service_group(group)).collect::<Vec<_>>() {
            work.mark(step, Kind::SecurityGroup, &group.common);
        }
    }
}

/// A machine's record goes with that machine, or with the others if they go.
pub fn plan_dns_records(work: &mut RemovalPlanner) {
    let (world, names) = (work.owned.world, work.owned.names());
    for set in world.record_sets.iter().filter(|set| set.is_ours(&world.owner)) {
        let step = match set.machine(&names) {
            Some((name, step)) if work.wants_machine(name) && !work.planner.asked_for(Step::Dns) => step,
            _ => Step::Dns,
        };
        let (key, op) = set.removal();
        let draft = work.deletion(step, key.kind, &key.name, &set.id, op);
        work.planner.add(draft);
    }
}

pub fn plan_storage(work: &mut RemovalPlanner) {
    let world = work.owned.world;
    let Some(infra_id) = &world.owner.infra_id else { return };
    // A running cluster would write to them again.
    let servers: Vec<Key> = work.owned.servers().map(|server| Kind::Server.key(&server.id)).collect();
    for container in world.containers.iter().filter(|container| container.name != ignition::container_name(infra_id)) {
        let draft = work.delete(Step::Containers, Kind::Container, &container.name, &container.name);
        let detail = format!("{} object{}", container.count, if container.count == 1 { "" } else { "s" });
        work.planner.add(draft.detail(detail).destructive(true).after(servers.clone()));
    }
    let persistent: Vec<&Stored> = world.stored.iter().filter(|item| work.owned.is_persistent(item)).collect();
    let mut planned = HashSet::new();
    for item in &persistent {
        plan_persistent(work, item, &persistent, &mut planned);
    }
    let uploaded = world.images.iter().filter(|image| image.is_uploaded_for(&world.owner));
    for image in uploaded.filter(|image| image.name != ignition::image_name(infra_id)) {
        plan_image(work, image, &servers);
    }
}

/// On Ceph, a volume that was made from an image is its clone, and Glance refuses to delete the image under it.
fn plan_image(work: &mut RemovalPlanner, image: &Image, our_servers: &[Key]) {
    let world = work.owned.world;
    let mut others =
        world.servers.iter().filter(|server| work.owned.server(&server.id).is_none() && !server.is_being_deleted());
    let clones =
        world.stored.iter().filter(|volume| volume.kind == Kind::Volume && volume.image_id() == Some(&image.id));
    let why = if let Some(other) = others.find(|server| server.image_id.as_ref() == Some(&image.id)) {
        format!("the server `{}` runs from it", other.name)
    } else if let Some(clone) = clones.clone().find(|volume| !work.planner.will_have(&Kind::Volume.key(&volume.id))) {
        format!("the {} was made from it", clone.describe())
    } else {
        let draft = work.delete(Step::Image, Kind::Image, &image.name, &image.id).after(our_servers.to_vec());
        return work.planner.add(draft.needs(clones.map(|volume| Kind::Volume.key(&volume.id))));
    };
    work.planner.note(Step::Image, Finding::Kept, &image.name, format!("image ({}) is kept, since {why}", image.id));
}

/// What was made from `item` goes first: a volume's snapshots, and the volumes that were restored from a snapshot.
fn plan_persistent<'a>(
    work: &mut RemovalPlanner,
    item: &'a Stored,
    ours: &[&'a Stored],
    planned: &mut HashSet<&'a str>,
) {
    let (world, step, noun) = (work.owned.world, Step::Volumes, item.kind.noun());
    if !planned.insert(&item.id) {
        return;
    }
    if !work.removal.delete_volumes {
        let message = format!("{noun} of {} GiB ({}) is kept; --delete-volumes removes it", item.size, item.id);
        return work.planner.note(step, Finding::Kept, &item.name, message);
    }
    let children: Vec<&Stored> = ours.iter().copied().filter(|child| child.is_made_from(item)).collect();
    for child in &children {
        plan_persistent(work, child, ours, planned);
    }
    // Whether a restored volume holds its snapshot depends on the back end, so that is left for the service to say.
    let snapshots = world.stored.iter().filter(|snapshot| snapshot.source_id.as_ref() == Some(&item.id));
    let staying = snapshots.filter(|snapshot| !work.doomed.contains(&snapshot.kind.key(&snapshot.id)));
    let holders: Vec<String> = staying.map(Stored::describe).chain(holders::of_volume(&work.owned, item)).collect();
    if !holders.is_empty() {
        return work.hold(step, format!("{noun} `{}`", item.name), &holders);
    }
    let draft = work.deletion(step, item.kind, &item.name, &item.id, item.removal());
    let draft = draft.detail(format!("{} GiB", item.size)).destructive(true);
    let children = children.iter().map(|child| child.kind.key(&child.id));
    work.planner.add(draft.needs(children).needs(item.servers().map(|id| Kind::Server.key(id))));
}
