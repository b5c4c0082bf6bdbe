//! One cluster in one cloud, with or without its folder, and the carrying out of a plan there.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use super::folder_lock::holder_name;
use crate::cloud::Cloud;
use crate::engine::events::{Events, Verb};
use crate::engine::execute::{Outcome, execute};
use crate::engine::graph::{Key, Knowledge};
use crate::engine::plan::{Action, Finding, Note, Plan, Steps};
use crate::error::{Class, Error, Problem};
use crate::lifecycle::hooks::Hooks;
use crate::resources::lease::Lease;
use crate::resources::owner::Owner;
use crate::resources::server_watch::ServerWatch;
use crate::resources::{Context, Guest, World};
use crate::stop::Stop;

pub struct Site {
    pub cloud: Cloud,
    pub owner: Owner,
    pub events: Events,
    pub stop: Stop,
    pub guest: Guest,
    pub(super) lease: Arc<Lease>,
    hooks: Option<Hooks>,
    /// Each pass plans the same notes again, and they are told once.
    told: Mutex<BTreeSet<(String, String)>>,
}

/// How a plan went.
#[derive(Default)]
pub struct Report {
    pub errors: Vec<Error>,
    pub done: usize,
    /// The steps, and the things, whose actions failed or were skipped.
    pub unfinished_steps: Steps,
    pub unfinished: BTreeSet<Key>,
    /// Those of them that were tried and failed.
    pub failed: BTreeSet<Key>,
    pub knowledge: Knowledge,
}

impl Site {
    pub fn new(cloud: Cloud, owner: Owner, events: Events, stop: Stop, guest: Guest, hooks: Option<Hooks>) -> Self {
        let holder = guest.dir.as_deref().map(holder_name).unwrap_or_default();
        let lease = Arc::new(Lease::new(&cloud, &holder, &owner));
        Self { cloud, owner, events, stop, guest, lease, hooks, told: Mutex::default() }
    }

    /// For a cluster that is known only by its infra ID.
    pub fn by_infra_id(cloud: Cloud, infra_id: &str, events: Events, stop: Stop) -> Self {
        let owner = Owner::by_infra_id(infra_id, cloud.project_id());
        Self::new(cloud, owner, events, stop, Guest::default(), None)
    }

    pub(super) fn tell(&self, notes: &[Note]) {
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        for note in notes.iter().filter(|note| told.insert((note.name.clone(), note.message.clone()))) {
            let text = format!("{} {}", note.name, note.message);
            match note.finding {
                Finding::Kept => self.events.output("kept", format!("{}: {}", note.name, note.message)),
                Finding::Skipped => self.events.output("skipped", text),
                Finding::Drift | Finding::Surplus | Finding::Outdated => self.events.warn(Problem::new(text)),
                Finding::Foreign | Finding::Remark => self.events.note(text),
            }
        }
    }

    pub(super) async fn carry_out(&self, plan: &Plan, world: &World, guest: Guest) -> Report {
        self.carry_out_watched(plan, world, guest, &|_| {}).await
    }

    /// Tells `starting` of each action as it begins.
    pub(super) async fn carry_out_watched(
        &self,
        plan: &Plan,
        world: &World,
        guest: Guest,
        starting: &(dyn Fn(&Action) + Sync),
    ) -> Report {
        if plan.actions.iter().any(|action| action.verb == Verb::Create) {
            self.note_project();
        }
        let context = Context {
            cloud: self.cloud.clone(),
            owner: self.owner.clone(),
            events: self.events.clone(),
            stop: self.stop.clone(),
            lease: self.lease.clone(),
            watch: ServerWatch::new(&self.cloud, &self.stop, world),
            port_slots: Default::default(),
            hooks: self.hooks.clone(),
            guest,
            knowledge: Mutex::new(plan.known.clone()),
        };
        let shared = &context;
        let outcomes = execute(plan, &self.events, &self.stop, |action, progress| {
            starting(action);
            Box::pin(async move { action.op.perform(shared, &progress).await.map_err(|error| explain(action, error)) })
        })
        .await;
        let mut report = Report {
            knowledge: context.knowledge.into_inner().unwrap_or_else(PoisonError::into_inner),
            ..Report::default()
        };
        for (action, outcome) in plan.actions.iter().zip(outcomes) {
            match outcome {
                Outcome::Done => {
                    report.done += 1;
                    continue;
                }
                Outcome::Failed(error) if error.class != Class::Stopped => {
                    report.errors.push(error);
                    report.failed.insert(action.kind.key(&action.name));
                }
                Outcome::Failed(_) | Outcome::Skipped => {}
            }
            report.unfinished_steps.insert(action.step);
            report.unfinished.insert(action.kind.key(&action.name));
        }
        report
    }
}

fn explain(action: &Action, error: Error) -> Error {
    let verb = match action.verb {
        Verb::Create | Verb::Wait => "create",
        Verb::Update => "update",
        Verb::Delete => "delete",
        Verb::Run => "run",
    };
    error
        .after_changes()
        .context(format!("cannot {verb} {} `{}`", action.kind.noun(), action.name))
        .hint("Mend the cause and run the same command again; finished work is kept")
}
