//! Which of the values that come in through the inventory must never be printed.

use serde_json::Value;

use super::section::Entry;

/// A name that ends in one of these is that of a secret, where `password_file` or `private_network` is not.
const ENDINGS: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "apikey",
    "api_key",
    "secret_key",
    "private_key",
];
const LAST_WORDS: [&str; 2] = ["pass", "pw"];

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

    pub fn from_outside_in<'a>(&self, texts: impl Iterator<Item = &'a String> + Clone) -> Vec<String> {
        let used = self.from_outside.iter().filter(|value| texts.clone().any(|text| text.contains(value.as_str())));
        used.cloned().collect()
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

fn names_secret(name: &str) -> bool {
    let name = name.to_lowercase().replace('-', "_");
    ENDINGS.iter().any(|ending| name.ends_with(ending))
        || name.rsplit(['_', '/', '.']).next().is_some_and(|word| LAST_WORDS.contains(&word))
}
