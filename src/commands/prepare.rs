//! `upi prepare`: the guide's edits to the installer's files, and the installer's runs between them.

use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;

use super::{App, Exit, credentials};
use crate::base::error::{Error, Problem, Result};
use crate::base::redact::shell_word;
use crate::base::step::Step;
use crate::clients::cloud::{Cloud, Settings};
use crate::clients::installer::{self, INSTALLER};
use crate::config::install::credential::Credential;
use crate::config::install::install_config::{Attachment, InstallConfig, Named, Placement};
use crate::config::install::{INSTALL_CONFIG, Metadata, earlier_cluster, manifests};
use crate::config::inventory::{
    self, API_OFFSET, Balancer, Cluster, Generation, INGRESS_OFFSET, Inventory, Network, Vip, nth_address,
};
use crate::flows::Run;
use crate::openstack::kind::Kind;
use crate::openstack::neutron::Common;
use crate::openstack::subnet::Subnet;
use crate::openstack::{World, credential, reference};
use crate::planning::desired::plan::Intent;

#[derive(clap::Args)]
pub struct Args {
    /// Make only this stage's edits [default: all, running openshift-install between them if it is on PATH]
    #[arg(value_enum)]
    pub stage: Option<Stage>,
    #[command(flatten)]
    pub checks: crate::flows::preflight::Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Stage {
    /// Set the machine network, VIPs and ports, and empty the compute pools
    InstallConfig,
    /// Remove the Machines and MachineSets, and set whether masters run workloads
    Manifests,
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let (_lock, dir) = (app.lock()?, &app.global.dir);
    if args.stage.is_none() && dir.join("bootstrap.ign").exists() && Metadata::load(dir)?.is_some() {
        app.events.note("The Ignition configs are there already; another cluster needs a folder of its own");
        app.events.output("next", format!("upi up{}", dir_flag(dir)));
        return Ok(Exit::Done);
    }
    refuse_used_folder(dir)?;
    match args.stage {
        Some(Stage::InstallConfig) => {
            prepare_install_config(app, &args).await?;
            tell_next(app, "manifests");
        }
        Some(Stage::Manifests) => {
            prepare_manifests(app, &app.inventory(&app.global.extra_vars, None)?)?;
            tell_next(app, "ignition-configs");
        }
        None => prepare_all(app, &args).await?,
    }
    Ok(Exit::Done)
}

/// Every stage leads to a run of the installer, which would write over the only key to a cluster that may be running.
fn refuse_used_folder(dir: &Path) -> Result<()> {
    let Some(earlier) = earlier_cluster(dir) else { return Ok(()) };
    let message = format!("{} holds an earlier cluster's {}", dir.display(), earlier.files.join(", "));
    let way_back = if dir.join("metadata.json").exists() { "use `upi up`".to_owned() } else { earlier.way_back() };
    Err(Error::refused(message).hint(format!("for a new cluster, use a new folder. For that cluster, {way_back}")))
}

/// Each of the installer's runs consumes its input, so the folder shows where to resume.
async fn prepare_all(app: &App, args: &Args) -> Result<()> {
    let (dir, on_path) = (&app.global.dir, installer::is_on_path());
    let inventory = if manifests::exist(dir) && !dir.join(INSTALL_CONFIG).exists() {
        app.inventory(&app.global.extra_vars, None)?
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
    app.events.output("next", format!("upi up{}", dir_flag(dir)));
    Ok(())
}

/// For a command that the user will paste into a shell.
pub(super) fn dir_flag(dir: &Path) -> String {
    if dir == Path::new(".") { String::new() } else { format!(" --dir {}", shell_word(&dir.to_string_lossy())) }
}

fn tell_next(app: &App, target: &str) {
    let (then, dir) =
        (if target == "manifests" { "upi prepare manifests" } else { "upi up" }, dir_flag(&app.global.dir));
    let installer = match Credential::load(&app.global.dir) {
        None => format!("{INSTALLER} create {target}{dir}"),
        Some(_) => {
            let auth = shell_word(&app.global.dir.join("auth").to_string_lossy());
            let unset: String = installer::login_variables().map(|name| format!(" -u {}", shell_word(&name))).collect();
            format!("(cd {auth} && env{unset} {INSTALLER} create {target} --dir ..)")
        }
    };
    app.events.output("next", format!("{installer}, then {then}{dir}"));
}

async fn create(app: &App, target: &str) -> Result<()> {
    let ran = installer::create(target, &app.global.dir, &app.events, &app.stop).await;
    ran.map_err(|error| error.hint("mend what it says, and run `upi prepare` again"))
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
    let new_net_id =
        inventory::lacks_net_id(dir, &app.inventory_file(), &overrides, &app.vault)?.then(inventory::new_net_id);
    overrides.extend(new_net_id.iter().map(|id| format!("os_net_id={id}")));
    let (inventory, config) = (app.inventory(&overrides, None), InstallConfig::load(&dir.join(INSTALL_CONFIG)));
    Error::all([inventory.as_ref().err(), config.as_ref().err()].into_iter().flatten().cloned())?;
    let (inventory, mut config) = (inventory?, config?);
    config.secrets().iter().for_each(|secret| app.reporter.hide(secret));
    let cluster = &inventory.cluster;
    config.check(&inventory)?;

    let network_first = cluster.generation != Generation::InfraId;
    let needs_cloud = network_first || !cluster.network.existing_subnets.is_empty();
    // Where the edits need no cloud, a fault in its settings is for the installer to tell.
    let settings =
        app.settings(config.cloud()).await.or_else(|error| if needs_cloud { Err(error) } else { Ok(None) })?;
    let (cloud, delegates) =
        choose_login(app, cluster, (settings.as_ref(), !config.has_no_platform()), needs_cloud).await?;
    let delegation = settings.as_ref().zip(cloud.clone()).filter(|_| delegates);
    let placement = if let Some(cloud) = cloud.filter(|_| needs_cloud) {
        let mut run = Run::new(app.session(cloud), cluster.clone(), dir.clone(), Vec::new());
        run.checks = args.checks.clone();
        if !cluster.network.existing_subnets.is_empty() {
            let world = run.observe(&[]).await?;
            let subnets = nodes_subnets(&cluster.network, &world)?;
            config.check_ranges(&inventory, subnets.iter().map(|it| it.cidr).collect())?;
            refuse_pooled_vips(&cluster.network, &subnets, &world, &app.inventory_file())?;
        }
        // Saved before the network is made, which could not be found again without it.
        new_net_id.map_or(Ok(()), |id| inventory::save_net_id(dir, &id))?;
        if network_first {
            run.up(&Intent::new([Step::Network], cluster.machines()), None).await?;
        }
        observed_placement(&cluster.network, &run.observe(&[]).await?)?
    } else {
        let (ranges, network) = (cluster.network.ipv4.map(IpNet::from).into_iter().collect(), &cluster.network);
        Placement {
            ranges,
            api_vips: network.api.addresses(),
            ingress_vips: network.ingress.addresses(),
            attachment: None,
        }
    };
    config.edit(&inventory, &placement);
    app.global.cloud.iter().for_each(|name| config.name_cloud(name));
    if let Some((settings, cloud)) = delegation {
        config.name_cloud(&settings.name);
        credentials::provide(app, cloud, settings, config.cloud()).await?;
    }
    tell_changes(app, "install-config", &config.save()?);
    Ok(inventory)
}

/// The connection, if one is needed, and whether the cluster gets a credential of its own in place of the user's login.
async fn choose_login(
    app: &App,
    cluster: &Cluster,
    (settings, is_stored): (Option<&Settings>, bool),
    needs_cloud: bool,
) -> Result<(Option<Cloud>, bool)> {
    let stored = settings.filter(|_| is_stored);
    let has_credential = stored.is_some() && Credential::load(&app.global.dir).is_some();
    let is_unfit = has_credential || stored.is_some_and(|it| !it.installer_can_log_in());
    if !needs_cloud && !is_unfit {
        return Ok((None, false));
    }
    let cloud = app.connect(settings, cluster.infra_id.as_deref()).await?;
    let delegates = is_unfit || (stored.is_some() && cloud.took_passcode());
    if delegates && !has_credential {
        credential::check_login(&cloud)?;
    }
    Ok((Some(cloud), delegates))
}

/// IPv4 first.
pub(super) fn nodes_subnets<'a>(network: &Network, world: &'a World) -> Result<Vec<&'a Subnet>> {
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
    Ok(subnets)
}

