//! Which of the values that come in with the inventory must never be printed.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::section::Entry;
use crate::base::redact::names_secret;
use crate::config::files::{read_text, yaml};
use crate::config::install::{INSTALL_CONFIG, INSTALL_CONFIG_BACKUP, INSTALL_CONFIG_ORIGINAL};

pub struct Secrets {
    /// Their names say what they are, so they are hidden wherever they turn up.
    pub named: Vec<String>,
    /// What a lookup or `-e` gave, under any name. It may as well be a flavor, so only hooks' output loses it.
    from_outside: Vec<String>,
}

impl Secrets {
    pub fn among(entries: &[Entry], looked_up: &[(String, String)]) -> Self {
        let variables = entries.iter().filter_map(|entry| Some((entry, entry.value.as_ref().ok()?.text()?)));
        let all = variables.clone().map(|(entry, text)| (entry.key.as_str(), text));
        let all = all.chain(looked_up.iter().map(|(name, text)| (name.as_str(), text.as_str())));
        let passed = variables.filter(|(entry, _)| entry.origin.file.is_none() && !entry.key.starts_with("os_"));
        Self {
            named: all.filter(|(name, _)| names_secret(name)).map(|(_, text)| text.to_owned()).collect(),
            from_outside: (passed.map(|(_, text)| text.to_owned()))
                .chain(looked_up.iter().map(|(_, text)| text.clone()))
                .filter(|text| !text.is_empty())
                .collect(),
        }
    }

    pub fn private_among<'a>(&self, texts: impl Iterator<Item = &'a String> + Clone) -> Vec<String> {
        let used = self.from_outside.iter().filter(|value| texts.clone().any(|text| text.contains(value.as_str())));
        used.cloned().collect()
    }

    /// Adds what each `{env: NAME}` and `{file: PATH}` in the `nova` block points at.
    pub fn add_sources(&mut self, block: &Value, folder: &Path) {
        for (key, value) in block.as_object().into_iter().flatten() {
            match (key.as_str(), value.as_str()) {
                ("env", Some(name)) => self.named.extend(std::env::var(name)),
                ("file", Some(name)) => self.named.extend(read_text(&folder.join(name))),
                _ => self.add_sources(value, folder),
            }
        }
    }

    /// Adds the pull secret's logins and the administrator's password, which a console or an operator may quote.
    pub fn add_installers(&mut self, dir: &Path) {
        let pull_secret = |name: &str| -> Option<Value> {
            serde_json::from_str(yaml::load(&dir.join(name)).ok()?.get("pullSecret")?.text()?).ok()
        };
        for secret in
            [INSTALL_CONFIG, INSTALL_CONFIG_BACKUP, INSTALL_CONFIG_ORIGINAL].into_iter().filter_map(pull_secret)
        {
            let registries =
                secret.get("auths").and_then(Value::as_object).into_iter().flat_map(|auths| auths.values());
            for login in registries.filter_map(|registry| registry.get("auth")?.as_str()) {
                let decoded = BASE64_STANDARD.decode(login).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                self.named.extend(decoded.and_then(|text| Some(text.split_once(':')?.1.to_owned())));
                self.named.push(login.to_owned());
            }
        }
        self.named.extend(read_text(&dir.join("auth/kubeadmin-password")));
    }

    /// Adds the password and the query, which may be a signature, of each URL among the inventory's settings.
    pub fn add_urls(&mut self, settings: &Value) {
        match settings {
            Value::Object(map) => map.values().for_each(|item| self.add_urls(item)),
            Value::String(text) => {
                let Ok(url) = reqwest::Url::parse(text) else { return };
                let password = url.password().map(|it| percent_encoding::percent_decode_str(it).decode_utf8_lossy());
                self.named
                    .extend(password.as_deref().into_iter().chain(url.password()).chain(url.query()).map(Into::into));
            }
            _ => {}
        }
    }
}
