//! What the inventory only points at: secrets, the CA, and the user's own ConfigMap and Secret.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::settings::{Settings, Source, Store};
use crate::base::error::{Error, Problem, Result};

pub type Data = BTreeMap<String, String>;

pub struct Inputs {
    pub keystone_url: String,
    pub endpoints: BTreeMap<&'static str, String>,
    pub memcached: Vec<String>,
    pub ca: Option<String>,
    /// Empty unless consoles are shared with a proxy or with hosts elsewhere.
    pub other_console_ca: String,
    /// The name and content of the user's Secret.
    secret: Option<(String, Data)>,
}

impl Inputs {
    /// `config_map` and `secret` hold the data of the objects that `settings.existing` names.
    pub fn new(settings: &Settings, config_map: &Data, secret: Data) -> Result<Self> {
        let given = |key: &str| config_map.get(key).map(|value| value.trim()).filter(|value| !value.is_empty());
        let line = |key: &str| match given(key) {
            Some(value) if value.contains(char::is_control) => {
                Err(Error::refused(format!("{key} in Nova's existing ConfigMap has more than one line")))
            }
            value => Ok(value.map(str::to_owned)),
        };
        let keystone_url = settings.keystone.url.clone().or(line("keystoneAPI")?).ok_or_else(|| {
            Error::refused("Nova's existing ConfigMap has no keystoneAPI")
                .hint("add it there, or set nova.keystone.url")
        })?;
        let mut endpoints: BTreeMap<_, _> = line("glanceAPI")?.map(|url| ("glance", url)).into_iter().collect();
        endpoints.extend(settings.endpoints.clone());
        let memcached = match settings.memcached.as_slice() {
            [] => line("memcacheServers")?.into_iter().collect(),
            servers => servers.to_vec(),
        };
        let secret = settings.existing.as_ref().map(|existing| (existing.secret.clone(), secret));
        let ca = read_ca(settings.keystone.ca_file.as_deref(), "nova.keystone.ca_file")?;
        let other_console_ca =
            read_ca(settings.console_ca_file.as_deref(), "nova.console_ca_file")?.unwrap_or_default();
        Ok(Self { keystone_url, endpoints, memcached, ca, other_console_ca, secret })
    }

    /// The user's Secret may hold the passwords of Neutron's and Placement's own accounts.
    pub fn own_account(&self, section: &'static str) -> Option<(&str, Source)> {
        let key = match section {
            "neutron" => "NeutronPassword",
            "placement" => "PlacementPassword",
            _ => return None,
        };
        let (_, data) = self.secret.as_ref()?;
        data.contains_key(key).then(|| (section, Source::key(key, "nova.existing".into())))
    }

    pub fn reveal(&self, source: &Source) -> Result<String> {
        let refuse = |fault: String| Error::refused(format!("{}: {fault}", source.place));
        let text = match (&source.store, &self.secret) {
            (Store::File(path), _) => {
                crate::config::files::read_secret(path).map_err(|error| error.context(&source.place))?
            }
            (Store::Env(name), _) => {
                std::env::var(name).map_err(|_| refuse(format!("the variable {name} is not set")).hint("export it"))?
            }
            (Store::Key(key), Some((name, data))) => {
                data.get(key).cloned().ok_or_else(|| refuse(format!("the Secret {name} has no key {key}")))?
            }
            _ => return Err(refuse("there is no Secret to read it from".into()).hint("name one in nova.existing")),
        };
        match text.trim_end_matches(['\r', '\n']) {
            "" => Err(refuse("the secret is empty".into())),
            value if value.contains(char::is_control) => Err(refuse("the secret has more than one line".into())),
            value => Ok(value.to_owned()),
        }
    }

