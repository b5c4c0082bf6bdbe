//! `auth/clouds.yaml`: the application credential that `upi` made for the folder's cluster, as the installer reads it.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::config::files::replace_private;
use crate::config::files::yaml::{self, Node};

/// Before a label that also goes into the cluster's record, since there is no infra ID yet to name it by.
pub const NAME_PREFIX: &str = "upi-cluster:";
const AUTHORITIES: &str = "cloud-ca.pem";

/// Has no `Debug`, for its secret.
#[derive(Clone)]
pub struct Credential {
    pub label: String,
    /// Both are empty while the credential is yet to be made.
    pub id: String,
    pub secret: String,
}

impl Credential {
    pub fn file(dir: &Path) -> PathBuf {
        dir.join("auth/clouds.yaml")
    }

    /// `None` also for a file that is not `upi`'s.
    pub fn load(dir: &Path) -> Option<Self> {
        let document = yaml::load(&Self::file(dir)).ok()?;
        let auth = document.get("clouds")?.entries().first()?.1.get("auth")?;
        let text = |key| auth.get(key).and_then(Node::text).unwrap_or_default();
        let is_label = |label: &&str| (1..=32).contains(&label.len()) && label.chars().all(|c| c.is_ascii_hexdigit());
        Some(Self {
            label: text("application_credential_name").strip_prefix(NAME_PREFIX).filter(is_label)?.to_owned(),
            id: text("application_credential_id").to_owned(),
            secret: text("application_credential_secret").to_owned(),
        })
    }

    pub fn name(&self) -> String {
        format!("{NAME_PREFIX}{}", self.label)
    }

    pub fn keys(&self) -> [(&'static str, &String); 2] {
        [("application_credential_id", &self.id), ("application_credential_secret", &self.secret)]
    }

    /// Puts it in the place of the login that an entry of `clouds.yaml` has.
    pub fn put_into(&self, entry: &mut Node) {
        let url = entry.find(&["auth", "auth_url"]).and_then(Node::text).unwrap_or_default();
        let mut auth = json!({"auth_url": url, "application_credential_name": self.name()});
        self.keys().into_iter().for_each(|(key, value)| auth[key] = value.clone().into());
        entry.put(&["auth"], Some(Node::from_json(1, &auth)));
        entry.put(&["auth_type"], Some(Node::from_json(1, &"v3applicationcredential".into())));
    }

    /// As the cloud `name`. `entry` says where that is, and `authorities` whom to trust there.
    pub fn save(&self, dir: &Path, name: &str, mut entry: Value, authorities: &[String]) -> Result<()> {
        let folder = std::path::absolute(dir.join("auth"))
            .and_then(|folder| DirBuilder::new().recursive(true).mode(0o700).create(&folder).map(|()| folder))
            .map_err(|error| Error::failed(format!("cannot make {}: {error}", dir.join("auth").display())))?;
        if !authorities.is_empty() {
            replace_private(&folder.join(AUTHORITIES), authorities.concat().as_bytes())?;
            entry["cacert"] = folder.join(AUTHORITIES).to_string_lossy().into();
        }
        // The installer lays the first secure.yaml that it finds over its cloud, and the user's holds their password.
        if !folder.join("secure.yaml").exists() {
            replace_private(&folder.join("secure.yaml"), b"clouds: {}\n")?;
        }
        let (mut entry, mut document) = (Node::from_json(1, &entry), Node::default());
        self.put_into(&mut entry);
        document.put(&["clouds", name], Some(entry));
        replace_private(&Self::file(dir), yaml::to_text(&document).as_bytes())
    }

    /// In the place of the one that the file has.
    pub fn supersede(&self, dir: &Path) -> Result<()> {
        let mut document = yaml::load(&Self::file(dir))?;
        if let Some((name, mut entry)) = document.get("clouds").and_then(|clouds| clouds.entries().first()).cloned() {
            self.put_into(&mut entry);
            document.put(&["clouds", &name], Some(entry));
        }
        replace_private(&Self::file(dir), yaml::to_text(&document).as_bytes())
    }
}
