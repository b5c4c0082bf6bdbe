//! Options for `nova.conf`, kept apart from the secrets among them.

use std::collections::BTreeMap;

use super::settings::Source;
use crate::error::Result;

#[derive(Debug, Clone)]
enum Setting {
    /// More than one value repeats the option.
    Plain(Vec<String>),
    Secret(Source),
}

#[derive(Debug, Clone, Default)]
pub struct Ini(BTreeMap<(String, String), Setting>);

impl Ini {
    /// Whether an option of this name may only come from a [`Source`].
    pub fn holds_secret(option: &str) -> bool {
        ["transport_url", "connection", "slave_connection", "password", "secret", "token"].contains(&option)
            || ["_secret", "_secret_key", "_token_id", "hmac_keys", "_client_key"]
                .iter()
                .any(|end| option.ends_with(end))
            || (option.ends_with("_password") && !["inject_password", "enable_instance_password"].contains(&option))
    }

    pub fn set(&mut self, section: &str, option: &str, value: impl ToString) {
        self.set_verbatim(section, option, vec![literal(&value.to_string())]);
    }

    /// Leaves `$other_option` for Nova to expand.
    pub fn set_verbatim(&mut self, section: &str, option: &str, values: Vec<String>) {
        self.0.insert((section.into(), option.into()), Setting::Plain(values));
    }

    pub fn set_secret(&mut self, section: &str, option: &str, source: Source) {
        self.0.insert((section.into(), option.into()), Setting::Secret(source));
    }

    pub fn overlaid(mut self, other: &Ini) -> Ini {
        self.0.extend(other.0.clone());
        self
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.0.values().filter_map(|setting| match setting {
            Setting::Secret(source) => Some(source),
            Setting::Plain(_) => None,
        })
    }

    /// The file for a ConfigMap, and the file for a Secret.
    pub fn files(&self, reveal: impl Fn(&Source) -> Result<String>) -> Result<(String, String)> {
        let (mut plain, mut secret) = (Vec::new(), Vec::new());
        for ((section, option), setting) in &self.0 {
            match setting {
                Setting::Plain(values) => plain.extend(values.iter().map(|value| (section, option, value.clone()))),
                Setting::Secret(source) => secret.push((section, option, literal(&reveal(source)?))),
            }
        }
        Ok((write(&plain), write(&secret)))
    }
}

/// oslo.config expands `$name`, trims spaces, and strips one pair of quotes.
fn literal(value: &str) -> String {
    let escaped = value.replace('$', "$$");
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
        assert_eq!(secret, "[neutron]\npassword = \"'pa$$s' \"\n");
    }
}
