//! Ports: the VIPs', the nodes' and those on extra networks. New ones are made in few calls.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use futures::future::join_all;
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::neutron::{self, Common, Match, Resource, or_default};
use super::{Context, Op, World, reference};
use crate::cloud::{Request, Service};
use crate::engine::events::Verb;
use crate::engine::graph::{Key, Kind, Known};
use crate::engine::plan::{Draft, Finding, Planner};
use crate::engine::step::Step;
use crate::error::{Error, Result};

/// Few calls, yet each short enough for a proxy's time limit and for the first servers to start early.
const PORTS_PER_CALL: usize = 20;
/// One full call beside the small ones. Full calls side by side only slow each other, until they all time out.
const PORTS_AT_ONCE: usize = 30;
const UPDATE_ATTEMPTS: usize = 5;
pub const TAGS_ON_CREATE: &str = "tag-ports-during-bulk-creation";
/// Neutron's bulk call silently drops address pairs before 2023.1 and the VNIC type before Xena, and before 2024.1 a
/// failed one keeps its addresses. Neutron tells no version, so an extension that came with 2024.2 stands for it.
const BULK_IS_SOUND: &str = "tag-creation";

/// Limits the ports that are being created.
pub struct Slots(Semaphore);

impl Default for Slots {
    fn default() -> Self {
        Self(Semaphore::new(PORTS_AT_ONCE))
    }
}

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    pub step: Step,
    pub network: Key,
    /// Each subnet, and the address wanted in it. Empty leaves the choice to Neutron.
    pub addresses: Vec<(Key, Option<IpAddr>)>,
    pub groups: Vec<Key>,
    /// The newer generations make the VIP ports before the groups, and add those later.
    pub groups_can_wait: bool,
    /// The VIPs that the port may also answer for.
    pub pairs: Vec<Vip>,
    pub vnic_type: Option<String>,
    pub port_security: Option<bool>,
}

/// A VIP's port, whose addresses count once it exists.
#[derive(Debug, Clone)]
pub struct Vip {
    pub port: Key,
    /// Its addresses, where none of them is left for Neutron to pick.
    pub foreseen: Option<Vec<IpAddr>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Port {
    #[serde(flatten)]
    pub common: Common,
    pub network_id: String,
    #[serde(deserialize_with = "or_default")]
    pub device_id: String,
    #[serde(deserialize_with = "or_default")]
    pub device_owner: String,
    #[serde(deserialize_with = "or_default")]
    pub fixed_ips: Vec<FixedIp>,
    #[serde(deserialize_with = "or_default")]
    pub security_groups: Vec<String>,
    /// Kept whole, so that an update gives others' pairs back as they were.
    #[serde(deserialize_with = "or_default")]
    allowed_address_pairs: Vec<Value>,
    port_security_enabled: Option<bool>,
    revision_number: Option<u64>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct FixedIp {
    pub subnet_id: String,
    pub ip_address: IpAddr,
}

impl Resource for Port {
    const KIND: Kind = Kind::Port;
    const FIELDS: &'static [&'static str] = &[
        "network_id",
        "device_id",
        "device_owner",
        "fixed_ips",
        "security_groups",
        "allowed_address_pairs",
        "port_security_enabled",
        "revision_number",
    ];

    fn common(&self) -> &Common {
        &self.common
    }
}

impl Port {
    pub fn is_router_interface(&self) -> bool {
        matches!(
            self.device_owner.as_str(),
            "network:router_interface"
                | "network:router_interface_distributed"
                | "network:ha_router_replicated_interface"
        )
    }

    pub fn is_on(&self, subnet_id: &str) -> bool {
        self.fixed_ips.iter().any(|ip| ip.subnet_id == subnet_id)
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.fixed_ips.iter().map(|ip| ip.ip_address).collect()
    }

    fn known(&self) -> Known {
        Known { id: self.common.id.clone(), addresses: self.addresses() }
    }

    fn pairs(&self) -> impl Iterator<Item = IpNet> {
        let texts = self.allowed_address_pairs.iter().filter_map(|pair| pair["ip_address"].as_str());
        texts.filter_map(|text| text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from)))
    }

    fn has_pair(&self, address: IpAddr) -> bool {
        self.pairs().any(|pair| pair == IpNet::from(address))
    }
}

impl Spec {
    fn fixed(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter_map(|(_, address)| *address)
    }

    fn needs(&self) -> impl Iterator<Item = Key> {
        let subnets = self.addresses.iter().map(|(subnet, _)| subnet);
        let vips = self.pairs.iter().filter(|vip| vip.foreseen.is_none()).map(|vip| &vip.port);
        [&self.network].into_iter().chain(subnets).chain(&self.groups).chain(vips).cloned()
    }
}

impl Vip {
    fn addresses(&self, known: Option<&Known>) -> Option<Vec<IpAddr>> {
        known.map(|known| known.addresses.clone()).or_else(|| self.foreseen.clone())
    }
}

