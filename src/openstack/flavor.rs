//! Flavors, which are only ever looked up.

use serde::Deserialize;

use crate::clients::cloud::{ApiError, Cloud, Request, Service};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Flavor {
    pub id: String,
    pub name: String,
    pub vcpus: u64,
    /// MiB.
    pub ram: u64,
    /// GiB.
    pub disk: u64,
}

/// Nova cannot filter flavors by name.
pub async fn list(cloud: &Cloud) -> Result<Vec<Flavor>, ApiError> {
    // Without this an administrator is shown only the public flavors.
    cloud.list(Request::get(Service::Compute, &["flavors", "detail"]).query("is_public", "None"), "flavors").await
}
