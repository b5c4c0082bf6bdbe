//! Floating IPs: the user's are bound and unbound; ours are also allocated and released.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::json;

use super::neutron::{self, Common, Match, Resource};
use super::owner::{Owner, read_mark};
use super::{Context, Op, World, load_balancer, reference};
use crate::base::error::{Error, Problem, Result};
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::config::inventory::Floating;
use crate::openstack::kind::{Key, Kind, Known};
use crate::openstack::plan::{Draft, Planner};

/// The names of the keys, and the labels in the marks of allocated addresses.
pub const API: &str = "api";
pub const INGRESS: &str = "ingress";
pub const BOOTSTRAP: &str = "bootstrap";
const BIND_ATTEMPTS: usize = 5;

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    pub step: Step,
    pub address: Floating,
    pub external: Key,
    pub port: Key,
    /// Neutron binds an address only to a port that a router connects to its network.
    pub routes: Vec<Key>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct FloatingIp {
    #[serde(flatten)]
    pub common: Common,
    #[serde(rename = "floating_ip_address")]
    pub address: IpAddr,
    #[serde(default)]
    pub port_id: Option<String>,
    #[serde(default)]
    pub floating_network_id: Option<String>,
    #[serde(default)]
    revision_number: Option<u64>,
}

impl Resource for FloatingIp {
    const KIND: Kind = Kind::FloatingIp;
    const FIELDS: &'static [&'static str] =
        &["floating_ip_address", "port_id", "floating_network_id", "revision_number"];

    fn common(&self) -> &Common {
        &self.common
    }
}

impl FloatingIp {
    /// What `upi` allocated it for, if it did so for this cluster.
    pub fn purpose(&self, owner: &Owner) -> Option<&str> {
        let ours = owner.owns(&self.common, false) && owner.marked(&self.common.description);
        read_mark(&self.common.description).filter(|_| ours)?.1
    }

    /// Its revision, if it is on no port.
    fn free_at(&self) -> Option<u64> {
        self.revision_number.filter(|_| self.port_id.is_none())
    }

    fn known(&self) -> Known {
        Known { id: self.common.id.clone(), addresses: vec![self.address] }
    }
}

/// What comes off the ports is planned for all first, so that two ports can swap their addresses.
pub fn plan(specs: &[Spec], world: &World, planner: &mut Planner) {
    let freed: Vec<Vec<Key>> = specs.iter().map(|spec| plan_unbinding(spec, world, planner)).collect();
    specs.iter().zip(freed).for_each(|(spec, freed)| plan_binding(spec, freed, world, planner));
}

/// Stands for whatever takes `ip` off its port.
pub(super) fn unbound(ip: &FloatingIp) -> Key {
    Kind::FloatingIp.key(format!("{} unbound", ip.address))
}

/// An address of the user's that makes way for another stays in the project. DNS or a firewall may name it.
fn plan_unbinding(spec: &Spec, world: &World, planner: &mut Planner) -> Vec<Key> {
    let Some(port_id) = planner.id(&spec.port).map(str::to_owned) else { return Vec::new() };
    let is_wanted = |ip: &FloatingIp| match spec.address {
        Floating::Given(address) => ip.address == address,
        Floating::Auto => ip.purpose(&world.owner) == Some(&spec.key.name),
    };
    let on_port = || world.floating_ips.iter().filter(|ip| ip.port_id.as_ref() == Some(&port_id));
    let in_the_way = on_port().filter(|ip| !on_port().any(is_wanted) && ip.purpose(&world.owner).is_none());
    let new = match spec.address {
        Floating::Given(address) => address.to_string(),
        Floating::Auto => "a new address".to_owned(),
    };
    let unbind = |ip: &FloatingIp| {
        let key = Kind::FloatingIp.key(ip.address.to_string());
        planner.found(&key, ip.known());
        let draft = Draft::new(spec.step, Verb::Update, &key, Op::Update(key.clone(), json!({"port_id": null})));
        let detail = format!("take it off {}, which gets {new} in its place", spec.port.name);
        planner.add(draft.detail(detail).destructive(true).provides([unbound(ip)]));
        unbound(ip)
    };
    in_the_way.map(unbind).collect()
}

