//! `upi gather`.

use std::path::PathBuf;

use serde_json::json;

use super::{App, Exit, down};
use crate::base::error::{Class, Result};
use crate::clients::kubernetes::Access;
use crate::flows;
use crate::flows::gather::{self, Gathered, Sources};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write [default: DIR/upi-gather-<infra ID>-<time>.tar.gz]
    #[arg(long, value_name = "FILE")]
    archive: Option<PathBuf>,
    /// The cluster to look at, in the cloud alone; no file is read but the cloud's settings
    #[arg(long, value_name = "ID", value_parser = down::infra_id)]
    infra_id: Option<String>,
    /// Add the logs from inside the bootstrap machine and the masters, with your SSH agent or key
    #[arg(long)]
    ssh: bool,
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let dir = app.global.dir.as_path();
    let (infra_id, inventory) = match args.infra_id {
        Some(infra_id) => (infra_id, None),
        None => {
            let inventory = app.inputs().await?.inventory;
            (inventory.cluster.infra_id.clone().ok_or_else(|| flows::no_metadata(dir))?, Some(inventory))
        }
    };
    let handle = match app.handle(&infra_id).await {
        Err(error) if error.class == Class::Refused => return Err(error),
        handle => handle,
    };
    let archive = args.archive.unwrap_or_else(|| gather::default_path(dir, &infra_id));
    let folder = inventory.as_ref().map(|inventory| (dir, &inventory.shown));
    let access = inventory.as_ref().map(|inventory| match &handle {
        Ok(handle) => handle.access(&inventory.cluster, dir),
        Err(_) => Access::of(&inventory.cluster, dir, app.route()),
    });
    let (ssh, cloud) = (args.ssh, handle.as_ref().map_err(Clone::clone));
    let sources = Sources { infra_id: &infra_id, handle: cloud, folder, access, ssh };
    let Gathered { files, missing, diagnosis } = gather::write(&archive, sources, &app.reporter, &app.stop).await?;
    let archive = archive.display().to_string();
    if app.reporter.is_json() {
        app.reporter.document(&json!({"archive": archive, "files": files, "missing": missing, "diagnosis": diagnosis}));
    } else {
        app.reporter.print(&archive);
    }
    // The archive holds what could be had, but without the cloud it is not what was asked for.
    handle.and(app.stop.check()).map(|()| Exit::Done)
}
