//! JSON, with the line of each fault and never its text, which may be a secret.

use std::path::Path;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::error::{Error, Result};

pub fn load(path: &Path) -> Result<Value> {
    parse(&path.display().to_string(), &super::read_text(path)?)
}

/// `name` says in messages where the text came from.
pub fn parse(name: &str, text: &str) -> Result<Value> {
    if text.trim().is_empty() {
        return Err(Error::refused(format!("{name}:1: the file is empty")));
    }
    serde_json::from_str::<UniqueKeys>(text).and_then(|_| serde_json::from_str(text)).map_err(|error| {
        let described = error.to_string();
        let cause = described.rsplit_once(" at line ").map_or(described.as_str(), |(cause, _)| cause);
        let place = format!("{name}:{}", error.line());
        Error::refused(if error.is_eof() {
            format!("{place}: the file is truncated: its JSON stops after {} bytes", text.len())
        } else {
            format!("{place}: invalid JSON at column {}: {cause}", error.column())
        })
    })
}

/// Any JSON in which no object repeats a key. `Value` would quietly keep the last.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = std::collections::HashSet::new();
        while let Some(key) = map.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format!("duplicate key {key:?}")));
            }
            map.next_value::<Self>()?;
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        while list.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }
}
