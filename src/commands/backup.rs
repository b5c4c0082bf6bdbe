//! `upi backup`.

use std::path::PathBuf;

use super::{App, Exit};
use crate::base::error::Result;
use crate::flows::lifecycle::RunningCluster;

#[derive(clap::Args)]
pub struct Args {
    /// The folder for the two files [default: DIR/backups]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Take it although the control plane is rolling out. The files' names then say so
    #[arg(long)]
    force: bool,
}

pub fn folder(app: &App, chosen: Option<PathBuf>) -> PathBuf {
    chosen.unwrap_or_else(|| app.global.dir.join("backups"))
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let _lock = app.lock()?;
    let run = app.run().await?;
    RunningCluster::open(&run).await?.back_up(folder(app, args.to), args.force).await?;
    Ok(Exit::Done)
}
