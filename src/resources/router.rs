//! The router, its gateway and its interfaces.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::neutron::{self, Common, Resource, or_default};
use super::port::Port;
use super::{Context, Op, World, reference};
use crate::cloud::{Request, Service};
use crate::engine::events::Verb;
use crate::engine::graph::{Key, Kind};
use crate::engine::plan::{Draft, Finding, Planner};
use crate::engine::step::Step;
use crate::error::Result;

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
    #[serde(deserialize_with = "or_default")]
    pub routes: Vec<Value>,
}

impl Resource for Router {
    const KIND: Kind = Kind::Router;
    const FIELDS: &'static [&'static str] = &["external_gateway_info", "routes"];

    fn common(&self) -> &Common {
        &self.common
    }
}

pub fn interface_key(subnet: &Key) -> Key {
    Kind::RouterInterface.key(&subnet.name)
}

fn interfaces<'a>(ports: &'a [Port], router_id: &'a str) -> impl Iterator<Item = &'a Port> {
    ports.iter().filter(move |port| port.is_router_interface() && port.device_id == router_id)
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let (step, key) = (Step::Network, &spec.key);
    let in_use = |router: &Router| interfaces(&world.ports, &router.common.id).count();
    let found = neutron::choose(planner, world, step, key, &world.routers, in_use);
    let lacks_gateway = found.as_ref().is_none_or(|found| found.ours && found.item.external_gateway_info.is_none());
    if let Some(external) = spec.external.as_ref().filter(|_| lacks_gateway) {
        reference::require(planner, world, step, external);
        let detail = format!("gateway on {}", external.name);
        planner.add(match found {
            None => Draft::create(step, key, Op::CreateRouter(spec.clone())).detail(detail),
            Some(_) => {
                let fields = json!({"external_gateway_info": {"network_id": planner.id(external)}});
                let op = Op::Update { key: key.clone(), fields };
                Draft::new(step, Verb::Update, key, op).detail(detail).provides([key.clone()])
            }
        });
    } else if found.is_none() {
        planner.add(Draft::create(step, key, Op::CreateRouter(spec.clone())));
    }
    neutron::plan_tags(planner, step, key, found.as_ref(), world.owner.tag().as_slice());

    let present: Vec<&Port> = found.iter().flat_map(|found| interfaces(&world.ports, &found.item.common.id)).collect();
    let mut previous = None;
    for subnet in &spec.subnets {
        if !planner.id(subnet).is_some_and(|id| present.iter().any(|port| port.is_on(id))) {
            let op = Op::AddInterface { router: key.clone(), subnet: subnet.clone() };
            let draft = Draft::create(step, &interface_key(subnet), op).detail(format!("on {}", key.name));
            // Neutron can lose one of two changes made to a router at once.
            planner.add(draft.needs([key.clone(), subnet.clone()]).after(previous.replace(interface_key(subnet))));
        }
    }
    for port in present.iter().filter(|_| found.as_ref().is_some_and(|found| found.ours)) {
        if !spec.subnets.iter().any(|subnet| planner.id(subnet).is_some_and(|id| port.is_on(id))) {
            let message = format!("has an interface that the inventory does not ask for: port {}", port.common.id);
            planner.note(step, Finding::Foreign, &key.name, message);
        }
    }
}

pub async fn create(context: &Context, spec: &Spec) -> Result<()> {
    let fields = match &spec.external {
        Some(external) => json!({"external_gateway_info": {"network_id": context.id(external)?}}),
        None => json!({}),
    };
    neutron::create::<Router>(context, &spec.key, fields).await.map(drop)
}

pub async fn add_interface(context: &Context, router: &Key, subnet: &Key) -> Result<()> {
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

pub async fn remove_interface(context: &Context, router_id: &str, port_id: &str) -> Result<()> {
    let request = Request::put(Service::Network, &["routers", router_id, "remove_router_interface"]);
    Ok(context.cloud.delete(request.json(json!({ "port_id": port_id }))).await?)
}
