//! `check` and `plan` before the installer has run, since its certificates then last only a day.

use super::app::Inputs;

use super::{App, up};
use crate::base::error::{Error, Result};
use crate::base::step::Step;
use crate::config::install::install_config::InstallConfig;
use crate::config::install::{INSTALL_CONFIG, INSTALL_CONFIG_BACKUP, earlier_cluster};
use crate::config::inventory::{self, Generation};
use crate::flows::Run;
use crate::planning::desired::plan::Intent;

/// Stands for the random end of an ID. The installer's has no capitals, so no cluster has this one.
const UNKNOWN: &str = "XXXXX";
const LONGEST_STEM: usize = 21;

/// The run that `up` would make: now, or else once `upi prepare` has made a new cluster's files.
pub async fn of_up(app: &App, options: &up::Options, named: &[Step]) -> Result<(Run, Intent)> {
    let (dir, mut overrides) = (&app.global.dir, app.global.extra_vars.clone());
    let network_comes_first = || {
        let inventory = app.read_inventory(&overrides, None);
        inventory.is_ok_and(|inventory| inventory.cluster.generation != Generation::InfraId)
    };
    // A folder that has only lost its metadata.json is no new cluster's.
    if earlier_cluster(dir).is_some() || (named == [Step::Network] && network_comes_first()) {
        return options.prepare(app, named, app.inputs().await?).await;
    }
    let source = [INSTALL_CONFIG, INSTALL_CONFIG_BACKUP].map(|name| dir.join(name)).into_iter().find(|it| it.exists());
    let config = source.as_deref().map(InstallConfig::load).transpose()?.unwrap_or_default();
    config.secrets().iter().for_each(|secret| app.reporter.hide(secret));
    if inventory::lacks_net_id(dir, &app.inventory_file(), &overrides, &app.vault)? {
        overrides.push(format!("os_net_id=openshift-{UNKNOWN}"));
    }
    let infra_id = foreseen_infra_id(&config);
    let (inventory, settings) = (app.inventory(&overrides, Some(&infra_id)), app.settings(config.cloud()).await);
    let conflicts = inventory.as_ref().ok().filter(|_| source.is_some()).and_then(|it| config.check(it).err());
    Error::all([inventory.as_ref().err(), settings.as_ref().err()].into_iter().flatten().cloned().chain(conflicts))?;

    app.events.note(format!("The installer has not run yet, so `{infra_id}` stands for the infra ID"));
    let (mut run, intent) = options.prepare(app, named, Inputs { inventory: inventory?, settings: settings? }).await?;
    run.is_forecast = true;
    Ok((run, intent))
}

fn foreseen_infra_id(config: &InstallConfig) -> String {
    let name = config.root().find(&["metadata", "name"]).and_then(|name| name.text()).unwrap_or("openshift");
    let stem: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(LONGEST_STEM).collect();
    format!("{}-{UNKNOWN}", stem.trim_end_matches('-'))
}
