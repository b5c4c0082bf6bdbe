//! What every command starts from: its flags, its reporter, the folder's files and the cloud.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::base::error::{Error, Result};
use crate::base::events::{Event, Events};
use crate::base::stop::Stop;
use crate::clients::cloud::{Cloud, Network, Settings};
use crate::clients::kubernetes::Access;
use crate::clients::route::Route;
use crate::commands::cli::Global;
use crate::config::install::Metadata;
use crate::config::inventory::{self, Cluster, Generation, Inventory};
use crate::config::vault::{Secrets, Vault};
use crate::flows::{self, ClusterHandle, Consent, FolderLock, Run, Session};
use crate::report::{self, Reporter};

pub struct App {
    pub global: Global,
    pub reporter: Reporter,
    pub events: Events,
    pub stop: Stop,
    pub vault: Vault,
    route: OnceLock<Route>,
}

/// The folder's files and the cloud's settings.
pub struct Inputs {
    pub inventory: Inventory,
    pub settings: Option<Settings>,
}

impl App {
    pub fn new(global: Global, command: &'static str, streams: bool) -> Self {
        let verbosity = if global.quiet { -1 } else { i8::try_from(global.verbose).unwrap_or(i8::MAX) };
        let options =
            report::Options { format: global.output, verbosity, junit: global.junit.clone(), streams, command };
        let stop = Stop::default();
        let reporter = Reporter::new(options, stop.clone());
        let (vault, route) = (Vault::new(global.vault.clone()), OnceLock::new());
        Self { vault, route, global, events: reporter.events(), reporter, stop }
    }

    /// By the flags, and by the inventory if the command has read one first.
    pub fn route(&self) -> &Route {
        self.route_for(None)
    }

    fn route_for(&self, cluster: Option<&Cluster>) -> &Route {
        self.route.get_or_init(|| {
            let jump_host = self.global.jump_host.clone().or_else(|| cluster?.jump_host.clone());
            Route::new(jump_host, self.global.api_address.or_else(|| cluster?.api_address), self.events.clone())
        })
    }

    pub fn inventory_file(&self) -> PathBuf {
        self.global.inventory.clone().unwrap_or_else(|| self.global.dir.join("inventory.yaml"))
    }

    /// Reports the faults of all the files together.
    pub async fn inputs(&self) -> Result<Inputs> {
        let Global { dir, extra_vars, .. } = &self.global;
        let metadata = Metadata::load(dir);
        let known = metadata.as_ref().ok().and_then(Option::as_ref);
        let inventory = self.inventory(extra_vars, known.map(|metadata| metadata.infra_id.as_str()));
        let settings = self.settings(known.and_then(|metadata| metadata.cloud.as_deref())).await;
        Error::all(
            [metadata.as_ref().err(), inventory.as_ref().err(), settings.as_ref().err()].into_iter().flatten().cloned(),
        )?;
        Ok(Inputs { inventory: inventory?, settings: settings? })
    }

    pub fn inventory(&self, overrides: &[String], infra_id: Option<&str>) -> Result<Inventory> {
        let inventory = self.read_inventory(overrides, infra_id)?;
        inventory.warnings.iter().for_each(|warning| self.events.warn(warning.clone()));
        Ok(inventory)
    }

    /// Without its warnings.
    pub fn read_inventory(&self, overrides: &[String], infra_id: Option<&str>) -> Result<Inventory> {
        let inventory = inventory::load(&self.global.dir, &self.inventory_file(), overrides, &self.vault, infra_id);
        // Also for a refusal, which quotes values.
        let Secrets { settings, others } = self.vault.secrets();
        others.iter().for_each(|secret| self.reporter.hide_word(secret));
        settings
            .iter()
            .chain(inventory.iter().flat_map(|it| &it.secrets))
            .for_each(|secret| self.reporter.hide(secret));
        let mut inventory = inventory?;
        inventory.cluster.kubeconfig.clone_from(&self.global.kubeconfig);
        self.route_for(Some(&inventory.cluster));
        Ok(inventory)
    }

