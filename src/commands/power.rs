//! `upi stop` and `upi start`.

use super::{App, Exit};
use crate::base::error::Result;
use crate::flows::lifecycle::RunningCluster;
use crate::flows::lifecycle::power::{Check, Stopping};

#[derive(clap::Args)]
pub struct StopArgs {
    /// Also shelve the servers, which frees their hosts
    #[arg(long)]
    shelve: bool,
    /// Stop Nova's compute hosts even if they have guests, or if Nova cannot be asked
    #[arg(long)]
    abandon_guests: bool,
    /// Leave out a check; give several with commas, or repeat the flag
    #[arg(long, value_name = "NAME", value_enum, value_delimiter = ',')]
    skip_check: Vec<Check>,
    /// Check, show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct StartArgs {
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn stop(app: &App, StopArgs { shelve, abandon_guests, skip_check, dry_run }: StopArgs) -> Result<Exit> {
    let _lock = (!dry_run).then(|| app.lock()).transpose()?;
    let (run, stopping) = (app.run().await?, Stopping { shelve, abandon_guests, skip_check, dry_run });
    app.reporter.print(&RunningCluster::open(&run).await?.stop(&stopping).await?);
    Ok(Exit::Done)
}

pub async fn start(app: &App, StartArgs { dry_run }: StartArgs) -> Result<Exit> {
    let _lock = (!dry_run).then(|| app.lock()).transpose()?;
    let run = app.run().await?;
    app.reporter.print(&RunningCluster::open(&run).await?.start(dry_run).await?);
    Ok(Exit::Done)
}
