//! The inventory's `nova` block, validated.

mod cpus;
mod read;
mod reader;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use cpus::CpuSet;
use serde_json::Value;

use super::ini::Ini;

#[derive(Debug, Clone)]
pub struct Settings {
    pub infra_id: String,
    pub namespace: String,
    pub region: String,
    pub keystone: Keystone,
    pub existing: Option<Existing>,
    /// By section of `nova.conf`: URLs to use instead of the catalog's.
    pub endpoints: BTreeMap<&'static str, String>,
    pub memcached: Vec<String>,
    pub pull_secret: Option<String>,
    /// The authority of a console proxy, or of hosts, that run elsewhere.
    pub console_ca_file: Option<PathBuf>,
    /// Absent when the hosts join a control plane that runs elsewhere.
    pub control_plane: Option<ControlPlane>,
    pub pools: Vec<HostPool>,
}

#[derive(Debug, Clone)]
pub struct Keystone {
    /// Absent when the existing ConfigMap gives it.
    pub url: Option<String>,
    /// Through which Nova reaches the other services.
    pub interface: String,
    pub ca_file: Option<PathBuf>,
    pub service: Account,
    /// The account, URL and interface that `upi` itself uses. They default to the service's, and to `public`.
    pub admin: Account,
    pub admin_url: Option<String>,
    pub admin_interface: String,
}

#[derive(Debug, Clone)]
pub struct Account {
    pub username: String,
    pub password: Source,
    pub project: String,
    pub user_domain: String,
    pub project_domain: String,
}

/// The names of the user's own ConfigMap and Secret in the namespace.
#[derive(Debug, Clone)]
pub struct Existing {
    pub config_map: String,
    pub secret: String,
}

/// Where a secret is to be found, and which key of the inventory says so.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub store: Store,
    pub place: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    File(PathBuf),
    Env(String),
    /// A key of the existing Secret.
    Key(String),
    /// Stands in while the rest of a faulty block is read.
    #[default]
    Missing,
}

impl Source {
    fn file(path: PathBuf, place: String) -> Self {
        Self { store: Store::File(path), place }
    }

    fn env(name: String, place: String) -> Self {
        Self { store: Store::Env(name), place }
    }

    pub fn key(name: &str, place: String) -> Self {
        Self { store: Store::Key(name.to_owned()), place }
    }
}

#[derive(Debug, Clone)]
pub struct ControlPlane {
    pub public_url: String,
    pub internal_url: String,
    pub ingress: bool,
    pub api_database: Source,
    pub cell0_database: Source,
    pub transport_url: Source,
    pub metadata_secret: Option<Source>,
    pub cells: Vec<Cell>,
    pub api: Service,
    pub scheduler: Service,
    pub conductor: Service,
    pub metadata: Service,
}

#[derive(Debug, Clone)]
pub struct Cell {
    pub name: String,
    pub database: Source,
    pub transport_url: Source,
    pub console_url: Option<String>,
    pub conductor: Service,
    pub console_proxy: Service,
}

#[derive(Debug, Clone)]
pub struct Service {
    pub replicas: u32,
    pub image: String,
    pub resources: Value,
    pub config: Ini,
    pub service_type: String,
}

#[derive(Debug, Clone)]
pub struct HostPool {
    pub name: String,
    /// The servers that the inventory asks for, whose names are also their Nodes' and their hosts' in Nova.
    pub hosts: Vec<String>,
    /// Absent when the hosts join a control plane that runs elsewhere.
    pub cell: Option<String>,
    pub transport_url: Source,
    pub console_url: Option<String>,
    pub virt_type: String,
    pub dedicated_cpus: Option<CpuSet>,
    pub shared_cpus: Option<CpuSet>,
    pub reserved_memory_mb: u32,
    pub config: Ini,
    pub compute: Daemon,
    pub libvirtd: Daemon,
    pub virtlogd: Daemon,
    pub iscsid: Daemon,
    pub migration_target: Daemon,
}

#[derive(Debug, Clone)]
pub struct Daemon {
    pub image: String,
    pub resources: Value,
}

impl Settings {
    pub fn hosts(&self) -> Vec<String> {
        self.pools.iter().flat_map(|pool| pool.hosts.clone()).collect()
    }
}

impl ControlPlane {
    pub fn services(&self) -> impl Iterator<Item = &Service> {
        let per_cell = self.cells.iter().flat_map(|cell| [&cell.conductor, &cell.console_proxy]);
        [&self.api, &self.scheduler, &self.conductor, &self.metadata].into_iter().chain(per_cell)
    }
}