pub fn plan(specs: &[Spec], world: &World, planner: &mut Planner) {
    let mut by_name: HashMap<&str, Vec<&Port>> = HashMap::new();
    world.ports.iter().for_each(|port| by_name.entry(&port.common.name).or_default().push(port));
    // A call is all or nothing, so a node's port with an address of its own, which may be taken, goes alone.
    // Those go first, before Neutron hands their addresses to others.
    let mut batches: BTreeMap<_, Vec<Spec>> = BTreeMap::new();
    let mut present = Vec::new();
    for original in specs {
        let mut spec = original.clone();
        spec.groups.retain(|group| !original.groups_can_wait || planner.will_have(group));
        let named = by_name.get(spec.key.name.as_str()).into_iter().flatten().copied();
        // A name from the inventory may also be that of a port on some other network.
        let network_id = planner.id(&spec.network).map(str::to_owned);
        let named =
            named.filter(|port| Some(&port.network_id) == network_id.as_ref() || world.owner.owns(&port.common, true));
        let bound = |port: &Port| world.floating_ips.iter().any(|ip| ip.port_id.as_ref() == Some(&port.common.id));
        let in_use = |port: &Port| 2 * usize::from(!port.device_id.is_empty()) + usize::from(bound(port));
        match neutron::choose(planner, world, spec.step, &spec.key, named, in_use) {
            Some(found) => {
                planner.found(&spec.key, found.item.known());
                present.push((spec, found));
            }
            None => {
                let subnets = spec.addresses.iter().map(|(subnet, _)| subnet);
                for key in [&spec.network].into_iter().chain(subnets).chain(&spec.groups) {
                    reference::require(planner, world, spec.step, key);
                }
                let is_vip = spec.step == Step::Network;
                // Only an IPv4 subnet keeps its VIPs out of the pool.
                let alone = spec.fixed().any(|address| !is_vip || address.is_ipv6()).then_some(&original.key);
                batches
                    .entry((!is_vip && alone.is_none(), spec.step, alone.is_none(), &original.network, alone))
                    .or_default()
                    .push(spec);
            }
        }
    }
    let mut reserving = Vec::new();
    for ((_, step, _, _, alone), specs) in &batches {
        for batch in specs.chunks(PORTS_PER_CALL) {
            plan_batch(planner, world, *step, batch, if alone.is_some() { &[] } else { &reserving });
        }
        reserving.extend(alone.cloned());
    }
    for (spec, found) in present {
        plan_repair(&spec, &found, world, planner);
    }
}

fn plan_batch(planner: &mut Planner, world: &World, step: Step, batch: &[Spec], after: &[Key]) {
    let keys: Vec<Key> = batch.iter().map(|spec| spec.key.clone()).collect();
    let names: Vec<&str> = keys.iter().map(|key| key.name.as_str()).collect();
    let label = Kind::Port.key(match names.as_slice() {
        [first, _, .., last] => format!("{first} to {last}"),
        names => names.join(", "),
    });
    let draft = Draft::new(step, Verb::Create, &label, Op::CreatePorts(batch.to_vec()));
    planner.add(draft.needs(batch.iter().flat_map(Spec::needs)).after(after.to_vec()).provides(keys.clone()));
    if let Some(tag) = world.owner.tag().filter(|_| !world.ports_take_tags) {
        let (detail, op) = (format!("tag {tag}"), Op::Tag { keys: keys.clone(), tags: vec![tag] });
        planner.add(Draft::new(step, Verb::Update, &label, op).detail(detail).needs(keys));
    }
}

fn plan_repair(spec: &Spec, found: &Match<Port>, world: &World, planner: &mut Planner) {
    let (step, key, port) = (spec.step, &spec.key, found.item);
    spec.groups.iter().for_each(|group| reference::require(planner, world, step, group));
    let lacks_group =
        |group: &&Key| !planner.id(group).is_some_and(|id| port.security_groups.iter().any(|own| own == id));
    let mut lacking: Vec<String> =
        spec.groups.iter().filter(lacks_group).map(|group| format!("group {}", group.name)).collect();
    let mut pairs = Vec::new();
    for vip in &spec.pairs {
        match vip.addresses(planner.known(&vip.port)) {
            Some(addresses) => pairs.extend(addresses),
            None => lacking.push(format!("the addresses of {}", vip.port.name)),
        }
    }
    lacking.extend(
        pairs.iter().filter(|address| !port.has_pair(**address)).map(|address| format!("address pair {address}")),
    );

    // The user's port gets a tag that tells teardown to take back our group and leave the port.
    let tag = if found.ours { world.owner.tag() } else { world.owner.borrowed_port_tag() };
    let tagged = Kind::Record.key(&key.name);
    if let Some(tag) = tag.filter(|tag| !port.common.tags.contains(tag)) {
        let (detail, op) = (format!("tag {tag}"), Op::Tag { keys: vec![key.clone()], tags: vec![tag] });
        planner.add(Draft::new(step, Verb::Update, key, op).detail(detail).provides([tagged.clone()]));
    }
    if !lacking.is_empty() && port.port_security_enabled != Some(false) {
        let draft = Draft::new(step, Verb::Update, key, Op::RepairPort(spec.clone()));
        planner.add(draft.detail(format!("add {}", lacking.join(", "))).needs(spec.needs()).after([tagged]));
    }
    for address in spec.fixed().filter(|address| !port.addresses().contains(address)) {
        let message = format!("does not have the inventory's address {address}; an existing port keeps its own");
        planner.note(step, Finding::Foreign, &key.name, message);
    }
    if found.ours {
        // The playbooks leave the project's default group on the VIP ports.
        let ours =
            |id: &&String| step == Step::Network || spec.groups.iter().any(|group| planner.id(group) == Some(id));
        let groups = port.security_groups.iter().filter(|id| !ours(id)).map(|id| format!("group {id}"));
        let others = port.pairs().filter(|pair| !pairs.iter().any(|address| IpNet::from(*address) == *pair));
        let added: Vec<String> = groups.chain(others.map(|pair| format!("address pair {pair}"))).collect();
        if !added.is_empty() {
            planner.note(step, Finding::Foreign, &key.name, format!("also has {}", added.join(", ")));
        }
    }
}