/// The installer would refuse them, but only once their ports are made, and by keys that `prepare` writes over.
fn refuse_pooled_vips(network: &Network, subnets: &[&Subnet], world: &World, inventory: &Path) -> Result<()> {
    let subnet = match subnets {
        [only] if only.cidr.addr().is_ipv4() && network.balancer == Balancer::BuiltIn => *only,
        _ => return Ok(()),
    };
    let Placement { api_vips, ingress_vips, .. } = observed_placement(network, world)?;
    let refusal = |(key, vips): (&str, Vec<IpAddr>)| {
        let (vip, pool) = vips.iter().find_map(|vip| Some((vip, subnet.describe_pool_with(*vip)?)))?;
        let hint = "the installer refuses such a VIP: set one outside the pool, or make the pool smaller";
        Some(Problem::new(format!("{}: {key}: {vip} is inside {pool}", inventory.display())).hint(hint))
    };
    let vips = [("os_apiVIP", api_vips), ("os_ingressVIP", ingress_vips)];
    Error::refuse_any(vips.into_iter().filter_map(refusal).collect())
}

fn observed_placement(network: &Network, world: &World) -> Result<Placement> {
    let subnets = nodes_subnets(network, world)?;
    let network_id = subnets.first().map(|subnet| subnet.network_id.clone()).unwrap_or_default();
    let ranges: Vec<IpNet> = subnets.iter().map(|subnet| subnet.cidr).collect();

    let range4 = ranges.iter().find_map(|range| if let IpNet::V4(range) = range { Some(*range) } else { None });
    let has_own_vips = network.balancer != Balancer::UserManaged;
    // A VIP's port knows best, since Neutron may have picked its addresses.
    let vips = |port_name: &str, vip: Vip, offset: u32| {
        let port = world.ports.iter().find(|port| port.common.name == port_name && port.network_id == network_id);
        let mut addresses: Vec<IpAddr> =
            port.map_or_else(|| vip.addresses(), |port| port.fixed_ips.iter().map(|ip| ip.ip_address).collect());
        // Neutron also gives a port an address in each SLAAC subnet of its network.
        addresses.retain(|address| port.is_none() || ranges.iter().any(|range| range.contains(address)));
        if has_own_vips && !addresses.iter().any(IpAddr::is_ipv4) {
            addresses.extend(range4.map(|range| IpAddr::from(nth_address(range, offset))));
        }
        addresses.sort();
        if has_own_vips && addresses.len() < ranges.len() {
            let message = format!("the installer needs an IPv6 VIP, and {port_name} is not there yet to get one");
            return Err(Error::refused(message).hint("set os_generation: '4.21', which makes the ports first"));
        }
        Ok(addresses)
    };
    let (api_vips, ingress_vips) = (
        vips(&network.names.api_port, network.api, API_OFFSET)?,
        vips(&network.names.ingress_port, network.ingress, INGRESS_OFFSET)?,
    );
    let named = |common: &Common| Named { id: common.id.clone(), name: common.name.clone() };
    let found = world.networks.iter().find(|it| it.common.id == network_id);
    let attachment = Attachment {
        network: found.map_or_else(|| Named { id: network_id.clone(), name: String::new() }, |it| named(&it.common)),
        subnets: subnets.iter().map(|subnet| named(&subnet.common)).collect(),
    };
    Ok(Placement { ranges, api_vips, ingress_vips, attachment: Some(attachment) })
}
