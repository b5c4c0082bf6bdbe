//! A plan, and the bookkeeping with which each resource kind adds to one.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use crate::base::error::Problem;
use crate::base::events::{Task, TaskId, Verb};
use crate::base::step::Step;
use crate::engine::plan::Outline;
use crate::openstack::Op;
use crate::openstack::kind::{Key, Kind, Knowledge, Known};

pub type Steps = BTreeSet<Step>;

pub struct Action {
    pub step: Step,
    pub verb: Verb,
    pub kind: Kind,
    pub name: String,
    pub detail: String,
    /// Positions of other actions in the plan.
    pub needs: Vec<usize>,
    /// It deletes a machine that has run, or data.
    pub destructive: bool,
    /// How many things of its kind it acts on.
    pub count: usize,
    /// In a teardown, the ID of what it deletes.
    pub removes: Option<String>,
    pub op: Op,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Finding {
    /// Someone else added it to a resource of ours, and it does no harm.
    Foreign,
    /// It differs from the inventory in a way that matters, and that `up` cannot or may not mend.
    Drift,
    /// A worker that the inventory does not have.
    Surplus,
    /// A worker whose flavor, image, volume or zone is not the inventory's.
    Outdated,
    /// Data that a teardown leaves.
    Kept,
    /// A service in which a teardown did not look.
    Skipped,
    Remark,
}

impl Finding {
    /// Whether the cloud differs from the inventory, so that `plan --check` and `test` must fail.
    pub fn differs(self) -> bool {
        matches!(self, Finding::Drift | Finding::Surplus | Finding::Outdated)
    }
}

/// Something that the plan reports and leaves as it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Note {
    pub step: Step,
    pub finding: Finding,
    pub name: String,
    pub message: String,
}

#[derive(Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub known: Knowledge,
    pub notes: Vec<Note>,
    /// Why the plan cannot be carried out.
    pub problems: Vec<Problem>,
    /// Things of the user's that an action needs and the cloud does not have. These, too, stop the plan.
    pub missing: BTreeSet<Key>,
}

impl Plan {
    pub fn tasks(&self, first_id: TaskId) -> Vec<Task> {
        let task = |(position, action): (usize, &Action)| Task {
            id: first_id + position,
            step: action.step,
            verb: action.verb,
            kind: action.kind.name(),
            name: action.name.clone(),
            detail: action.detail.clone(),
            count: action.count,
            needs: action.needs.iter().map(|need| first_id + need).collect(),
        };
        self.actions.iter().enumerate().map(task).collect()
    }

    pub fn outline(&self) -> Outline {
        Outline::of(self.tasks(0).into_iter().zip(self.actions.iter().map(|action| action.destructive)))
    }
}

/// An action whose needs are still keys.
pub struct Draft {
    action: Action,
    needs: Vec<Key>,
    after: Vec<Key>,
    provides: Vec<Key>,
}

impl Draft {
    pub fn new(step: Step, verb: Verb, key: &Key, op: Op) -> Self {
        let (kind, name, (detail, needs, destructive, removes)) = (key.kind, key.name.clone(), Default::default());
        let action = Action { step, verb, kind, name, detail, needs, destructive, count: 1, removes, op };
        Self { action, needs: Vec::new(), after: Vec::new(), provides: Vec::new() }
    }

    /// Makes `key` exist, so that whatever needs it waits for this.
    pub fn create(step: Step, key: &Key, op: Op) -> Self {
        Self::new(step, Verb::Create, key, op).provides([key.clone()])
    }

    /// Removes one of our own duplicates.
    pub fn duplicate(step: Step, key: &Key, id: &str) -> Self {
        Self::new(step, Verb::Delete, key, Op::Delete(key.kind, id.to_owned())).detail(format!("duplicate {id}"))
    }

    pub fn count(mut self, count: usize) -> Self {
        self.action.count = count;
        self
    }

    pub fn removes(mut self, id: &str) -> Self {
        self.action.removes = Some(id.to_owned());
        self
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.action.detail = detail.into();
        self
    }

    pub fn destructive(mut self, destructive: bool) -> Self {
        self.action.destructive = destructive;
        self
    }

    /// Cannot be done without these. If a step that was not asked for provides one, the plan is refused.
    pub fn needs(mut self, keys: impl IntoIterator<Item = Key>) -> Self {
        self.needs.extend(keys);
        self
    }