fn plan_binding(spec: &Spec, freed: Vec<Key>, world: &World, planner: &mut Planner) {
    let (step, key, owner) = (spec.step, &spec.key, &world.owner);
    let setting = format!("os_{}_fip", key.name);
    let port_id = planner.id(&spec.port).map(str::to_owned);
    let on_port = |ip: &FloatingIp| port_id.is_some() && ip.port_id == port_id;
    let allocated = world.floating_ips.iter().filter(|ip| ip.purpose(owner) == Some(&key.name));
    let (found, unwanted): (_, Vec<&FloatingIp>) = match spec.address {
        Floating::Auto => neutron::keep(allocated, |ip| (!on_port(ip), neutron::age(&ip.common))),
        Floating::Given(address) => {
            let given =
                world.floating_ips.iter().find(|ip| ip.address == address && ip.common.project() == owner.project_id);
            if given.is_none() {
                let problem = Problem::new(format!("{setting}: this project has no floating IP {address}"));
                return planner
                    .refuse(step, problem.hint(format!("Set {setting} to an allocated address, or to `auto`")));
            }
            (given, allocated.filter(|ip| ip.address != address).collect())
        }
    };
    let externals = reference::candidates(world, &spec.external);
    let is_elsewhere = |id: &String| !externals.is_empty() && !externals.contains(&id.as_str());
    let allocated = found.filter(|_| spec.address == Floating::Auto);
    if let Some(ip) = allocated.filter(|ip| ip.floating_network_id.as_ref().is_some_and(is_elsewhere)) {
        let message = format!("{setting}: {} is not from os_external_network `{}`", ip.address, spec.external.name);
        let hint = format!("Put os_external_network back, or release the address by running once without {setting}");
        return planner.refuse(step, Problem::new(message).hint(hint));
    }
    let mut needs: Vec<Key> = [spec.port.clone()].into_iter().chain(spec.routes.iter().cloned()).chain(freed).collect();
    for ip in &unwanted {
        let is_duplicate = spec.address == Floating::Auto && ip.port_id.is_none();
        needs.push(plan_release(planner, step, ip, (!is_duplicate).then_some(&setting)));
    }
    let stays = |ip: &&FloatingIp| {
        !planner.provided(&unbound(ip)) && !found.iter().chain(&unwanted).any(|other| other.common.id == ip.common.id)
    };
    if let Some(other) =
        world.floating_ips.iter().filter(|ip| on_port(ip)).find(stays).filter(|_| !found.is_some_and(on_port))
    {
        let problem =
            Problem::new(format!("{setting}: port `{}` already has the floating IP {}", spec.port.name, other.address));
        return planner.refuse(step, problem.hint(format!("Unbind that address, or set {setting} to it")));
    }
    match found {
        None => {
            reference::require(planner, world, step, &spec.external);
            let detail = format!("from {}, on {}", spec.external.name, spec.port.name);
            planner.add(Draft::create(step, key, Op::AllocateFloatingIp(spec.clone())).detail(detail).needs(needs));
        }
        Some(ip) => {
            planner.found(key, ip.known());
            match ip.port_id.as_ref().filter(|_| !planner.provided(&unbound(ip))) {
                None => {
                    needs.push(unbound(ip));
                    let draft = Draft::new(step, Verb::Update, key, Op::BindFloatingIp(spec.clone(), ip.free_at()));
                    planner.add(draft.detail(format!("bind {} to {}", ip.address, spec.port.name)).needs(needs));
                }
                Some(holder) if !on_port(ip) => planner.refuse(step, taken(&setting, ip, holder)),
                Some(_) => {}
            }
        }
    }
    let found = found.map(|item| Match { item, ours: spec.address == Floating::Auto });
    neutron::plan_tags(planner, step, key, found.as_ref(), owner.tag().as_slice());
}

