//! JSON, with the line of each fault and never its text, which may be a secret.

use std::path::Path;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::MAX_DEPTH;
use crate::base::error::{Error, Result};

pub fn load(path: &Path) -> Result<Value> {
    parse(&path.display().to_string(), &super::read_text(path)?)
}

/// `name` says in messages where the text came from.
pub fn parse(name: &str, text: &str) -> Result<Value> {
    if text.trim().is_empty() {
        return Err(Error::refused(format!("{name}:1: the file is empty")));
    }
    super::text::refuse_garbled(name, text)?;
    let screened = Screen { depth: 0 }.deserialize(&mut serde_json::Deserializer::from_str(text));
    screened.and_then(|()| serde_json::from_str(text)).map_err(|error| {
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

/// Takes any JSON that is not too deep, and in which no object repeats a key. `Value` would quietly keep the last.
#[derive(Clone, Copy)]
struct Screen {
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Screen {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.depth > MAX_DEPTH {
            return Err(de::Error::custom(format!("nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        deserializer.deserialize_any(Self { depth: self.depth + 1 })
    }
}

impl<'de> Visitor<'de> for Screen {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut seen = std::collections::HashSet::new();
        while let Some(key) = map.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format!("duplicate key {key:?}")));
            }
            map.next_value_seed(self)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
