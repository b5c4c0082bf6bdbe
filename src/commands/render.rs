//! `upi render`.

use serde_json::json;

use super::{App, Exit};
use crate::base::error::{Error, Result};
use crate::config::install::Metadata;

use crate::nova::Nova;

pub async fn run(app: &App) -> Result<Exit> {
    let dir = &app.global.dir;
    let infra_id = Metadata::load(dir)?.map(|metadata| metadata.infra_id);
    let mut inventory = app.read_inventory(&app.global.extra_vars, infra_id.as_deref())?;
    inventory.cluster.kubeconfig.clone_from(&app.global.kubeconfig);
    inventory.warnings.into_iter().for_each(|warning| app.events.warn(warning));
    let objects = Nova::render(&inventory.cluster, dir, &app.events, &app.stop).await?;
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
