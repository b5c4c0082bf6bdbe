//! `upi upgrade`, `upi rollback` and `upi replace`: one rolling replacement, with three ways to choose its machines.

use std::path::PathBuf;
use std::time::Duration;

use super::{App, Exit, backup};
use crate::base::error::{Error, Result};
use crate::config::files::parse_duration;
use crate::flows::lifecycle::{Limits, Request, Rollout, RunningCluster, Settings};
use crate::flows::preflight;

#[derive(clap::Args)]
pub struct UpgradeArgs {
    /// Leave a failed upgrade as it stands, to look into it, in place of undoing it
    #[arg(long)]
    keep_failed: bool,
    /// Also replace the masters that differ from the inventory, one at a time
    #[arg(long)]
    control_plane: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct ReplaceArgs {
    /// The node's name, with or without the infra ID
    node: String,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[group(id = "replacement")]
pub struct Options {
    /// How far a pool's Ready workers may fall below the inventory's count
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_unavailable: usize,
    /// The most extra nodes that a pool of workers gets, once the first has passed its test
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "no_surge")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_surge: u16,
    /// Make no extra node, for a project with no room for one. Needs --max-unavailable
    #[arg(long)]
    no_surge: bool,
    /// The most that one node may take, from its drain to its test
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_duration)]
    node_timeout: Duration,
    /// Drain a node although that destroys local volumes, or pods that nothing would start again
    #[arg(long)]
    discard_local_data: bool,
    /// Where the backup of etcd goes that comes before any master is replaced [default: DIR/backups]
    #[arg(long, value_name = "DIR")]
    backup_to: Option<PathBuf>,
    /// Show what would be replaced, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    checks: preflight::Options,
}

pub async fn upgrade(app: &App, args: UpgradeArgs) -> Result<Exit> {
    roll(app, Request::Upgrade { control_plane: args.control_plane }, args.options, args.keep_failed).await
}

pub async fn rollback(app: &App, options: Options) -> Result<Exit> {
    roll(app, Request::Rollback, options, false).await
}

pub async fn replace(app: &App, args: ReplaceArgs) -> Result<Exit> {
    roll(app, Request::Replace(args.node), args.options, false).await
}

async fn roll(app: &App, request: Request, options: Options, keep_failed: bool) -> Result<Exit> {
    let Options { max_unavailable, max_surge, no_surge, node_timeout, discard_local_data, backup_to, dry_run, checks } =
        options;
    if no_surge && max_unavailable == 0 {
        return Err(Error::refused("with --no-surge, no node can be replaced while all stay Ready")
            .hint("add --max-unavailable 1"));
    }
    if node_timeout.is_zero() {
        return Err(Error::refused("--node-timeout 0 leaves a node no time").hint("give a time such as 30m"));
    }
    let _lock = (!dry_run).then(|| app.lock()).transpose()?;
    let mut run = app.run().await?;
    run.checks = checks;
    let running = RunningCluster::open(&run).await?.discarding_local_data(discard_local_data);
    let limits = Limits { surge: if no_surge { 0 } else { max_surge.into() }, max_unavailable };
    let settings = Settings { limits, node_timeout, keep_failed, dry_run, backup_to: backup::folder(app, backup_to) };
    app.reporter.print(&Rollout::run(&running, &request, &settings).await?);
    Ok(Exit::Done)
}
