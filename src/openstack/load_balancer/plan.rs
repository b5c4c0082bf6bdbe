//! One of `upi`'s two balancers against its spec.
//!
//! It is made bare and then given its parts one by one, as a repair would. The reply tells which provider the cloud's
//! default is, and a call with all the parts in it leaks the VIP's port when one of them is refused.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{LoadBalancer, find, name, parts, port_key, requests};
use crate::base::error::Result;
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::clients::cloud::{Request, Service};
use crate::config::inventory::Provider;
use crate::openstack::kind::{Key, Kind, Known};
use crate::openstack::owner::Owner;
use crate::openstack::plan::{Draft, Finding, Planner};
use crate::openstack::{Context, Op, World, floating_ip, reference};

pub(super) const STEP: Step = Step::Network;

#[derive(Debug, Clone)]
pub struct Spec {
    pub purpose: &'static str,
    pub provider: Option<Provider>,
    pub subnet: Key,
    /// That subnet's range.
    pub nodes: IpNet,
    pub address: IpAddr,
    pub api_sources: Vec<IpNet>,
    /// OVN's provider attaches a balancer to the routers that its subnet has.
    pub routes: Vec<Key>,
}

impl Spec {
    pub fn key(&self, owner: &Owner) -> Key {
        Kind::LoadBalancer.key(name(owner, self.purpose))
    }
}

/// Adds a change behind the last one to the same balancer, since Octavia takes one at a time.
pub(super) fn add_in_turn(planner: &mut Planner, step: Step, balancer: &Key, draft: Draft) {
    let draft = in_turn(planner, step, &balancer.name, draft);
    planner.add(draft.needs([balancer.clone()]));
}

/// Puts a change behind the last one in the same queue.
pub(super) fn in_turn(planner: &Planner, step: Step, queue: &str, draft: Draft) -> Draft {
    let turn = Kind::Record.key(format!("turn of {queue}"));
    let mine = planner.asked_for(step).then(|| turn.clone());
    draft.after([turn]).provides(mine)
}

/// `in_service` says that a cluster may be running behind it.
pub fn plan(spec: &Spec, in_service: bool, world: &World, planner: &mut Planner) {
    let (key, port) = (spec.key(&world.owner), port_key(&world.owner, spec.purpose));
    let found = find(world, spec.purpose);
    if let Some(lost) = found.filter(|balancer| balancer.is_lost()) {
        let draft = Draft::new(STEP, Verb::Delete, &key, Op::Delete(Kind::LoadBalancer, lost.common.id.clone()));
        let bound = world.floating_ips.iter().filter(|ip| ip.port_id.as_ref() == Some(&lost.vip_port_id));
        let status = &lost.provisioning_status;
        // One in ERROR may still carry traffic.
        let draft =
            draft.detail(format!("it is {status}, and is made anew")).destructive(in_service && status == "ERROR");
        planner.add(draft.provides(bound.map(floating_ip::unbound).chain([key.clone()])));
    }
    let found = found.filter(|balancer| !balancer.is_lost());
    if let Some(balancer) = found {
        planner.found(&key, Known::id(&balancer.common.id));
        planner.found(&port, port_of(balancer));
        compare(spec, balancer, &world.owner, planner);
    } else {
        reference::require(planner, world, STEP, &spec.subnet);
        let provider = spec.provider.map(|provider| format!(", by {provider}")).unwrap_or_default();
        let draft = Draft::create(STEP, &key, Op::CreateBalancer(spec.clone()))
            .detail(format!("at {}{provider}", spec.address));
        planner.add(draft.needs([spec.subnet.clone()]).after(spec.routes.clone()).after([key]).provides([port]));
    }
    parts::plan(spec, found, &world.owner, planner);
}

fn port_of(balancer: &LoadBalancer) -> Known {
    Known { id: balancer.vip_port_id.clone(), addresses: Vec::from_iter(balancer.vip_address) }
}

fn compare(spec: &Spec, balancer: &LoadBalancer, owner: &Owner, planner: &mut Planner) {
    let (key, common) = (spec.key(owner), &balancer.common);
    if let Some(address) = balancer.vip_address.filter(|address| *address != spec.address) {
        let message = format!("has {address}, not the inventory's address {}; a balancer keeps its own", spec.address);
        planner.note(STEP, Finding::Drift, &key.name, message);
    }
    if let Some(provider) = spec.provider.filter(|provider| *provider != balancer.family()) {
        let message = format!("is by {}, not by {provider}; delete it, and `upi up` makes it anew", balancer.provider);
        planner.note(STEP, Finding::Drift, &key.name, message);
    }
    let lacking = owner.tag().filter(|tag| !common.tags.contains(tag));
    let tags = Vec::from_iter(common.tags.iter().chain(&lacking));
    let wanted =
        json!({"name": key.name, "description": owner.mark_with(spec.purpose), "admin_state_up": true, "tags": tags});
    let present = json!({
        "name": common.name, "description": common.description, "tags": common.tags,
        "admin_state_up": balancer.admin_state_up.unwrap_or(true),
    });
    let changes = parts::differences(&wanted, &present);
    if !changes.is_empty() {
        let (id, body) = (common.id.clone(), json!({ "loadbalancer": wanted }));
        let op = Op::new(async move |Context { cloud, stop, .. }, progress| {
            let request = Request::put(Service::LoadBalancer, &["lbaas", "loadbalancers", &id]).json(body.clone());
            requests::change((cloud, stop), &id, progress, async |_| cloud.send(request.clone()).await.map(drop)).await
        });
        add_in_turn(planner, STEP, &key, Draft::new(STEP, Verb::Update, &key, op).detail(changes.join(", ")));
    }
}

/// Ends once the address is held. The wait for the balancer is left to its first part.
pub async fn create(context: &Context, spec: &Spec) -> Result<()> {
    let (cloud, owner) = (&context.cloud, &context.owner);
    let mut fields = json!({
        "name": spec.key(owner).name, "description": owner.mark_with(spec.purpose), "tags": Vec::from_iter(owner.tag()),
        "vip_subnet_id": context.id(&spec.subnet)?, "vip_address": spec.address,
    });
    if let Some(provider) = spec.provider {
        fields["provider"] = Value::from(provider.to_string());
    }
    let request =
        Request::post(Service::LoadBalancer, &["lbaas", "loadbalancers"]).json(json!({"loadbalancer": fields}));
    let look =
        || async { Ok(requests::list(cloud).await?.into_iter().find(|it| it.purpose(owner) == Some(spec.purpose))) };
    let made: LoadBalancer = cloud.create(request, "loadbalancer", look).await?;
    context.learn(&spec.key(owner), Known::id(&made.common.id));
    context.learn(&port_key(owner, spec.purpose), port_of(&made));
    Ok(())
}
