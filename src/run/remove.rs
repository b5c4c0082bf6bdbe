//! Tears down: observe, plan and delete, until nothing is left or nothing moves.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::site::Report;
use super::{Run, Site};
use crate::engine::plan::{Action, Plan};
use crate::error::{Class, Error, Problem, Result};
use crate::inventory::Cluster;
use crate::resources::{Op, World, token};
use crate::teardown::{self, Demolition, Removal};

/// A holder may be on its way out, so a pass that moves nothing is tried again after each of these.
const IDLE_PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
/// Ends a teardown that something keeps undoing.
const MOST_PASSES: usize = 20;

impl Site {
    /// Observes and plans a removal. The errors are those of services that could not be read.
    pub async fn demolition(
        &self,
        cluster: Option<&Cluster>,
        removal: &Removal,
    ) -> Result<(World, Demolition, Vec<Error>)> {
        let (world, unread) = self.survey(cluster, removal).await?;
        let plain_file =
            self.guest.dir.as_deref().zip(self.owner.infra_id.as_deref()).map(|(dir, id)| token::plain_file(dir, id));
        let demolition =
            teardown::plan(cluster, removal, &world, plain_file.is_some_and(|file| file.exists()), unread.is_empty())?;
        Ok((world, demolition, unread))
    }

    /// `consent` is asked once, with the first plan that would delete a machine that has run, or data.
    pub async fn remove(
        &self,
        cluster: Option<&Cluster>,
        removal: &Removal,
        consent: &dyn Fn(&Plan) -> Result<()>,
    ) -> Result<()> {
        let mut remaining = Vec::new();
        let result = Box::pin(self.remove_in_passes(cluster, removal, consent, &mut remaining)).await;
        result.map_err(|mut error| {
            if error.class != Class::Refused && !remaining.is_empty() {
                error.problems.push(
                    Problem::new(format!("still to be removed: {}", remaining.join(", ")))
                        .hint("Run the same command again"),
                );
            }
            error
        })
    }

    async fn remove_in_passes(
        &self,
        cluster: Option<&Cluster>,
        removal: &Removal,
        consent: &dyn Fn(&Plan) -> Result<()>,
        remaining: &mut Vec<String>,
    ) -> Result<()> {
        let (mut idle_pauses, mut consented, mut changed) = (IDLE_PAUSES.iter(), false, false);
        for _ in 0..MOST_PASSES {
            let late = |error: Error| if changed { error.after_changes() } else { error };
            let (world, Demolition { mut plan, held }, mut errors) =
                self.demolition(cluster, removal).await.map_err(late)?;
            Error::refuse_any(plan.problems.clone()).map_err(late)?;
            if !consented && plan.actions.iter().any(|action| action.destructive) {
                consent(&plan).map_err(late)?;
                consented = true;
            }
            self.tell(&plan.notes);
            if changed {
                plan.drop_hooks();
            }
            let unread = !errors.is_empty();
            errors.extend(Error::refuse_any(held).err().map(Error::after_changes));
            let mut moved = false;
            remaining.clear();
            if !plan.actions.is_empty() {
                let (report, nothing_left) = self.carry_out_and_verify(cluster, removal, &plan, &world).await;
                *remaining =
                    report.unfinished.iter().map(|key| format!("{} `{}`", key.kind.noun(), key.name)).collect();
                (changed, moved) = (true, report.done > 0);
                let hook_failed = report.unfinished.iter().any(|key| key.kind == crate::engine::graph::Kind::Hook);
                errors.extend(report.errors);
                if hook_failed || self.stop.reason().is_some() {
                    return Error::all(errors.into_iter().chain(self.stop.check().err()));
                }
                if nothing_left && errors.is_empty() && report.unfinished.is_empty() {
                    return Ok(());
                }
            } else if errors.is_empty() {
                return Ok(());
            }
            if !moved {
                let Some(pause) = idle_pauses.next().filter(|_| !unread) else { return Error::all(errors) };
                if let Err(stopped) = self.stop.sleep(*pause).await {
                    return Error::all(errors.into_iter().chain([stopped]));
                }
            }
        }
        Err(Error::failed("something keeps making this cluster's resources again")
            .hint("Stop any other `upi up` for it, then run this again"))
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
            let (_, Demolition { mut plan, held }, unread) = self.demolition(cluster, removal).await.ok()?;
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
        self.site.remove(Some(&self.cluster), removal, &|_| Ok(())).await
    }
}
