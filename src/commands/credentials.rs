//! `upi credentials`.

use super::app::no_cloud;
use super::prepare::dir_flag;
use super::{App, Exit};
use crate::base::error::{Error, Result};
use crate::clients::cloud::{Cloud, Settings};
use crate::config::install::credential::Credential;
use crate::config::install::install_config::InstallConfig;
use crate::config::install::{INSTALL_CONFIG, earlier_cluster, manifests};
use crate::flows::ClusterHandle;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum)]
    action: Action,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Make an application credential for the cluster, and write DIR/auth/clouds.yaml for the installer
    Create,
    /// Give a running cluster a new one, and delete the old one if upi made it
    Rotate,
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let _lock = app.lock()?;
    match args.action {
        Action::Create => create(app).await?,
        Action::Rotate => {
            let (run, settings) = app.run_and_settings().await?;
            run.rotate_credential(&settings).await?;
        }
    }
    Ok(Exit::Done)
}

async fn create(app: &App) -> Result<()> {
    let dir = &app.global.dir;
    if earlier_cluster(dir).is_some() || manifests::exist(dir) && !dir.join(INSTALL_CONFIG).exists() {
        return Err(Error::refused(format!("the installer has run in {}, and has taken its login", dir.display()))
            .hint("`upi credentials rotate` gives a running cluster a new one"));
    }
    let config = dir.join(INSTALL_CONFIG);
    let config = if config.exists() { InstallConfig::load(&config)? } else { InstallConfig::default() };
    // For the jump host that it may name.
    if app.inventory_file().exists() {
        _ = app.read_inventory(&app.global.extra_vars, None);
    }
    let settings = app.settings(config.cloud()).await?.ok_or_else(no_cloud)?;
    let cloud = app.connect(Some(&settings), None).await?;
    provide(app, cloud, &settings, config.cloud()).await?;
    app.events.output("next", format!("upi prepare{}", dir_flag(dir)));
    Ok(())
}

/// `name` is the cloud that the installer will look for.
pub(super) async fn provide(app: &App, cloud: Cloud, settings: &Settings, name: Option<&str>) -> Result<()> {
    let dir = &app.global.dir;
    let handle = ClusterHandle::unnamed(app.session(cloud), dir);
    handle.provide_credential(settings, dir, name.unwrap_or(&settings.name)).await?;
    Credential::load(dir).iter().for_each(|made| app.reporter.hide(&made.secret));
    app.events.output("clouds-yaml", Credential::file(dir).display().to_string());
    Ok(())
}
