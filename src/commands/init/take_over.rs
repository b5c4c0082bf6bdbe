//! `upi init --infra-id`: the files of a cluster that exists, from the cloud.

use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use super::draft::Draft;
use super::write;
use crate::base::error::{Error, Problem, Result};
use crate::clients::kubernetes::Access;
use crate::commands::prepare::dir_flag;
use crate::commands::{App, Exit};
use crate::config::files;
use crate::config::install::Metadata;
use crate::config::inventory::{self, Cluster, Platform};
use crate::flows::{ClusterHandle, Run};
use crate::planning::recover::Recovered;

/// The cluster of a command that only reads.
pub struct Subject {
    pub run: Run,
    pub domain: Option<String>,
    /// Stands in for the installer's, where the cluster was named by its infra ID.
    pub stand_in: Option<TempDir>,
}

async fn recover(app: &App, infra_id: &str, kubeconfig: Option<&Path>) -> Result<(ClusterHandle, Recovered)> {
    let handle = app.handle(infra_id).await?;
    let found = Box::pin(handle.recover(kubeconfig.map(|file| Access::named(file, infra_id, app.route())))).await?;
    Ok((handle, found))
}

fn inventory_text(app: &App, found: &Recovered) -> Result<String> {
    let mut draft = Draft::default();
    found.variables.iter().for_each(|(key, value)| draft.set(key, value));
    inventory::parse_overrides(&app.global.extra_vars)?.iter().for_each(|(key, node)| draft.set_verbatim(key, node));
    Ok(draft.text())
}

fn metadata_of(infra_id: &str, found: &Recovered, cloud: Option<String>) -> Metadata {
    let platform = found.variables.get("os_platform").filter(|name| *name == "none").map(|_| Platform::None);
    Metadata { infra_id: infra_id.to_owned(), cluster_name: found.cluster_name.clone(), cloud, platform }
}

/// With what `openshift-install destroy cluster` needs too.
fn write_metadata(dir: &Path, metadata: &Metadata) -> Result<()> {
    let Metadata { infra_id, cluster_name, cloud, platform } = metadata;
    let mut document = json!({"clusterName": cluster_name, "infraID": infra_id});
    if *platform != Some(Platform::None) {
        document["openstack"] =
            json!({"cloud": cloud.as_deref().unwrap_or_default(), "identifier": {"openshiftClusterID": infra_id}});
    }
    files::write_private(&dir.join("metadata.json"), format!("{document}\n").as_bytes())
}

pub async fn run(app: &App, infra_id: &str) -> Result<Exit> {
    let (dir, file) = (&app.global.dir, app.inventory_file());

    let present = Metadata::load(dir)?;
    if let Some(other) = present.as_ref().filter(|metadata| metadata.infra_id != infra_id) {
        let message = format!("{} is of the cluster {}", dir.join("metadata.json").display(), other.infra_id);
        return Err(Error::refused(message).hint("name an empty folder with --dir"));
    }
    let kubeconfig = app.global.kubeconfig.clone().or(Some(dir.join("auth/kubeconfig")).filter(|file| file.exists()));
    let (_, found) = recover(app, infra_id, kubeconfig.as_deref()).await?;
    let cloud = app.global.cloud.clone().or(std::env::var("OS_CLOUD").ok());
    let metadata = metadata_of(infra_id, &found, cloud);
    if present.is_none() {
        // First, since an inventory without it would be taken for a new cluster's.
        std::fs::create_dir_all(dir)
            .map_err(|error| Error::failed(format!("cannot make {}: {error}", dir.display())))?;
        write_metadata(dir, &metadata)?;
    }
    write(app, &file, &inventory_text(app, &found)?, Some(&metadata))?;
    let no_access = kubeconfig.is_none().then(|| "auth/kubeconfig, which scaling and upgrading need".to_owned());
    for what in found.unknown.iter().chain(&no_access) {
        app.events.warn(Problem::new(format!("not recovered: {what}")));
    }
    app.events.output("inventory", file.display().to_string());
    app.events.output("next", format!("upi plan{}", dir_flag(dir)));
    Ok(Exit::Done)
}

/// The folder's cluster, or with an infra ID that one, as the cloud describes it.
pub async fn subject(app: &App, infra_id: Option<&str>) -> Result<Subject> {
    let cannot = |error: std::io::Error| Error::failed(format!("cannot make a temporary folder: {error}"));
    let Some(infra_id) = infra_id else {
        let run = app.run().await?;
        return Ok(Subject { domain: crate::config::install::domain(&run.dir), run, stand_in: None });
    };
    let (handle, found) = recover(app, infra_id, app.global.kubeconfig.as_deref()).await?;
    let folder = tempfile::tempdir().map_err(cannot)?;
    let (dir, file) = (folder.path(), folder.path().join("inventory.yaml"));
    write_metadata(dir, &metadata_of(infra_id, &found, None))?;
    files::write_private(&file, inventory_text(app, &found)?.as_bytes())?;
    let cluster = inventory::load(dir, &file, &[], &app.vault, Some(infra_id))?.cluster;
    let cluster = Cluster { kubeconfig: app.global.kubeconfig.clone(), ..cluster };
    let domain = app.global.kubeconfig.as_deref().and_then(crate::config::install::domain_in).or(found.domain);
    let run = Run::new(app.session(handle.cloud), cluster, dir.to_owned(), Vec::new());
    Ok(Subject { run, domain, stand_in: Some(folder) })
}
