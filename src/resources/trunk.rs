//! Kuryr's trunks, one on each node's port.

use serde::Deserialize;
use serde_json::json;

use super::neutron::{self, Common, Resource, or_default};
use super::{Context, Op, World};
use crate::engine::graph::{Key, Kind};
use crate::engine::plan::{Draft, Planner};
use crate::engine::step::Step;
use crate::error::Result;

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    pub step: Step,
    pub port: Key,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Trunk {
    #[serde(flatten)]
    pub common: Common,
    pub port_id: String,
    #[serde(deserialize_with = "or_default")]
    pub sub_ports: Vec<Subport>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Subport {
    pub port_id: String,
}

impl Resource for Trunk {
    const KIND: Kind = Kind::Trunk;
    const FIELDS: &'static [&'static str] = &["port_id", "sub_ports"];

    fn common(&self) -> &Common {
        &self.common
    }
}

/// A port has at most one trunk, so the port identifies it and there can be no duplicate.
pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    if !world.trunks.iter().any(|trunk| Some(trunk.port_id.as_str()) == planner.id(&spec.port)) {
        planner.add(Draft::create(spec.step, &spec.key, Op::CreateTrunk(spec.clone())).needs([spec.port.clone()]));
    }
}

pub async fn create(context: &Context, spec: &Spec) -> Result<()> {
    neutron::create::<Trunk>(context, &spec.key, json!({"port_id": context.id(&spec.port)?})).await.map(drop)
}
