//! Takes the secrets out of what `upi config` and `upi render` show, by where they stand.

use serde_json::Value;

use super::names::may_name_secret;

const HIDDEN: &str = "<hidden>";

pub fn without_secrets(mut shown: Value) -> Value {
    hide(&mut shown, false);
    shown
}

/// `fingerprint` is the annotation of a pod that is derived from its secrets.
pub fn object_without_secrets(mut object: Value, fingerprint: &str) -> Value {
    if object["kind"] == "Secret" {
        object.get_mut("data").into_iter().for_each(|data| hide(data, true));
    }
    let annotations = object.pointer_mut("/spec/template/metadata/annotations");
    annotations.and_then(|all| all.get_mut(fingerprint)).into_iter().for_each(|value| hide(value, true));
    object
}

fn hide(value: &mut Value, secret: bool) {
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, secret)),
        Value::Object(map) => map.iter_mut().for_each(|(key, item)| hide(item, secret || may_name_secret(key))),
        _ if secret => *value = HIDDEN.into(),
        Value::String(text) => *text = text.split_inclusive('\n').map(hide_in_line).collect(),
        Value::Number(_) => {}
    }
}

/// Hides the value in a line of settings such as `password = x`, or the user and query of each URL.
fn hide_in_line(line: &str) -> String {
    let end = if line.ends_with('\n') { "\n" } else { "" };
    match line.split_once('=') {
        Some((key, _)) if may_name_secret(key.trim()) && !key.contains("://") => format!("{key}={HIDDEN}{end}"),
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
