//! `upi init`: a first inventory, from `install-config.yaml` and what the cloud has.

mod carried;
mod draft;
mod interview;
mod offers;
pub mod take_over;

use std::io::Write;
use std::net::IpAddr;
use std::path::Path;

use serde_json::json;

use self::draft::Draft;
use self::interview::{Answer, Interview, Question};
use self::offers::Offers;
use super::prepare::dir_flag;
use super::{App, Exit};
use crate::base::error::{Error, Result};
use crate::config::files;
use crate::config::install::install_config::InstallConfig;
use crate::config::install::{INSTALL_CONFIG, INSTALL_CONFIG_ORIGINAL, Metadata};
use crate::config::inventory::{self, MASTER_MINIMUM, RECOMMENDED_DISK_GIB, WORKER_MINIMUM};

#[derive(clap::Args)]
pub struct Args {
    /// Describe this existing cluster as the cloud has it, and write its metadata.json too
    #[arg(long, value_name = "ID", value_parser = super::down::infra_id)]
    #[arg(conflicts_with_all = ["master_flavor", "worker_flavor", "workers", "image", "external_network", "dns"])]
    pub infra_id: Option<String>,
    /// The flavor of the masters and of bootstrap [default: install-config.yaml's, or the smallest that suits]
    #[arg(long, value_name = "NAME")]
    pub master_flavor: Option<String>,
    /// The flavor of the workers [default: install-config.yaml's, or the smallest that suits]
    #[arg(long, value_name = "NAME")]
    pub worker_flavor: Option<String>,
    /// How many workers [default: install-config.yaml's replicas]
    #[arg(long, value_name = "N")]
    pub workers: Option<u16>,
    /// The RHCOS image in Glance, or `none` to have `upi up` upload the installer's
    #[arg(long, value_name = "NAME")]
    pub image: Option<String>,
    /// The network for the router and the floating IPs, or `none` [default: install-config.yaml's, or the only one]
    #[arg(long, value_name = "NAME")]
    pub external_network: Option<String>,
    /// The nodes' resolvers [default: install-config.yaml's]
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    pub dns: Vec<IpAddr>,
}

/// What can answer a question before the user is asked.
#[derive(Clone, Copy)]
struct Sources<'a> {
    args: &'a Args,
    config: &'a InstallConfig,
    offers: Option<&'a Offers>,
}

pub async fn run(app: &App, args: Args) -> Result<Exit> {
    let (dir, file) = (&app.global.dir, app.inventory_file());
    if file.symlink_metadata().is_ok() {
        return Err(already_there(&file));
    }
    if let Some(infra_id) = &args.infra_id {
        return Box::pin(take_over::run(app, infra_id)).await;
    }
    let extra = inventory::parse_overrides(&app.global.extra_vars)?;
    let metadata = Metadata::load(dir)?;
    // After the installer has consumed the file, the copy that `upi prepare` kept still tells.
    let source = [INSTALL_CONFIG, INSTALL_CONFIG_ORIGINAL].iter().map(|name| dir.join(name)).find(|path| path.exists());
    let config = source.as_deref().map(InstallConfig::load).transpose()?.unwrap_or_default();
    config.secrets().iter().for_each(|secret| app.reporter.hide(secret));
    if source.is_none() {
        app.events.note(format!("There is no {}, so the defaults apply", dir.join(INSTALL_CONFIG).display()));
    }
    let image = args.image.clone().or_else(|| config.platform("clusterOSImage").and_then(carried::text));
    let offers = match app.settings(config.cloud().or(metadata.as_ref().and_then(|it| it.cloud.as_deref()))).await? {
        Some(settings) => Some(Offers::fetch(&app.connect(Some(&settings), None).await?, image).await?),
        None => None,
    };

    let mut draft = Draft::default();
    let balancer = extra.iter().find(|(key, _)| key == "os_load_balancer").and_then(|(_, node)| carried::text(node));
    let wants_octavia = balancer.is_some_and(|name| name.eq_ignore_ascii_case("Octavia"));
    carried::network(&config, wants_octavia, &mut draft);
    if config.has_no_platform() && !wants_octavia {
        app.events.note("With the platform none a balancer is yours to run; os_load_balancer: Octavia has upi make it");
    }
    if !args.dns.is_empty() {
        draft.set("os_external_dns", &args.dns);
    }
    let mut interview = Interview { app, problems: Vec::new() };
    let sources = Sources { args: &args, config: &config, offers: offers.as_ref() };
    choose_machines(&mut interview, sources, &mut draft)?;
    choose_image(&mut interview, sources, &mut draft)?;
    choose_external_network(&mut interview, sources, &mut draft)?;
    Error::refuse_any(interview.problems)?;
    extra.iter().for_each(|(key, node)| draft.set_verbatim(key, node));

    write(app, &file, &draft.text(), metadata.as_ref())?;
    app.events.output("inventory", file.display().to_string());
    let next = if metadata.is_some() { "up" } else { "prepare" };
    app.events.output("next", format!("upi {next}{}", dir_flag(dir)));
    Ok(Exit::Done)
}

fn already_there(file: &Path) -> Error {
    Error::refused(format!("{} is there already", file.display()))
        .hint("edit it, or name another file with --inventory")
}

