//! The command line. Scripts depend on every name in it.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand};

use crate::base::error::{Error, Result};
use crate::commands::{
    App, Exit, backup, check, config, credentials, down, examples, gather, init, list, manual, outputs, plan, power,
    prepare, reap, render, replace, status, test, up,
};
use crate::config::files::parse_duration;
use crate::config::inventory::JumpHost;
use crate::report::Format;

/// Installs OpenShift on OpenStack with user-provisioned infrastructure, and removes it again
#[derive(Parser)]
#[command(name = "upi", version, max_term_width = 110)]
#[command(after_help = examples::OVERVIEW, mut_subcommands = examples::add_to)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Command {
    /// Write an inventory from install-config.yaml and what the cloud has
    Init(init::Args),
    /// Make the guide's edits to the installer's files, through to the Ignition configs
    Prepare(prepare::Args),
    /// Make the cloud match the inventory, through to a finished install. Run it again to resume
    Up(up::Args),
    /// Remove the cluster, or some steps' part of it
    Down(down::Args),
    /// Print what `up` or `down` would do, and change nothing
    Plan(plan::Args),
    /// Show each step's state, the machines and nodes, drift, and what to do next
    Status(status::Args),
    /// Print the cluster's addresses and IDs for other tools
    Outputs(outputs::Args),
    /// Report every fault that can be known in advance, all at once. `up` runs the same checks first
    Check(check::Args),
    /// Check that the cloud matches the inventory and that the cluster is healthy. Exits with 3 if not
    Test,
    /// Replace the workers whose flavor, image, volume or zone differ from the inventory
    Upgrade(replace::UpgradeArgs),
    /// Return the nodes of the last upgrade to what they were, or undo an unfinished replacement
    Rollback(replace::Options),
    /// Make one worker or master anew
    Replace(replace::ReplaceArgs),
    /// Power the cluster off in order, and say by when it must run again
    Stop(power::StopArgs),
    /// Power on what is off, and wait until the cluster is healthy
    Start(power::StartArgs),
    /// Take a backup of etcd, and bring it here
    Backup(backup::Args),
    /// Make the cluster an application credential of its own, or replace it
    Credentials(credentials::Args),
    /// Print the resolved inventory and cloud settings, with secrets hidden, without logging in
    Config,
    /// Print the Kubernetes objects that `up` would apply, with secrets hidden
    Render,
    /// Write one archive of evidence about a failed install, with secrets removed
    Gather(gather::Args),
    /// List the clusters in the project, whoever built them
    List,
    /// Remove the disposable clusters that have been left too long
    Reap(reap::Args),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Print or write the man pages
    Man(manual::Man),
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub struct Global {
    /// The installer's folder
    #[arg(long, global = true, default_value = ".", value_name = "DIR")]
    pub dir: PathBuf,
    /// The inventory [default: DIR/inventory.yaml]
    #[arg(short, long, global = true, value_name = "FILE")]
    pub inventory: Option<PathBuf>,
    /// Set inventory variables as Ansible does: key=value, JSON or YAML, or @FILE
    #[arg(short = 'e', long = "extra-vars", global = true, value_name = "VARS")]
    pub extra_vars: Vec<String>,
    /// The entry in clouds.yaml [default: OS_CLOUD, then the one in metadata.json, then the OS_* variables]
    #[arg(long, global = true, value_name = "NAME")]
    pub cloud: Option<String>,
    /// In place of DIR/auth/kubeconfig, as after the API has got a certificate of your own
    #[arg(long, global = true, value_name = "FILE", value_parser = |path: &str| std::path::absolute(path))]
    pub kubeconfig: Option<PathBuf>,
    /// Where to connect for the API's name. The certificate is still checked by that name
    #[arg(long, global = true, value_name = "ADDRESS")]
    pub api_address: Option<IpAddr>,
    /// Reach the cluster, and a cloud that needs it, through SSH
    #[arg(long, global = true, value_name = "[USER@]HOST[:PORT]")]
    pub jump_host: Option<JumpHost>,
    /// The format of the results
    #[arg(long, short, global = true, value_enum, default_value_t)]
    pub output: Format,
    /// Stop after this long in all, such as 90m
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// The most requests to have open at once
    #[arg(long, global = true, value_name = "N", default_value_t = 12, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub concurrency: u16,
    /// Also write a JUnit report
    #[arg(long, global = true, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Delete machines and data without asking
    #[arg(long, short, global = true)]
    pub yes: bool,
    /// Show each request, and the critical path
    #[arg(short, long, global = true, action = ArgAction::Count, conflicts_with = "quiet")]
    pub verbose: u8,
    /// Show only results and errors
    #[arg(short, long, global = true)]
    pub quiet: bool,
    #[command(flatten)]
    pub vault: crate::config::vault::Options,
}

impl Command {
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// Such a command's JSON is one event a line; any other's is one document.
    pub fn changes_things(&self) -> bool {
        if let Command::Reap(args) = self {
            return !args.dry_run;
        }
        matches!(
            self,
            Command::Init(_)
                | Command::Prepare(_)
                | Command::Up(_)
                | Command::Down(_)
                | Command::Upgrade(_)
                | Command::Rollback(_)
                | Command::Replace(_)
                | Command::Stop(_)
                | Command::Start(_)
                | Command::Backup(_)
                | Command::Credentials(_)
        )
    }

    pub async fn run(self, app: &App) -> Result<Exit> {
        if app.global.output == Format::Markdown && !matches!(self, Command::Plan(_)) {
            return Err(Error::refused("--output markdown is only for `upi plan`").hint("Use text or json"));
        }
        match self {
            Command::Outputs(args) => Box::pin(outputs::run(app, args)).await,
            Command::Init(args) => Box::pin(init::run(app, args)).await,
            Command::Prepare(args) => Box::pin(prepare::run(app, args)).await,
            Command::Up(args) => Box::pin(up::run(app, args)).await,
            Command::Down(args) => Box::pin(down::run(app, args)).await,
            Command::Plan(args) => Box::pin(plan::run(app, args)).await,
            Command::Status(args) => Box::pin(status::run(app, args)).await,
            Command::Check(args) => Box::pin(check::run(app, args)).await,
            Command::Test => Box::pin(test::run(app)).await,
            Command::Upgrade(args) => Box::pin(replace::upgrade(app, args)).await,
            Command::Rollback(options) => Box::pin(replace::rollback(app, options)).await,
            Command::Replace(args) => Box::pin(replace::replace(app, args)).await,
            Command::Stop(args) => Box::pin(power::stop(app, args)).await,
            Command::Start(args) => Box::pin(power::start(app, args)).await,
            Command::Backup(args) => Box::pin(backup::run(app, args)).await,
            Command::Credentials(args) => Box::pin(credentials::run(app, args)).await,
            Command::Config => Box::pin(config::run(app)).await,
            Command::Render => Box::pin(render::run(app)).await,
            Command::Gather(args) => Box::pin(gather::run(app, args)).await,
            Command::List => Box::pin(list::run(app)).await,
            Command::Reap(args) => Box::pin(reap::run(app, args)).await,
            Command::Completions(args) => manual::completions(app, args),
            Command::Man(args) => manual::man(app, args),
        }
    }
}
