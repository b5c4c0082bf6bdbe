//! The installer's files. Only `upi prepare` changes any, and only those that the guide has users edit.

pub mod credential;
mod folder;
pub mod ignition;
pub mod install_config;
pub mod manifests;
mod metadata;

use std::path::Path;

pub use folder::earlier_cluster;
pub use metadata::Metadata;

use crate::config::files::yaml;
use crate::config::inventory::Platform;

pub const INSTALL_CONFIG: &str = "install-config.yaml";
/// The installer deletes its input, so `upi prepare` keeps what it hands over under this name.
pub const INSTALL_CONFIG_BACKUP: &str = "install-config.yaml.prepared";
/// The user's own file, from before `upi prepare` edited it.
pub const INSTALL_CONFIG_ORIGINAL: &str = "install-config.yaml.orig";

/// `<name>.<base domain>`, from the first file that still tells it.
pub fn domain(dir: &Path) -> Option<String> {
    let from_install_config = |name: &str| {
        let config = yaml::load(&dir.join(name)).ok()?;
        let base = config.get("baseDomain")?.text()?.trim_end_matches('.');
        Some(format!("{}.{base}", config.get("metadata")?.get("name")?.text()?))
    };

    // The kubeconfig is what the cluster was really made with; a backup may be of an earlier try.
    domain_in(&dir.join("auth/kubeconfig"))
        .or_else(|| from_install_config(INSTALL_CONFIG))
        .or_else(|| from_install_config(INSTALL_CONFIG_BACKUP))
        .or_else(|| ignition::cluster_domain(dir))
}

/// The platform that the installer was told of, with the file that says so.
pub fn platform(dir: &Path) -> Option<(&'static str, Platform)> {
    let from_metadata = || Some(("metadata.json", Metadata::load(dir).ok()??.platform?));
    let from_install_config = |name| Some((name, install_config::platform_in(&yaml::load(&dir.join(name)).ok()?)?));
    from_metadata().or_else(|| [INSTALL_CONFIG, INSTALL_CONFIG_BACKUP].into_iter().find_map(from_install_config))
}

pub fn domain_in(kubeconfig: &Path) -> Option<String> {
    let config = yaml::load(kubeconfig).ok()?;
    let server = config.get("clusters")?.items().first()?.get("cluster")?.get("server")?.text()?;
    Some(reqwest::Url::parse(server).ok()?.host_str()?.strip_prefix("api.")?.to_owned())
}

/// Where the console is, unless its Route was moved.
pub fn console_url(domain: &str) -> String {
    format!("https://console-openshift-console.apps.{domain}")
}
