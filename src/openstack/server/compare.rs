//! What to do about each server. A machine that has run is never replaced here.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::requests::{attach, set_metadata};
use super::{EXTRA_KEY, MACHINE_KEY, POOL_KEY, Server, Spec, Start};
use crate::base::error::Problem;
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::config::inventory::{Machine, Role};
use crate::openstack::kind::{Kind, Known};
use crate::openstack::owner::CLUSTER_KEY;
use crate::openstack::plan::{Draft, Finding, Planner};
use crate::openstack::port::Port;
use crate::openstack::repair::listed;
use crate::openstack::{Op, World, ignition, neutron, reference, root_volume, token};

/// `may_create` says whether a machine that is absent should be made.
pub fn plan(specs: &[Spec], world: &World, planner: &mut Planner, may_create: impl Fn(&Machine) -> bool) {
    let mut by_name: HashMap<&str, Vec<&Server>> = HashMap::new();
    world.servers.iter().for_each(|server| by_name.entry(&server.name).or_default().push(server));
    let ports: HashMap<&str, &Port> = world.ports.iter().map(|port| (port.common.id.as_str(), port)).collect();
    let alive = || world.servers.iter().filter(|server| !server.is_being_deleted());
    let by_id: HashMap<&str, &Server> = alive().map(|server| (server.id.as_str(), server)).collect();
    let unplaced = unplaced(world);
    for spec in specs {
        let (step, key) = (spec.step, &spec.key);
        let named = by_name.get(key.name.as_str()).into_iter().flatten().copied();
        let (ours, others): (Vec<&Server>, Vec<&Server>) = named.partition(|server| server.is_ours(&world.owner, true));
        if let Some(other) = others.first().filter(|_| ours.is_empty()) {
            let problem = Problem::new(format!("server `{}` ({}) belongs to another cluster", key.name, other.id));
            planner.refuse(step, problem.hint("Rename or remove that server"));
            continue;
        }
        let own_ports: Vec<Option<&Port>> =
            spec.ports.iter().map(|port| ports.get(planner.id(port)?).copied()).collect();
        let holder = own_ports.first().copied().flatten().map(|port| port.device_id.as_str());
        let (found, twins) = neutron::keep(ours.into_iter(), |server| {
            let holds_port = holder == Some(&server.id);
            (
                server.is_being_deleted(),
                !server.has_run(),
                server.status == "ERROR",
                !holds_port,
                server.created.clone(),
                server.id.clone(),
            )
        });
        for twin in &twins {
            if twin.metadata.contains_key(POOL_KEY) && (holder != Some(&twin.id) || !twin.has_run()) {
                // One that has run may have joined before it lost the port.
                planner
                    .add(Draft::duplicate(step, key, &twin.id).destructive(twin.has_run() && !twin.is_being_deleted()));
            } else {
                planner.note(step, Finding::Foreign, &key.name, format!("a second server has this name ({})", twin.id));
            }
        }
        match found {
            Some(server) if server.has_run() && !server.is_being_deleted() => {
                planner.found(key, Known::id(&server.id));
                plan_running(spec, server, &own_ports, world, planner);
            }
            None if holder.is_some_and(|id| by_id.contains_key(id)) => {
                let other = holder.and_then(|id| by_id.get(id)).map(|it| format!("`{}` ({})", it.name, it.id));
                let message = format!("the port of {} is in use by server {}", key.name, other.unwrap_or_default());
                planner.refuse(step, Problem::new(message).hint("Detach the port from that server"));
            }
            None if unplaced.contains_key(spec.machine.pool.name.as_str()) => {
                let (pool, others) = (&spec.machine.pool.name, &unplaced[spec.machine.pool.name.as_str()]);
                let message =
                    format!("cannot tell which machine of the pool `{pool}` these are: {}", others.join(", "));
                planner.refuse(step, Problem::new(message).hint("Give each server its name back, or delete it"));
            }
            _ if found.is_some_and(|server| server.status == "BUILD") || may_create(&spec.machine) => {
                plan_boot(spec, found, world, planner)
            }
            _ => {
                let message = format!("is missing, and is not made again unasked; see `upi replace {}`", key.name);
                planner.note(step, Finding::Drift, &key.name, message);
            }
        }
    }
}

/// By pool, the servers that an older `upi` made and that were renamed together with their ports.
fn unplaced(world: &World) -> HashMap<&str, Vec<String>> {
    let (owner, mut by_pool) = (&world.owner, HashMap::<&str, Vec<String>>::new());
    for server in world.servers.iter().filter(|server| server.is_ours(owner, false) && !server.is_being_deleted()) {
        let Some(pool) = server.metadata.get(POOL_KEY) else { continue };
        let placed =
            server.place(owner).is_some_and(|(own, _)| own == pool) || owner.suffix(&server.name) == Some(pool);
        if !placed && !server.metadata.contains_key(MACHINE_KEY) {
            by_pool.entry(pool).or_default().push(format!("`{}` ({})", server.name, server.id));
        }
    }
    by_pool
}

