//! A port that exists, against its spec.

use ipnet::IpNet;

use super::vips::{self, Parents};
use super::{Port, Spec};
use crate::base::events::Verb;
use crate::openstack::kind::{Key, Kind};
use crate::openstack::neutron::Match;
use crate::openstack::plan::{Draft, Finding, Planner};
use crate::openstack::repair::{Repair, listed};
use crate::openstack::{Op, World, reference};

const USUAL_VNIC_TYPE: &str = "normal";

/// Whether the port is to have port security. Without it, Neutron takes neither groups nor pairs.
pub fn is_filtered(spec: &Spec, world: &World, planner: &Planner) -> bool {
    spec.port_security.unwrap_or_else(|| {
        let ids = planner.id(&spec.network).map_or_else(|| reference::candidates(world, &spec.network), |id| vec![id]);
        let mut networks = world.networks.iter().filter(|network| ids.contains(&network.common.id.as_str()));
        // A network that this plan makes or mends will have it.
        planner.provided(&spec.network) || networks.all(|network| network.port_security_enabled != Some(false))
    })
}

/// An address cannot be changed under a node, nor under a VIP that the nodes already know by another.
pub fn check_addresses(spec: &Spec, found: &Match<Port>, planner: &mut Planner) {
    for (subnet, wanted) in &spec.addresses {
        let present = found.item.addresses_in(subnet);
        let is_new = planner.known(&subnet.key).is_none() && planner.provided(&subnet.key);
        let (finding, message) = match wanted {
            _ if is_new => continue,
            _ if present.is_empty() => (Finding::Drift, format!("has no address in {}", subnet.range)),
            Some(wanted) if !present.contains(wanted) => (
                if found.ours { Finding::Drift } else { Finding::Foreign },
                format!(
                    "has {}, not the inventory's address {wanted}; an existing port keeps its own",
                    listed(present)
                ),
            ),
            _ => continue,
        };
        planner.note(spec.step, finding, &spec.key.name, message);
    }
}

pub fn plan_repair(spec: &Spec, found: &Match<Port>, parents: &mut Parents, world: &World, planner: &mut Planner) {
    let (step, key, port) = (spec.step, &spec.key, found.item);
    // The user's port gets a tag that tells teardown to take back our group and leave the port.
    let tag = if found.ours { world.owner.tag() } else { world.owner.borrowed_port_tag() };
    let tagged = Kind::Record.key(&key.name);
    if let Some(tag) = tag.filter(|tag| !port.common.tags.contains(tag)) {
        let (detail, op) = (format!("tag {tag}"), Op::Tag(vec![key.clone()], vec![tag]));
        planner.add(Draft::new(step, Verb::Update, key, op).detail(detail).provides([tagged.clone()]));
    }
    if found.ours {
        plan_fields(spec, port, planner);
        check_device(spec, port, world, planner);
    }

    spec.groups.iter().for_each(|group| reference::require(planner, world, step, group));
    let is_open = port.port_security_enabled == Some(false);
    // On a port without groups, port security would stop all traffic, so there only the inventory can ask for it.
    let depends_on_it = !spec.groups.is_empty() || spec.port_security == Some(true);
    if is_open && !(found.ours && depends_on_it && is_filtered(spec, world, planner)) {
        return;
    }
    let lacks_group =
        |group: &&Key| !planner.id(group).is_some_and(|id| port.security_groups.iter().any(|own| own == id));
    let groups = spec.groups.iter().filter(lacks_group).map(|group| format!("group {}", group.name));
    let mut lacking: Vec<String> = is_open.then(|| "port security".to_owned()).into_iter().chain(groups).collect();
    let (mut pairs, without_pairs) = (Vec::new(), lacking.len());
    for vip in &spec.pairs {
        match parents.addresses(vip, planner) {
            Some(addresses) => pairs.extend(addresses),
            None => lacking.push(format!("the addresses of {}", vip.name)),
        }
    }
    lacking.extend(
        pairs.iter().filter(|address| !port.has_pair(**address)).map(|address| format!("address pair {address}")),
    );
    if !lacking.is_empty() {
        let adds_pairs = lacking.len() > without_pairs;
        let needs = spec.needs().chain(adds_pairs.then(|| vips::record_holder(&world.owner)));
        let draft = Draft::new(step, Verb::Update, key, Op::with(&(spec.clone(), adds_pairs), super::requests::repair));
        let draft = draft.detail(format!("add {}", lacking.join(", "))).needs(needs).after([tagged, key.clone()]);
        planner.add(draft.provides(adds_pairs.then(|| vips::paired(key))));
        if adds_pairs {
            parents.add(spec, planner);
        }
    }
    if found.ours {
        // The playbooks leave the project's default group on the VIP ports.
        let ours = |id: &&String| spec.is_vip() || spec.groups.iter().any(|group| planner.id(group) == Some(id));
        let groups = port.security_groups.iter().filter(|id| !ours(id)).map(|id| format!("group {id}"));
        let others = port.pairs().filter(|pair| !pairs.iter().any(|address| IpNet::from(*address) == *pair));
        let added: Vec<String> = groups.chain(others.map(|pair| format!("address pair {pair}"))).collect();
        if !added.is_empty() {
            planner.note(step, Finding::Foreign, &key.name, format!("also has {}", added.join(", ")));
        }
    }
}

fn plan_fields(spec: &Spec, port: &Port, planner: &mut Planner) {
    let (step, key) = (spec.step, &spec.key);
    let mut repair = Repair::of_flag("admin_state_up", port.admin_state_up);
    let wanted = spec.vnic_type.as_deref().unwrap_or(USUAL_VNIC_TYPE);
    if let Some(present) = port.vnic_type.as_deref().filter(|present| *present != wanted) {
        if port.device_id.is_empty() {
            repair.set("binding:vnic_type", wanted.into(), format!("type {wanted} in place of {present}"));
        } else {
            let message = format!("is of type {present}, not {wanted}; that cannot change under a server");
            planner.note(step, Finding::Drift, &key.name, message);
        }
    }
    if spec.port_security == Some(false) && port.port_security_enabled == Some(true) {
        let message =
            "has port security, but the inventory says port_security_enabled: false; an existing port keeps it";
        planner.note(step, Finding::Drift, &key.name, message);
    }
    repair.draft(step, key).into_iter().for_each(|draft| planner.add(draft.after([key.clone()])));
}

/// The metadata service knows a node by its port's device, and Neutron filters no port that passes for its own.
fn check_device(spec: &Spec, port: &Port, world: &World, planner: &mut Planner) {
    let (id, owner) = (&port.device_id, &port.device_owner);
    let is_nodes = || owner.starts_with("compute:") && world.servers.iter().any(|server| server.id == *id);
    if !spec.is_vip() && !id.is_empty() && !is_nodes() {
        let message = format!("has device_id `{id}` and device_owner `{owner}`, which are no node's");
        planner.note(spec.step, Finding::Drift, &spec.key.name, message);
    }
}
