//! The same cloud, for a login that is not the user's: the cluster's own.

use serde_json::{Value, json};

use super::Settings;
use crate::base::error::Result;

impl Settings {
    /// With these keys of `auth`, and nobody to ask. Its secret goes to our Keystone, whatever URL they name.
    pub fn with_login(&self, origin: &str, keys: &[(&str, &String)]) -> Result<Settings> {
        let url = self.auth_url.to_string();
        let other = Settings::explicit(origin, &[keys, &[("auth_url", &url)]].concat())?;
        Ok(Settings { name: other.name, credentials: other.credentials, person: None, ..self.clone() })
    }

    /// An entry of `clouds.yaml` that leads to this cloud's `region`, without its login or its files.
    pub fn place(&self, region: Option<&str>) -> Value {
        let mut entry = json!({"auth": {"auth_url": self.shown["auth_url"]}, "identity_api_version": 3});
        entry["interface"] = self.interface.into();
        region.into_iter().for_each(|region| entry["region_name"] = region.into());
        if !self.tls.verify {
            entry["verify"] = false.into();
        }
        entry
    }
}
