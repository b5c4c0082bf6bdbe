//! Subnets.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::neutron::{self, Common, Resource};
use super::repair::{Repair, listed};
use super::{Context, Op, World};
use crate::base::error::{Problem, Result};
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::openstack::kind::{Key, Kind};
use crate::openstack::plan::{Draft, Planner};

const STEP: Step = Step::Network;
/// Says that the resolvers came from the inventory, and so go when it no longer has any.
const RESOLVERS_TAG: &str = "upi-resolvers";

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    pub network: Key,
    pub range: IpNet,
    /// Empty leaves the pool to Neutron.
    pub pools: Vec<Pool>,
    pub gateway: Option<Ipv4Addr>,
    /// A router of ours answers at its gateway.
    pub routed: bool,
    pub dhcp: bool,
    /// `None` leaves them to the user.
    pub resolvers: Option<Vec<IpAddr>>,
    /// The address mode and the router advertisement mode.
    pub ipv6_modes: Option<(String, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub start: IpAddr,
    pub end: IpAddr,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Subnet {
    #[serde(flatten)]
    pub common: Common,
    pub network_id: String,
    pub cidr: IpNet,
    pub allocation_pools: Vec<Pool>,
    pub dns_nameservers: Vec<String>,
    pub ipv6_address_mode: Option<String>,
    pub enable_dhcp: Option<bool>,
    pub gateway_ip: Option<String>,
}

impl Resource for Subnet {
    const KIND: Kind = Kind::Subnet;
    const FIELDS: &'static [&'static str] = &[
        "network_id",
        "cidr",
        "allocation_pools",
        "dns_nameservers",
        "ipv6_address_mode",
        "enable_dhcp",
        "gateway_ip",
    ];

    fn common(&self) -> &Common {
        &self.common
    }
}

impl Subnet {
    pub fn pool_with(&self, address: IpAddr) -> Option<&Pool> {
        self.allocation_pools.iter().find(|pool| (pool.start..=pool.end).contains(&address))
    }

    pub fn describe_pool_with(&self, address: IpAddr) -> Option<String> {
        let Pool { start, end } = self.pool_with(address)?;
        Some(format!("the allocation pool of subnet `{}`, {start} to {end}", self.common.label()))
    }

    pub fn gateway(&self) -> Option<IpAddr> {
        self.gateway_ip.as_ref()?.parse().ok()
    }
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let (step, key) = (STEP, &spec.key);
    let network_id = planner.id(&spec.network).map(str::to_owned);
    let on_network = world.subnets.iter().filter(|subnet| Some(&subnet.network_id) == network_id.as_ref());
    let found = neutron::choose(planner, world, step, key, on_network, |subnet| usize::from(subnet.cidr == spec.range));
    match &found {
        None => {
            let draft = Draft::create(step, key, Op::with(spec, create));
            planner.add(draft.detail(spec.range.to_string()).needs([spec.network.clone()]));
        }
        Some(found) if found.item.cidr != spec.range => planner.refuse(
            step,
            Problem::new(format!(
                "subnet `{}` is {}, but the inventory gives {}",
                key.name, found.item.cidr, spec.range
            ))
            .hint("A subnet's range cannot change: put it back in the inventory, or run `upi down` first"),
        ),
        Some(_) => {}
    }
    let ours = found.as_ref().filter(|found| found.ours && found.item.cidr == spec.range).map(|found| found.item);
    let resolvers = ours.and_then(|subnet| change_of_resolvers(spec, subnet, world));
    // The tag is no drift of its own, since subnets that were made without it are as good.
    let is_new = |tag: &String| found.as_ref().is_none_or(|found| !found.item.common.tags.contains(tag));
    let has_resolvers = spec.resolvers.as_ref().is_some_and(|resolvers| !resolvers.is_empty());
    let record = has_resolvers && (resolvers.is_some() || world.owner.tag().as_ref().is_some_and(is_new));
    let tags: Vec<String> = record.then(|| RESOLVERS_TAG.to_owned()).into_iter().chain(world.owner.tag()).collect();
    neutron::plan_tags(planner, step, key, found.as_ref(), &tags);
    let repair = ours.and_then(|subnet| repair(spec, subnet, world));
    resolvers.into_iter().chain(repair).for_each(|draft| planner.add(draft));
}

