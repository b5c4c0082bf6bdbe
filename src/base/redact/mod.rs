//! Takes secrets and terminal escapes out of text on its way to the user.

mod documents;
mod names;

use std::collections::BTreeSet;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
pub use documents::{object_without_secrets, without_secrets};
pub use names::{holds_secret, names_secret};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

const HIDDEN: &str = "[hidden]";

/// How these begin: Fernet and OpenShift tokens; and, in base64, JSON (user data, JWTs), gzip and PEM.
const TOKEN_STARTS: [&str; 8] = ["gAAAAA", "sha256~", "eyJ", "eyAi", "ewo", "ew0K", "H4sI", "LS0tLS1CRUdJTi"];
const SHORTEST_TOKEN: usize = 32;
const SHORTEST_WORD: usize = 4;
const SHORTEST_LINE: usize = 16;

/// Words after which a value is a secret, as in an echoed request or a header.
const SECRET_KEYS: [&str; 8] =
    ["password", "adminpass", "secret", "token", "temp_url_sig", "user_data", "bearer", "\"auth"];

#[derive(Default)]
pub struct Redactor {
    secrets: BTreeSet<String>,
    /// Also hides a secret that could be an ordinary word, wherever that word stands.
    strict: bool,
    /// Those that are hidden so in any case.
    words: BTreeSet<String>,
}

impl Redactor {
    pub fn hiding(secrets: &[impl AsRef<str>]) -> Self {
        let mut redactor = Self::default();
        secrets.iter().for_each(|secret| redactor.hide(secret.as_ref()));
        redactor
    }

    /// For the output of a program that was given `secrets`.
    pub fn strict(secrets: &[impl AsRef<str>]) -> Self {
        Self { strict: true, ..Self::hiding(secrets) }
    }

    pub fn hide(&mut self, secret: &str) {
        let secret = secret.trim();
        // Tokens come and go for as long as a run lasts, and their shape is enough to find them.
        if secret.is_empty() || tokens(secret).any(|found| found.len() == secret.len()) {
            return;
        }
        self.secrets.insert(secret.to_owned());
        if is_distinctive(secret) {
            self.secrets.insert(Value::from(secret).to_string().trim_matches('"').to_owned());
            self.secrets.insert(utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string());
            self.secrets.insert(BASE64_STANDARD_NO_PAD.encode(secret));
            self.secrets.extend((0..3).map(|offset| within_base64(secret, offset)));
        }
        // Also where the scheme was forgotten.
        let url = format!("://{secret}");
        for password in url_passwords(&url) {
            self.hide(&url[password.clone()]);
            self.hide(&percent_decode_str(&url[password]).decode_utf8_lossy());
        }
        // Output comes line by line. Short lines are a format's own, such as `auths:`.
        let is_own = |line: &&str| line.len() >= SHORTEST_LINE && !line.starts_with("-----");
        self.secrets.extend(secret.lines().map(str::trim).filter(is_own).map(str::to_owned));
    }

    /// Also where it could be an ordinary word, unless it is too short to tell anything.
    pub fn hide_word(&mut self, secret: &str) {
        self.hide(secret);
        self.words.extend(Some(secret.trim().to_owned()).filter(|word| word.len() >= SHORTEST_WORD));
    }

    pub fn scrub(&self, text: &str) -> String {
        let mut found: Vec<Range<usize>> = tokens(text).chain(private_keys(text)).chain(url_passwords(text)).collect();
        found.extend(self.keyed_values(text));
        let is_word = |range: &Range<usize>| {
            !text[..range.start].ends_with(char::is_alphanumeric)
                && !text[range.end..].starts_with(char::is_alphanumeric)
        };
        for secret in self.secrets.iter().filter(|it| self.strict || is_distinctive(it) || self.words.contains(*it)) {
            let ranges = text.match_indices(secret.as_str()).map(|(at, _)| at..at + secret.len());
            found.extend(ranges.filter(|range| is_distinctive(secret) || is_word(range)));
        }
        found.sort_by_key(|range| range.start);
        let (mut scrubbed, mut done) = (String::new(), 0);
        for range in found {
            if range.start >= done {
                scrubbed.extend([&text[done..range.start], HIDDEN]);
            }
            done = done.max(range.end);
        }
        scrubbed + &text[done..]
    }

