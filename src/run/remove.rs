//! Tears down: observe, plan and delete, until nothing is left or nothing moves.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::site::Report;
use super::{Run, Site};
use crate::engine::graph::{Key, Kind};
use crate::engine::plan::{Action, Plan};
use crate::error::{Class, Error, Problem, Result};
use crate::inventory::{Cluster, Hook, Moment};
use crate::resources::{Op, World, token};
use crate::teardown::{self, Demolition, Removal};

/// A holder may be on its way out, so a pass that moves nothing is tried again after each of these.
const IDLE_PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
/// Ends a teardown that something keeps undoing.
const MOST_PASSES: usize = 20;

/// What the passes of one removal have done so far.
#[derive(Default)]
struct History {
    done: BTreeSet<Key>,
    /// The `after` hooks of steps that were begun and not finished.
    owed: Vec<Action>,
    /// What the last pass left undone.
    remaining: BTreeSet<Key>,
}

impl History {
    /// Each hook runs once: around its step's work, or alone if that work has ended by itself.
    fn place_hooks(&mut self, plan: &mut Plan, mut hooks: Vec<Hook>) {
        hooks.retain(|hook| !self.done.contains(&Kind::Hook.key(hook.line().0)));
        plan.drop_hooks();
        plan.add_hooks(&hooks, "down-");
        for hook in self.owed.drain(..) {
            if !plan.actions.iter().any(|action| action.kind == Kind::Hook && action.name == hook.name) {
                let position = plan.actions.len();
                plan.actions.iter_mut().for_each(|action| action.needs.push(position));
                plan.actions.push(Action { needs: Vec::new(), ..hook });
            }
        }
    }

    /// Returns whether anything was done for the first time. Doing a thing again brings the end no nearer.
    fn add(&mut self, plan: Plan, report: &Report) -> bool {
        let before = self.done.len();
        self.remaining.clear();
        for action in plan.actions {
            let key = action.kind.key(&action.name);
            if !report.unfinished.contains(&key) {
                self.done.insert(subject(&action));
            } else if matches!(action.op, Op::Hook { moment: Moment::After, .. }) {
                self.owed.push(action);
            } else if action.kind != Kind::Hook {
                self.remaining.insert(key);
            }
        }
        self.done.len() > before
    }
}

/// By ID where it has one, since something may be made again under its old name.
fn subject(action: &Action) -> Key {
    action.kind.key(match &action.op {
        Op::Delete { id, .. } | Op::DeleteRecordSet { id, .. } | Op::RemoveInterface { port_id: id, .. } => id,
        Op::DeleteStored(stored) => &stored.id,
        _ => &action.name,
    })
}

fn listed(keys: &BTreeSet<Key>) -> String {
    keys.iter().map(|key| format!("{} `{}`", key.kind.noun(), key.name)).collect::<Vec<_>>().join(", ")
}

fn keeps_returning(what: &BTreeSet<Key>) -> Error {
    Error::failed(format!("the cloud accepts each deletion, but these stay or come back: {}", listed(what)))
        .hint("Stop any other `upi up` for this cluster, then run this again")
}

impl Site {
    /// Observes and plans a removal.
    pub async fn demolition(&self, cluster: Option<&Cluster>, removal: &Removal) -> Result<(World, Demolition)> {
        let (world, gaps) = self.survey_with_gaps(cluster, removal).await?;
        let plain_file =
            self.guest.dir.as_deref().zip(self.owner.infra_id.as_deref()).map(|(dir, id)| token::plain_file(dir, id));
        let demolition = teardown::plan(cluster, removal, &world, plain_file.is_some_and(|file| file.exists()), gaps)?;
        Ok((world, demolition))
    }

    /// `consent` is asked with the preview of the first plan that needs it. Returns whether there was work to do.
    pub async fn remove(
        &self,
        cluster: Option<&Cluster>,
        removal: &Removal,
        consent: &dyn Fn(&str) -> Result<()>,
    ) -> Result<bool> {
        let mut history = History::default();
        let result = Box::pin(self.remove_in_passes(cluster, removal, consent, &mut history)).await;
        // Before there is an infra ID, the network is all that there is.
        if result.is_ok() && (removal.is_whole() || self.owner.infra_id.is_none()) {
            self.forget_project();
        }
        result.map(|()| !history.done.is_empty()).map_err(|mut error| {
            if error.class != Class::Refused && !history.remaining.is_empty() {
                let left = Problem::new(format!("still to be removed: {}", listed(&history.remaining)));
                error.problems.push(left.hint("Run the same command again"));
            }
            error
        })
    }

