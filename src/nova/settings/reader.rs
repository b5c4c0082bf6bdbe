//! Typed access to the `nova` block that gathers every fault, each with its file, line and key.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;

use super::Source;
use crate::base::error::{Error, Problem, Result};
use crate::config::inventory::Block;

const SOURCE_FORMS: &str = "write {file: PATH}, {env: VARIABLE} or {secret: KEY}";

pub struct Reader<'a> {
    block: &'a Block,
    problems: RefCell<Vec<Problem>>,
    /// A map that several pools share is read once for each.
    reported: RefCell<BTreeSet<String>>,
}

impl<'a> Reader<'a> {
    pub fn new(block: &'a Block) -> Self {
        Self { block, problems: RefCell::default(), reported: RefCell::default() }
    }

    pub fn root(&'a self) -> Map<'a> {
        Map::new(self, String::new(), Some(&self.block.value))
    }

    pub fn finish(&self) -> Result<()> {
        Error::refuse_any(self.problems.take())
    }

    /// `FILE:LINE: nova.KEY`, with the line of the nearest key that the file has.
    fn place(&self, path: &str) -> String {
        let parents = std::iter::successors(Some(path), |path| path.rsplit_once('.').map(|(parent, _)| parent));
        let origin = parents.chain([""]).find_map(|key| self.block.origins.get(key));
        let key = if path.is_empty() { "nova".to_owned() } else { format!("nova.{path}") };
        origin.map_or(key.clone(), |origin| format!("{origin}: {key}"))
    }

    fn report(&self, path: &str, fault: &str, hint: &str) {
        let message = format!("{} {fault}", self.place(path));
        if self.reported.borrow_mut().insert(message.clone()) {
            self.problems.borrow_mut().push(Problem::new(message).hint(hint));
        }
    }
}

/// One map of the block, which may be absent. Dropping it reports the keys that nobody asked for.
pub struct Map<'a> {
    reader: &'a Reader<'a>,
    path: String,
    entries: Option<&'a serde_json::Map<String, Value>>,
    asked: RefCell<BTreeSet<String>>,
}

impl<'a> Map<'a> {
    fn new(reader: &'a Reader<'a>, path: String, value: Option<&'a Value>) -> Self {
        if value.is_some_and(|value| !value.is_object() && !value.is_null()) {
            reader.report(&path, "is not a map", "write its settings as `key: value` lines under it");
        }
        Self { reader, path, entries: value.and_then(Value::as_object), asked: RefCell::default() }
    }

    fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }

    pub fn is_given(&self) -> bool {
        self.entries.is_some()
    }

    pub fn place(&self, key: &str) -> String {
        self.reader.place(&self.path_of(key))
    }

    pub fn report(&self, key: &str, fault: &str, hint: &str) {
        self.reader.report(&self.path_of(key), fault, hint);
    }

    pub fn keys(&self) -> Vec<&'a str> {
        self.entries.into_iter().flatten().map(|(key, _)| key.as_str()).collect()
    }

    pub fn value(&self, key: &str) -> Option<&'a Value> {
        self.asked.borrow_mut().insert(key.to_owned());
        self.entries?.get(key).filter(|value| !value.is_null())
    }

    pub fn map(&self, key: &str) -> Map<'a> {
        Map::new(self.reader, self.path_of(key), self.value(key))
    }

    /// Reports a key that is absent; one that is present but faulty has been reported already.
    pub fn require(&self, key: &str, hint: &str) {
        if self.value(key).is_none() {
            self.report(key, "is missing", hint);
        }
    }

    /// The key's value as `parse` reads it. `wanted` completes the words "is not".
    pub fn parsed<T>(&self, key: &str, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let parsed = scalar(self.value(key)?).and_then(|text| parse(&text));
        if parsed.is_none() {
            self.report(key, "has an unusable value", &format!("give {wanted}"));
        }
        parsed
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.checked(key, "one line of text", |text| !text.is_empty())
    }

    pub fn checked(&self, key: &str, wanted: &str, valid: impl FnOnce(&str) -> bool) -> Option<String> {
        self.parsed(key, wanted, |text| valid(text).then(|| text.to_owned()))
    }

    pub fn choice(&self, key: &str, choices: &[&str]) -> Option<String> {
        self.checked(key, &format!("one of {}", choices.join(", ")), |text| choices.contains(&text))
    }

    pub fn number(&self, key: &str) -> Option<u32> {
        self.parsed(key, "a whole number", |text| text.parse::<i32>().ok()?.try_into().ok())
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.parsed(key, "true or false", |text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" => Some(true),
            "false" | "no" => Some(false),
            _ => None,
        })
    }

    pub fn url(&self, key: &str) -> Option<String> {
        self.checked(key, "an http or https URL without a password", |text| {
            reqwest::Url::parse(text)
                .is_ok_and(|url| ["http", "https"].contains(&url.scheme()) && url.password().is_none())
        })
    }

    pub fn file(&self, key: &str) -> Option<PathBuf> {
        self.text(key).map(|name| self.reader.block.folder.join(name))
    }

    /// One value or a list of them.
    pub fn list(&self, key: &str) -> Vec<String> {
        let values = match self.value(key) {
            None => Some(Vec::new()),
            Some(Value::Array(items)) => items.iter().map(scalar).collect(),
            Some(single) => scalar(single).map(|text| vec![text]),
        };
        values.unwrap_or_else(|| {
            self.report(key, "has an unusable value", "give one line of text, or a list of such lines");
            Vec::new()
        })
    }

    /// Where a secret is to be found. The secret itself is never taken from the inventory.
    pub fn source(&self, key: &str) -> Option<Source> {
        self.source_in(key, self.value(key)?)
    }

    /// One source or a list of them.
    pub fn sources(&self, key: &str) -> Vec<Source> {
        match self.value(key) {
            Some(Value::Array(items)) => items.iter().filter_map(|item| self.source_in(key, item)).collect(),
            _ => Vec::from_iter(self.source(key)),
        }
    }

    fn source_in(&self, key: &str, value: &'a Value) -> Option<Source> {
        if !value.is_object() {
            self.report_secret(key);
            return None;
        }
        let (map, place) = (Map::new(self.reader, self.path_of(key), Some(value)), self.place(key));
        match (map.file("file"), map.text("env"), map.text("secret")) {
            (Some(path), None, None) => Some(Source::file(path, place)),
            (None, Some(name), None) => Some(Source::env(name, place)),
            (None, None, Some(name)) => Some(Source::key(&name, place)),
            _ => {
                self.report(key, "must name exactly one source", SOURCE_FORMS);
                None
            }
        }
    }

    pub fn report_secret(&self, key: &str) {
        self.report(key, "is a secret, which the inventory must not hold", SOURCE_FORMS);
    }
}

impl Drop for Map<'_> {
    fn drop(&mut self) {
        let known = self.asked.take();
        for key in self.keys().into_iter().filter(|key| !known.contains(*key)) {
            let hint = match known.iter().find(|known| strsim::damerau_levenshtein(known, key) <= 2) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("the keys here are {}", Vec::from_iter(known.iter().map(String::as_str)).join(", ")),
            };
            self.report(key, "is not a known key", &hint);
        }
    }
}

/// A line break in a value would start another option in `nova.conf`.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.contains(char::is_control) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
