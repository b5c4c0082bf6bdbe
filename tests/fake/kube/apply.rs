//! Server-side apply, for one manager: it removes the fields that it applied before and no longer does.

use serde_json::{Value, json};

use super::{Kube, Outcome, Place, failure, merge};
use crate::fake::http::Query;

impl Kube {
    pub(super) fn apply(&mut self, path: &str, query: &Query, sent: Value) -> Outcome {
        let (place, dry_run) = (Place::of(path), query.get("dryRun").is_some());
        let Some(mut object) = self.get(path).cloned() else {
            if dry_run {
                return Ok(sent);
            }
            self.applied.insert(place.key(), sent.clone());
            return self.create(&path[..path.rfind('/').unwrap_or_default()], sent);
        };
        if place.resource == "jobs" && object["spec"]["template"] != sent["spec"]["template"] {
            return Err(failure(422, "Invalid", "spec.template: Invalid value: field is immutable"));
        }
        give_up(&mut object, self.applied.get(&place.key()).unwrap_or(&json!({})), &sent);
        merge(&mut object, &sent);
        if dry_run {
            return Ok(object);
        }
        let outcome = self.update(&place, &sent, |stored| *stored = object)?;
        self.applied.insert(place.key(), sent);
        Ok(outcome)
    }
}

fn give_up(object: &mut Value, before: &Value, now: &Value) {
    let (Some(fields), Some(before)) = (object.as_object_mut(), before.as_object()) else { return };
    for (key, old) in before {
        let Some(field) = fields.get_mut(key) else { continue };
        give_up(field, old, &now[key]);
        let others_have_some = field.as_object().is_some_and(|left| !left.is_empty());
        if now[key].is_null() && !others_have_some {
            fields.shift_remove(key);
        }
    }
}
