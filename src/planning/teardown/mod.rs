//! The pure plan of `down`. It is made from what is observed, since the inventory may have shrunk and the cluster
//! makes things of its own.

mod data;
pub mod guests;
mod holders;
mod machines;
mod network;
pub mod owned;
pub mod stakes;

use std::collections::BTreeSet;

use guests::Guests;
use owned::Owned;

use crate::base::error::{Error, Problem, Result};
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::config::inventory::Cluster;
use crate::openstack::kind::{Key, Kind};
use crate::openstack::plan::{Draft, Note, Plan, Planner, Steps};
use crate::openstack::record::Phase;
use crate::openstack::{Op, World, security_group};

#[derive(Debug, Clone)]
pub struct Removal {
    pub steps: Steps,
    /// Only the machines of these names, with their ports and root volumes.
    pub only: Option<BTreeSet<String>>,
    pub delete_volumes: bool,
    /// The step of `up` that this removal is. Such a one asks nobody and runs no `down` hook.
    pub part_of: Option<Step>,
    pub guests: Guests,
    /// Does not wait out an outage of a service that the cluster can do without.
    pub hurried: bool,
}

impl Removal {
    /// No step means all of them.
    pub fn of(steps: &[Step], delete_volumes: bool) -> Self {
        let mut steps: Steps = if steps.is_empty() { &Step::DOWN } else { steps }.iter().copied().collect();
        if steps.contains(&Step::Bootstrap) {
            steps.insert(Step::Ignition);
        }
        Self { steps, only: None, delete_volumes, part_of: None, guests: Guests::Unknown, hurried: false }
    }

    pub fn bootstrap_cleanup() -> Self {
        Self { part_of: Some(Step::BootstrapCleanup), ..Self::of(&[Step::Bootstrap], false) }
    }

    pub fn machines(names: impl IntoIterator<Item = String>, step: Step) -> Self {
        Self { only: Some(names.into_iter().collect()), part_of: Some(step), ..Self::of(&[step], false) }
    }

    /// With `--abandon-guests`.
    pub fn abandoning(self, guests: bool) -> Self {
        if guests { Self { guests: Guests::Abandoned, ..self } } else { self }
    }

    pub fn is_whole(&self) -> bool {
        Step::DOWN.iter().all(|step| self.steps.contains(step))
    }

    /// Without the masters, nothing can take the guests off the hosts any more.
    pub fn step_that_ends_nova(&self) -> Option<Step> {
        let ends_it = |step: &Step| self.part_of.is_none() && self.steps.contains(step);
        [Step::ComputeNodes, Step::ControlPlane].into_iter().find(ends_it)
    }
}

/// The services that an observation did not see into.
#[derive(Default)]
pub struct Gaps {
    /// Those that may hold something that has to go. The record stays until they have been read.
    pub unread: Vec<Error>,
    pub skipped: Vec<Note>,
}

pub struct RemovalPlan {
    pub plan: Plan,
    /// What is ours and cannot go, and what holds it.
    pub held: Vec<Problem>,
    pub unread: Vec<Error>,
}

/// The planner, and what the parts of a teardown tell each other.
struct RemovalPlanner<'a> {
    planner: Planner,
    owned: Owned<'a>,
    removal: &'a Removal,
    held: Vec<Problem>,
    /// Every deletion so far, by kind and ID.
    doomed: BTreeSet<Key>,
}

impl RemovalPlanner<'_> {
    fn wants_machine(&self, name: &str) -> bool {
        self.removal.only.as_ref().is_none_or(|only| only.contains(name))
    }

    /// A deletion that others can wait for by the thing's ID.
    fn deletion(&mut self, step: Step, kind: Kind, name: &str, id: &str, op: Op) -> Draft {
        self.doomed.insert(kind.key(id));
        let key = kind.key(if name.is_empty() { id } else { name });
        Draft::new(step, Verb::Delete, &key, op).removes(id).provides([kind.key(id)])
    }

    fn delete(&mut self, step: Step, kind: Kind, name: &str, id: &str) -> Draft {
        self.deletion(step, kind, name, id, Op::Delete(kind, id.to_owned()))
    }

    /// Tags something that is known to be ours only through another thing, before that other goes.
    fn mark(&mut self, step: Step, kind: Kind, common: &crate::openstack::neutron::Common) -> Option<Key> {
        let tag = self.owned.owner().tag().filter(|tag| !common.tags.contains(tag))?;
        let (key, marked) = (kind.key(&common.id), Kind::Record.key(&common.id));
        self.planner.found(&key, crate::openstack::kind::Known::id(&common.id));
        let draft = Draft::new(step, Verb::Update, &kind.key(common.label()), Op::Tag(vec![key], vec![tag]));
        self.planner.add(draft.detail("mark as this cluster's").provides([marked.clone()]));
        Some(marked)
    }

    fn hold(&mut self, step: Step, what: String, holders: &[String]) {
        if self.planner.asked_for(step) {
            let problem = Problem::new(format!("{what} remains, held by {}", holders.join(", ")));
            self.held.push(problem.hint(
                "That is not provably this cluster's, so it was left. Remove or move it, then run `upi down` again",
            ));
        }
    }
}

