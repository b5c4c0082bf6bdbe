//! Takes the secrets out of what `upi config` shows.

use serde_json::Value;

const HIDDEN: &str = "<hidden>";
const SECRET_WORDS: [&str; 8] =
    ["pass", "secret", "token", "credential", "private", "cookie", "transport_url", "connection"];

pub fn without_secrets(mut shown: Value) -> Value {
    hide(&mut shown, false);
    shown
}

fn hide(value: &mut Value, secret: bool) {
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, secret)),
        Value::Object(map) => map.iter_mut().for_each(|(key, item)| hide(item, secret || names_secret(key))),
        _ if secret => *value = HIDDEN.into(),
        Value::String(text) => *text = text.split_inclusive('\n').map(hide_in_line).collect(),
        Value::Number(_) => {}
    }
}

fn names_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    SECRET_WORDS.iter().any(|word| key.contains(word)) || key.ends_with("_key") || super::holds_secret(&key)
}

/// Hides the value in a line of settings such as `password = x`, or the user and query of each URL.
fn hide_in_line(line: &str) -> String {
    let end = if line.ends_with('\n') { "\n" } else { "" };
    match line.split_once('=') {
        Some((key, _)) if names_secret(key.trim()) && !key.contains("://") => format!("{key}={HIDDEN}{end}"),
        _ => line.split_inclusive([' ', '\n']).map(hide_in_url).collect(),
    }
}

fn hide_in_url(word: &str) -> String {
    let url = word.trim_end();
    let Some((scheme, rest)) = url.split_once("://") else { return word.to_owned() };
    let (user, rest) = rest.rsplit_once('@').map_or((String::new(), rest), |(_, rest)| (format!("{HIDDEN}@"), rest));
    let (place, query) = rest.split_once('?').map_or((rest, String::new()), |(place, _)| (place, format!("?{HIDDEN}")));
    format!("{scheme}://{user}{place}{query}{}", word.split_at(url.len()).1)
}
