//! What ties a VIP's port to the nodes' ports that may answer for it.
//!
//! OVN lets a node claim a VIP only if the VIP's port lists it as a parent. Ports that add themselves at the same time
//! can overwrite each other there, and only an update of the VIP's port makes Neutron compute the list afresh. No API
//! shows the list, so a tag on the master group says that this update is still due.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use futures::future::try_join_all;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{NodeSubnet, Port, Spec, compare, fixed_ip, mac_behind};
use crate::base::error::{Error, Problem, Result};
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::openstack::kind::{Key, Kind, Known};
use crate::openstack::neutron::{self, Match};
use crate::openstack::owner::Owner;
use crate::openstack::plan::{Draft, Planner};
use crate::openstack::repair::{Repair, listed};
use crate::openstack::{Context, Op, World, reference};

pub(super) const DUE_TAG: &str = "upi-vips=stale";
const QUIET_LIMIT: Duration = Duration::from_secs(10 * 60);

pub fn record_holder(owner: &Owner) -> Key {
    Kind::SecurityGroup.key(owner.named("master").unwrap_or_default())
}

pub fn is_due(world: &World) -> bool {
    world.master_group().is_some_and(|group| group.common.tags.iter().any(|tag| tag == DUE_TAG))
}

/// Stands for the repair that gives `port` its pairs.
pub fn paired(port: &Key) -> Key {
    Kind::Record.key(format!("pairs of {}", port.name))
}

pub struct Parents<'a> {
    pub vips: Vec<Key>,
    /// The nodes' ports that exist, each with the VIPs that it is to answer for.
    present: Vec<(&'a [Key], &'a Port)>,
    /// The addresses of VIP ports that are still to be made, where none is left for Neutron to pick.
    foreseen: HashMap<Key, Vec<IpAddr>>,
    /// The ports that get pairs in this plan.
    added: Vec<(Step, Key)>,
}

impl<'a> Parents<'a> {
    pub fn new(specs: &[Spec], nodes: &'a [(Spec, Match<'a, Port>)]) -> Self {
        Self {
            vips: specs.iter().filter(|spec| spec.is_vip()).map(|spec| spec.key.clone()).collect(),
            present: nodes.iter().map(|(spec, found)| (spec.pairs.as_slice(), found.item)).collect(),
            foreseen: HashMap::new(),
            added: Vec::new(),
        }
    }

    pub fn addresses(&self, vip: &Key, planner: &Planner) -> Option<Vec<IpAddr>> {
        planner.known(vip).map(|known| &known.addresses).or(self.foreseen.get(vip)).cloned()
    }

    pub fn add(&mut self, spec: &Spec, planner: &Planner) {
        if planner.asked_for(spec.step) {
            self.added.push((spec.step, spec.key.clone()));
        }
    }

    /// What the nodes' pairs say that `vip` is: of the addresses that only its parents have, those that most have.
    fn remembered(&self, vip: &Key, subnet: &NodeSubnet, planner: &Planner) -> Vec<IpAddr> {
        let others = self.vips.iter().filter(|other| *other != vip).filter_map(|other| self.addresses(other, planner));
        let (mut excluded, mut counts) = (others.flatten().collect::<Vec<IpAddr>>(), BTreeMap::<IpAddr, usize>::new());
        for (vips, port) in &self.present {
            let hosts = port.pairs().filter(|pair| *pair == IpNet::from(pair.addr())).map(|pair| pair.addr());
            let fitting =
                hosts.filter(|ip| subnet.range.contains(ip) && (!subnet.automatic || mac_behind(*ip).is_some()));
            if vips.contains(vip) {
                fitting.for_each(|address| *counts.entry(address).or_default() += 1);
            } else {
                excluded.extend(fitting);
            }
        }
        counts.retain(|address, _| !excluded.contains(address));
        let most = counts.values().max().copied();
        counts.into_iter().filter(|(_, count)| Some(*count) == most).map(|(address, _)| address).collect()
    }

    /// The cluster goes on using the address that Neutron once picked, so a lost port must get it again.
    pub fn restore_addresses(&mut self, spec: &mut Spec, planner: &mut Planner) {
        for (subnet, address) in spec.addresses.iter_mut().filter(|(_, address)| address.is_none()) {
            match self.remembered(&spec.key, subnet, planner).as_slice() {
                [] => {}
                [only] => *address = Some(*only),
                several => {
                    let problem = Problem::new(format!(
                        "port `{}` is gone, and the nodes do not tell which of {} it had",
                        spec.key.name,
                        listed(several)
                    ));
                    let hint = "Set os_apiVIP6 and os_ingressVIP6 to the IPv6 VIPs that the cluster was installed with";
                    planner.refuse(spec.step, problem.hint(hint));
                }
            }
        }
        if let Some(addresses) = spec.addresses.iter().map(|(_, address)| *address).collect::<Option<Vec<IpAddr>>>() {
            self.foreseen.insert(spec.key.clone(), addresses);
        }
    }

    pub fn plan_refresh(self, world: &World, planner: &mut Planner) {
        let steps = [Step::Network, Step::Bootstrap, Step::ControlPlane, Step::ComputeNodes];
        let resumed = steps.into_iter().rfind(|step| is_due(world) && planner.asked_for(*step));
        let Some(step) = self.added.iter().map(|(step, _)| *step).max().or(resumed) else { return };
        let label = Kind::Port.key(listed(self.vips.iter().map(|vip| &vip.name)));
        let parents = self.added.iter().flat_map(|(_, port)| [port.clone(), paired(port)]);
        let vips: Vec<Key> = self.vips.iter().filter(|vip| planner.will_have(vip)).cloned().collect();
        let op = Op::with(&vips, async |context, vips| refresh(context, vips).await);
        let draft = Draft::new(step, Verb::Update, &label, op).count(vips.len());
        planner.add(draft.detail("so that OVN lists each node that may claim a VIP").after(parents.chain(vips)));
    }
}

