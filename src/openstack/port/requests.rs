//! Creating ports in bulk, and changing one that others change too.

use std::net::IpAddr;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};

use super::{NodeSubnet, PORTS_PER_CALL, Port, Spec, fixed_ip, vips};
use crate::base::error::{Error, Result};
use crate::clients::cloud::{Request, Service};
use crate::openstack::kind::Kind;
use crate::openstack::plan::Plan;
use crate::openstack::{Context, Op, World, neutron};

/// One full call beside the small ones. Full calls side by side only slow each other, until they all time out.
const PORTS_AT_ONCE: usize = 30;
const UPDATE_ATTEMPTS: usize = 5;
pub const TAGS_ON_CREATE: &str = "tag-ports-during-bulk-creation";
/// Neutron's bulk call silently drops address pairs before 2023.1 and the VNIC type before Xena, and before 2024.1 a
/// failed one keeps its addresses. Neutron tells no version, so an extension that came with 2024.2 stands for it.
const BULK_IS_SOUND: &str = "tag-creation";

/// What the calls for ports share.
pub struct Slots {
    creating: Semaphore,
    /// Set once the master group says so, or will before anything else is made.
    pub(super) vips_due: OnceCell<()>,
    makes_pairs: bool,
}

impl Slots {
    pub fn new(world: &World, plan: &Plan) -> Self {
        let makes_pairs = |op: &Op| matches!(op, Op::CreatePorts(specs) if have_pairs(specs));
        Self {
            makes_pairs: plan.actions.iter().any(|action| makes_pairs(&action.op)),
            creating: Semaphore::new(PORTS_AT_ONCE),
            vips_due: OnceCell::new_with(vips::is_due(world).then_some(())),
        }
    }

    /// What a new master group should bear from the start, which spares the first node's port a call.
    pub fn founding_tag(&self) -> Option<String> {
        (self.makes_pairs && self.vips_due.set(()).is_ok()).then(|| vips::DUE_TAG.to_owned())
    }
}

fn have_pairs(specs: &[Spec]) -> bool {
    specs.iter().any(|spec| !spec.pairs.is_empty())
}

fn pair_addresses(context: &Context, spec: &Spec) -> Result<Vec<IpAddr>> {
    let of_each = spec.pairs.iter().map(|vip| context.known(vip).map(|known| known.addresses));
    Ok(of_each.collect::<Result<Vec<_>>>()?.concat())
}

fn body(context: &Context, spec: &Spec, tags: Option<&[String]>) -> Result<Value> {
    let mut body =
        json!({"name": spec.key.name, "description": context.owner.mark(), "network_id": context.id(&spec.network)?});
    if spec.port_security != Some(false) {
        body["security_groups"] = spec.groups.iter().map(|group| context.id(group)).collect::<Result<Vec<_>>>()?.into();
        let pairs: Vec<Value> = pair_addresses(context, spec)?.iter().map(|ip| json!({ "ip_address": ip })).collect();
        if !pairs.is_empty() {
            body["allowed_address_pairs"] = pairs.into();
        }
    }
    if !spec.addresses.is_empty() {
        let entry = |(subnet, address): &(NodeSubnet, Option<IpAddr>)| {
            Ok(fixed_ip(subnet, &context.id(&subnet.key)?, *address))
        };
        body["fixed_ips"] = spec.addresses.iter().map(entry).collect::<Result<Vec<_>>>()?.into();
    }
    if let Some(mac) = spec.mac() {
        body["mac_address"] = json!(mac);
    }
    if let Some(vnic_type) = &spec.vnic_type {
        body["binding:vnic_type"] = json!(vnic_type);
    }
    if let Some(enabled) = spec.port_security {
        body["port_security_enabled"] = json!(enabled);
    }
    if let Some(tags) = tags {
        body["tags"] = json!(tags);
    }
    Ok(body)
}

pub async fn create(context: &Context, specs: &[Spec]) -> Result<()> {
    if have_pairs(specs) {
        vips::mark_due(context).await?;
    }
    let per_call = if context.cloud.has_extension(BULK_IS_SOUND).await? { PORTS_PER_CALL } else { 1 };
    let calls = specs.chunks(per_call).map(|specs| create_in_one_call(context, specs));
    Error::all(join_all(calls).await.into_iter().filter_map(Result::err))
}

