//! What an earlier run of the installer has left in a folder.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::config::files;

/// The installer takes from it whatever a new `install-config.yaml` does not change: signers, and the admin's password.
const STATE: &str = ".openshift_install_state.json";
/// A real one has about 1.5 MiB.
const MAX_STATE_MIB: u64 = 64;
const CLUSTERS_OWN: [&str; 3] = ["auth/kubeconfig", "auth/kubeadmin-password", "metadata.json"];

/// The installer keys each asset by its Go type.
#[derive(Default, Deserialize)]
struct State {
    #[serde(rename = "*bootstrap.Bootstrap")]
    bootstrap: Option<IgnoredAny>,
    #[serde(rename = "*installconfig.ClusterID")]
    id: Option<ClusterId>,
}

#[derive(Deserialize)]
struct ClusterId {
    #[serde(rename = "InfraID")]
    infra_id: String,
}

pub struct EarlierCluster {
    /// Those that the installer would write over, or take keys from.
    pub files: Vec<&'static str>,
    pub infra_id: Option<String>,
}

/// `None` until the installer has made a cluster's credentials in `dir`.
pub fn earlier_cluster(dir: &Path) -> Option<EarlierCluster> {
    // The installer itself refuses a state file that it cannot read.
    let state = files::read_bytes(&dir.join(STATE), MAX_STATE_MIB).ok();
    let state: State = state.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
    let present = CLUSTERS_OWN.into_iter().filter(|name| dir.join(name).symlink_metadata().is_ok());
    let files: Vec<&str> = present.chain(state.bootstrap.map(|_| STATE)).collect();
    (!files.is_empty()).then(|| EarlierCluster { files, infra_id: state.id.map(|id| id.infra_id) })
}

impl EarlierCluster {
    /// For the user whose cluster may still be running.
    pub fn way_back(&self) -> String {
        match &self.infra_id {
            Some(id) => format!("restore its metadata.json; the infra ID is {id}"),
            None => "restore its metadata.json; `upi list` shows the infra ID".to_owned(),
        }
    }
}
