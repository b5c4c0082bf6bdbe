//! `upi prepare`: the guide's edits to the installer's files, and the installer's runs between them.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::{App, Exit};
use crate::desired::plan::Intent;
use crate::engine::graph::Kind;
use crate::engine::step::Step;
use crate::error::{Error, Result};
use crate::install::install_config::{Attachment, InstallConfig, Placement};
use crate::install::{INSTALL_CONFIG, Metadata, manifests};
use crate::inventory::{self, API_OFFSET, Generation, INGRESS_OFFSET, Inventory, Network, Vip, nth_address};
use crate::lifecycle::script::Script;
use crate::resources::{World, reference};
use crate::run::Run;

const INSTALLER: &str = "openshift-install";
/// It only validates against the cloud and writes files.
const INSTALLER_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(clap::Args)]
pub struct Args {
    /// Make only this stage's edits [default: all, running openshift-install between them if it is on PATH]
    #[arg(value_enum)]
    pub stage: Option<Stage>,
    #[command(flatten)]
    pub checks: crate::preflight::Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Stage {
    /// Set the machine network, VIPs and ports, and empty the compute pools
    InstallConfig,
    /// Remove the Machines and MachineSets, and set whether masters run workloads
    Manifests,
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let _lock = app.lock()?;
    match args.stage {
        Some(Stage::InstallConfig) => {
            prepare_install_config(app, &args).await?;
            tell_next(app, "manifests");
        }
        Some(Stage::Manifests) => {
            prepare_manifests(app, &load_inventory(app, &app.global.extra_vars)?)?;
            tell_next(app, "ignition-configs");
        }
        None => prepare_all(app, &args).await?,
    }
    Ok(Exit::Done)
}

/// Each of the installer's runs consumes its input, so the folder shows where to resume.
async fn prepare_all(app: &App, args: &Args) -> Result<()> {
    let dir = &app.global.dir;
    if dir.join("bootstrap.ign").exists() && Metadata::load(dir)?.is_some() {
        app.events.note("The Ignition configs are there already; another cluster needs a folder of its own");
        app.events.output("next", "upi up");
        return Ok(());
    }
    let on_path =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(INSTALLER).is_file());
    let inventory = if manifests::exist(dir) && !dir.join(INSTALL_CONFIG).exists() {
        load_inventory(app, &app.global.extra_vars)?
    } else {
        let inventory = prepare_install_config(app, args).await?;
        if !on_path {
            tell_next(app, "manifests");
            return Ok(());
        }
        create(app, "manifests").await?;
        inventory
    };
    prepare_manifests(app, &inventory).map_err(Error::after_changes)?;
    if !on_path {
        tell_next(app, "ignition-configs");
        return Ok(());
    }
    create(app, "ignition-configs").await?;
    app.events.output("next", "upi up");
    Ok(())
}

fn tell_next(app: &App, target: &str) {
    let then = if target == "manifests" { "upi prepare manifests" } else { "upi up" };
    app.events.output("next", format!("{INSTALLER} create {target} --dir {}, then {then}", app.global.dir.display()));
}

async fn create(app: &App, target: &str) -> Result<()> {
    app.events.note(format!("Running {INSTALLER} create {target}"));
    let command = [INSTALLER, "create", target, "--dir", &app.global.dir.to_string_lossy()].map(str::to_owned);
    let script = Script { command: &command, timeout: INSTALLER_LIMIT, dir: ".".as_ref(), environment: Vec::new() };
    let ran = script.run(&app.stop, &|line| app.events.note(line)).await;
    ran.map_err(|error| error.hint("mend what it says, and run `upi prepare` again"))
}

fn load_inventory(app: &App, overrides: &[String]) -> Result<Inventory> {
    let infra_id = Metadata::load(&app.global.dir)?.map(|metadata| metadata.infra_id);
    let inventory = inventory::load(&app.global.dir, &app.inventory_file(), overrides, infra_id.as_deref())?;
    inventory.warnings.iter().for_each(|warning| app.events.warn(warning.clone()));
    Ok(inventory)
}

fn prepare_manifests(app: &App, inventory: &Inventory) -> Result<()> {
    let changes = manifests::edit(&app.global.dir, inventory.cluster.security.masters_schedulable)?;
    tell_changes(app, "manifests", &changes);
    Ok(())
}

fn tell_changes(app: &App, subject: &'static str, changes: &[String]) {
    changes.iter().for_each(|change| app.events.output(subject, change));
    if changes.is_empty() {
        app.events.output(subject, "nothing to change");
    }
}

