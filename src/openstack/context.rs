//! What the requests of one plan share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::lease::Lease;
use super::owner::Owner;
use super::server_watch::ServerWatch;
use super::{ignition, port};
use crate::base::error::{Error, Result};
use crate::base::events::Events;
use crate::base::stop::Stop;
use crate::clients::cloud::Cloud;
use crate::config::install::ignition::Pointer;
use crate::openstack::kind::{Key, Knowledge, Known};

pub struct Context {
    pub cloud: Cloud,
    pub owner: Owner,
    pub events: Events,
    pub stop: Stop,
    pub lease: Arc<Lease>,
    pub watch: ServerWatch,
    pub port_slots: port::Slots,
    pub ignition: IgnitionInputs,
    pub shim: ignition::EarlyShim,
    /// Starts as the plan's knowledge, and grows as things are made.
    pub knowledge: Mutex<Knowledge>,
}

/// What goes into the machines' Ignition configs.
#[derive(Clone, Default)]
pub struct IgnitionInputs {
    /// The installer's folder. For a teardown by infra ID it is only where `.upi/` may be.
    pub dir: Option<PathBuf>,
    pub ca_certificates: Vec<String>,
    pub pointer: Option<Pointer>,
    pub prove_shim: bool,
}

impl IgnitionInputs {
    pub fn dir(&self) -> Result<&std::path::Path> {
        self.dir.as_deref().ok_or_else(|| Error::failed("this needs the installer's folder"))
    }
}

impl Context {
    pub fn known(&self, key: &Key) -> Result<Known> {
        let knowledge = self.knowledge.lock().unwrap_or_else(PoisonError::into_inner);
        knowledge
            .get(key)
            .cloned()
            .ok_or_else(|| Error::failed(format!("{} `{}` does not exist", key.kind.noun(), key.name)))
    }

    pub fn id(&self, key: &Key) -> Result<String> {
        self.known(key).map(|known| known.id)
    }

    pub fn learn(&self, key: &Key, known: Known) {
        self.knowledge.lock().unwrap_or_else(PoisonError::into_inner).insert(key.clone(), known);
    }
}
