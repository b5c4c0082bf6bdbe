//! `install-config.yaml`: reading it, and saving the guide's edits.

mod addresses;
mod edits;
mod refusals;

use std::path::{Path, PathBuf};

pub use addresses::RangeList;
pub use edits::{Attachment, Named, Placement};
use serde_json::Value as Json;

use super::{INSTALL_CONFIG, INSTALL_CONFIG_BACKUP, INSTALL_CONFIG_ORIGINAL};
use crate::base::error::{Error, Result};
use crate::config::files::yaml::{self, Node};
use crate::config::files::{self, replace_private};
use crate::config::inventory::Platform;

/// The default is an empty file.
#[derive(Clone, Default)]
pub struct InstallConfig {
    path: PathBuf,
    bytes: Vec<u8>,
    root: Node,
    /// A line for each edit.
    changes: Vec<String>,
}

/// `None` unless it is one that `upi` installs.
pub(super) fn platform_in(root: &Node) -> Option<Platform> {
    let platforms = root.get("platform")?;
    [Platform::OpenStack, Platform::None].into_iter().find(|platform| platforms.get(&platform.to_string()).is_some())
}

impl InstallConfig {
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = files::read_bytes(path, 4)
            .map_err(|error| error.hint("`openshift-install create install-config` writes it"))?;
        let root = yaml::parse(&name, &files::decode(&name, &bytes)?)?;
        let config = Self { path: path.to_owned(), bytes, root, changes: Vec::new() };
        Error::refuse_any(config.misshapen())?;
        Ok(config)
    }

    pub fn root(&self) -> &Node {
        &self.root
    }

    /// Whether the installer is told nothing of the cloud, so that nothing may go under `platform`.
    pub fn has_no_platform(&self) -> bool {
        platform_in(&self.root) == Some(Platform::None)
    }

    /// The entry of `clouds.yaml` that the installer will use.
    pub fn cloud(&self) -> Option<&str> {
        self.platform("cloud")?.text()
    }

    /// The pull secret and each of its credentials, which the installer's own errors may quote.
    pub fn secrets(&self) -> Vec<String> {
        let Some(pull_secret) = self.root.get("pullSecret").and_then(Node::text) else { return Vec::new() };
        let parsed: Json = serde_json::from_str(pull_secret).unwrap_or_default();
        let registries = parsed.get("auths").and_then(Json::as_object).into_iter().flat_map(|auths| auths.values());
        registries
            .filter_map(|registry| registry.get("auth")?.as_str())
            .chain([pull_secret])
            .map(str::to_owned)
            .collect()
    }

    /// A key under `platform.openstack`.
    pub fn platform(&self, key: &str) -> Option<&Node> {
        self.root.find(&["platform", "openstack", key])
    }

    /// The older key is read only without the newer, as the installer does.
    pub fn network_type(&self) -> Option<&Node> {
        ["networkType", "type"].iter().find_map(|key| self.root.find(&["networking", key]))
    }

    /// A setting of a machine pool, which `defaultMachinePlatform` may give in its place.
    pub fn pool_setting<'a>(&'a self, pool: Option<&'a Node>, key: &str) -> Option<&'a Node> {
        let given = |node: &&Node| node.text() != Some("");
        let own = pool.and_then(|pool| pool.find(&["platform", "openstack", key])).filter(given);
        own.or_else(|| self.platform("defaultMachinePlatform")?.find(&[key]).filter(given))
    }

    pub fn flavor<'a>(&'a self, pool: Option<&'a Node>) -> Option<&'a str> {
        self.pool_setting(pool, "type").or(self.platform("computeFlavor"))?.text().filter(|name| !name.is_empty())
    }

    fn set(&mut self, keys: &[&str], value: Json) {
        if self.root.find(keys).map(Node::to_json).as_ref() != Some(&value) {
            self.put(keys, Node::from_json(1, &value));
        }
    }

    fn put(&mut self, keys: &[&str], node: Node) {
        self.changes.push(format!("{}: {}", keys.join("."), yaml::to_line(&node)));
        self.root.put(keys, Some(node));
    }

    fn remove(&mut self, keys: &[&str]) {
        if self.root.find(keys).is_some() {
            self.changes.push(format!("{} removed", keys.join(".")));
            self.root.put(keys, None);
        }
    }

    /// Writes the edits, after the backups. Returns a line for each.
    pub fn save(self) -> Result<Vec<String>> {
        let dir = files::folder_of(&self.path);
        let prepared = dir.join(INSTALL_CONFIG_BACKUP);
        let is_ours = std::fs::read(&prepared).is_ok_and(|bytes| bytes == self.bytes);
        if !is_ours {
            files::back_up(&dir.join(INSTALL_CONFIG_ORIGINAL), &self.bytes)?;
        }
        // The installer reads neither UTF-16 without a mark nor an accent in another encoding.
        let untouched =
            self.changes.is_empty() && std::str::from_utf8(&self.bytes).is_ok_and(|text| !text.contains('\0'));
        let bytes = if untouched { self.bytes } else { yaml::to_text(&self.root).into_bytes() };
        if !(is_ours && untouched) {
            replace_private(&prepared, &bytes)?;
        }
        if !untouched {
            replace_private(&dir.join(INSTALL_CONFIG), &bytes)?;
        }
        Ok(self.changes)
    }
}