/// Gives a VIP's port back an address that was taken from it. One that it has goes only for the one that the nodes know.
pub fn plan_addresses(spec: &Spec, found: &Match<Port>, parents: &Parents, world: &World, planner: &mut Planner) {
    let (key, port) = (&spec.key, found.item);
    let lost = |(subnet, wanted): &(NodeSubnet, Option<IpAddr>)| {
        let (present, remembered) = (port.addresses_in(subnet), parents.remembered(key, subnet, planner));
        let address = match (wanted, remembered.as_slice()) {
            (Some(wanted), _) if present.is_empty() || remembered.contains(wanted) => *wanted,
            (None, [only]) if present.is_empty() => *only,
            _ => return None,
        };
        let is_possible = !subnet.automatic || mac_behind(address) == port.mac_address;
        (is_possible && !present.contains(&address)).then(|| (subnet.clone(), address))
    };
    let lost: Vec<(NodeSubnet, IpAddr)> = spec.addresses.iter().filter_map(lost).collect();
    // Neutron keeps the addresses of a port that has a floating IP.
    let is_bound = world.floating_ips.iter().any(|ip| ip.port_id.as_ref() == Some(&port.common.id));
    if lost.is_empty() || is_bound || !found.ours {
        return compare::check_addresses(spec, found, planner);
    }
    let stays = |address: &IpAddr| !lost.iter().any(|(subnet, _)| subnet.range.contains(address));
    let mut fixed_ips = Vec::new();
    for (subnet, address) in &lost {
        reference::require(planner, world, spec.step, &subnet.key);
        fixed_ips.push(fixed_ip(subnet, planner.id(&subnet.key).unwrap_or_default(), Some(*address)));
    }
    let kept = port.fixed_ips.iter().filter(|ip| stays(&ip.ip_address));
    fixed_ips.extend(kept.map(|ip| json!({"subnet_id": ip.subnet_id, "ip_address": ip.ip_address})));
    let restored = || lost.iter().map(|(_, address)| *address);
    let going = listed(port.addresses().iter().filter(|address| !stays(address)));
    let mut repair = Repair::default();
    repair.set("fixed_ips", fixed_ips.into(), format!("addresses [{}] in place of [{going}]", listed(restored())));
    repair.plan(spec.step, key, planner);
    let Known { id, addresses } = port.known(spec);
    planner.found(key, Known { id, addresses: addresses.into_iter().filter(stays).chain(restored()).collect() });
}

/// Comes before any port gets a pair, so that a later run finishes what a killed one began.
pub async fn mark_due(context: &Context) -> Result<()> {
    let mark = || async {
        let group = context.id(&record_holder(&context.owner))?;
        Ok::<_, Error>(neutron::add_tags(&context.cloud, Kind::Record, &group, &[DUE_TAG.to_owned()]).await?)
    };
    context.port_slots.vips_due.get_or_try_init(mark).await.copied()
}

/// Any update will do, so this one changes nothing.
///
/// For a while after each new parent, Neutron updates the VIP's port itself, without computing the list. If that
/// overtakes our update, OVN never gets ours, and only the port's revision shows it.
async fn refresh(context: &Context, vips: &[Key]) -> Result<()> {
    let (cloud, group) = (&context.cloud, context.id(&record_holder(&context.owner))?);
    let ids: Vec<String> = vips.iter().map(|vip| context.id(vip)).collect::<Result<_>>()?;
    let update = async |(id, fields): (String, Value)| {
        let port: Value = cloud.send(neutron::update_request(Kind::Port, &id, fields)).await?.field("port")?;
        Ok::<_, Error>((id, port["revision_number"].as_u64()))
    };
    let wait = context.stop.wait(QUIET_LIMIT);
    let mut updates: Vec<(String, Value)> = ids.iter().map(|id| (id.clone(), json!({}))).collect();
    loop {
        let ours: HashMap<_, _> = try_join_all(updates.into_iter().map(update)).await?.into_iter().collect();
        let now: Vec<Port> = neutron::list_by(cloud, "id", &ids).await?;
        if now.iter().all(|port| ours.get(&port.common.id).is_none_or(|ours| *ours >= port.revision_number)) {
            break;
        }
        // Train answers an empty update with the earlier revision, so a repeat sends the name that the port has.
        updates = now.into_iter().map(|port| (port.common.id, json!({"name": port.common.name}))).collect();
        wait.pause("Neutron keeps changing the VIPs' ports").await?;
    }
    Ok(neutron::remove_tags(cloud, Kind::Record, &group, &[DUE_TAG.to_owned()]).await?)
}
