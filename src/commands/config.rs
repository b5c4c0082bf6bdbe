//! `upi config`.

use serde_json::{Value, json};

use super::app::Inputs;
use super::{App, Exit};
use crate::base::error::Result;

pub async fn run(app: &App) -> Result<Exit> {
    let Inputs { inventory, settings } = app.inputs().await?;
    let document = json!({
        "generation": inventory.cluster.generation,
        "infra_id": inventory.cluster.infra_id,
        "inventory": inventory.shown,
        "ignored": inventory.ignored,
        "cloud": settings.map(|settings| settings.shown()),
    });
    if app.reporter.is_json() {
        app.reporter.document(&document);
    } else {
        app.reporter.print(&outline(&document, 0));
    }
    Ok(Exit::Done)
}

/// Maps as indented lines, and all else as JSON, which together read as YAML.
fn outline(value: &Value, depth: usize) -> String {
    let line = |(key, value): (&String, &Value)| match value {
        Value::Object(map) if !map.is_empty() => format!("{:depth$}{key}:\n{}", "", outline(value, depth + 2)),
        _ => format!("{:depth$}{key}: {value}\n", ""),
    };
    value.as_object().into_iter().flatten().map(line).collect()
}
