//! Lets one run at a time change a cluster, whichever machine it is on.
//!
//! A run adds its tag to the master group and then reads the tags of every group of that name. Of two runs that do
//! this at once, at least one sees the other and steps back.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::identity::holds_record;
use super::neutron;
use super::owner::Owner;
use super::record::Phase;
use super::security_group::SecurityGroup;
use crate::base::error::Result;
use crate::base::events::Events;
use crate::base::stop::{Reason, Stop};
use crate::clients::cloud::Cloud;
use crate::openstack::kind::Kind;

const PREFIX: &str = "upi-lease=";
const OWED_PREFIX: &str = "upi-owed=";
const LIFE_SECONDS: i64 = 60;
/// A write that is begun must arrive while the lease lasts.
const MARGIN_SECONDS: i64 = 5;
const RENEW_EVERY: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    /// Gives way to a run that destroys the cluster.
    #[default]
    Change,
    /// Some steps of `down`.
    Remove,
    /// Records that it has begun before it waits, so that the run which has the lease stops.
    Destroy,
}

pub enum Taken {
    /// Or there is no group to put it on.
    Already,
    AtOnce,
    /// Another run was at work, or may have been. The lease is not held.
    Contested,
}

pub enum Attempt {
    /// With the number of groups that bear the master group's name.
    Won { groups: usize },
    /// With whether the other run's tag is on the very group that was tried.
    Lost { same_group: bool },
}

pub struct Lease {
    cloud: Cloud,
    /// Stands for one folder on one machine, or for this run. The folder's lock is ours, so a lease in this name is a
    /// dead run's.
    holder: String,
    owner: Owner,
    state: Mutex<State>,
    /// Held during a renewal, which would otherwise leave its tag behind.
    renewing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// The master group as it was last seen, with what this run has changed since.
    group_id: Option<String>,
    tags: Vec<String>,
    /// Lease tags that this run has sent and not removed. An observation may be older than they are, and a request
    /// that failed may have landed.
    sent: BTreeSet<String>,
    /// When ours runs out, by the cloud's clock.
    expiry: Option<i64>,
    purpose: Purpose,
}

impl State {
    fn known_tags(&self) -> BTreeSet<String> {
        self.tags.iter().chain(&self.sent).cloned().collect()
    }
}

pub fn is_lease(tag: &str) -> bool {
    tag.starts_with(PREFIX)
}

fn is_destroyed(groups: &[SecurityGroup]) -> bool {
    groups.iter().any(|group| group.common.tags.contains(&Phase::Destroying.tag()))
}

/// Keeps two runs that have collided from doing so again.
pub fn jitter() -> Duration {
    Duration::from_millis(fastrand::u64(50..800))
}