    /// The ports of the brokers in a `transport_url`.
    pub fn broker_ports(&self, source: &Source) -> Result<Vec<String>> {
        let url = self.reveal(source)?;
        let brokers = url.split_once("://").and_then(|(_, rest)| rest.split(['/', '?']).next()).unwrap_or_default();
        let port = |broker: &str| broker.rsplit('@').next()?.rsplit_once(':')?.1.parse::<u16>().ok();
        let mut ports: Vec<String> =
            brokers.split(',').map(|broker| port(broker).unwrap_or(5672).to_string()).collect();
        ports.dedup();
        Ok(ports)
    }

    /// Refuses every secret that cannot be read or used, without showing any.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        let unreadable = sources(settings).into_iter().filter_map(|source| self.reveal(source).err());
        let mut problems = Vec::new();
        let (mut databases, mut buses) = (Vec::new(), Vec::new());
        if let Some(plane) = &settings.control_plane {
            databases = [&plane.api_database, &plane.cell0_database]
                .into_iter()
                .chain(plane.cells.iter().map(|cell| &cell.database))
                .collect();
            buses =
                [&plane.transport_url].into_iter().chain(plane.cells.iter().map(|cell| &cell.transport_url)).collect();
        }
        self.check_urls(&databases, "mysql", "mysql+pymysql://USER:PASSWORD@HOST/DATABASE", "database", &mut problems);
        let mut check_buses = |buses: &[&Source]| {
            self.check_urls(buses, "rabbit", "rabbit://USER:PASSWORD@HOST:5672/VHOST", "virtual host", &mut problems);
        };
        check_buses(&buses);
        settings.pools.iter().for_each(|pool| check_buses(&[&pool.transport_url]));
        Error::all(unreadable.chain(Error::refuse_any(problems).err()))
    }

    fn check_urls(&self, sources: &[&Source], scheme: &str, form: &str, thing: &str, problems: &mut Vec<Problem>) {
        let mut seen = BTreeMap::new();
        for (source, url) in sources.iter().filter_map(|source| Some((source, self.reveal(source).ok()?))) {
            // What follows the last account tells two URLs of one database or bus from two different ones.
            let address = url.rsplit('@').next().and_then(|rest| rest.split('?').next()).unwrap_or_default().to_owned();
            if !url.starts_with(scheme) || !url.contains("://") {
                problems.push(
                    Problem::new(format!("{} is not a URL of its kind", source.place)).hint(format!("write {form}")),
                );
            } else if let Some(other) = seen.insert(address, &source.place) {
                let message = format!("{} names the same {thing} as {other}", source.place);
                problems.push(Problem::new(message).hint(format!("give each its own {thing}")));
            }
        }
    }

    /// Every secret that Nova's pods are given by the user.
    pub fn secrets(&self, settings: &Settings) -> Vec<String> {
        let existing = self.secret.iter().flat_map(|(_, data)| data.values().cloned());
        sources(settings).into_iter().filter_map(|source| self.reveal(source).ok()).chain(existing).collect()
    }
}

/// Each once, however many services share it.
fn sources(settings: &Settings) -> BTreeSet<&Source> {
    let mut sources = BTreeSet::from([&settings.keystone.service.password, &settings.keystone.admin.password]);
    for pool in &settings.pools {
        sources.extend(pool.config.sources().chain([&pool.transport_url]));
    }
    if let Some(plane) = &settings.control_plane {
        sources.extend([&plane.api_database, &plane.cell0_database, &plane.transport_url]);
        sources.extend(
            plane.cells.iter().flat_map(|cell| [&cell.database, &cell.transport_url]).chain(&plane.metadata_secret),
        );
        sources.extend(plane.services().flat_map(|service| service.config.sources()));
    }
    sources
}

fn read_ca(path: Option<&Path>, key: &str) -> Result<Option<String>> {
    let Some(path) = path else { return Ok(None) };
    let pem = crate::config::files::read_text(path).map_err(|error| error.context(key))?;
    if !pem.contains("BEGIN CERTIFICATE") || pem.contains("PRIVATE KEY") {
        let message = format!("{key}: {} must hold PEM certificates, and no key", path.display());
        return Err(Error::refused(message));
    }
    Ok(Some(pem))
}
