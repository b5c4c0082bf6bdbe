//! YAML as Ansible and openstacksdk read it. A scalar keeps its text, so that the reader decides its
//! type: a password `007` stays as it was written.

mod parse;
mod write;

use std::path::Path;

pub use parse::{parse, parse_leniently};
pub use write::{to_line, to_text};

use crate::base::error::Result;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Node {
    /// From 1. A value in a map has the line of its key.
    pub line: usize,
    /// An application's tag without its `!`, such as Ansible's `vault`.
    pub tag: Option<String>,
    pub value: Value,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Value {
    #[default]
    Null,
    /// `quoted` also covers block scalars and `!!str`: whatever can only be a string.
    Scalar {
        text: String,
        quoted: bool,
    },
    List(Vec<Node>),
    /// In the file's order, with aliases and merge keys resolved.
    Map(Vec<(String, Node)>),
}

/// An empty file gives `Value::Null`.
pub fn load(path: &Path) -> Result<Node> {
    parse(&path.display().to_string(), &super::read_text(path)?)
}

impl Node {
    pub fn new(line: usize, value: Value) -> Self {
        Self { line, tag: None, value }
    }

    /// The value under `key`, if this is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    /// The value at the end of a path of keys, unless it is null.
    pub fn find(&self, path: &[&str]) -> Option<&Node> {
        path.iter().try_fold(self, |node, key| node.get(key)).filter(|node| node.value != Value::Null)
    }

    /// Puts `new` at the end of a path of keys, making the maps on the way. `None` removes the last key.
    pub fn put(&mut self, path: &[&str], new: Option<Node>) {
        let Some((&key, rest)) = path.split_first() else { return };
        if new.is_some() && !matches!(self.value, Value::Map(_)) {
            self.value = Value::Map(Vec::new());
        }
        let Value::Map(entries) = &mut self.value else { return };
        if new.is_some() && entries.iter().all(|(name, _)| name != key) {
            entries.push((key.to_owned(), Node::new(self.line, Value::Null)));
        }
        match (entries.iter_mut().find(|(name, _)| name == key), new) {
            (Some((_, node)), new) if !rest.is_empty() => node.put(rest, new),
            (Some((_, node)), Some(new)) => *node = new,
            _ => entries.retain(|(name, _)| name != key),
        }
    }

    /// Empty unless this is a map.
    pub fn entries(&self) -> &[(String, Node)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    /// Empty unless this is a list.
    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    /// This value and all those within it, in the file's order.
    pub fn parts(&self) -> impl Iterator<Item = &Node> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            pending.extend(node.items().iter().chain(node.entries().iter().map(|(_, child)| child)).rev());
            Some(node)
        })
    }

    /// A scalar as it was written.
    pub fn text(&self) -> Option<&str> {
        if let Value::Scalar { text, .. } = &self.value { Some(text) } else { None }
    }

    /// A YAML 1.1 boolean in any case, quoted or not, for a place that wants a boolean.
    pub fn boolean(&self) -> Option<bool> {
        match self.text()?.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        }
    }

    /// Gives each bare scalar the type that Ansible would. A number that would not be written the same
    /// way again (`010`, `4.10`) stays a string.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar { text, quoted: true } => text.as_str().into(),
            Value::Scalar { text, quoted: false } => match (self.boolean(), text.parse::<serde_json::Number>()) {
                (Some(boolean), _) => boolean.into(),
                (None, Ok(number)) if number.to_string() == *text => number.into(),
                _ => text.as_str().into(),
            },
            Value::List(items) => items.iter().map(Node::to_json).collect(),
            Value::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }

    /// The inverse of [`Node::to_json`], with every part on `line`.
    pub fn from_json(line: usize, json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        let value = match json {
            Json::Null => Value::Null,
            Json::String(text) => Value::Scalar { text: text.clone(), quoted: true },
            Json::Bool(_) | Json::Number(_) => Value::Scalar { text: json.to_string(), quoted: false },
            Json::Array(items) => Value::List(items.iter().map(|item| Self::from_json(line, item)).collect()),
            Json::Object(map) => {
                Value::Map(map.iter().map(|(key, item)| (key.clone(), Self::from_json(line, item))).collect())
            }
        };
        Self::new(line, value)
    }
}
