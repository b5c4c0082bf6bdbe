//! Joins the pure planners to the cloud: observe, plan, carry out, and again until nothing is left to do.

mod api_address;
mod bootstrap;
mod build;
mod consent;
mod console;
mod converge;
mod credentials;
mod down;
mod expected_nodes;
mod folder_lock;
pub mod gather;
mod goal;
mod handle;
mod identify;
mod install;
pub mod lifecycle;
mod list_clusters;
mod nova;
mod observe;
mod planned;
pub mod preflight;
mod project_note;
mod remove;
mod seen;
mod step_hooks;
mod survey;
mod take_over;
mod up;

use std::path::PathBuf;

pub use consent::{Consent, preview};
pub use down::Down;
pub use folder_lock::FolderLock;
pub use goal::{Goal, Pass};
pub use handle::{ClusterHandle, Session};
pub use install::waits_ahead;
pub use list_clusters::{ClusterSummary, list_clusters};
pub use nova::nova_pass;
pub use up::Up;

use crate::base::error::{Error, Result};
use crate::base::stop::Stop;
use crate::clients::kubernetes::{Access, Kube};
use crate::config::install::ignition::{BLANK, Pointer, node_config, role_file};
use crate::config::inventory::{Cluster, Machine, Role};
use crate::flows::lifecycle::hooks::Hooks;
use crate::openstack::rhcos;

/// One command's work on the cluster of one folder.
pub struct Run {
    pub handle: ClusterHandle,
    pub cluster: Cluster,
    pub dir: PathBuf,
    pub hooks: Hooks,
    pub checks: preflight::Options,
    /// `up bootstrap` by name, for which an observation has to know more.
    pub revives_bootstrap: bool,
    /// The installer has not run, and the infra ID only stands for the one that it will make. Nothing may be written.
    pub is_forecast: bool,
    seen: seen::Seen,
    rhcos: rhcos::Inspector,
}

impl Run {
    pub fn new(session: Session, cluster: Cluster, dir: PathBuf, ca_certificates: Vec<String>) -> Self {
        let hooks = Hooks::new(&cluster, &dir, session.events.clone(), session.stop.clone());
        let mut handle = ClusterHandle::of_folder(session, &cluster, &dir, hooks.clone());
        (handle.ignition.ca_certificates, handle.ignition.prove_shim) = (ca_certificates, true);
        let (checks, revives_bootstrap, seen, rhcos) = Default::default();
        Self { handle, cluster, dir, hooks, checks, revives_bootstrap, is_forecast: false, seen, rhcos }
    }

    /// The same session and settings, for an inventory that has changed.
    pub fn with_cluster(self, cluster: Cluster) -> Self {
        let ClusterHandle { cloud, events, stop, consent, ignition, .. } = self.handle;
        let session = Session { cloud, events, stop, consent };
        Self { checks: self.checks, ..Self::new(session, cluster, self.dir, ignition.ca_certificates) }
    }

    /// The same run, for work that `stop` ends alone.
    pub fn with_stop(&self, stop: &Stop) -> Self {
        let handle = ClusterHandle {
            cloud: self.handle.cloud.with_stop(stop.clone()),
            stop: stop.clone(),
            ..self.handle.clone()
        };
        let (cluster, dir, checks) = (self.cluster.clone(), self.dir.clone(), self.checks.clone());
        let (hooks, seen, rhcos) = (self.hooks.clone(), self.seen.clone(), rhcos::Inspector::default());
        Self { handle, cluster, dir, hooks, checks, seen, rhcos, ..*self }
    }

    /// Makes no request.
    async fn kube(&self) -> Result<Kube> {
        Kube::open(&self.access(), &self.handle.events, &self.handle.stop).await
    }

    pub fn access(&self) -> Access {
        self.handle.access(&self.cluster, &self.dir)
    }

    /// `master.ign` stays good for ten years, so the cluster is asked for the masters' only if that file is gone.
    async fn pointer_config(&self, role: Role) -> Option<Pointer> {
        if role == Role::Master && role_file(&self.dir, role).exists() {
            return None;
        }
        self.kube().await.ok()?.pointer_config(role, &self.dir).await
    }

    /// Why the user data of these nodes cannot be made.
    async fn check_node_configs(&self, nodes: &[&Machine]) -> Vec<Error> {
        let mut errors = Vec::new();
        for role in [Role::Master, Role::Worker] {
            let nodes = Vec::from_iter(nodes.iter().filter(|machine| machine.pool.role == role));
            let base = match self.is_forecast {
                true => Some(BLANK.to_vec()),
                false if nodes.is_empty() || role_file(&self.dir, role).exists() => None,
                false => self.pointer_config(role).await.map(|pointer| pointer.bytes),
            };
            errors.extend(nodes.iter().filter_map(|machine| node_config(&self.dir, machine, base.as_deref()).err()));
        }
        errors
    }

    fn cluster_name(&self) -> Option<String> {
        if self.is_forecast {
            return Some(self.cluster.infra_id.as_deref()?.rsplit_once('-')?.0.to_owned());
        }
        Some(crate::config::install::Metadata::load(&self.dir).ok()??.cluster_name)
    }

    pub fn infra_id(&self) -> Result<&str> {
        self.cluster.infra_id.as_deref().ok_or_else(|| no_metadata(&self.dir))
    }
}

pub fn no_metadata(dir: &std::path::Path) -> Error {
    let hint = match crate::config::install::earlier_cluster(dir) {
        Some(earlier) => format!("The folder holds a cluster's credentials, so {}", earlier.way_back()),
        None => "Run `upi prepare` or `openshift-install create ignition-configs` there, or name the installer's folder with --dir".to_owned(),
    };
    Error::refused(format!("{} is missing, so the cluster has no infra ID", dir.join("metadata.json").display()))
        .hint(hint)
}
