//! The parts that all API objects share. Only the fields that we read are named.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub deletion_timestamp: Option<Timestamp>,
    pub owner_references: Vec<Owner>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Owner {
    pub kind: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Conditions(Option<Vec<Condition>>);

impl Conditions {
    /// Those under `status.conditions`; none if there is no object.
    pub fn of(object: Option<&Value>) -> Conditions {
        let list = object.and_then(|object| object.pointer("/status/conditions"));
        list.and_then(|list| Conditions::deserialize(list).ok()).unwrap_or_default()
    }

    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().flatten().find(|condition| condition.r#type == kind)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == "True")
    }

    pub fn is_false(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == "False")
    }

    /// The first line of the condition's message, or else its reason.
    pub fn why(&self, kind: &str) -> Option<&str> {
        let condition = self.get(kind)?;
        condition.message.lines().chain([condition.reason.as_str()]).find(|line| !line.is_empty())
    }
}

pub fn text<'a>(object: &'a Value, pointer: &str) -> Option<&'a str> {
    object.pointer(pointer)?.as_str()
}

/// The first few, and how many more there are.
pub fn some_of<T: AsRef<str>>(names: &[T]) -> String {
    const SHOWN: usize = 5;
    let shown: Vec<&str> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
