//! Networks.

use serde::Deserialize;
use serde_json::json;

use super::neutron::{self, Common, Resource, or_default};
use super::{Context, Op, World};
use crate::engine::graph::{Key, Kind};
use crate::engine::plan::{Draft, Finding, Planner};
use crate::engine::step::Step;
use crate::error::Result;

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    pub mtu: Option<u32>,
    pub tags: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Network {
    #[serde(flatten)]
    pub common: Common,
    #[serde(deserialize_with = "or_default")]
    pub subnets: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub shared: bool,
    #[serde(rename = "router:external", deserialize_with = "or_default")]
    pub external: bool,
    pub mtu: Option<u32>,
    #[serde(deserialize_with = "or_default")]
    pub dns_domain: String,
}

impl Resource for Network {
    const KIND: Kind = Kind::Network;
    const FIELDS: &'static [&'static str] = &["subnets", "shared", "router:external", "mtu", "dns_domain"];

    fn common(&self) -> &Common {
        &self.common
    }
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let key = &spec.key;
    let found = neutron::choose(planner, world, Step::Network, key, &world.networks, |network| network.subnets.len());
    match &found {
        None => planner.add(Draft::create(Step::Network, key, Op::CreateNetwork(spec.clone()))),
        Some(found) if !found.ours => {
            planner.note(
                Step::Network,
                Finding::Remark,
                &key.name,
                "was not made for this cluster; it is used, and `down` leaves it",
            );
        }
        Some(found) => {
            if let Some((wanted, mtu)) = spec.mtu.zip(found.item.mtu).filter(|(wanted, mtu)| wanted != mtu) {
                let message = format!("has MTU {mtu}, not {wanted}; it cannot change under running nodes");
                planner.note(Step::Network, Finding::Foreign, &key.name, message);
            }
        }
    }
    neutron::plan_tags(planner, Step::Network, key, found.as_ref(), &spec.tags);
}

pub async fn create(context: &Context, spec: &Spec) -> Result<()> {
    let fields = spec.mtu.map_or(json!({}), |mtu| json!({ "mtu": mtu }));
    let made: Network = neutron::create(context, &spec.key, fields).await?;
    if let Some(warning) =
        made.mtu.filter(|_| spec.mtu.is_none()).and_then(|mtu| crate::preflight::small_mtu(&spec.key.name, mtu))
    {
        context.events.warn(warning);
    }
    Ok(())
}