/// Once bootstrap is over, etcd's members are not the inventory's to add or remove.
pub fn refuse_resize(count: usize, world: &World, planner: &mut Planner) {
    let owner = &world.owner;
    let masters = world.servers.iter().filter(|it| it.is_master(owner) && !it.metadata.contains_key(EXTRA_KEY));
    let servers: HashSet<usize> = masters.filter_map(|server| Some(server.place(owner)?.1)).collect();
    // A lost master leaves its port.
    let ports = world.ports.iter().filter(|port| owner.owns(&port.common, true));
    let ports =
        ports.filter_map(|port| owner.suffix(&port.common.name)?.strip_prefix("master-port-")?.parse::<usize>().ok());
    let Some(built) = servers.iter().copied().chain(ports).max().map(|last| last.saturating_add(1)) else { return };
    // With an even number, the last one is rather lost together with its port.
    let grows = count > built && built % 2 == 1;
    if !servers.is_empty() && (grows || servers.len() > count) {
        let has = if grows { built } else { servers.len() };
        let problem =
            Problem::new(format!("os_cp_nodes_number is {count}, but this running cluster has {has} masters"));
        planner
            .refuse(Step::ControlPlane, problem.hint(format!("`up` does not change etcd's members: set it to {has}")));
    }
}

fn plan_boot(spec: &Spec, found: Option<&Server>, world: &World, planner: &mut Planner) {
    let (step, key, pool) = (spec.step, &spec.key, &spec.machine.pool);
    reference::require(planner, world, step, &spec.flavor());
    reference::require(planner, world, step, &spec.image());
    let (verb, detail, from) = match found {
        None => (Verb::Create, format!("{}, {}", pool.flavor, pool.image), None),
        Some(server) if server.status == "BUILD" && !server.is_being_deleted() => {
            (Verb::Wait, "still building".to_owned(), Some(Start::Await(server.id.clone())))
        }
        Some(server) => {
            let why = if server.is_being_deleted() { "is being deleted" } else { "never booted" };
            (Verb::Create, format!("in place of one that {why}"), Some(Start::Replace(server.id.clone())))
        }
    };
    let spares = if found.is_none() { root_volume::plan_spares(spec, world, planner) } else { Vec::new() };
    let shim = spec.hosted.as_ref().filter(|_| found.is_none()).and_then(|it| ignition::plan_shim(it, spec, planner));
    let needs = spec.needs.iter().chain(&spec.ports).chain(&spec.group).cloned().chain([spec.image()]).chain(shim);
    let draft = Draft::new(step, verb, key, Op::Boot(Box::new(spec.clone()), from));
    planner.add(draft.detail(detail).needs(needs).after(spares).provides([key.clone()]));
}

fn plan_running(spec: &Spec, server: &Server, ports: &[Option<&Port>], world: &World, planner: &mut Planner) {
    let (step, key, pool) = (spec.step, &spec.key, &spec.machine.pool);
    let cluster = world.owner.infra_id.iter().map(|id| (CLUSTER_KEY, id));
    let wanted = pool.metadata.iter().map(|(key, value)| (key.as_str(), value)).chain(cluster);
    let lacking: Map<String, Value> = wanted
        .filter(|(key, value)| server.metadata.get(*key) != Some(value))
        .map(|(key, value)| (key.to_owned(), json!(value)))
        .collect();
    if !server.is_active() {
        let why = if server.status == "ERROR" { format!(" ({})", server.fault()) } else { String::new() };
        let passing = ["MIGRATING", "REBOOT", "HARD_REBOOT", "RESIZE", "VERIFY_RESIZE", "REVERT_RESIZE", "PASSWORD"];
        let finding = if passing.contains(&server.status.as_str()) { Finding::Foreign } else { Finding::Drift };
        let advice = if server.is_off() { "`upi start` powers it on" } else { "it has run, so it is left as it is" };
        planner.note(step, finding, &key.name, format!("is {}{why}; {advice}", server.status));
    } else {
        if !lacking.is_empty() {
            let change = |(key, value): (&String, &Value)| match server.metadata.get(key) {
                Some(old) => format!("{key} {value} in place of {}", json!(old)),
                None => format!("{key} {value}"),
            };
            let detail = format!("metadata {}", listed(lacking.iter().map(change)));
            let op = Op::with(&(server.id.clone(), lacking.into()), set_metadata);
            planner.add(Draft::new(step, Verb::Update, key, op).detail(detail));
        }
        let mut previous = None;
        for (port, _) in
            spec.ports.iter().zip(ports).filter(|(_, found)| found.is_none_or(|port| port.device_id.is_empty()))
        {
            // One at a time, since the order of attaching is that of the guest's interfaces.
            let attached = Kind::Server.key(&port.name);
            let draft = Draft::new(step, Verb::Update, key, Op::with(&[key.clone(), port.clone()], attach));
            let draft =
                draft.detail(format!("attach {}", port.name)).needs([port.clone()]).provides([attached.clone()]);
            planner.add(draft.after(previous.replace(attached)));
        }
        root_volume::plan_spares(spec, world, planner);
    }
    root_volume::plan_mark(spec, server, world, planner);
    if pool.role == Role::Bootstrap {
        return token::plan_unused(server, world, planner);
    }
    let differences = differences(&spec.machine, server, world);
    if !differences.is_empty() {
        let (finding, advice) = match pool.role {
            Role::Worker => (Finding::Outdated, "`upi upgrade` replaces it"),
            _ => (Finding::Remark, "`upi upgrade --control-plane` replaces it"),
        };
        planner.note(
            step,
            finding,
            &key.name,
            format!("differs from the inventory in {}; {advice}", differences.join(", ")),
        );
    }
}