async fn create_in_one_call(context: &Context, specs: &[Spec]) -> Result<()> {
    let cloud = &context.cloud;
    let tags = cloud.has_extension(TAGS_ON_CREATE).await?.then(|| Vec::from_iter(context.owner.tag()));
    let names: Vec<String> = specs.iter().map(|spec| spec.key.name.clone()).collect();
    let look = || async {
        let found = neutron::list_by::<Port>(cloud, "name", &names).await?;
        let ours = |port: &&Port| context.owner.owns(&port.common, false);
        let oldest = |name: &String| {
            let named = found.iter().filter(ours).filter(|port| port.common.name == *name);
            named.min_by_key(|port| neutron::age(&port.common)).cloned()
        };
        Ok(names.iter().map(oldest).collect::<Option<Vec<Port>>>())
    };
    let bodies = specs.iter().map(|spec| body(context, spec, tags.as_deref())).collect::<Result<Vec<_>>>()?;
    let request = Request::post(Service::Network, &["ports"]);
    let slots = context.port_slots.creating.acquire_many(specs.len() as u32).await;
    let made = match bodies.as_slice() {
        [only] => {
            let look = || async { Ok(look().await?.and_then(|mut found| found.pop())) };
            vec![cloud.create(request.json(json!({ "port": only })), "port", look).await?]
        }
        all => cloud.create(request.json(json!({ "ports": all })), "ports", look).await?,
    };
    drop(slots);
    for port in made {
        let Some(spec) = specs.iter().find(|spec| spec.key.name == port.common.name) else { continue };
        context.learn(&spec.key, port.known(spec));
        let lacking: Vec<String> =
            tags.iter().flatten().filter(|tag| !port.common.tags.contains(tag)).cloned().collect();
        neutron::add_tags(cloud, Kind::Port, &port.common.id, &lacking).await?;
    }
    Ok(())
}

/// Reads, changes and writes a port. A live cluster edits our ports too, so the write holds only if nothing came between.
async fn edit(context: &Context, id: &str, fields: impl Fn(&Port) -> Value) -> Result<()> {
    for _ in 0..UPDATE_ATTEMPTS {
        let Some(port) = neutron::get::<Port>(&context.cloud, id).await? else { return Ok(()) };
        let mut request = neutron::update_request(Kind::Port, id, fields(&port));
        if let Some(revision) = port.revision_number {
            request = request.header("If-Match", format!("revision_number={revision}"));
        }
        match context.cloud.send(request).await {
            Err(error) if error.status() == Some(412) => {}
            result => return Ok(result.map(drop)?),
        }
    }
    Err(Error::failed("something else keeps changing the port"))
}

pub async fn repair(context: &Context, &(ref spec, adds_pairs): &(Spec, bool)) -> Result<()> {
    if adds_pairs {
        vips::mark_due(context).await?;
    }
    let groups: Vec<String> = spec.groups.iter().map(|group| context.id(group)).collect::<Result<_>>()?;
    let addresses = pair_addresses(context, spec)?;
    edit(context, &context.id(&spec.key)?, |port| {
        let new_groups = groups.iter().filter(|id| !port.security_groups.contains(id));
        let mut fields = json!({"security_groups": port.security_groups.iter().chain(new_groups).collect::<Vec<_>>()});
        let new_pairs: Vec<Value> =
            addresses.iter().filter(|ip| !port.has_pair(**ip)).map(|ip| json!({ "ip_address": ip })).collect();
        if port.port_security_enabled == Some(false) {
            fields["port_security_enabled"] = true.into();
        }
        if !new_pairs.is_empty() {
            fields["allowed_address_pairs"] = [port.allowed_address_pairs.clone(), new_pairs].concat().into();
        }
        fields
    })
    .await
}

/// Takes our groups, and last our tag, off a VIP port that the user brought.
pub async fn give_back(context: &Context, (id, groups): &(String, Vec<String>)) -> Result<()> {
    let others =
        |port: &Port| port.security_groups.iter().filter(|id| !groups.contains(id)).cloned().collect::<Vec<_>>();
    edit(context, id, |port| json!({"security_groups": others(port)})).await?;
    Ok(neutron::remove_tags(&context.cloud, Kind::Port, id, context.owner.borrowed_port_tag().as_slice()).await?)
}
