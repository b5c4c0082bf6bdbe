//! The subnet pool from which Kuryr gives each namespace a subnet.

use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::{Value, json};

use super::neutron::{self, Common, Resource};
use super::repair::Repair;
use super::{Context, Op, World};
use crate::base::error::Result;
use crate::base::step::Step;
use crate::openstack::kind::{Key, Kind};
use crate::openstack::plan::{Draft, Planner};

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    pub prefix: Ipv4Net,
    pub default_length: u8,
}

#[derive(Debug, Clone, Deserialize)]
pub struct SubnetPool {
    #[serde(flatten)]
    pub common: Common,
    #[serde(default)]
    pub default_prefixlen: Value,
    #[serde(default)]
    pub prefixes: Vec<String>,
}

impl Resource for SubnetPool {
    const KIND: Kind = Kind::SubnetPool;
    const FIELDS: &'static [&'static str] = &["default_prefixlen", "prefixes"];

    fn common(&self) -> &Common {
        &self.common
    }
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let found = neutron::choose(planner, world, Step::Network, &spec.key, &world.subnet_pools, |_| 0);
    if found.is_none() {
        let draft = Draft::create(Step::Network, &spec.key, Op::with(spec, create));
        planner.add(draft.detail(spec.prefix.to_string()));
    }
    let present = found
        .as_ref()
        .filter(|found| found.ours)
        .and_then(|found| neutron::number::<u8>(&found.item.default_prefixlen));
    if let Some(present) = present.filter(|present| *present != spec.default_length) {
        let (mut repair, wanted) = (Repair::default(), spec.default_length);
        repair.set("default_prefixlen", wanted.into(), format!("default_prefixlen {wanted} in place of {present}"));
        repair.plan(Step::Network, &spec.key, planner);
    }
    neutron::plan_tags(planner, Step::Network, &spec.key, found.as_ref(), world.owner.tag().as_slice());
}

async fn create(context: &Context, spec: &Spec) -> Result<()> {
    let fields = json!({"prefixes": [spec.prefix], "default_prefixlen": spec.default_length});
    neutron::create::<SubnetPool>(context, &spec.key, fields).await.map(drop)
}
