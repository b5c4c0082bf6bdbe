//! Floating IPs: the user's are bound and unbound; ours are also allocated and released.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::json;

use super::neutron::{self, Common, Match, Resource};
use super::owner::{Owner, read_mark};
use super::{Context, Op, World, reference};
use crate::engine::events::Verb;
use crate::engine::graph::{Key, Kind, Known};
use crate::engine::plan::{Draft, Planner};
use crate::engine::step::Step;
use crate::error::{Error, Problem, Result};
use crate::inventory::Floating;

/// The names of the keys, and the labels in the marks of allocated addresses.
pub const API: &str = "api";
pub const INGRESS: &str = "ingress";
pub const BOOTSTRAP: &str = "bootstrap";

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
}

impl Resource for FloatingIp {
    const KIND: Kind = Kind::FloatingIp;
    const FIELDS: &'static [&'static str] = &["floating_ip_address", "port_id", "floating_network_id"];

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

    fn known(&self) -> Known {
        Known { id: self.common.id.clone(), addresses: vec![self.address] }
    }
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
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
    let mut needs: Vec<Key> = [spec.port.clone()].into_iter().chain(spec.routes.iter().cloned()).collect();
    for ip in &unwanted {
        let released = Kind::FloatingIp.key(ip.address.to_string());
        let op = Op::Delete { kind: Kind::FloatingIp, id: ip.common.id.clone() };
        planner.add(Draft::new(step, Verb::Delete, &released, op).detail("not needed").provides([released.clone()]));
        needs.push(released);
    }
    let stays = |ip: &&FloatingIp| !found.iter().chain(&unwanted).any(|other| other.common.id == ip.common.id);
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
            match &ip.port_id {
                None => {
                    let draft = Draft::new(step, Verb::Update, key, Op::BindFloatingIp(spec.clone()));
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
    Ok(())
}

pub async fn bind(context: &Context, spec: &Spec) -> Result<()> {
    let (id, port_id) = (context.id(&spec.key)?, context.id(&spec.port)?);
    // Neutron moves a bound address without complaint, and the plan is some seconds old by now.
    if let Some(ip) = neutron::get::<FloatingIp>(&context.cloud, &id).await?
        && let Some(holder) = ip.port_id.as_ref().filter(|holder| **holder != port_id)
    {
        let problem = taken(&format!("os_{}_fip", spec.key.name), &ip, holder);
        return Error::refuse_any(vec![problem]);
    }
    context.cloud.send(neutron::update_request(Kind::FloatingIp, &id, json!({ "port_id": port_id }))).await?;
    Ok(())
}