    pub async fn settings(&self, from_metadata: Option<&str>) -> Result<Option<Settings>> {
        let network = Network { route: self.route(), events: &self.events, stop: &self.stop };
        let mut settings = Settings::load(self.global.cloud.as_deref(), from_metadata, network).await?;
        if let Some(settings) = &mut settings {
            settings.person = Some(Arc::new(self.reporter.clone()));
            settings.secrets().iter().for_each(|secret| self.reporter.hide(secret));
            settings.warnings.iter().for_each(|warning| self.events.warn(warning.clone()));
        }
        Ok(settings)
    }

    /// Logs in, and says where the work will be done.
    pub async fn connect(&self, settings: Option<&Settings>, infra_id: Option<&str>) -> Result<Cloud> {
        let settings = settings.ok_or_else(no_cloud)?;
        let cloud = Cloud::connect(
            settings,
            self.route(),
            self.global.concurrency.into(),
            self.events.clone(),
            self.stop.clone(),
        )
        .await?;
        self.events.emit(Event::Target {
            cloud: settings.name.clone(),
            region: cloud.region().map(str::to_owned),
            project: cloud.project_name().to_owned(),
            project_id: cloud.project_id().to_owned(),
            infra_id: infra_id.map(str::to_owned),
        });
        if let Some((kubeconfig, infra_id)) = self.global.kubeconfig.as_deref().zip(infra_id) {
            Box::pin(Access::named(kubeconfig, infra_id, self.route()).vet(&self.events, &self.stop)).await?;
        }
        Ok(cloud)
    }

    /// The cloud alone, for commands that need no file of the installer's.
    pub async fn cloud(&self, infra_id: Option<&str>) -> Result<Cloud> {
        let metadata = Metadata::load(&self.global.dir).ok().flatten();
        let settings = self.settings(metadata.and_then(|metadata| metadata.cloud).as_deref()).await?;
        self.connect(settings.as_ref(), infra_id).await
    }

    pub async fn handle(&self, infra_id: &str) -> Result<ClusterHandle> {
        let handle =
            ClusterHandle::by_infra_id(self.session(self.cloud(Some(infra_id)).await?), infra_id, &self.global.dir);
        handle.refuse_another_project().map(|()| handle)
    }

    pub fn session(&self, cloud: Cloud) -> Session {
        let consent = Consent::new(self.reporter.clone(), self.global.yes);
        Session { cloud, events: self.events.clone(), stop: self.stop.clone(), consent }
    }

    /// The cluster of the folder, connected to its cloud.
    pub async fn run(&self) -> Result<Run> {
        self.run_with(self.inputs().await?).await
    }

    pub async fn run_and_settings(&self) -> Result<(Run, Settings)> {
        let inputs = self.inputs().await?;
        let settings = inputs.settings.clone();
        Ok((self.run_with(inputs).await?, settings.ok_or_else(no_cloud)?))
    }

    pub async fn run_with(&self, Inputs { inventory, settings }: Inputs) -> Result<Run> {
        let cluster = inventory.cluster;
        if cluster.infra_id.is_none() && cluster.generation == Generation::InfraId {
            return Err(flows::no_metadata(&self.global.dir));
        }
        let cloud = self.connect(settings.as_ref(), cluster.infra_id.as_deref()).await?;
        let ca_certificates = settings.map(|settings| settings.ca_certificates().to_vec()).unwrap_or_default();
        Ok(Run::new(self.session(cloud), cluster, self.global.dir.clone(), ca_certificates))
    }

    /// For a command that changes the folder's cluster: keeps other runs out, and starts the log.
    pub fn lock(&self) -> Result<FolderLock> {
        let lock = FolderLock::take(&self.global.dir)?;
        if self.inventory_file().exists() && self.global.dir.is_dir() {
            self.reporter.log_to(&self.global.dir);
        }
        Ok(lock)
    }
}

pub fn no_cloud() -> Error {
    Error::refused("no cloud is configured")
        .hint("Name an entry of clouds.yaml with --cloud or OS_CLOUD, or set OS_AUTH_URL and the other OS_* variables")
}