/// `has_plain_token` says that the folder holds a token to revoke.
pub fn plan(
    cluster: Option<&Cluster>,
    removal: &Removal,
    world: &World,
    has_plain_token: bool,
    gaps: Gaps,
) -> Result<RemovalPlan> {
    let only_bootstrap = removal.steps.iter().all(|step| is_bootstraps(*step));
    if cluster.and_then(|cluster| cluster.protected).unwrap_or(world.record.protected)
        && removal.part_of.is_none()
        && !only_bootstrap
    {
        return Err(Error::refused("this cluster is protected")
            .hint("Set `os_protected: false` in its inventory, and run `upi down` in its folder"));
    }
    let (planner, owned) = (Planner::new(&removal.steps, "down"), Owned::new(world, cluster));
    let mut work = RemovalPlanner { planner, owned, removal, held: Vec::new(), doomed: BTreeSet::new() };
    guests::guard(&mut work);
    plan_record(&mut work);
    data::plan_service_balancers(&mut work);
    machines::plan(&mut work, has_plain_token);
    data::plan_dns_records(&mut work);
    if removal.only.is_none() {
        data::plan_storage(&mut work);
        network::plan(&mut work, gaps.unread.is_empty());
    }
    let has_nodes = work.owned.servers().any(|server| !is_bootstraps(work.owned.step_of(&server.name)));
    let mut plan = work.planner.finish();
    for action in &mut plan.actions {
        // Whatever is taken from under a cluster's nodes breaks it.
        action.destructive |= has_nodes && !is_bootstraps(action.step) && action.kind != Kind::Record;
        action.destructive &= removal.part_of.is_none();
        action.step = removal.part_of.unwrap_or(action.step);
        // Someone may have renamed it in order to keep it, and must recognise it in the question.
        if let Some(renamed) = world.renamed.iter().find(|it| it.kind == action.kind && it.given == action.name) {
            let detail = Some(action.detail.as_str()).filter(|detail| !detail.is_empty());
            let called = format!("now called `{}`", renamed.listed);
            action.detail = detail.map_or_else(|| called.clone(), |detail| format!("{detail}; {called}"));
        }
    }
    plan.notes.extend(gaps.skipped);
    Ok(RemovalPlan { plan, held: work.held, unread: gaps.unread })
}

fn is_bootstraps(step: Step) -> bool {
    matches!(step, Step::Bootstrap | Step::Ignition)
}

fn plan_record(work: &mut RemovalPlanner) {
    let (world, removal) = (work.owned.world, work.removal);
    let Some(group) = world.master_group().filter(|_| removal.part_of.is_none()) else { return };
    let has = |step: Step| work.owned.servers().any(|server| work.owned.step_of(&server.name) == step);
    let old = &world.record;
    let mut record = old.clone();
    if removal.is_whole() {
        record.phase = Phase::Destroying;
    } else if old.phase == Phase::Destroying {
        return;
    } else {
        record.nova_empty |= guests::are_proven_gone(work);
        if removal.steps.contains(&Step::ControlPlane) {
            // With its masters the cluster is gone, and what is left may be built on anew.
            (record.phase, record.bootstrap_retired) = (Phase::Building, false);
        } else if removal.steps.contains(&Step::Bootstrap) && old.phase == Phase::Building {
            // The port goes after the server, so until then its absence cannot speak for itself.
            record.bootstrap_retired |= has(Step::Bootstrap) && has(Step::ControlPlane);
        }
    }
    if record != *old {
        let mut change = record.change_from(&group.common.tags);
        // Every deletion waits for this. The last phase outranks the others, which go with the group.
        change.remove.retain(|_| record.phase != Phase::Destroying);
        security_group::plan_record(&mut work.planner, &group.common, change);
    }
}