impl Lease {
    pub fn new(cloud: &Cloud, holder: &str, owner: &Owner) -> Self {
        // A run that is being stopped must still be able to let go, and a renewal that queued would come too late.
        let (cloud, (state, renewing)) = (cloud.with_stop(Stop::default()).urgent(), Default::default());
        Self { cloud, holder: holder.to_owned(), owner: owner.clone(), state, renewing }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells it of the master group in an observation.
    pub fn notice(&self, group: Option<&SecurityGroup>) {
        let (mut state, id) = (self.state(), group.map(|group| group.common.id.clone()));
        if state.group_id != id {
            (state.group_id, state.expiry) = (id, None);
            state.sent.clear();
        }
        state.tags = group.map(|group| group.common.tags.clone()).unwrap_or_default();
    }

    pub fn is_held(&self) -> bool {
        self.state().expiry.is_some()
    }

    /// It was held, and could not be renewed in time.
    pub fn has_lapsed(&self) -> bool {
        self.state().expiry.is_some_and(|expiry| self.cloud.now().as_second() + MARGIN_SECONDS >= expiry)
    }

    /// Some run, living or killed, has left its tag.
    pub fn is_on_record(&self) -> bool {
        self.state().tags.iter().any(|tag| is_lease(tag))
    }

    /// Whether `tag` is the unexpired lease of another run.
    fn is_anothers(&self, tag: &str) -> bool {
        let parts = tag.strip_prefix(PREFIX).and_then(|rest| rest.split_once('-'));
        parts.is_some_and(|(holder, expiry)| {
            holder != self.holder && expiry.parse().is_ok_and(|expiry: i64| expiry > self.cloud.now().as_second())
        })
    }

    fn is_taken(&self, group: &SecurityGroup) -> bool {
        group.common.tags.iter().any(|tag| self.is_anothers(tag))
    }

    fn tag(&self, expiry: i64) -> String {
        format!("{PREFIX}{}-{expiry}", self.holder)
    }

    /// The master group and its duplicates, under their given name.
    pub async fn groups(&self) -> Result<Vec<SecurityGroup>> {
        let (cloud, name) = (&self.cloud, self.owner.named("master").unwrap_or_default());
        let named: Vec<SecurityGroup> =
            neutron::list(cloud, &[("name", &name), ("project_id", cloud.project_id())]).await?;
        if named.iter().any(|group| holds_record(&group.common)) {
            return Ok(named);
        }
        let mut renamed: Vec<SecurityGroup> = neutron::list_in_project(cloud).await?;
        renamed.retain(|group| self.owner.owns(&group.common, false) && holds_record(&group.common));
        renamed.iter_mut().for_each(|group| group.common.name.clone_from(&name));
        Ok(if renamed.is_empty() { named } else { renamed })
    }

    /// Tries once, or waits for the run that has it.
    pub async fn take(&self, purpose: Purpose, events: &Events, stop: &Stop) -> Result<Taken> {
        let lapsed = self.has_lapsed();
        let (id, taken) = match &*self.state() {
            State { group_id: Some(id), expiry, tags, .. } if expiry.is_none() || lapsed => {
                (id.clone(), tags.iter().any(|tag| self.is_anothers(tag)))
            }
            _ => return Ok(Taken::Already),
        };
        self.state().purpose = purpose;
        if lapsed {
            events.note("The cluster's lease could not be renewed in time; taking it again");
        }
        if !taken {
            match self.attempt(&id, &[]).await {
                Ok(Attempt::Won { .. }) => return Ok(if lapsed { Taken::Contested } else { Taken::AtOnce }),
                Err(error) if self.groups().await?.iter().any(|group| group.common.id == id) => return Err(error),
                Ok(Attempt::Lost { .. }) | Err(_) => self.release().await?,
            }
            stop.sleep(jitter()).await?;
        }
        self.wait_for_others(&id, purpose, events, stop).await.map(|()| Taken::Contested)
    }

    async fn wait_for_others(&self, id: &str, purpose: Purpose, events: &Events, stop: &Stop) -> Result<()> {
        let (wait, mut told) = (stop.wait(LONGEST_WAIT), false);
        loop {
            let groups = self.groups().await?;
            self.notice(groups.iter().find(|group| group.common.id == id));
            if purpose == Purpose::Change && is_destroyed(&groups) {
                return Err(Reason::Removed.error());
            }
            if !groups.iter().any(|group| self.is_taken(group)) {
                return Ok(());
            }
            if purpose == Purpose::Destroy && !is_destroyed(&groups) {
                self.edit(&[Phase::Destroying.tag()], &[]).await?;
            }
            if !std::mem::replace(&mut told, true) {
                events.note(
                    "Another upi is at work on this cluster; waiting for it, or at most a minute if it was killed",
                );
            }
            let late = wait.check("another upi is still at work on this cluster");
            late.map_err(|error| error.hint("Stop that run, or let it end"))?;
            stop.sleep(POLL).await?;
        }
    }

    /// Tries once. `also` are further tags to add in the same call.
    pub async fn attempt(&self, group_id: &str, also: &[String]) -> Result<Attempt> {
        let expiry = self.cloud.now().as_second() + LIFE_SECONDS;
        {
            let mut state = self.state();
            (state.group_id, state.expiry) = (Some(group_id.to_owned()), Some(expiry));
        }
        self.edit(&[&[self.tag(expiry)], also].concat(), &[]).await?;
        let groups = self.groups().await?;
        if groups.iter().any(|group| self.is_taken(group)) {
            self.release().await?;
            let same_group = groups.iter().any(|group| group.common.id == group_id && self.is_taken(group));
            return Ok(Attempt::Lost { same_group });
        }
        if let Some(group) = groups.iter().find(|group| group.common.id == group_id) {
            self.notice(Some(group));
            self.edit(&[], &self.dead_tags(Some(expiry))).await?;
        }
        Ok(Attempt::Won { groups: groups.len() })
    }

    /// Those of killed runs, and ours but for the one that lasts until `kept`.
    fn dead_tags(&self, kept: Option<i64>) -> Vec<String> {
        let (kept, known) = (kept.map(|expiry| self.tag(expiry)), self.state().known_tags());
        known.into_iter().filter(|tag| is_lease(tag) && !self.is_anothers(tag) && Some(tag) != kept.as_ref()).collect()
    }

    async fn edit(&self, add: &[String], remove: &[String]) -> Result<()> {
        let Some(id) = self.state().group_id.clone() else { return Ok(()) };
        self.state().sent.extend(add.iter().filter(|tag| is_lease(tag)).cloned());
        neutron::add_tags(&self.cloud, Kind::Record, &id, add).await?;
        neutron::remove_tags(&self.cloud, Kind::Record, &id, remove).await?;
        let State { tags, sent, .. } = &mut *self.state();
        sent.retain(|tag| !remove.contains(tag));
        tags.retain(|tag| !remove.contains(tag) && !add.contains(tag));
        tags.extend_from_slice(add);
        Ok(())
    }

    pub async fn release(&self) -> Result<()> {
        let Some(expiry) = self.state().expiry.take() else { return Ok(()) };
        self.edit(&[], &[self.dead_tags(Some(expiry)), vec![self.tag(expiry)]].concat()).await
    }

    /// Whether the record says that the `after` hook of `point` has yet to run.
    pub fn owes(&self, point: &str) -> bool {
        self.state().tags.contains(&format!("{OWED_PREFIX}{point}"))
    }

    pub async fn set_owed(&self, point: &str, owed: bool) -> Result<()> {
        let tag = [format!("{OWED_PREFIX}{point}")];
        match (self.owes(point), owed) {
            (false, true) => self.edit(&tag, &[]).await,
            (true, false) => self.edit(&[], &tag).await,
            _ => Ok(()),
        }
    }

    /// Renews the lease, whenever it is held, for as long as `work` takes. Stops the run if the cluster is being removed.
    pub async fn keep_during<T>(&self, work: impl Future<Output = T>, stop: &Stop) -> T {
        let work = async {
            let result = work.await;
            drop(self.renewing.lock().await);
            result
        };
        tokio::select! {
            result = work => result,
            never = self.keep(stop) => match never {},
        }
    }

    async fn keep(&self, stop: &Stop) -> Infallible {
        let mut rounds = tokio::time::interval_at(tokio::time::Instant::now() + RENEW_EVERY, RENEW_EVERY);
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            rounds.tick().await;
            let _renewing = self.renewing.lock().await;
            // A failure is tried again next time, before the lease runs out.
            _ = tokio::time::timeout(RENEW_EVERY, self.renew(stop)).await;
        }
    }

    async fn renew(&self, stop: &Stop) -> Result<()> {
        if !self.is_held() || self.has_lapsed() {
            return Ok(());
        }
        let expiry = self.cloud.now().as_second() + LIFE_SECONDS;
        self.edit(&[self.tag(expiry)], &[]).await?;
        if !self.has_lapsed() {
            self.state().expiry.iter_mut().for_each(|held| *held = expiry);
        }
        self.edit(&[], &self.dead_tags(Some(expiry))).await?;
        let gives_way = self.state().purpose == Purpose::Change;
        if gives_way && is_destroyed(&self.groups().await?) {
            stop.request(Reason::Removed);
        }
        Ok(())
    }
}
