//! The one poll that all waiting servers share.
//!
//! It uses Nova's plain listing, which costs the cloud a fraction of the detailed one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::{World, server};
use crate::base::error::Result;
use crate::base::stop::Stop;
use crate::clients::cloud::{Cloud, Request, Service};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const USUAL_PAUSE: Duration = Duration::from_millis(350);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub enum Listing {
    Active,
    Building,
    Existing,
}

pub struct ServerWatch {
    cloud: Cloud,
    stop: Stop,
    name_pattern: String,
    /// Servers that are known to match the pattern, so that their absence from a listing means something.
    /// With whether each has run, since Nova defers the deletion of no other.
    covered: HashMap<String, bool>,
    defers_deletion: OnceCell<bool>,
    polls: [Mutex<Option<Poll>>; 3],
    pending: AtomicU32,
}

/// Counts one server as being built or deleted, until it is dropped.
pub struct Pending<'a>(&'a AtomicU32);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

struct Poll {
    ids: Arc<HashSet<String>>,
    began: Instant,
    ended: Instant,
    pace: Pace,
}

#[derive(Clone, Copy)]
struct Pace {
    /// How many listings have been made, over what time, and how long the last one took.
    polls: u32,
    waited: Duration,
    took: Duration,
}

impl Pace {
    /// Brisk at first; then slower as the wait gets long, or as the cloud takes long to answer. A listing takes
    /// from the cloud the time that it needs for the servers, and cannot be the last while many of those are pending.
    fn pause(self, pending: u32) -> Duration {
        let opening = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.polls - 1)).min(USUAL_PAUSE);
        let restraint = self.took.saturating_mul(pending).min(self.waited / 3);
        opening.max(self.waited / 50).max(self.took).max(restraint).min(LONGEST_PAUSE)
    }
}

#[derive(Deserialize)]
struct Listed {
    id: String,
}

impl ServerWatch {
    pub fn new(cloud: &Cloud, stop: &Stop, world: &World) -> Self {
        let name_pattern = server::name_pattern(world.owner.infra_id.as_deref().unwrap_or_default());
        let renamed: HashSet<&String> = world.renamed.iter().map(|renamed| &renamed.id).collect();
        let named =
            world.servers.iter().filter(|it| world.owner.suffix(&it.name).is_some() && !renamed.contains(&it.id));
        let covered = named.map(|server| (server.id.clone(), server.has_run())).collect();
        let (defers_deletion, polls, pending) = Default::default();
        Self { cloud: cloud.clone(), stop: stop.clone(), name_pattern, covered, defers_deletion, polls, pending }
    }

    pub fn pending(&self) -> Pending<'_> {
        self.pending.fetch_add(1, Relaxed);
        Pending(&self.pending)
    }

    /// Listings also leave out soft-deleted servers. The first server to go shows whether this cloud has those.
    pub async fn is_gone_if_unlisted(&self, id: &str) -> Result<bool> {
        let probe = || async { server::get(&self.cloud, id).await.map(|server| server.is_some()) };
        Ok(match self.covered.get(id) {
            Some(true) => !self.defers_deletion.get_or_try_init(probe).await.copied()?,
            Some(false) => true,
            None => false,
        })
    }

    /// The cluster's servers in a listing that begins after this call does.
    pub async fn next(&self, listing: Listing) -> Result<Arc<HashSet<String>>> {
        self.since(listing, Instant::now()).await
    }

    /// The same, in a listing that began at or after `moment`.
    pub async fn since(&self, listing: Listing, moment: Instant) -> Result<Arc<HashSet<String>>> {
        let mut last = self.polls[listing as usize].lock().await;
        if let Some(poll) = last.as_ref() {
            if poll.began >= moment {
                return Ok(poll.ids.clone());
            }
            let due = poll.ended + poll.pace.pause(self.pending.load(Relaxed));
            self.stop.or_abandon(tokio::time::sleep_until(due)).await?;
        }
        let request = Request::get(Service::Compute, &["servers"]).query("name", &self.name_pattern);
        let request = match listing {
            Listing::Active => request.query("status", "ACTIVE"),
            Listing::Building => request.query("status", "BUILD"),
            Listing::Existing => request,
        };
        let began = Instant::now();
        let servers: Vec<Listed> = self.cloud.list(request, "servers").await?;
        let ids = Arc::new(servers.into_iter().map(|server| server.id).collect::<HashSet<_>>());
        let ended = Instant::now();
        let (polls, waited, since) =
            last.as_ref().map_or((0, Duration::ZERO, began), |poll| (poll.pace.polls, poll.pace.waited, poll.ended));
        let pace = Pace { polls: polls.saturating_add(1), waited: waited + (ended - since), took: ended - began };
        *last = Some(Poll { ids: ids.clone(), began, ended, pace });
        Ok(ids)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause_ms(polls: u32, waited_ms: u64, took_ms: u64, pending: u32) -> u128 {
        let (waited, took) = (Duration::from_millis(waited_ms), Duration::from_millis(took_ms));
        Pace { polls, waited, took }.pause(pending).as_millis()
    }

    #[test]
    fn a_quick_cloud_is_asked_briskly_and_then_less_often() {
        assert_eq!([1, 2, 3, 4, 5, 500].map(|polls| pause_ms(polls, 0, 1, 7)), [25, 50, 100, 200, 350, 350]);
        assert_eq!([60_000, 600_000].map(|waited| pause_ms(500, waited, 1, 7)), [1200, 3000]);
    }

    #[test]
    fn the_poll_quickens_as_servers_finish() {
        assert_eq!([1000, 7, 4, 1].map(|pending| pause_ms(9, 9000, 120, pending)), [3000, 840, 480, 350]);
    }

    #[test]
    fn a_short_wait_is_not_overslept() {
        assert_eq!([300, 3000].map(|waited| pause_ms(2, waited, 300, 7)), [300, 1000]);
    }
}
