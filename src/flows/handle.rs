//! One cluster in one cloud, with or without its folder, and the cloud's actions on it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use super::Consent;
use super::converge::Driving;
use super::folder_lock::holder_name;
use super::goal::{Pass, Report, work};
use crate::base::error::{Error, Problem};
use crate::base::events::{Events, Verb};
use crate::base::stop::Stop;
use crate::clients::cloud::Cloud;
use crate::config::inventory::Cluster;
use crate::engine::execute::Outcome;
use crate::engine::plan::Action as Runnable;
use crate::flows::lifecycle::hooks::Hooks;
use crate::openstack::lease::Lease;
use crate::openstack::owner::Owner;
use crate::openstack::plan::{Action, Finding, Note, Plan};
use crate::openstack::server_watch::ServerWatch;
use crate::openstack::{Context, IgnitionInputs, World, port};

/// What a command has, whichever cluster it works on.
pub struct Session {
    pub cloud: Cloud,
    pub events: Events,
    pub stop: Stop,
    pub consent: Consent,
}

#[derive(Clone)]
pub struct ClusterHandle {
    pub cloud: Cloud,
    pub owner: Owner,
    pub events: Events,
    pub stop: Stop,
    pub consent: Consent,
    pub ignition: IgnitionInputs,
    /// The installer's, which a run that changes the cluster locks.
    pub(super) folder: Option<PathBuf>,
    pub(super) lease: Arc<Lease>,
    pub(super) driving: Arc<Driving>,
    pub(super) hooks: Option<Hooks>,
    /// Each pass plans the same notes again, and they are told once.
    pub(super) told: Arc<Mutex<BTreeSet<(String, String)>>>,
}

impl ClusterHandle {
    fn new(session: Session, owner: Owner, dir: &Path, holder: &str) -> Self {
        let Session { cloud, events, stop, consent } = session;
        let (lease, (folder, driving, hooks, told)) =
            (Arc::new(Lease::new(&cloud, holder, &owner)), Default::default());
        let ignition = IgnitionInputs { dir: Some(dir.to_owned()), ..IgnitionInputs::default() };
        Self { cloud, owner, events, stop, consent, ignition, folder, lease, driving, hooks, told }
    }

    pub(super) fn of_folder(session: Session, cluster: &Cluster, dir: &Path, hooks: Hooks) -> Self {
        let owner = Owner::of(cluster, session.cloud.project_id());
        Self { folder: Some(dir.to_owned()), hooks: Some(hooks), ..Self::new(session, owner, dir, &holder_name(dir)) }
    }

    /// For a cluster that is known only by its infra ID. `dir` may be anyone's, but what its `.upi/` holds under that
    /// ID is this cluster's.
    pub fn by_infra_id(session: Session, infra_id: &str, dir: &Path) -> Self {
        let owner = Owner::by_infra_id(infra_id, session.cloud.project_id());
        Self::new(session, owner, dir, &format!("{:012x}", fastrand::u64(..1 << 48)))
    }

    /// For the work before the installer's, which needs no inventory.
    pub fn unnamed(session: Session, dir: &Path) -> Self {
        let owner = Owner::unnamed(session.cloud.project_id());
        Self::new(session, owner, dir, &holder_name(dir))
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

    /// The cloud's part of a pass, and what its requests will share.
    pub(super) fn actions<'a>(
        &'a self,
        plan: &'a Plan,
        world: &World,
        ignition: IgnitionInputs,
    ) -> (Pass<'a>, Rc<Context>) {
        let context = Rc::new(Context {
            cloud: self.cloud.clone(),
            owner: self.owner.clone(),
            events: self.events.clone(),
            stop: self.stop.clone(),
            lease: self.lease.clone(),
            watch: ServerWatch::new(&self.cloud, &self.stop, world),
            port_slots: port::Slots::new(world, plan),
            ignition,
            shim: Default::default(),
            knowledge: Mutex::new(plan.known.clone()),
        });
        let mut pass = Pass { notes: plan.notes.clone(), ..Pass::default() };
        for (action, task) in plan.actions.iter().zip(plan.tasks(0)) {
            let context = Rc::clone(&context);
            let perform = work(move |progress| async move {
                if action.verb == Verb::Create && action.needs.is_empty() {
                    self.note_project();
                }
                action.op.perform(&context, &progress).await.map_err(|error| explain(action, error))
            });
            pass.plan.add(Runnable { destructive: action.destructive, ..Runnable::new(task, perform) });
        }
        (pass, context)
    }
}

/// The actions that failed or were skipped.
pub(super) fn unfinished<'a>(plan: &'a Plan, report: &'a Report) -> impl Iterator<Item = &'a Action> {
    let outcomes = plan.actions.iter().zip(&report.outcomes);
    outcomes.filter(|(_, outcome)| !matches!(outcome, Outcome::Done)).map(|(action, _)| action)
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