fn choose_machines(
    interview: &mut Interview,
    Sources { args, config, offers }: Sources,
    draft: &mut Draft,
) -> Result<()> {
    let [masters, workers] = carried::machines(config);
    draft.set("os_cp_nodes_number", masters.count.as_ref().and_then(|count| count.parse().ok()).unwrap_or(3_u16));
    let count = interview.settle(Question {
        subject: "the number of workers",
        flag: "--workers",
        given: args.workers.map(|count| count.to_string()).as_ref(),
        carried: workers.count.clone().or(Some("3".to_owned())),
        menu: None,
        kind: Answer::Count,
    })?;
    let count = count.and_then(|count| count.parse::<u16>().ok());
    if count == Some(0) && args.workers.is_none() {
        interview.app.events.note("With no worker the masters run the workloads; os_compute_nodes_number changes that");
    }
    draft.set("os_compute_nodes_number", count);
    let roles = [
        (
            masters,
            "the masters' flavor",
            "--master-flavor",
            &args.master_flavor,
            MASTER_MINIMUM,
            ["os_flavor_master", "os_control_plane"],
        ),
        (
            workers,
            "the workers' flavor",
            "--worker-flavor",
            &args.worker_flavor,
            WORKER_MINIMUM,
            ["os_flavor_worker", "os_compute"],
        ),
    ];
    for (machines, subject, flag, given, needs, [flavor_key, settings_key]) in roles {
        let menu = offers.map(|offers| offers.flavors(needs));
        let flavor = interview.settle(Question {
            subject,
            flag,
            given: given.as_ref(),
            carried: machines.flavor,
            menu,
            kind: Answer::Name,
        })?;
        let mut settings = machines.settings;
        if offers.zip(flavor.as_deref()).is_some_and(|(offers, flavor)| offers.lacks_disk(flavor)) {
            settings.entry("root_volume").or_insert(json!({"size": RECOMMENDED_DISK_GIB}));
        }
        draft.set(flavor_key, flavor);
        draft.set(settings_key, (!settings.is_empty()).then_some(settings));
    }
    Ok(())
}

fn choose_image(interview: &mut Interview, Sources { args, config, offers }: Sources, draft: &mut Draft) -> Result<()> {
    let cluster_name =
        config.root().find(&["metadata", "name"]).and_then(carried::text).unwrap_or("openshift".to_owned());
    let named = config.platform("clusterOSImage").and_then(carried::text);
    let location = named.as_deref().filter(|name| name.contains("://"));
    let menu = offers.map(|offers| offers.images(&cluster_name));
    let guess = menu.as_ref().and_then(|menu| menu.guess.clone());
    let image = interview.settle(Question {
        subject: "the RHCOS image",
        flag: "--image",
        given: args.image.as_ref(),
        carried: Some(named.clone().or(guess).filter(|_| location.is_none()).unwrap_or("none".to_owned())),
        menu,
        kind: Answer::NameOrNone,
    })?;
    if image.is_none() {
        draft.set("os_image_source", carried::image_source(config, location));
    }
    draft.set("os_image_rhcos", image.unwrap_or_else(|| format!("rhcos-{cluster_name}")));
    Ok(())
}

fn choose_external_network(
    interview: &mut Interview,
    Sources { args, config, offers }: Sources,
    draft: &mut Draft,
) -> Result<()> {
    let menu = offers.map(Offers::external_networks);
    // A subnet of the user's comes with its own way out.
    let needless = draft.has("os_machines_subnet")
        || draft.has("os_machines_subnet6")
        || menu.as_ref().is_some_and(|menu| menu.choices.is_empty());
    let external = interview.settle(Question {
        subject: "the external network",
        flag: "--external-network",
        given: args.external_network.as_ref(),
        carried: config.platform("externalNetwork").and_then(carried::text).or(needless.then(|| "none".to_owned())),
        menu,
        kind: Answer::NameOrNone,
    })?;
    if external.is_none() {
        ["os_api_fip", "os_ingress_fip"].iter().for_each(|key| draft.set(key, ()));
    }
    draft.set("os_external_network", external);
    Ok(())
}

/// Writes only what loads, and never over a file that has appeared meanwhile.
fn write(app: &App, file: &Path, text: &str, metadata: Option<&Metadata>) -> Result<()> {
    let dir = &app.global.dir;
    let cannot = |error: std::io::Error| Error::failed(format!("cannot write {}: {error}", file.display()));
    std::fs::create_dir_all(dir).map_err(cannot)?;
    let mut draft = tempfile::NamedTempFile::new_in(files::folder_of(file)).map_err(cannot)?;
    draft.write_all(text.as_bytes()).map_err(cannot)?;

    let draft_name = draft.path().display().to_string();
    let as_new = |mut error: Error| {
        for problem in &mut error.problems {
            let placeless = problem.message.strip_prefix(&draft_name).and_then(|rest| rest.split_once(' '));
            problem.message =
                format!("the new inventory: {}", placeless.map_or(problem.message.as_str(), |(_, rest)| rest));
        }
        error
    };
    let new_net_id =
        inventory::lacks_net_id(dir, draft.path(), &[], &app.vault).map_err(as_new)?.then(inventory::new_net_id);
    let overrides: Vec<String> = new_net_id.iter().map(|id| format!("os_net_id={id}")).collect();
    inventory::load(dir, draft.path(), &overrides, &app.vault, metadata.map(|it| it.infra_id.as_str()))
        .map_err(as_new)?;

    draft.persist_noclobber(file).map_err(|failure| match failure.error.kind() {
        std::io::ErrorKind::AlreadyExists => already_there(file),
        _ => cannot(failure.error),
    })?;
    new_net_id.map_or(Ok(()), |id| inventory::save_net_id(dir, &id))
}
