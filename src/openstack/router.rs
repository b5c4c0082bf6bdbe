//! The router, its gateway and its interfaces.

use std::net::IpAddr;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::neutron::{self, Common, Resource};
use super::port::Port;
use super::repair::{Repair, listed};
use super::{Context, Op, World, reference};
use crate::base::error::{Problem, Result};
use crate::base::step::Step;
use crate::clients::cloud::{Request, Service};
use crate::openstack::kind::{Key, Kind, Known};
use crate::openstack::plan::{Draft, Finding, Planner};

const STEP: Step = Step::Network;

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    pub external: Option<Key>,
    pub subnets: Vec<Key>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Router {
    #[serde(flatten)]
    pub common: Common,
    external_gateway_info: Option<Value>,
    pub routes: Vec<Value>,
    admin_state_up: Option<bool>,
}

impl Resource for Router {
    const KIND: Kind = Kind::Router;
    const FIELDS: &'static [&'static str] = &["external_gateway_info", "routes", "admin_state_up"];

    fn common(&self) -> &Common {
        &self.common
    }
}

impl Router {
    pub fn gateway_network(&self) -> Option<&str> {
        self.external_gateway_info.as_ref()?["network_id"].as_str()
    }

    pub fn gateway_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let fixed =
            self.external_gateway_info.iter().filter_map(|info| info["external_fixed_ips"].as_array()).flatten();
        fixed.filter_map(|ip| ip["ip_address"].as_str()?.parse().ok())
    }
}

pub fn interface_key(subnet: &Key) -> Key {
    Kind::RouterInterface.key(&subnet.name)
}

fn interfaces<'a>(ports: &'a [Port], router_id: &'a str) -> impl Iterator<Item = &'a Port> {
    ports.iter().filter(move |port| port.is_router_interface() && port.device_id == router_id)
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let (step, key) = (STEP, &spec.key);
    let in_use = |router: &Router| interfaces(&world.ports, &router.common.id).count();
    let found = neutron::choose(planner, world, step, key, &world.routers, in_use);
    match &found {
        None => {
            spec.external.iter().for_each(|external| reference::require(planner, world, step, external));
            let detail = spec.external.as_ref().map(|external| format!("gateway on {}", external.name));
            planner.add(Draft::create(step, key, Op::with(spec, create)).detail(detail.unwrap_or_default()));
        }
        Some(found) if found.ours => plan_repair(spec, found.item, world, planner),
        Some(found) if found.item.admin_state_up == Some(false) => {
            let message = "is administratively down, and not the cluster's to change: `openstack router set --enable`";
            planner.note(step, Finding::Drift, &key.name, message);
        }
        Some(_) => {}
    }
    neutron::plan_tags(planner, step, key, found.as_ref(), world.owner.tag().as_slice());

    let present: Vec<&Port> = found.iter().flat_map(|found| interfaces(&world.ports, &found.item.common.id)).collect();
    let mut previous = None;
    for subnet in &spec.subnets {
        let interface = interface_key(subnet);
        let Some(port) = present.iter().find(|port| planner.id(subnet).is_some_and(|id| port.is_on(id))) else {
            let op = Op::with(&[key.clone(), subnet.clone()], add_interface);
            let draft = Draft::create(step, &interface, op).detail(format!("on {}", key.name));
            // Neutron can lose one of two changes made to a router at once.
            planner.add(draft.needs([key.clone(), subnet.clone()]).after(previous.replace(interface)));
            continue;
        };
        planner.found(&interface, Known::id(&port.common.id));
        Repair::of_flag("admin_state_up", port.admin_state_up).plan(step, &interface, planner);
    }
    for port in present.iter().filter(|_| found.as_ref().is_some_and(|found| found.ours)) {
        if !spec.subnets.iter().any(|subnet| planner.id(subnet).is_some_and(|id| port.is_on(id))) {
            let message = format!("has an interface that the inventory does not ask for: port {}", port.common.id);
            planner.note(step, Finding::Foreign, &key.name, message);
        }
    }
}

fn plan_repair(spec: &Spec, router: &Router, world: &World, planner: &mut Planner) {
    let (key, present) = (&spec.key, router.gateway_network());
    let mut repair = Repair::of_flag("admin_state_up", router.admin_state_up);
    let mut moves = false;
    match (&spec.external, present) {
        (Some(external), Some(id)) if reference::candidates(world, external).contains(&id) => {
            planner.found(external, Known::id(id));
        }
        (Some(external), _) => {
            reference::require(planner, world, STEP, external);
            let mut detail = format!("gateway on {}", external.name);
            if let Some(id) = present {
                refuse_under_floating_ips(key, external, id, world, planner);
                detail += &format!(" in place of network {id}; gives up {}", listed(router.gateway_addresses()));
                moves = true;
            }
            repair.set("external_gateway_info", json!({"network_id": planner.id(external)}), detail);
        }
        (None, Some(id)) => {
            let message = format!("has a gateway that the inventory does not ask for, on network {id}");
            planner.note(STEP, Finding::Foreign, &key.name, message);
        }
        (None, None) => {}
    }
    if let Some(draft) = repair.draft(STEP, key) {
        // Others' firewalls may know the nodes by the gateway's address.
        planner.add(draft.destructive(moves && !world.servers.is_empty()));
    }
}

fn refuse_under_floating_ips(router: &Key, external: &Key, present: &str, world: &World, planner: &mut Planner) {
    let bound = world.floating_ips.iter().filter(|ip| ip.port_id.is_some());
    let addresses = listed(bound.filter(|ip| ip.floating_network_id.as_deref() == Some(present)).map(|ip| ip.address));
    if !addresses.is_empty() && planner.known(external).is_some() {
        let problem = Problem::new(format!(
            "os_external_network is `{}`, but router `{}` leads to network {present}, for the floating IPs {addresses}",
            external.name, router.name
        ));
        let hint =
            "Put the key back. To move, first take those addresses out of the inventory and release or unbind them";
        planner.refuse(STEP, problem.hint(hint));
    }
}

async fn create(context: &Context, spec: &Spec) -> Result<()> {
    let fields = match &spec.external {
        Some(external) => json!({"external_gateway_info": {"network_id": context.id(external)?}}),
        None => json!({}),
    };
    neutron::create::<Router>(context, &spec.key, fields).await.map(drop)
}

async fn add_interface(context: &Context, [router, subnet]: &[Key; 2]) -> Result<()> {
    let (cloud, router_id, subnet_id) = (&context.cloud, context.id(router)?, context.id(subnet)?);
    let request = Request::put(Service::Network, &["routers", &router_id, "add_router_interface"]);
    let look = || async {
        let ports = neutron::list::<Port>(cloud, &[("device_id", &router_id)]).await?;
        Ok(interfaces(&ports, &router_id).any(|port| port.is_on(&subnet_id)).then_some(IgnoredAny))
    };
    // Although a PUT, it fails when repeated, so it is sent like a creating call.
    match cloud.create(request.json(json!({ "subnet_id": subnet_id })), "", look).await {
        Err(error) if matches!(error.status(), Some(400 | 409)) && look().await?.is_some() => Ok(()),
        result => Ok(result.map(drop)?),
    }
}

pub async fn remove_interface(context: &Context, port: &Port) -> Result<()> {
    let request = Request::put(Service::Network, &["routers", &port.device_id, "remove_router_interface"]);
    Ok(context.cloud.delete(request.json(json!({ "port_id": port.common.id }))).await?)
}
