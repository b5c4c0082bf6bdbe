//! Reads the installer's kubeconfig. It holds the administrator's key, so no error quotes it.

use std::path::Path;

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::error::{Error, Result};

pub async fn load(path: &Path) -> Result<Config> {
    let text = crate::files::read_text(path).map_err(|error| error.hint(HINT))?;
    let mut file = Kubeconfig::from_yaml(&text).map_err(|_| unusable(path, "it is not a kubeconfig in YAML"))?;
    if let Some(folder) = path.parent() {
        resolve_paths(&mut file, folder);
    }
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(|error| match error {
        KubeconfigError::ParseCertificates(_) => unusable(path, "its certificate authority is not PEM"),
        KubeconfigError::LoadClientKey(_) => unusable(path, "its client key cannot be read"),
        other => unusable(path, &other.to_string()),
    })
}

const HINT: &str = "`openshift-install create ignition-configs` writes auth/kubeconfig; give its folder with --dir";

pub fn unusable(path: &Path, why: &str) -> Error {
    Error::refused(format!("{} cannot be used: {why}", path.display())).hint(HINT)
}

/// A kubeconfig's relative paths start from its own folder.
fn resolve_paths(file: &mut Kubeconfig, folder: &Path) {
    let clusters = file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let users = file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
    let paths = clusters
        .map(|cluster| &mut cluster.certificate_authority)
        .chain(users.flat_map(|user| [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]));
    for path in paths.flatten() {
        *path = folder.join(&*path).to_string_lossy().into_owned();
    }
}