fn pair_addresses(context: &Context, spec: &Spec) -> Result<Vec<IpAddr>> {
    let of = |vip: &Vip| match vip.addresses(context.known(&vip.port).ok().as_ref()) {
        Some(addresses) => Ok(addresses),
        None => context.known(&vip.port).map(|known| known.addresses),
    };
    Ok(spec.pairs.iter().map(of).collect::<Result<Vec<_>>>()?.concat())
}

fn body(context: &Context, spec: &Spec, secured: bool, tags: Option<&[String]>) -> Result<Value> {
    let mut body =
        json!({"name": spec.key.name, "description": context.owner.mark(), "network_id": context.id(&spec.network)?});
    if secured {
        body["security_groups"] = spec.groups.iter().map(|group| context.id(group)).collect::<Result<Vec<_>>>()?.into();
        let pairs: Vec<Value> = pair_addresses(context, spec)?.iter().map(|ip| json!({ "ip_address": ip })).collect();
        if !pairs.is_empty() {
            body["allowed_address_pairs"] = pairs.into();
        }
    }
    if !spec.addresses.is_empty() {
        let fixed_ip = |(subnet, address): &(Key, Option<IpAddr>)| {
            let id = context.id(subnet)?;
            Ok(address.map_or(json!({ "subnet_id": id }), |ip| json!({"subnet_id": id, "ip_address": ip})))
        };
        body["fixed_ips"] = spec.addresses.iter().map(fixed_ip).collect::<Result<Vec<_>>>()?.into();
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
    let send = async |secured: bool| {
        let bodies =
            specs.iter().map(|spec| body(context, spec, secured && spec.port_security != Some(false), tags.as_deref()));
        let request = Request::post(Service::Network, &["ports"]);
        Ok::<_, Error>(match bodies.collect::<Result<Vec<_>>>()?.as_slice() {
            [only] => {
                let look = || async { Ok(look().await?.and_then(|mut found| found.pop())) };
                cloud.create(request.json(json!({ "port": only })), "port", look).await.map(|port| vec![port])
            }
            all => cloud.create(request.json(json!({ "ports": all })), "ports", look).await,
        })
    };
    let slots = context.port_slots.0.acquire_many(specs.len() as u32).await;
    let made = match send(true).await? {
        // A provider network without port security filters nothing, and takes neither groups nor pairs.
        Err(error)
            if matches!(
                error.neutron_type(),
                Some("PortSecurityAndIPRequiredForSecurityGroups" | "AddressPairAndPortSecurityRequired")
            ) =>
        {
            context.events.note(format!(
                "The network of {} has no port security, so no security group applies there",
                names.join(", ")
            ));
            send(false).await??
        }
        result => result?,
    };
    drop(slots);
    for port in made {
        context.learn(&Kind::Port.key(&port.common.name), port.known());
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

pub async fn repair(context: &Context, spec: &Spec) -> Result<()> {
    let groups: Vec<String> = spec.groups.iter().map(|group| context.id(group)).collect::<Result<_>>()?;
    let addresses = pair_addresses(context, spec)?;
    edit(context, &context.id(&spec.key)?, |port| {
        let new_groups = groups.iter().filter(|id| !port.security_groups.contains(id));
        let mut fields = json!({"security_groups": port.security_groups.iter().chain(new_groups).collect::<Vec<_>>()});
        let new_pairs: Vec<Value> =
            addresses.iter().filter(|ip| !port.has_pair(**ip)).map(|ip| json!({ "ip_address": ip })).collect();
        if !new_pairs.is_empty() {
            fields["allowed_address_pairs"] = [port.allowed_address_pairs.clone(), new_pairs].concat().into();
        }
        fields
    })
    .await
}

/// Takes our groups, and last our tag, off a VIP port that the user brought.
pub async fn give_back(context: &Context, id: &str, groups: &[String]) -> Result<()> {
    let others =
        |port: &Port| port.security_groups.iter().filter(|id| !groups.contains(id)).cloned().collect::<Vec<_>>();
    edit(context, id, |port| json!({"security_groups": others(port)})).await?;
    Ok(neutron::remove_tags(&context.cloud, Kind::Port, id, context.owner.borrowed_port_tag().as_slice()).await?)
}
