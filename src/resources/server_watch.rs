//! The one poll that all waiting servers share.
//!
//! It uses Nova's plain listing, which costs the cloud a fraction of the detailed one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::{World, server};
use crate::cloud::{Cloud, Request, Service};
use crate::error::Result;
use crate::stop::Stop;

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
}

struct Poll {
    ids: Arc<HashSet<String>>,
    first_began: Instant,
    began: Instant,
    pause: Duration,
    next_due: Instant,
}

#[derive(Deserialize)]
struct Listed {
    id: String,
}

impl ServerWatch {
    pub fn new(cloud: &Cloud, stop: &Stop, world: &World) -> Self {
        let name_pattern = server::name_pattern(world.owner.infra_id.as_deref().unwrap_or_default());
        let named = world.servers.iter().filter(|server| world.owner.suffix(&server.name).is_some());
        let covered = named.map(|server| (server.id.clone(), server.has_run())).collect();
        let (defers_deletion, polls) = Default::default();
        Self { cloud: cloud.clone(), stop: stop.clone(), name_pattern, covered, defers_deletion, polls }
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
            self.stop.or_abandon(tokio::time::sleep_until(poll.next_due)).await?;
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

        // Brisk at first; then slower as the wait gets long, or as the cloud takes long to answer.
        let (first_began, pause) =
            last.as_ref().map_or((began, FIRST_PAUSE), |poll| (poll.first_began, poll.pause * 2));
        let pause = pause.min(USUAL_PAUSE).max(first_began.elapsed() / 50).max(began.elapsed()).min(LONGEST_PAUSE);
        *last = Some(Poll { ids: ids.clone(), first_began, began, pause, next_due: Instant::now() + pause });
        Ok(ids)
    }
}