    pub fn scrub_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.scrub(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.scrub_json(field)),
            _ => {}
        }
    }

    /// Safe for a terminal and for XML. Keeps line breaks and tabs.
    pub fn printable(&self, text: &str) -> String {
        escape(&self.scrub(text))
    }

    pub fn line(&self, text: &str) -> String {
        one_line(&self.scrub(text))
    }

    /// What follows a word such as `password`, if it is a known secret, a quoted field or an opaque string.
    fn keyed_values(&self, text: &str) -> Vec<Range<usize>> {
        let lower = text.to_ascii_lowercase();
        let key_ends = SECRET_KEYS.iter().flat_map(|key| lower.match_indices(key).map(|(at, key)| at + key.len()));
        let values = key_ends.filter_map(|key_end| {
            let value = text[key_end..].trim_start_matches([' ', ':', '=', '"', '\'', '\\']);
            let start = text.len() - value.len();
            let between = text[key_end..start].replace([' ', '\\'], "");
            let is_known = |secret: &&String| {
                value.strip_prefix(secret.as_str()).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
            };
            let length = match between.as_str() {
                _ if start == key_end => None,
                "\":\"" => Some(quoted_length(value, '"')),
                "':'" => Some(quoted_length(value, '\'')),
                _ => self.secrets.iter().filter(is_known).map(String::len).max().or_else(|| opaque_length(value)),
            };
            length.filter(|length| *length > 0).map(|length| start..start + length)
        });
        values.collect()
    }
}

/// Whether text equal to `secret` can only be the secret. `demo`, `openstack` and `1` are also ordinary words.
fn is_distinctive(secret: &str) -> bool {
    let is_word = secret.chars().all(|c| c.is_ascii_lowercase()) || secret.chars().all(|c| c.is_ascii_digit());
    secret.len() >= if is_word { 12 } else { 6 }
}

/// The digits that `secret` alone decides, where it follows `offset` other bytes of a group of three.
fn within_base64(secret: &str, offset: usize) -> String {
    let encoded = BASE64_STANDARD_NO_PAD.encode(" ".repeat(offset) + secret);
    encoded[(offset * 4).div_ceil(3)..(offset + secret.len()) * 4 / 3].to_owned()
}

fn run_length(text: &str, punctuation: &str) -> usize {
    let length = text.find(|c: char| !c.is_ascii_alphanumeric() && !punctuation.contains(c)).unwrap_or(text.len());
    text[..length].trim_end_matches('.').len()
}

/// An older Keystone's token is 32 hex digits. Names and paths have punctuation long before that.
fn opaque_length(value: &str) -> Option<usize> {
    (run_length(value, "") >= SHORTEST_TOKEN).then(|| run_length(value, "+/=-_."))
}

fn quoted_length(value: &str, quote: char) -> usize {
    let mut ends = value.match_indices([quote, '\n']).map(|(at, _)| at);
    ends.find(|at| !value[..*at].ends_with('\\')).unwrap_or(value.len())
}

fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    TOKEN_STARTS.iter().flat_map(move |start| {
        let mut done = 0;
        text.match_indices(start).filter_map(move |(at, _)| {
            // Three letters can occur inside a name, as in `framework`.
            if at < done || (start.len() < 6 && text[..at].ends_with(char::is_alphanumeric)) {
                return None;
            }
            done = at + run_length(&text[at..], "+/=-_.~%");
            let is_token = done - at >= SHORTEST_TOKEN && text[at..done].contains(char::is_uppercase);
            is_token.then_some(at..done)
        })
    })
}

/// A key that was cut short is hidden to the end of the text.
fn private_keys(text: &str) -> impl Iterator<Item = Range<usize>> {
    const MARK: &str = "PRIVATE KEY-----";
    text.match_indices("-----BEGIN ").filter_map(|(at, begin)| {
        let rest = &text[at + begin.len()..];
        let header = rest.find("-----").map(|dashes| dashes + 5).filter(|end| rest[..*end].ends_with(MARK))?;
        let body = at + begin.len() + header;
        Some(at..text[body..].find(MARK).map_or(text.len(), |end| body + end + MARK.len()))
    })
}

