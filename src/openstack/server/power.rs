//! Powering servers off and on.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::Server;
use crate::clients::cloud::{ApiError, Cloud, Request, Service, timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Power {
    On,
    Off,
    Shelved,
}

#[derive(Deserialize)]
struct Logged {
    action: String,
    start_time: String,
}

impl Power {
    pub fn doing(self) -> &'static str {
        match self {
            Power::On => "power on",
            Power::Off => "power off",
            Power::Shelved => "shelve",
        }
    }
}

impl Server {
    /// Nova's action that brings it there. `None` if it is there, or in a state that is not ours to end.
    pub fn action_towards(&self, power: Power) -> Option<&'static str> {
        match (power, self.status.as_str()) {
            _ if self.is_being_deleted() || !self.has_run() => None,
            (Power::On, "SHUTOFF") => Some("os-start"),
            (Power::On, "PAUSED") => Some("unpause"),
            (Power::On, "SUSPENDED") => Some("resume"),
            (Power::On, "SHELVED" | "SHELVED_OFFLOADED") => Some("unshelve"),
            (Power::Off, "ACTIVE" | "ERROR") => Some("os-stop"),
            (Power::Shelved, "ACTIVE" | "SHUTOFF" | "PAUSED" | "SUSPENDED") => Some("shelve"),
            _ => None,
        }
    }

    /// Switched off, paused, suspended or shelved.
    pub fn is_off(&self) -> bool {
        self.action_towards(Power::On).is_some()
    }

    /// Nova takes no action meanwhile.
    pub fn task(&self) -> Option<&str> {
        self.task_state.as_deref()
    }
}

/// A second request gets 409 while the first is at work, and changes nothing.
pub async fn act(cloud: &Cloud, id: &str, action: &str) -> Result<(), ApiError> {
    let request = Request::post(Service::Compute, &["servers", id, "action"]).repeatable();
    cloud.send(request.json(json!({ action: null }))).await.map(drop)
}

/// When it was last asked to run again, in whichever way.
pub async fn last_started(cloud: &Cloud, id: &str) -> Result<Option<Timestamp>, ApiError> {
    let reply = cloud.send(Request::get(Service::Compute, &["servers", id, "os-instance-actions"])).await?;
    let log: Vec<Logged> = reply.field("instanceActions")?;
    let starts = log.iter().filter(|it| ["start", "unpause", "resume", "unshelve"].contains(&it.action.as_str()));
    Ok(starts.filter_map(|it| timestamp(&it.start_time)).max())
}