/// The ID of the image that a server or its root volume was made from.
pub fn image_of<'a>(server: &'a Server, world: &'a World) -> Option<&'a String> {
    server.image_id.as_ref().or_else(|| root_volume::of(server, world)?.image_id())
}

/// What only a new server can change and differs from the inventory, each with its old and its new value.
pub fn differences(machine: &Machine, server: &Server, world: &World) -> Vec<String> {
    let pool = &machine.pool;
    // A name that means nothing proves no difference once the server's own is gone too, as after an image is deleted.
    let differs = |kind: Kind, wanted: &str, actual: Option<&String>| {
        let ids = reference::candidates(world, &kind.key(wanted));
        let exists = |id: &str| !reference::candidates(world, &kind.key(id)).is_empty();
        actual.is_some_and(|actual| !ids.contains(&actual.as_str()) && (!ids.is_empty() || exists(actual)))
    };
    let (volume, image_id) = (root_volume::of(server, world), image_of(server, world));
    let volume_differs = match (&pool.root_volume, volume) {
        (Some(wanted), Some(volume)) => root_volume::differs(machine, wanted, volume),
        (wanted, _) => wanted.is_some() != server.image_id.is_none(),
    };
    let zone = machine.pick(&pool.zones);
    let zone_differs = zone.is_some_and(|zone| !server.zone.is_empty() && zone.split(':').next() != Some(&server.zone));
    let flavor = world.flavors.iter().find(|it| Some(&it.id) == server.flavor_id.as_ref()).map(|it| &it.name);
    let image = world.images.iter().find(|it| Some(&it.id) == image_id).map(|it| &it.name);
    let disk = |size: u64, kind: Option<&str>, zone: Option<&str>| {
        Vec::from_iter([format!("{size} GiB").as_str()].into_iter().chain(kind).chain(zone)).join(" ")
    };
    let old_disk = volume.map(|it| disk(it.size, it.volume_type.as_deref(), it.availability_zone.as_deref()));
    let new_disk =
        pool.root_volume.as_ref().map(|it| disk(it.size_gib.into(), machine.pick(&it.types), machine.pick(&it.zones)));
    let (flavor_id, key_pair) = (server.flavor_id.as_ref(), pool.key_pair.as_deref());
    let checks = [
        ("flavor", differs(Kind::Flavor, &pool.flavor, flavor_id), flavor.or(flavor_id), Some(&*pool.flavor)),
        ("image", differs(Kind::Image, &pool.image, image_id), image.or(image_id), Some(&*pool.image)),
        ("root volume", volume_differs, old_disk.as_ref(), new_disk.as_deref()),
        ("key pair", key_pair.is_some() && pool.key_pair != server.key_name, server.key_name.as_ref(), key_pair),
        ("zone", zone_differs, Some(&server.zone), zone),
    ];
    let differing = checks.into_iter().filter(|(_, differs, ..)| *differs);
    differing
        .map(|(what, _, old, new)| format!("{what} ({} -> {})", old.map_or("none", |it| it), new.unwrap_or("none")))
        .collect()
}

/// Reports the servers of our pools that the inventory does not have. A MachineSet's are never among them.
pub fn plan_surplus(wanted: &[Machine], world: &World, planner: &mut Planner) {
    let names: HashSet<&str> = wanted.iter().map(|machine| machine.name.as_str()).collect();
    for server in world.servers.iter().filter(|server| !names.contains(server.name.as_str())) {
        match server.place(&world.owner).filter(|_| server.is_ours(&world.owner, true)) {
            Some(("master", _)) => {
                planner.note(
                    Step::ControlPlane,
                    Finding::Foreign,
                    &server.name,
                    "is not in the inventory; a master is left as it is",
                );
            }
            Some((pool, _)) if pool == "worker" || world.record.pools.contains(pool) => {
                let message = "is not in the inventory; `upi up --prune` drains and removes it";
                planner.note(Step::ComputeNodes, Finding::Surplus, &server.name, message);
            }
            _ => {}
        }
    }
}