/// A `transport_url` lists several hosts with commas between, each with a password of its own.
fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("://").flat_map(move |(at, separator)| {
        let mut start = at + separator.len();
        let authority =
            text[start..].split(|c: char| c.is_whitespace() || "/\"".contains(c)).next().unwrap_or_default();
        let mut hosts: Vec<Range<usize>> = Vec::new();
        for piece in authority.split_inclusive(',') {
            match hosts.last_mut() {
                Some(host) if !text[host.clone()].contains('@') || !piece.contains(':') => host.end += piece.len(),
                _ => hosts.push(start..start + piece.len()),
            }
            start += piece.len();
        }
        hosts.into_iter().filter_map(move |host| {
            let (user, password) = text[host.clone()].rsplit_once('@')?.0.split_once(':')?;
            let password_start = host.start + user.len() + 1;
            Some(password_start..password_start + password.len())
        })
    })
}

/// Someone's text as one word of a command that the user may paste.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}

/// Characters that move a cursor, start an escape, reorder the text around them, or are illegal in XML.
pub fn is_unsafe(c: char) -> bool {
    let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    (c.is_control() && c != '\n' && c != '\t') || reorders || matches!(c, '\u{fffe}' | '\u{ffff}')
}

fn escape(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

pub fn one_line(text: &str) -> String {
    escape(text).replace(['\n', '\t'], " ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn secrets_are_hidden_by_value_and_by_shape() {
        let redactor = Redactor::hiding(&["s3cr\"t/pw", "demo"]);
        let long = "Ab3".repeat(12);
        for (text, expected) in [
            ("got s3cr\"t/pw, s3cr\\\"t/pw, s3cr%22t%2Fpw".to_owned(), "got [hidden], [hidden], [hidden]"),
            ("user demo, password: demo".into(), "user demo, password: [hidden]"),
            ("{'name': 'me', 'password': 'a b'}".into(), "{'name': 'me', 'password': '[hidden]'}"),
            (r#"{"auths":{"x":{"auth":"bWU6cHc="}}}"#.into(), r#"{"auths":{"x":{"auth":"[hidden]"}}}"#),
            (format!("Could not find gAAAAA{long}."), "Could not find [hidden]."),
            (format!("X-Auth-Token: {}", "0f".repeat(16)), "X-Auth-Token: [hidden]"),
            (format!("/o?temp_url_sig={}&x=1", "0f".repeat(32)), "/o?temp_url_sig=[hidden]&x=1"),
            (format!("Value: eyJ{long}== is too long"), "Value: [hidden] is too long"),
            ("via http://me:p@ss@proxy:3128/a@b".into(), "via http://me:[hidden]@proxy:3128/a@b"),
            ("a -----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY----- b".into(), "a [hidden] b"),
            ("a -----BEGIN PRIVATE KEY-----\nMHc".into(), "a [hidden]"),
        ] {
            assert_eq!(redactor.scrub(&text), expected);
        }
    }

    #[test]
    fn a_weak_password_mangles_nothing() {
        let redactor = Redactor::hiding(&["demo", "1", "openstack", ""]);
        for text in [
            "Created server demo-x7k2p-worker-1 in 1.1s on cloud openstack",
            "clouds.yaml: auth.password: is missing",
            "Deleted token demo1 and secret nova-config in project 0f0f0f0f0f0f0f0f0f0f0f0f0f0f0f0f",
            "https://api.demo.example.com:6443/apis, the password is in auth/kubeadmin-password",
            "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----",
        ] {
            assert_eq!(redactor.scrub(text), text);
        }
    }

    #[test]
    fn a_programs_output_loses_even_a_weak_password() {
        let redactor = Redactor::strict(&["demo", "rabbit://a:one@mq1,b:t%77o@mq2/cell"]);
        assert_eq!(redactor.scrub("demo, one and two; demos, none"), "[hidden], [hidden] and [hidden]; demos, none");
    }

    #[test]
    fn a_word_of_a_hint_stays_one_word() {
        assert_eq!(["demo-x7k2p", "a b; $(c)"].map(shell_word), ["demo-x7k2p", "'a b; $(c)'"]);
    }

    #[test]
    fn tokens_are_not_stored() {
        assert!(Redactor::hiding(&[&format!("gAAAAA{}", "x-Y_".repeat(40))]).secrets.is_empty());
    }

    proptest! {
        #[test]
        fn any_text_comes_out_safe(
            parts in prop::collection::vec("(?s).{0,4}|password|://|@|[:=\"' ]|eyJ|-----BEGIN |PRIVATE KEY-----|Canary-é9", 0..12),
        ) {
            let safe = Redactor::hiding(&["Canary-é9", "é"]).printable(&parts.concat());
            prop_assert!(!safe.contains(is_unsafe) && !safe.contains("Canary-é9"), "{safe:?}");
        }
    }
}
