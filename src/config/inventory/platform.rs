//! Whether the cluster knows that it runs on OpenStack.

use std::path::Path;

use super::section::Section;
use super::{Cluster, Platform, values};
use crate::config::install;

const KEY: &str = "os_platform";

pub fn read(top: &mut Section, dir: &Path) -> Platform {
    let told = install::platform(dir).map_or(Platform::OpenStack, |(_, platform)| platform);
    match top.or(KEY, values::choice(&["openstack", "none"]), told.to_string()).as_str() {
        "none" => Platform::None,
        _ => Platform::OpenStack,
    }
}

/// Refuses what needs the platform.
pub fn check(top: &mut Section, cluster: &Cluster) {
    if cluster.platform == Platform::OpenStack {
        return;
    }
    if cluster.network.kuryr.is_some() {
        top.refuse("os_networking_type", "Kuryr needs the platform openstack", "use OVNKubernetes");
    }
    // Nova knows a host by its Node's name, and a drain that missed one would take its guests along.
    if let Some(pool) = cluster.workers.iter().find(|pool| pool.nova_compute) {
        let cause = format!("the pool {} has the role nova-compute, which needs the platform openstack", pool.name);
        top.refuse("os_compute_pools", cause, "remove that role");
    }
}
