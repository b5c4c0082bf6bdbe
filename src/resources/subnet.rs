//! Subnets.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::neutron::{self, Common, Resource, or_default};
use super::{Context, Op, World};
use crate::engine::events::Verb;
use crate::engine::graph::{Key, Kind};
use crate::engine::plan::{Draft, Planner};
use crate::engine::step::Step;
use crate::error::{Problem, Result};

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    pub network: Key,
    pub range: IpNet,
    /// Empty leaves the pool to Neutron.
    pub pools: Vec<Pool>,
    pub gateway: Option<Ipv4Addr>,
    pub dhcp: bool,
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
    #[serde(deserialize_with = "or_default")]
    pub allocation_pools: Vec<Pool>,
    #[serde(deserialize_with = "or_default")]
    pub dns_nameservers: Vec<String>,
    pub ipv6_address_mode: Option<String>,
}

impl Resource for Subnet {
    const KIND: Kind = Kind::Subnet;
    const FIELDS: &'static [&'static str] =
        &["network_id", "cidr", "allocation_pools", "dns_nameservers", "ipv6_address_mode"];

    fn common(&self) -> &Common {
        &self.common
    }
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let (step, key) = (Step::Network, &spec.key);
    let network_id = planner.id(&spec.network).map(str::to_owned);
    let on_network = world.subnets.iter().filter(|subnet| Some(&subnet.network_id) == network_id.as_ref());
    let found = neutron::choose(planner, world, step, key, on_network, |subnet| usize::from(subnet.cidr == spec.range));
    match &found {
        None => {
            let draft = Draft::create(step, key, Op::CreateSubnet(spec.clone()));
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
        Some(found) if found.ours => plan_resolvers(spec, found.item, planner),
        Some(_) => {}
    }
    neutron::plan_tags(planner, step, key, found.as_ref(), world.owner.tag().as_slice());
}

fn plan_resolvers(spec: &Spec, subnet: &Subnet, planner: &mut Planner) {
    let Some(wanted) = &spec.resolvers else { return };
    let present: Vec<IpAddr> = subnet.dns_nameservers.iter().filter_map(|text| text.parse().ok()).collect();
    let (step, key) = (Step::Network, &spec.key);
    let list = |addresses: &[IpAddr]| addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
    if wanted.iter().any(|resolver| !present.contains(resolver)) {
        // Not a union: a resolver that the inventory has dropped would go on being asked first.
        let op = Op::Update { key: key.clone(), fields: json!({ "dns_nameservers": wanted }) };
        let detail = format!("resolvers [{}] in place of [{}]", list(wanted), list(&present));
        planner.add(Draft::new(step, Verb::Update, key, op).detail(detail));
    } else if present.len() > wanted.len() {
        let others: Vec<IpAddr> = present.into_iter().filter(|resolver| !wanted.contains(resolver)).collect();
        let message = format!("has resolvers that the inventory does not list: {}", list(&others));
        planner.note(step, crate::engine::plan::Finding::Foreign, &key.name, message);
    }
}

pub async fn create(context: &Context, spec: &Spec) -> Result<()> {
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
    if let Some(resolvers) = &spec.resolvers {
        fields["dns_nameservers"] = json!(resolvers);
    }
    if let Some((address_mode, ra_mode)) = &spec.ipv6_modes {
        (fields["ipv6_address_mode"], fields["ipv6_ra_mode"]) = (json!(address_mode), json!(ra_mode));
    }
    neutron::create::<Subnet>(context, &spec.key, fields).await.map(drop)
}