async fn prepare_install_config(app: &App, args: &Args) -> Result<Inventory> {
    let dir = &app.global.dir;
    let mut overrides = app.global.extra_vars.clone();
    // Once the installer has run there may be a network under an ID that was lost, so none is made up.
    let is_new = Metadata::load(dir)?.is_none() && inventory::lacks_net_id(dir, &app.inventory_file(), &overrides)?;
    let new_net_id = is_new.then(inventory::new_net_id);
    overrides.extend(new_net_id.iter().map(|id| format!("os_net_id={id}")));
    let (inventory, config) = (load_inventory(app, &overrides), InstallConfig::load(&dir.join(INSTALL_CONFIG)));
    Error::all([inventory.as_ref().err(), config.as_ref().err()].into_iter().flatten().cloned())?;
    let (inventory, mut config) = (inventory?, config?);
    config.secrets().iter().for_each(|secret| app.reporter.hide(secret));
    let cluster = &inventory.cluster;
    config.check(cluster)?;

    let network_first = cluster.generation != Generation::InfraId;
    let placement = if network_first || !cluster.network.existing_subnets.is_empty() {
        let settings = app.settings(config.cloud())?;
        let cloud = app.connect(settings.as_ref(), cluster.infra_id.as_deref()).await?;
        let mut run = Run::new(cloud, cluster.clone(), dir.clone(), Vec::new(), app.events.clone(), app.stop.clone());
        run.checks = args.checks.clone();
        // Saved before the network is made, which could not be found again without it.
        new_net_id.map_or(Ok(()), |id| inventory::save_net_id(dir, &id))?;
        if network_first {
            run.up(&Intent::new([Step::Network], cluster.machines())).await?;
        }
        observed_placement(&cluster.network, &run.observe(&[]).await?)?
    } else {
        let (ranges, network) = (cluster.network.ipv4.map(IpNet::from).into_iter().collect(), &cluster.network);
        Placement {
            ranges,
            api_vips: given(network.api),
            ingress_vips: given(network.ingress),
            attachment: Attachment::Later,
        }
    };
    config.edit(&inventory, &placement);
    tell_changes(app, "install-config", &config.save()?);
    Ok(inventory)
}

fn given(vip: Vip) -> Vec<IpAddr> {
    vip.ipv4.map(IpAddr::from).into_iter().chain(vip.ipv6.map(IpAddr::from)).collect()
}

fn observed_placement(network: &Network, world: &World) -> Result<Placement> {
    let own = [network.ipv4.map(|_| &network.names.subnet), network.ipv6.as_ref().map(|_| &network.names.subnet6)];
    let is_own = network.existing_subnets.is_empty();
    let names: Vec<String> =
        if is_own { own.into_iter().flatten().cloned().collect() } else { network.existing_subnets.clone() };
    let find = |name: &String| {
        let key = Kind::Subnet.key(name);
        match reference::candidates(world, &key).as_slice() {
            ids @ [_, _, ..] => Error::refuse_any(vec![reference::ambiguous(&key, ids.iter().copied())]).map(|()| None),
            ids => Ok(world.subnets.iter().find(|subnet| ids.contains(&subnet.common.id.as_str()))),
        }?
        .ok_or_else(|| {
            Error::refused(format!("this project can use no subnet `{name}`")).hint("correct os_machines_subnet")
        })
    };
    let mut subnets = names.iter().map(find).collect::<Result<Vec<_>>>()?;
    subnets.sort_by_key(|subnet| subnet.cidr);
    let network_id = subnets.first().map(|subnet| subnet.network_id.clone()).unwrap_or_default();
    let ranges: Vec<IpNet> = subnets.iter().map(|subnet| subnet.cidr).collect();

    let range4 = ranges.iter().find_map(|range| if let IpNet::V4(range) = range { Some(*range) } else { None });
    // A VIP's port knows best, since Neutron may have picked its addresses.
    let vips = |port_name: &str, vip: Vip, offset: u32| {
        let port = world.ports.iter().find(|port| port.common.name == port_name && port.network_id == network_id);
        let mut addresses =
            port.map_or_else(|| given(vip), |port| port.fixed_ips.iter().map(|ip| ip.ip_address).collect());
        if !network.user_managed_balancer && !addresses.iter().any(IpAddr::is_ipv4) {
            addresses.extend(range4.map(|range| IpAddr::from(nth_address(range, offset))));
        }
        addresses.sort();
        if !network.user_managed_balancer && addresses.len() < ranges.len() {
            let message = format!("the installer needs an IPv6 VIP, and {port_name} is not there yet to get one");
            return Err(Error::refused(message).hint("set os_generation: '4.21', which makes the ports first"));
        }
        Ok(addresses)
    };
    let (api_vips, ingress_vips) = (
        vips(&network.names.api_port, network.api, API_OFFSET)?,
        vips(&network.names.ingress_port, network.ingress, INGRESS_OFFSET)?,
    );
    let attachment = if is_own {
        Attachment::Named { network: network.names.network.clone(), subnets: names }
    } else {
        Attachment::Existing {
            network: network_id,
            subnets: subnets.iter().map(|subnet| subnet.common.id.clone()).collect(),
        }
    };
    Ok(Placement { ranges, api_vips, ingress_vips, attachment })
}
