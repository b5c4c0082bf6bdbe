//! How long to wait between attempts, and when to give up. What may be resent is the caller's decision.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::error::{ApiError, Cause};
use crate::base::events::{Event, Events};
use crate::base::stop::Stop;

/// Outlasts a service's restart or a balancer's failover.
const PATIENCE: Duration = Duration::from_secs(180);
/// A cloud that says when to come back is alive, and rate limits are often counted over minutes.
const PATIENCE_WHEN_TOLD: Duration = Duration::from_secs(600);
/// A 500 is sometimes a database deadlock, but more often a bug that no repetition mends. So is a garbled reply.
const MOST_INTERNAL_ERRORS: u32 = 5;
/// At first contact, no connection means a wrong address.
const MOST_FIRST_CONTACTS: u32 = 3;
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(3);
/// For a service that the work can do without.
const BRIEF_PATIENCE: Duration = Duration::from_secs(2);

pub struct Retry<'a> {
    what: String,
    events: &'a Events,
    stop: &'a Stop,
    delays: ExponentialBackoff,
    started: Instant,
    first_contact: bool,
    brief: bool,
    failures: u32,
    internal_errors: u32,
    timeouts: u32,
}

impl<'a> Retry<'a> {
    pub fn new(what: String, events: &'a Events, stop: &'a Stop) -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(75))
            .with_max_delay(Duration::from_secs(5))
            .with_jitter()
            .without_max_times()
            .build();
        let started = Instant::now();
        Self {
            what,
            events,
            stop,
            delays,
            started,
            first_contact: false,
            brief: false,
            failures: 0,
            internal_errors: 0,
            timeouts: 0,
        }
    }

    /// For a host that has never answered.
    pub fn first_contact(self) -> Self {
        Self { first_contact: true, ..self }
    }

    /// Rides out a hiccup, but no outage.
    pub fn brief(self, brief: bool) -> Self {
        Self { brief, ..self }
    }

    /// Grows with each timeout, so that a hung connection costs little and a slow cloud still gets through.
    pub fn stretch(&self) -> u32 {
        1 << self.timeouts.min(2)
    }

    /// Sleeps until the next attempt is due, or hands `error` back if there is to be none.
    pub async fn pause(&mut self, error: ApiError) -> Result<(), ApiError> {
        // Time spent queueing for a slot before the first failure is not the cloud's fault.
        if self.failures == 0 && !self.first_contact {
            self.started = Instant::now();
        }
        self.failures += 1;
        self.internal_errors += u32::from(matches!(error.cause, Cause::Status(500) | Cause::Unreadable));
        self.timeouts += u32::from(error.cause == Cause::TimedOut);
        self.first_contact &= error.status().is_none();

        let wait = self.delays.next().unwrap_or_default().max(error.retry_after.unwrap_or_default());
        let patience = match error.retry_after {
            _ if self.first_contact && error.cause == Cause::Unreachable => FIRST_CONTACT_PATIENCE,
            // A rate limit is no outage.
            _ if self.brief && !matches!(error.status(), Some(429 | 498)) => BRIEF_PATIENCE,
            Some(_) => PATIENCE_WHEN_TOLD,
            None => PATIENCE,
        };
        if self.started.elapsed().saturating_add(wait) > patience
            || self.internal_errors >= MOST_INTERNAL_ERRORS
            || self.brief && self.timeouts > 0
            || self.first_contact && self.failures > MOST_FIRST_CONTACTS
        {
            return Err(error);
        }
        self.announce(&error, wait);
        self.stop.sleep(wait).await.map_err(|_| ApiError::stopped())
    }

    pub fn announce(&self, error: &ApiError, wait: Duration) {
        self.events.emit(Event::Retry {
            what: self.what.clone(),
            attempt: self.failures.max(1),
            reason: error.to_string(),
            wait_seconds: wait.as_secs_f64(),
        });
    }
}
