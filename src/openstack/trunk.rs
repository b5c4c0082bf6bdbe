//! Kuryr's trunks, one on each node's port.

use serde::Deserialize;
use serde_json::json;

use super::neutron::{self, Common, Resource};
use super::repair::Repair;
use super::{Context, Op, World};
use crate::base::error::Result;
use crate::base::step::Step;
use crate::openstack::kind::{Key, Kind, Known};
use crate::openstack::plan::{Draft, Planner};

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
    pub sub_ports: Vec<Subport>,
    admin_state_up: Option<bool>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Subport {
    pub port_id: String,
}

impl Resource for Trunk {
    const KIND: Kind = Kind::Trunk;
    const FIELDS: &'static [&'static str] = &["port_id", "sub_ports", "admin_state_up"];

    fn common(&self) -> &Common {
        &self.common
    }
}

/// A port has at most one trunk, so the port identifies it and there can be no duplicate.
pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let Some(trunk) = world.trunks.iter().find(|trunk| Some(trunk.port_id.as_str()) == planner.id(&spec.port)) else {
        return planner.add(Draft::create(spec.step, &spec.key, Op::with(spec, create)).needs([spec.port.clone()]));
    };
    planner.found(&spec.key, Known::id(&trunk.common.id));
    // A trunk that is down takes no subport, so no new pod gets a network.
    Repair::of_flag("admin_state_up", trunk.admin_state_up).plan(spec.step, &spec.key, planner);
}

async fn create(context: &Context, spec: &Spec) -> Result<()> {
    neutron::create::<Trunk>(context, &spec.key, json!({"port_id": context.id(&spec.port)?})).await.map(drop)
}
