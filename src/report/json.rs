//! Events and documents as JSON. docs/json.md is the schema.

use std::time::Duration;

use serde_json::{Value, json};

use super::ledger::{Ledger, Seen};
use crate::base::error::Problem;
use crate::base::events::Event;
use crate::base::redact::{Redactor, is_unsafe};

/// Raised only when a field is removed or changes its meaning.
const SCHEMA_VERSION: u32 = 1;

pub fn event(event: &Event, seen: &Seen) -> Value {
    let mut value = json!(event);
    if let Some(task) = &seen.task {
        extend(&mut value, json!({"step": task.step, "verb": task.verb, "kind": task.kind, "name": task.name}));
    }
    if let Some(took) = seen.took {
        extend(&mut value, json!({"seconds": seconds(took)}));
    }
    value
}

pub fn result(document: &Value) -> Value {
    json!({"event": "result", "result": document})
}

pub fn done(command: &str, ledger: &Ledger, problems: &[Problem], exit_code: u8) -> Value {
    let steps = ledger.steps.iter().map(|(step, tally)| {
        json!({"step": step, "seconds": seconds(tally.time()),
               "finished": tally.finished, "failed": tally.failed, "skipped": tally.skipped})
    });
    let counts = ledger.counts.iter().map(|(verb, kind, count)| json!({"verb": verb, "kind": kind, "count": count}));
    json!({
        "event": "done",
        "command": command,
        "exit_code": exit_code,
        "seconds": seconds(ledger.began.elapsed()),
        "requests": ledger.requests,
        "retries": ledger.retries,
        "steps": steps.collect::<Value>(),
        "counts": counts.collect::<Value>(),
        "problems": problems,
    })
}

pub fn failure(problems: &[Problem], exit_code: u8) -> Value {
    json!({"error": {"exit_code": exit_code, "problems": problems}})
}

pub fn line(mut event: Value, redactor: &Redactor) -> String {
    redactor.scrub_json(&mut event);
    extend(&mut event, json!({"time": format!("{:.3}", jiff::Timestamp::now()), "schema_version": SCHEMA_VERSION}));
    escaped(&event.to_string())
}

pub fn document(mut document: Value, redactor: &Redactor) -> String {
    // A Kubernetes object has its own version, and its readers refuse unknown keys.
    if document.get("apiVersion").is_none() {
        extend(&mut document, json!({"schema_version": SCHEMA_VERSION}));
    }
    pretty(document, redactor)
}

pub fn pretty(mut value: Value, redactor: &Redactor) -> String {
    redactor.scrub_json(&mut value);
    escaped(&format!("{value:#}"))
}

fn extend(value: &mut Value, more: Value) {
    if let (Value::Object(fields), Value::Object(more)) = (value, more) {
        fields.extend(more);
    }
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

/// JSON leaves C1 controls as they are, and a terminal obeys them. Escaped, they parse to the same text.
fn escaped(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unsafe(c) { safe.push_str(&format!("\\u{:04x}", u32::from(c))) } else { safe.push(c) }
    }
    safe
}
