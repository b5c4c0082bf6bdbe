use std::path::Path;

use crate::base::error::{Error, Result};
use crate::config::files::json;
use crate::config::inventory::Platform;

/// What `upi` needs of `metadata.json`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Metadata {
    pub infra_id: String,
    pub cluster_name: String,
    /// The entry of `clouds.yaml` that the installer used.
    pub cloud: Option<String>,
    /// `None` if the file does not tell.
    pub platform: Option<Platform>,
}

impl Metadata {
    /// `None` until the installer has written the file.
    pub fn load(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join("metadata.json");
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Ok(None);
        }
        let restore = "restore the file that `openshift-install create ignition-configs` wrote";
        let document = json::load(&path).map_err(|error| error.hint(restore))?;
        let text = |pointer| document.pointer(pointer).and_then(|value| value.as_str()).filter(|text| !text.is_empty());
        // Every name and tag is built from it, and teardown goes by those.
        let fit_for_names = |id: &&str| id.len() <= 63 && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let Some(infra_id) = text("/infraID").filter(fit_for_names) else {
            let message =
                format!("{}: infraID is missing, or is not up to 63 letters, digits and dashes", path.display());
            return Err(Error::refused(message).hint(restore));
        };
        let stem = infra_id.rsplit_once('-').map_or(infra_id, |(stem, _)| stem);
        // For the platform `none` the installer writes no section. A file made by hand has none either, nor a clusterID.
        let mut sections = document.as_object().into_iter().flatten().filter(|(key, _)| *key != "customFeatureSet");
        let platform = match document.get("openstack") {
            Some(_) => Some(Platform::OpenStack),
            None => text("/clusterID").filter(|_| !sections.any(|(_, it)| it.is_object())).map(|_| Platform::None),
        };
        Ok(Some(Self {
            platform,
            infra_id: infra_id.to_owned(),
            cluster_name: text("/clusterName").unwrap_or(stem).to_owned(),
            cloud: text("/openstack/cloud").map(str::to_owned),
        }))
    }
}
