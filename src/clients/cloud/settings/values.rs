//! One cloud's keys, merged from all their sources, each remembering where it was written.

use std::collections::BTreeMap;

use crate::base::error::Problem;
use crate::config::files::yaml::{Node, Value};

/// Old names that openstacksdk still reads.
const RENAMED: [(&str, &str); 5] = [
    ("tenant_name", "project_name"),
    ("tenant_id", "project_id"),
    ("user_name", "username"),
    ("auth_token", "token"),
    ("auth_plugin", "auth_type"),
];

#[derive(Clone)]
pub struct Entry {
    pub node: Node,
    /// `FILE:LINE`, or a variable's name.
    pub origin: String,
}

#[derive(Default)]
pub struct Values {
    pub cloud: String,
    /// The files that it was read from. None for the `OS_*` variables.
    pub sources: Vec<String>,
    /// Some keys are a profile's that no clouds-public.yaml has.
    pub has_vendors_keys: bool,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    entries: BTreeMap<String, Entry>,
}

impl Values {
    pub fn new(cloud: &str) -> Self {
        Self { cloud: cloud.to_owned(), ..Self::default() }
    }

    /// Lays a cloud's map over what is there. Its `auth` keys join the others, and win over them.
    pub fn overlay(&mut self, file: &str, cloud: &Node) {
        let auth = cloud.get("auth");
        for (node, what) in [(Some(cloud), "the cloud"), (auth, "`auth`")] {
            if let Some(node) = node.filter(|node| !matches!(node.value, Value::Map(_) | Value::Null)) {
                let problem = Problem::new(format!("{file}:{}: {what} must be a map of keys", node.line));
                self.problems.push(problem.hint("check the indentation of the lines below it"));
            }
        }
        let own = cloud.entries().iter().filter(|(key, _)| key != "auth");
        for (key, node) in own.chain(auth.map(Node::entries).unwrap_or_default()) {
            self.set(key, Entry { node: node.clone(), origin: format!("{file}:{}", node.line) });
        }
        if !self.sources.iter().any(|source| source == file) {
            self.sources.push(file.to_owned());
        }
    }

    /// An empty value sets nothing.
    pub fn set(&mut self, key: &str, entry: Entry) {
        let key = key.replace('-', "_");
        let renamed = RENAMED.into_iter().find(|(old, _)| *old == key).map(|(_, new)| new.to_owned());
        if entry.node.value != Value::Null && entry.node.text() != Some("") {
            self.entries.insert(renamed.unwrap_or(key), entry);
        }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// As it was written, so digits stay text.
    pub fn text(&mut self, key: &str) -> Option<String> {
        let text = self.entry(key)?.node.text().map(str::to_owned);
        if text.is_none() {
            self.reject(key, "must be one value, not a list or a map", "quote a value that starts with [ or {");
        }
        text
    }

    /// The first of `keys` that is set, and its value.
    pub fn first(&mut self, keys: &[impl AsRef<str>]) -> Option<(String, String)> {
        keys.iter().map(AsRef::as_ref).find_map(|key| Some((key.to_owned(), self.text(key)?)))
    }

    pub fn boolean(&mut self, key: &str) -> Option<bool> {
        let node = &self.entry(key)?.node;
        let boolean = node.boolean().or(match node.text() {
            Some("1") => Some(true),
            Some("0") => Some(false),
            _ => None,
        });
        if boolean.is_none() {
            self.reject(key, "is neither true nor false", "write true or false");
        }
        boolean
    }

    pub fn required(&mut self, key: &str) -> Option<String> {
        if self.has(key) {
            return self.text(key);
        }
        let variable = format!("OS_{}", key.to_uppercase());
        let hint = match self.misspelling_of(key) {
            Some((other, entry)) => format!("{} has `{other}`; did you mean `{key}`?", entry.origin),
            None if self.sources.is_empty() => format!("export {variable}"),
            None if key == "password" => format!("put it under `auth` there or in secure.yaml, or export {variable}"),
            None => "put it under `auth` there, or in secure.yaml".to_owned(),
        };
        let message = match self.sources.as_slice() {
            [] => format!("the OS_* variables give no {key}"),
            files => format!("{}: the cloud `{}` has no {key}", files.join(", "), self.cloud),
        };
        self.problems.push(Problem::new(message).hint(hint));
        None
    }

    fn misspelling_of(&self, key: &str) -> Option<(&String, &Entry)> {
        self.entries.iter().find(|(other, _)| {
            strsim::damerau_levenshtein(&other.to_lowercase(), key) <= 2 && other.as_str() != "user_id"
        })
    }

    /// For a key whose default would quietly lead to another project or region.
    pub fn reject_misspelling_of(&mut self, key: &str) {
        if let Some(other) = self.misspelling_of(key).filter(|_| !self.has(key)).map(|(other, _)| other.clone()) {
            self.reject(&other, "is not a key", &format!("did you mean `{key}`?"));
        }
    }

    pub fn reject(&mut self, key: &str, fault: &str, hint: &str) {
        let origin = self.entry(key).map(|entry| entry.origin.as_str()).unwrap_or_default();
        let problem = Problem::new(format!("{origin}: {key} {fault}")).hint(hint);
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}
