//! Options for `nova.conf`, kept apart from the secrets among them.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};

use super::settings::Source;
use crate::base::error::Result;

/// Whether a value is a URL with a password, as a profiler's or a cache's may be. `$option` is a reference to one.
pub fn has_password(value: &str) -> bool {
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let password = authority.and_then(|authority| authority.rsplit_once('@')?.0.split_once(':'));
    password.is_some_and(|(_, password)| !password.is_empty() && !password.starts_with('$'))
}

/// More than one value repeats the option.
#[derive(Debug, Clone)]
enum Setting {
    Plain(Vec<String>),
    Secret(Vec<Source>),
    Generated(SecretString),
}

#[derive(Debug, Clone, Default)]
pub struct Ini(BTreeMap<(String, String), Setting>);

impl Ini {
    pub fn set(&mut self, section: &str, option: &str, value: impl ToString) {
        self.set_verbatim(section, option, vec![literal(&value.to_string())]);
    }

    /// Leaves `$other_option` for Nova to expand.
    pub fn set_verbatim(&mut self, section: &str, option: &str, values: Vec<String>) {
        self.0.insert((section.into(), option.into()), Setting::Plain(values));
    }

    pub fn set_secret(&mut self, section: &str, option: &str, source: Source) {
        self.set_secrets(section, option, vec![source]);
    }

    pub fn set_secrets(&mut self, section: &str, option: &str, sources: Vec<Source>) {
        self.0.insert((section.into(), option.into()), Setting::Secret(sources));
    }

    /// A secret that `upi` made.
    pub fn set_generated(&mut self, section: &str, option: &str, secret: &str) {
        self.0.insert((section.into(), option.into()), Setting::Generated(secret.into()));
    }

    pub fn overlaid(mut self, other: &Ini) -> Ini {
        self.0.extend(other.0.clone());
        self
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.0.values().flat_map(|setting| match setting {
            Setting::Secret(sources) => sources.as_slice(),
            Setting::Plain(_) | Setting::Generated(_) => &[],
        })
    }

    /// The file for a ConfigMap, and the file for a Secret.
    pub fn files(&self, reveal: impl Fn(&Source) -> Result<String>) -> Result<(String, String)> {
        let (mut plain, mut secret) = (Vec::new(), Vec::new());
        for ((section, option), setting) in &self.0 {
            match setting {
                Setting::Plain(values) => plain.extend(values.iter().map(|value| (section, option, value.clone()))),
                Setting::Secret(sources) => {
                    for source in sources {
                        secret.push((section, option, literal(&reveal(source)?)));
                    }
                }
                Setting::Generated(value) => secret.push((section, option, literal(value.expose_secret()))),
            }
        }
        Ok((write(&plain), write(&secret)))
    }
}

/// oslo.config expands `$name`, trims spaces, and strips one pair of quotes.
/// Of its two escapes for `$`, only this one is right after a backslash.
fn literal(value: &str) -> String {
    let escaped = value.replace('$', r"\$");
    if value.trim() != value || value.starts_with(['"', '\'']) { format!("\"{escaped}\"") } else { escaped }
}

fn write(options: &[(&String, &String, String)]) -> String {
    let sections = options.chunk_by(|a, b| a.0 == b.0).map(|options| {
        let header = options.first().map(|(section, ..)| format!("[{section}]\n"));
        header.into_iter().chain(options.iter().map(|(_, option, value)| format!("{option} = {value}\n"))).collect()
    });
    sections.collect::<Vec<String>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_to_their_own_file_and_survive_oslo_config() {
        let mut ini = Ini::default();
        ini.set_verbatim("pci", "alias", vec!["a".into(), "$host".into()]);
        ini.set("neutron", "password", "overridden");
        ini.set_secret("neutron", "password", Source::default());
        let (plain, secret) = ini.files(|_| Ok("'pa$s' ".into())).unwrap();
        assert_eq!(plain, "[pci]\nalias = a\nalias = $host\n");
        assert_eq!(secret, "[neutron]\npassword = \"'pa\\$s' \"\n");
    }
}