    async fn remove_in_passes(
        &self,
        cluster: Option<&Cluster>,
        removal: &Removal,
        consent: &dyn Fn(&str) -> Result<()>,
        history: &mut History,
    ) -> Result<()> {
        let (mut idle_pauses, mut consented, mut changed) = (IDLE_PAUSES.iter(), false, false);
        let (mut errors, mut planned) = (Vec::new(), BTreeSet::new());
        for pass in 0..MOST_PASSES {
            let late = |error: Error| if changed { error.after_changes() } else { error };
            // All else goes before an optional service's outage is waited out.
            let look = Removal { hurried: pass == 0 && removal.part_of.is_none(), ..removal.clone() };
            let (world, demolition) = match self.demolition(cluster, &look).await {
                Ok(seen) => seen,
                Err(error) => return Error::all(errors.into_iter().chain([late(error)])),
            };
            Error::refuse_any(demolition.plan.problems.clone()).map_err(late)?;
            if !consented && demolition.needs_consent() {
                consent(&demolition.preview(&demolition.plan.tasks(0))).map_err(late)?;
                // What an unread service holds has not been shown.
                consented = demolition.unread.is_empty();
            }
            let Demolition { mut plan, held, unread } = demolition;
            self.tell(&plan.notes);
            history.place_hooks(&mut plan, removal.hooks(cluster));
            planned = plan.actions.iter().map(|action| action.kind.key(&action.name)).collect();
            let (outlasted, mut moved) = (!unread.is_empty() && !look.hurried, false);
            errors = unread;
            errors.extend(Error::refuse_any(held).err().map(Error::after_changes));
            history.remaining.clear();
            if !plan.actions.is_empty() {
                let (report, nothing_left) = self.carry_out_and_verify(cluster, removal, &plan, &world).await;
                (changed, moved) = (true, history.add(plan, &report));
                errors.extend(report.errors);
                if report.failed.iter().any(|key| key.kind == Kind::Hook) || self.stop.reason().is_some() {
                    return Error::all(errors.into_iter().chain(self.stop.check().err()));
                }
                if nothing_left && errors.is_empty() && report.unfinished.is_empty() {
                    return Ok(());
                }
            } else if errors.is_empty() {
                return Ok(());
            }
            // Each further pass would wait for that service again.
            if outlasted && (!moved || history.remaining.is_empty()) {
                break;
            }
            if !moved {
                let Some(pause) = idle_pauses.next() else { break };
                if let Err(stopped) = self.stop.sleep(*pause).await {
                    return Error::all(errors.into_iter().chain([stopped]));
                }
            }
        }
        Error::all(errors)?;
        Err(keeps_returning(&planned))
    }

    /// The master group goes after all else, so the closing look need not wait for it. Also returns whether that
    /// look was made and found nothing more.
    async fn carry_out_and_verify(
        &self,
        cluster: Option<&Cluster>,
        removal: &Removal,
        plan: &Plan,
        world: &World,
    ) -> (Report, bool) {
        let master = world.master_group().map(|group| &group.common.id);
        let is_last = |action: &Action| matches!(&action.op, Op::Delete { id, .. } if Some(id) == master);
        let (last_began, ended) = (CancellationToken::new(), CancellationToken::new());
        let starting = |action: &Action| {
            if is_last(action) {
                last_began.cancel();
            }
        };
        let work = async {
            let _ended = ended.drop_guard_ref();
            self.carry_out_watched(plan, world, self.guest.clone(), &starting).await
        };
        let verify = async {
            ended.run_until_cancelled(last_began.cancelled()).await?;
            // Whatever it finds or fails at is left to the next pass, which looks afresh.
            let (_, Demolition { mut plan, held, unread }) = self.demolition(cluster, removal).await.ok()?;
            plan.drop_hooks();
            self.tell(&plan.notes);
            Some(plan.actions.iter().all(is_last) && plan.problems.is_empty() && held.is_empty() && unread.is_empty())
        };
        let (report, verified) = tokio::join!(Box::pin(work), Box::pin(verify));
        (report, verified == Some(true))
    }
}

impl Run {
    /// For a removal that was agreed to, or that needs no consent.
    pub async fn remove(&self, removal: &Removal) -> Result<()> {
        self.site.remove(Some(&self.cluster), removal, &|_| Ok(())).await.map(drop)
    }
}
