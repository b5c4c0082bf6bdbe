//! Which images have run against which database schema. Nova cannot migrate a schema back.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::objects::labelled;
use super::settings::ControlPlane;
use crate::base::error::{Error, Result};
use crate::clients::kubernetes::{Object, text};

/// The ConfigMap that holds the history.
pub const RECORD: &str = "nova-schemas";
/// The schema Job's exit status when a newer Nova has migrated the databases.
pub const NEWER_SCHEMA: i64 = 3;
pub const NO_WAY_BACK: &str = "Nova cannot migrate a database back: keep the newer image, or restore the databases \
    from before the upgrade and delete the ConfigMap nova-schemas";

/// Oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History(Vec<Era>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Era {
    schema: String,
    images: Vec<String>,
}

pub fn images(plane: &ControlPlane) -> Vec<&str> {
    plane.services().map(|service| service.image.as_str()).collect()
}

impl History {
    /// An unreadable record is no record: the schema Job still refuses what it must.
    pub fn read(record: Option<&Object>) -> History {
        let history = record.and_then(|record| text(&record.value, "/data/history"));
        history.and_then(|history| serde_json::from_str(history).ok()).unwrap_or_default()
    }

    pub fn object(&self, namespace: &str) -> Option<Object> {
        Object::new(labelled(
            "v1",
            "ConfigMap",
            Some(namespace),
            RECORD,
            json!({"data": {"history": json!(self).to_string()}}),
        ))
    }

    pub fn permit(&self, images: &[&str]) -> Result<()> {
        let Some((current, older)) = self.0.split_last() else { return Ok(()) };
        let has = |era: &Era, image: &str| era.images.iter().any(|known| known == image);
        Error::all(images.iter().filter(|image| !has(current, image)).filter_map(|image| {
            let era = older.iter().rfind(|era| has(era, image))?;
            let message =
                format!("{image} belongs to schema {}, but Nova's databases have {}", era.schema, current.schema);
            Some(Error::refused(message).hint(NO_WAY_BACK))
        }))
    }

    pub fn with(mut self, schema: &str, images: &[&str]) -> History {
        let mut era =
            self.0.pop_if(|era| era.schema == schema).unwrap_or(Era { schema: schema.into(), images: Vec::new() });
        era.images.extend(images.iter().map(|image| image.to_string()));
        era.images.sort();
        era.images.dedup();
        self.0.push(era);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::History;

    #[test]
    fn only_a_rollback_across_a_schema_change_is_refused() {
        let history = History::default().with("a", &["api:1"]).with("a", &["api:2"]);
        assert!(history.permit(&["api:1"]).is_ok());
        let history = history.with("b", &["api:2", "conductor:3"]);
        assert!(history.permit(&["api:2", "conductor:4"]).is_ok());
        let refusal = history.permit(&["api:1", "conductor:3"]).unwrap_err().to_string();
        assert_eq!(refusal, "api:1 belongs to schema a, but Nova's databases have b");
        assert_eq!(History::read(history.object("nova").as_ref()), history);
    }
}