    /// Comes after these, if they are part of this run.
    pub fn after(mut self, keys: impl IntoIterator<Item = Key>) -> Self {
        self.after.extend(keys);
        self
    }

    pub fn provides(mut self, keys: impl IntoIterator<Item = Key>) -> Self {
        self.provides.extend(keys);
        self
    }
}

enum Provider {
    Planned(usize),
    NotAskedFor(Step),
}

/// Collects actions in dependency order, and keeps those of the steps that were asked for.
pub struct Planner {
    plan: Plan,
    steps: Steps,
    command: &'static str,
    providers: HashMap<Key, Provider>,
    /// What every later action comes after.
    gate: Vec<Key>,
    unmet: BTreeSet<(Step, Step)>,
}

impl Planner {
    /// `command` is the one that runs a missing prerequisite: `up` or `down`.
    pub fn new(steps: &Steps, command: &'static str) -> Self {
        let (steps, providers) = (steps.clone(), HashMap::new());
        Self { plan: Plan::default(), steps, command, providers, gate: Vec::new(), unmet: BTreeSet::new() }
    }

    pub fn asked_for(&self, step: Step) -> bool {
        self.steps.contains(&step)
    }

    pub fn add(&mut self, draft: Draft) {
        let Draft { mut action, needs, after, provides } = draft;
        if !self.asked_for(action.step) {
            self.providers.extend(provides.into_iter().map(|key| (key, Provider::NotAskedFor(action.step))));
            return;
        }
        let mut positions = BTreeSet::new();
        for (key, required) in needs.iter().map(|k| (k, true)).chain(after.iter().chain(&self.gate).map(|k| (k, false)))
        {
            match self.providers.get(key) {
                Some(Provider::Planned(position)) => _ = positions.insert(*position),
                Some(Provider::NotAskedFor(step)) if required => _ = self.unmet.insert((action.step, *step)),
                _ => {}
            }
        }
        action.needs = positions.into_iter().collect();
        let position = self.plan.actions.len();
        self.providers.extend(provides.into_iter().map(|key| (key, Provider::Planned(position))));
        self.plan.actions.push(action);
    }

    /// From here on, every action comes after the one that provides `key`.
    pub fn gate(&mut self, key: Key) {
        self.gate.push(key);
    }

    pub fn found(&mut self, key: &Key, known: Known) {
        self.plan.known.insert(key.clone(), known);
    }

    pub fn known(&self, key: &Key) -> Option<&Known> {
        self.plan.known.get(key)
    }

    pub fn id(&self, key: &Key) -> Option<&str> {
        self.known(key).map(|known| known.id.as_str())
    }

    /// Some action makes it, whether or not its step was asked for.
    pub fn provided(&self, key: &Key) -> bool {
        self.providers.contains_key(key)
    }

    /// It exists, or this run makes it.
    pub fn will_have(&self, key: &Key) -> bool {
        self.known(key).is_some() || matches!(self.providers.get(key), Some(Provider::Planned(_)))
    }

    pub fn note(&mut self, step: Step, finding: Finding, name: &str, message: impl Into<String>) {
        if self.asked_for(step) {
            self.plan.notes.push(Note { step, finding, name: name.to_owned(), message: message.into() });
        }
    }

    pub fn refuse(&mut self, step: Step, problem: Problem) {
        if self.asked_for(step) && !self.plan.problems.contains(&problem) {
            self.plan.problems.push(problem);
        }
    }

    pub fn missing(&mut self, step: Step, key: &Key) {
        if self.asked_for(step) {
            self.plan.missing.insert(key.clone());
        }
    }

    pub fn finish(mut self) -> Plan {
        for step in self.unmet.iter().map(|(step, _)| *step).collect::<Steps>() {
            let first: Vec<&str> = self.unmet.iter().filter(|pair| pair.0 == step).map(|pair| pair.1.name()).collect();
            let command = self.command;
            self.plan
                .problems
                .push(Problem::new(format!("`{command} {step}` needs these steps first: {}", first.join(", "))).hint(
                    format!("Run `upi {command} {} {step}`, or `upi {command}` for every step", first.join(" ")),
                ));
        }
        self.plan
    }
}
