//! The two security groups. The master group also carries the cluster's record and lease.

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::json;

use super::lease::{Attempt, is_lease};
use super::neutron::{self, Common, Resource};
use super::record::{Change, DISPOSABLE, Record};
use super::repair::Repair;
use super::rule::{self, Rule};
use super::{Context, Op, World};
use crate::base::error::{Error, Result};
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::clients::cloud::{ApiError, Cloud};
use crate::openstack::kind::{Key, Kind};
use crate::openstack::plan::{Draft, Planner};

const STEP: Step = Step::SecurityGroups;

#[derive(Debug, Clone)]
pub struct Spec {
    pub key: Key,
    /// Ingress only.
    pub rules: Vec<rule::Spec>,
    pub limits: Vec<rule::Limit>,
    /// The nodes' ranges, one for each address family.
    pub nodes: Vec<IpNet>,
    /// The user's groups that the inventory puts on the same ports, by name or ID.
    pub beside: Vec<String>,
    /// What the master group's record should say.
    pub record: Option<Record>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct SecurityGroup {
    #[serde(flatten)]
    pub common: Common,
    #[serde(rename = "security_group_rules")]
    pub rules: Vec<Rule>,
    pub shared: Option<bool>,
    pub stateful: Option<bool>,
}

impl Resource for SecurityGroup {
    const KIND: Kind = Kind::SecurityGroup;
    const FIELDS: &'static [&'static str] = &["shared", "stateful"];
    const BULKY_FIELDS: &'static [&'static str] = &["security_group_rules"];

    fn common(&self) -> &Common {
        &self.common
    }
}

/// Ports count most; then the tags that a run puts only on the group that it works with.
pub fn in_use(world: &World, group: &SecurityGroup) -> usize {
    let ports = world.ports.iter().filter(|port| port.security_groups.contains(&group.common.id)).count();
    2 * ports + usize::from(group.common.tags.iter().any(|tag| is_lease(tag)))
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let (key, owner) = (&spec.key, &world.owner);
    let found = neutron::choose(planner, world, STEP, key, &world.groups, |group| in_use(world, group));
    let tags: Vec<String> = owner.tag().into_iter().collect();
    match (&found, &spec.record) {
        (None, Some(record)) => {
            let (tags, disposable) = ([tags.clone(), record.change_from(&[]).add].concat(), record.disposable);
            let op = Op::with(key, async move |context, key| found_cluster(context, key, disposable, &tags).await);
            planner.add(Draft::create(STEP, key, op));
            planner.gate(key.clone());
        }
        (None, None) => planner.add(Draft::create(STEP, key, Op::with(key, create))),
        (Some(found), Some(record)) => {
            let group = &found.item.common;
            plan_record(planner, group, record.change_from(&group.tags));
            // The mark can be lifted but never added, so no edit of an inventory exposes a cluster to `reap`.
            if world.record.disposable && !record.disposable {
                let op = Op::Update(key.clone(), json!({"description": owner.mark()}));
                planner.add(Draft::new(STEP, Verb::Update, key, op).detail("not disposable"));
            }
        }
        (Some(_), None) => {}
    }
    if found.is_some() || spec.record.is_none() {
        neutron::plan_tags(planner, STEP, key, found.as_ref(), &tags);
    }
    // The rules let no reply in by themselves.
    Repair::of_flag("stateful", found.as_ref().and_then(|found| found.item.stateful)).plan(STEP, key, planner);
    rule::plan(spec, found.map(|found| found.item), world, planner);
}

/// The groups that others have put on the nodes' ports.
pub async fn list_added(cloud: &Cloud, world: &World) -> Result<Vec<SecurityGroup>, ApiError> {
    let attached = world.ports.iter().filter(|port| !port.device_id.is_empty()).flat_map(|port| &port.security_groups);
    let is_unknown = |id: &&String| world.groups.iter().all(|group| group.common.id != **id);
    neutron::list_by(cloud, "id", &attached.filter(is_unknown).cloned().collect::<Vec<_>>()).await
}

/// The record is written before anything acts on it, whichever step was asked for.
pub fn plan_record(planner: &mut Planner, group: &Common, change: Change) {
    let Some(step) = [STEP].into_iter().chain(Step::UP).chain(Step::DOWN).find(|step| planner.asked_for(*step)) else {
        return;
    };
    if !change.is_empty() {
        let (key, detail) = (Kind::Record.key(&group.name), change.describe());
        let op = Op::with(&group.id, async move |context, id| change.write(&context.cloud, id).await);
        planner.add(Draft::new(step, Verb::Update, &key, op).detail(detail).provides([key.clone()]));
        planner.gate(key);
    }
}

async fn create(context: &Context, key: &Key) -> Result<()> {
    open_egress(context, key, &neutron::create(context, key, json!({})).await?).await
}

/// A cloud's operator chooses the rules that a new group starts with, and may have left out egress.
async fn open_egress(context: &Context, key: &Key, made: &SecurityGroup) -> Result<()> {
    let is_closed = |all: &rule::Spec| !made.rules.iter().any(|rule| all.covers(&rule.reach()));
    let rules: Vec<rule::Spec> = [false, true].into_iter().map(rule::Spec::all_egress).filter(is_closed).collect();
    if rules.is_empty() { Ok(()) } else { rule::create(context, key, &rules).await }
}

/// Makes the master group and takes the lease on it. If another run got there too, this one steps back to plan again.
async fn found_cluster(context: &Context, key: &Key, disposable: bool, tags: &[String]) -> Result<()> {
    let fields = if disposable { json!({"description": context.owner.mark_with(DISPOSABLE)}) } else { json!({}) };
    let made: SecurityGroup = neutron::create(context, key, fields).await?;
    let id = &made.common.id;
    let due = context.port_slots.founding_tag();
    match context.lease.attempt(id, &[tags, due.as_slice()].concat()).await? {
        Attempt::Won { groups: ..=1 } => return open_egress(context, key, &made).await,
        Attempt::Lost { same_group: true } => {}
        Attempt::Won { .. } | Attempt::Lost { .. } => {
            neutron::delete(&context.cloud, Kind::SecurityGroup, id).await?;
            context.lease.release().await?;
        }
    }
    Err(Error::stopped())
}