fn repair(spec: &Spec, subnet: &Subnet, world: &World) -> Option<Draft> {
    let mut repair = Repair::of_flag("enable_dhcp", subnet.enable_dhcp.filter(|_| spec.dhcp));
    let interfaces = world.ports.iter().filter(|port| port.is_router_interface()).flat_map(|port| &port.fixed_ips);
    let routers: Vec<IpAddr> =
        interfaces.filter(|ip| ip.subnet_id == subnet.common.id).map(|ip| ip.ip_address).collect();
    let by_default = match spec.range {
        IpNet::V4(range) => range.hosts().next().map(IpAddr::from),
        IpNet::V6(range) => Some(range.network().into()),
    };
    let wanted = match subnet.gateway() {
        Some(gateway) if routers.contains(&gateway) => None,
        Some(_) => routers.first().copied(),
        None => routers.first().copied().or(spec.gateway.map(IpAddr::from)).or(by_default.filter(|_| spec.routed)),
    };
    if let Some(wanted) = wanted {
        let present = subnet.gateway_ip.as_deref().unwrap_or("none");
        repair.set("gateway_ip", json!(wanted), format!("gateway {wanted} in place of {present}"));
    }
    // Another gateway may be a firewall that someone has put in the way.
    let reroutes = wanted.is_some() && subnet.gateway().is_some() && !world.servers.is_empty();
    repair.draft(STEP, &spec.key).map(|draft| draft.destructive(reroutes))
}

/// The list is the inventory's, in its order, since nodes ask the first resolver first.
fn change_of_resolvers(spec: &Spec, subnet: &Subnet, world: &World) -> Option<Draft> {
    let were_given = subnet.common.tags.iter().any(|tag| tag == RESOLVERS_TAG);
    let wanted = spec.resolvers.clone().or_else(|| were_given.then(Vec::new))?;
    let present: Vec<IpAddr> = subnet.dns_nameservers.iter().filter_map(|text| text.parse().ok()).collect();
    if wanted == present {
        return None;
    }
    let going: Vec<&IpAddr> = present.iter().filter(|resolver| !wanted.contains(resolver)).collect();
    let mut detail = format!("resolvers [{}] in place of [{}]", listed(&wanted), listed(&present));
    if !going.is_empty() {
        detail += &format!("; removes {}", listed(&going));
    }
    // With nothing in their place, that may be an unset variable, or a resolver that someone added for a reason.
    let only_removes = !going.is_empty() && wanted.iter().all(|resolver| present.contains(resolver));
    let op = Op::Update(spec.key.clone(), json!({ "dns_nameservers": wanted }));
    let draft = Draft::new(STEP, Verb::Update, &spec.key, op).detail(detail);
    Some(draft.destructive(only_removes && !world.servers.is_empty()))
}

async fn create(context: &Context, spec: &Spec) -> Result<()> {
    let mut fields = json!({
        "network_id": context.id(&spec.network)?,
        "cidr": spec.range,
        "ip_version": if spec.range.addr().is_ipv4() { 4 } else { 6 },
        "enable_dhcp": spec.dhcp,
    });
    if !spec.pools.is_empty() {
        fields["allocation_pools"] = json!(spec.pools);
    }
    if let Some(gateway) = spec.gateway {
        fields["gateway_ip"] = json!(gateway);
    }
    if let Some(resolvers) = spec.resolvers.as_ref().filter(|resolvers| !resolvers.is_empty()) {
        fields["dns_nameservers"] = json!(resolvers);
    }
    if let Some((address_mode, ra_mode)) = &spec.ipv6_modes {
        (fields["ipv6_address_mode"], fields["ipv6_ra_mode"]) = (json!(address_mode), json!(ra_mode));
    }
    neutron::create::<Subnet>(context, &spec.key, fields).await.map(drop)
}
