//! `upi render`.

use serde_json::json;

use super::{App, Exit};
use crate::base::error::{Error, Result};
use crate::clients::kubernetes::Access;
use crate::config::install::Metadata;
use crate::nova::Nova;

pub async fn run(app: &App) -> Result<Exit> {
    let dir = &app.global.dir;
    let infra_id = Metadata::load(dir)?.map(|metadata| metadata.infra_id);
    let cluster = app.inventory(&app.global.extra_vars, infra_id.as_deref())?.cluster;
    let objects = Nova::render(&cluster, &Access::of(&cluster, dir, app.route()), &app.events, &app.stop).await?;
    if app.reporter.is_json() {
        app.reporter.document(&json!({"apiVersion": "v1", "kind": "List", "items": objects}));
    } else if objects.is_empty() {
        app.events.note("The inventory has no `nova` block, so `up` applies no Kubernetes object");
    } else {
        let yaml = serde_saphyr::to_string_multiple(&objects);
        app.reporter.print(&yaml.map_err(|error| Error::failed(format!("cannot write the objects as YAML: {error}")))?);
    }
    Ok(Exit::Done)
}
