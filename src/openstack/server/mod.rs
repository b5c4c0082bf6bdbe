//! Servers.

mod compare;
pub mod power;
mod requests;

use std::collections::BTreeMap;
use std::net::IpAddr;

pub use compare::{differences, image_of, plan, plan_surplus, refuse_resize};
pub use requests::{
    Start, boot, console_log, delete, get, get_visible, list, list_booted_from, list_tagged, name_pattern,
    narrowest_pattern,
};
use serde::Deserialize;
use serde_json::Value;

use super::ignition;
use super::owner::{CLUSTER_KEY, Owner};
use crate::base::step::Step;
use crate::config::inventory::Machine;
use crate::openstack::kind::{Key, Kind};

/// Metadata that marks a server as made by `upi`, and names its pool.
pub const POOL_KEY: &str = "upi-pool";
/// Metadata that keeps the name that `upi` gave a server.
pub const MACHINE_KEY: &str = "upi-machine";
/// Metadata that marks the extra machine of a replacement.
pub const EXTRA_KEY: &str = "upi-extra";
/// Metadata of the bootstrap server: where its config is, and which credential its token came from.
pub const IGNITION_KEY: &str = "upi-ignition";
pub const CREDENTIAL_KEY: &str = "upi-credential";

#[derive(Clone)]
pub struct Spec {
    pub key: Key,
    pub step: Step,
    pub machine: Machine,
    /// In the order of the guest's interfaces.
    pub ports: Vec<Key>,
    pub group: Option<Key>,
    /// What must be in place before it boots: rules, router interfaces, a trunk.
    pub needs: Vec<Key>,
    /// Bootstrap's config, which its user data only points to.
    pub hosted: Option<ignition::Spec>,
}

impl Spec {
    pub fn flavor(&self) -> Key {
        Kind::Flavor.key(&self.machine.pool.flavor)
    }

    pub fn image(&self) -> Key {
        Kind::Image.key(&self.machine.pool.image)
    }
}

/// As Nova shows it without a microversion, where the flavor is still an ID.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Server {
    pub id: String,
    pub name: String,
    pub status: String,
    #[serde(rename = "tenant_id")]
    project_id: Option<String>,
    pub created: String,
    pub metadata: BTreeMap<String, String>,
    addresses: BTreeMap<String, Vec<Address>>,
    #[serde(deserialize_with = "id_within")]
    #[serde(rename = "flavor")]
    pub flavor_id: Option<String>,
    /// `None` for one that boots from a volume.
    #[serde(deserialize_with = "id_within")]
    #[serde(rename = "image")]
    pub image_id: Option<String>,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    pub zone: String,
    pub key_name: Option<String>,
    /// `True`, or empty.
    pub config_drive: Value,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task_state: Option<String>,
    #[serde(rename = "OS-SRV-USG:launched_at")]
    launched_at: Option<String>,
    fault: Option<Fault>,
}

#[derive(Debug, Clone, Deserialize)]
struct Address {
    addr: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Fault {
    message: String,
}

/// `{"id": …}`, or the empty string that Nova sends in its place.
fn id_within<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Value::deserialize(deserializer)?.get("id").and_then(Value::as_str).map(str::to_owned))
}

impl Server {
    /// `expected` says that it bears exactly a name that this cluster gives.
    pub fn is_ours(&self, owner: &Owner, expected: bool) -> bool {
        let in_project = self.project_id.as_ref().is_none_or(|project| *project == owner.project_id);
        in_project && self.metadata.get(CLUSTER_KEY).map_or(expected, |id| Some(id) == owner.infra_id.as_ref())
    }

    /// The pool and index in a name of the form `<infra ID>-<pool>-<index>`.
    pub fn place<'a>(&'a self, owner: &Owner) -> Option<(&'a str, usize)> {
        super::naming::place(owner.suffix(&self.name)?)
    }

    pub fn is_master(&self, owner: &Owner) -> bool {
        matches!(self.place(owner), Some(("master", _))) && self.is_ours(owner, true)
    }

    pub fn is_being_deleted(&self) -> bool {
        matches!(self.task_state.as_deref(), Some("deleting" | "soft-deleting")) || self.is_gone()
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.status.as_str(), "DELETED" | "SOFT_DELETED")
    }

    pub fn is_active(&self) -> bool {
        self.status == "ACTIVE" && !self.is_being_deleted()
    }

    pub fn has_run(&self) -> bool {
        self.launched_at.is_some() || !matches!(self.status.as_str(), "BUILD" | "ERROR")
    }

    pub fn fault(&self) -> &str {
        self.fault.as_ref().map_or("Nova gives no reason", |fault| &fault.message)
    }

    /// Fixed and floating, on every network.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.addresses.values().flatten().filter_map(|address| address.addr.parse().ok()).collect()
    }
}
