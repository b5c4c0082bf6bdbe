//! Joins the pure planners to the cloud: observe, plan, carry out, and again until nothing is left to do.

mod bootstrap;
mod census;
mod consent;
mod console;
mod folder_lock;
mod identify;
mod install;
mod nova;
mod observe;
mod project_note;
mod reconcile;
mod remove;
mod roster;
mod seen;
mod site;
mod survey;

use std::path::PathBuf;

pub use census::{Resident, census};
pub use consent::Consent;
pub use folder_lock::FolderLock;
pub use install::waits_ahead;
pub use nova::NovaRemoval;
pub use site::Site;

use crate::cloud::Cloud;
use crate::engine::events::Events;
use crate::error::{Error, Result};
use crate::inventory::Cluster;
use crate::lifecycle::hooks::Hooks;
use crate::preflight;
use crate::resources::owner::Owner;
use crate::resources::{Guest, rhcos};
use crate::stop::Stop;

/// One command's work on the cluster of one folder.
pub struct Run {
    pub site: Site,
    pub cluster: Cluster,
    pub dir: PathBuf,
    pub hooks: Hooks,
    pub checks: preflight::Options,
    pub consent: Consent,
    /// `up bootstrap` by name, for which an observation has to know more.
    pub revives_bootstrap: bool,
    /// The installer has not run, and the infra ID only stands for the one that it will make. Nothing may be written.
    pub is_forecast: bool,
    seen: seen::Seen,
    rhcos: rhcos::Inspector,
}

impl Run {
    pub fn new(
        cloud: Cloud,
        cluster: Cluster,
        dir: PathBuf,
        ca_certificates: Vec<String>,
        events: Events,
        stop: Stop,
    ) -> Self {
        let hooks = Hooks::new(&cluster, &dir, events.clone(), stop.clone());
        let guest = Guest { dir: Some(dir.clone()), ca_certificates, worker_config: None, prove_shim: true };
        let owner = Owner::of(&cluster, cloud.project_id());
        let site = Site::new(cloud, owner, events, stop, guest, Some(hooks.clone()));
        let (checks, consent, revives_bootstrap, seen, rhcos) = Default::default();
        Self { site, cluster, dir, hooks, checks, consent, revives_bootstrap, is_forecast: false, seen, rhcos }
    }

    /// The same session and settings, for an inventory that has changed.
    pub fn with_cluster(self, cluster: Cluster) -> Self {
        let Site { cloud, events, stop, guest, .. } = self.site;
        let fresh = Self::new(cloud, cluster, self.dir, guest.ca_certificates, events, stop);
        Self { checks: self.checks, consent: self.consent, ..fresh }
    }

    /// The same run, for work that `stop` ends alone.
    pub fn with_stop(&self, stop: &Stop) -> Self {
        let Site { cloud, owner, events, guest, .. } = &self.site;
        let (cloud, hooks) = (cloud.with_stop(stop.clone()), self.hooks.clone());
        let site = Site::new(cloud, owner.clone(), events.clone(), stop.clone(), guest.clone(), Some(hooks.clone()));
        let (cluster, dir, checks) = (self.cluster.clone(), self.dir.clone(), self.checks.clone());
        let (consent, revives_bootstrap, seen) = (self.consent.clone(), self.revives_bootstrap, self.seen.clone());
        let (is_forecast, rhcos) = (self.is_forecast, rhcos::Inspector::default());
        Self { site, cluster, dir, hooks, checks, consent, revives_bootstrap, is_forecast, seen, rhcos }
    }

    fn cluster_name(&self) -> Option<String> {
        if self.is_forecast {
            return Some(self.cluster.infra_id.as_deref()?.rsplit_once('-')?.0.to_owned());
        }
        Some(crate::install::Metadata::load(&self.dir).ok()??.cluster_name)
    }

    pub fn infra_id(&self) -> Result<&str> {
        self.cluster.infra_id.as_deref().ok_or_else(|| no_metadata(&self.dir))
    }
}

pub fn no_metadata(dir: &std::path::Path) -> Error {
    let hint = match crate::install::earlier_cluster(dir) {
        Some(earlier) => format!("The folder holds a cluster's credentials, so {}", earlier.way_back()),
        None => "Run `upi prepare` or `openshift-install create ignition-configs` there, or name the installer's folder with --dir".to_owned(),
    };
    Error::refused(format!("{} is missing, so the cluster has no infra ID", dir.join("metadata.json").display()))
        .hint(hint)
}