/// A released address cannot be had back, and DNS or a firewall may name it. `setting` is the key that dropped it.
fn plan_release(planner: &mut Planner, step: Step, ip: &FloatingIp, setting: Option<&String>) -> Key {
    let key = Kind::FloatingIp.key(ip.address.to_string());
    let detail = setting.map_or_else(|| "duplicate".to_owned(), |setting| format!("{setting} is no longer `auto`"));
    let draft = Draft::new(step, Verb::Delete, &key, Op::Delete(Kind::FloatingIp, ip.common.id.clone()));
    planner.add(draft.detail(detail).destructive(setting.is_some()).provides([key.clone()]));
    key
}

/// For a port to which the inventory gives no floating IP.
pub fn plan_none(purpose: &str, port: &str, step: Step, world: &World, planner: &mut Planner) {
    let (owner, setting) = (&world.owner, format!("os_{purpose}_fip"));
    let own = world.ports.iter().filter(|it| it.common.name == port && owner.owns(&it.common, true));
    let balancers = load_balancer::find(world, purpose).map(|balancer| &balancer.vip_port_id);
    let own: Vec<&String> = own.map(|port| &port.common.id).chain(balancers).collect();
    for ip in &world.floating_ips {
        if ip.purpose(owner) == Some(purpose) {
            plan_release(planner, step, ip, Some(&setting));
        } else if ip.port_id.as_ref().is_some_and(|id| own.contains(&id)) {
            // It may have been bound by hand, and then a script's --yes must not cut it off.
            let (address, message) =
                (ip.address, format!("{setting} is not set, but port `{port}` has the floating IP"));
            let hint = format!("Set {setting} to {address}, or run `openstack floating ip unset --port {address}`");
            planner.refuse(step, Problem::new(format!("{message} {address}")).hint(hint));
        }
    }
}

fn taken(setting: &str, ip: &FloatingIp, holder: &str) -> Problem {
    Problem::new(format!("{setting}: floating IP {} is in use by port {holder}", ip.address))
        .hint(format!("Unbind it, or set {setting} to a free address or to `auto`"))
}

pub async fn allocate(context: &Context, spec: &Spec) -> Result<()> {
    let fields = json!({
        "description": context.owner.mark_with(&spec.key.name),
        "floating_network_id": context.id(&spec.external)?,
        "port_id": context.id(&spec.port)?,
    });
    let made: FloatingIp = neutron::create(context, &spec.key, fields).await?;
    context.learn(&spec.key, made.known());
    context.events.note(format!("Allocated the floating IP {} for os_{}_fip", made.address, spec.key.name));
    Ok(())
}

/// Neutron moves a bound address without complaint, so the write holds only if nothing came after the look before it.
/// `free_at` is the revision at which the observation saw it free, which spares the first look.
pub async fn bind(context: &Context, spec: &Spec, free_at: Option<u64>) -> Result<()> {
    let (cloud, id, port_id) = (&context.cloud, context.id(&spec.key)?, context.id(&spec.port)?);
    let is_guarded = cloud.has_extension("revision-if-match").await?;
    let mut revision = free_at.filter(|_| is_guarded);
    for _ in 0..BIND_ATTEMPTS {
        if revision.is_none() {
            let ip: FloatingIp =
                neutron::get(cloud, &id).await?.ok_or_else(|| Error::failed("it has been released"))?;
            match &ip.port_id {
                Some(holder) if *holder == port_id => return Ok(()),
                Some(holder) => {
                    return Error::refuse_any(vec![taken(&format!("os_{}_fip", spec.key.name), &ip, holder)]);
                }
                None => revision = ip.revision_number,
            }
        }
        let mut request = neutron::update_request(Kind::FloatingIp, &id, json!({ "port_id": port_id }));
        if let Some(revision) = revision {
            request = request.header("If-Match", format!("revision_number={revision}"));
        }
        match cloud.send(request).await {
            Err(error) if error.status() == Some(412) => {}
            Err(error) => return Err(error.into()),
            Ok(_) if revision.is_some() && is_guarded => return Ok(()),
            // Where the header means nothing, the next look reads the address back.
            Ok(_) => {}
        }
        revision = None;
    }
    Err(Error::failed("something else keeps changing the floating IP"))
}
