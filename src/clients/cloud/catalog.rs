//! Chooses each service's endpoint from Keystone's catalog and the user's overrides.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Url;
use serde::Deserialize;

use super::error::{ApiError, Cause};
use super::service::Service;
use super::settings::Settings;
use super::transport::is_downgrade;
use crate::base::error::{Error, Result};

#[derive(Debug, Deserialize)]
pub struct Entry {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Debug, Deserialize)]
struct Endpoint {
    interface: Option<String>,
    region: Option<String>,
    region_id: Option<String>,
    url: Option<String>,
}

impl Endpoint {
    fn region(&self) -> Option<&str> {
        self.region_id.as_deref().or(self.region.as_deref()).filter(|region| !region.is_empty())
    }

    fn url(&self) -> Option<Url> {
        web_url(self.url.as_deref()?)
    }
}

pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

#[derive(Debug)]
pub struct Catalog {
    pub region: Option<String>,
    /// Where our own requests go, or why they may not.
    roots: BTreeMap<Service, Result<Url, ApiError>>,
    /// The same for a guest's.
    public_roots: BTreeMap<Service, Result<Url, ApiError>>,
    pub turned_off: BTreeSet<Service>,
    /// Every URL whose host may be given a token.
    pub trusted: Vec<Url>,
}

impl Catalog {
    pub fn new(entries: &[Entry], settings: &Settings, project_id: &str) -> Result<Catalog> {
        let all = || entries.iter().flat_map(|entry| &entry.endpoints);
        let region = settings
            .region
            .as_deref()
            .or_else(|| endpoints(entries, Service::Compute).find_map(|endpoint| endpoint.region()));
        let regions: BTreeSet<&str> = all().filter_map(Endpoint::region).collect();
        if let Some(region) = region.filter(|region| !regions.is_empty() && !regions.contains(region)) {
            let choices = Vec::from_iter(regions).join(", ");
            return Err(Error::refused(format!("the cloud `{}` has no region `{region}`", settings.name))
                .hint(format!("set region_name or OS_REGION_NAME to one of: {choices}")));
        }

        let mut catalog = Catalog {
            region: region.map(str::to_owned),
            roots: BTreeMap::new(),
            public_roots: BTreeMap::new(),
            turned_off: BTreeSet::new(),
            trusted: all().filter_map(Endpoint::url).collect(),
        };
        for service in Service::ALL {
            let own = settings.services.get(&service);
            if own.is_some_and(|own| own.turned_off) {
                catalog.turned_off.insert(service);
                continue;
            }
            let region = own.and_then(|own| own.region.as_deref()).or(region);
            let interface = own.and_then(|own| own.interface).unwrap_or(settings.interface);
            let overridden = own.and_then(|own| own.endpoint.as_deref()).and_then(|endpoint| {
                web_url(&endpoint.replace("%(project_id)s", project_id).replace("%(tenant_id)s", project_id))
            });
            let public = pick(entries, service, "public", region);
            // Nearly every clouds.yaml says `interface: public`, so for the whole cloud that is no choice.
            let chosen =
                overridden.is_some() || interface != "public" || own.is_some_and(|own| own.interface.is_some());
            let ours = match service {
                Service::Identity => overridden.or_else(|| Some(settings.auth_url.clone())),
                _ => overridden.or_else(|| pick(entries, service, interface, region)),
            };
            // Taking such a service for absent would leave its resources behind at teardown.
            if ours.is_none() && public.is_some() {
                let key = service.key();
                return Err(Error::refused(format!("the catalog has no {interface} endpoint for {}", service.name()))
                    .hint(format!("set `interface: public`, or `{key}_interface: public`, in clouds.yaml")));
            }
            // It is refused only when it is needed, so that a service that nobody uses stops nothing.
            let root = |url: &Url, chosen: bool| {
                if !chosen && is_downgrade(&settings.auth_url, url) {
                    let why = "where tokens and data would travel in clear";
                    return Err(ApiError::new(service.name(), Cause::Cleartext(service), why).at(url));
                }
                Ok(service.root(url, project_id))
            };
            if let Some(url) = public.as_ref().or(ours.as_ref()) {
                let is_ours = chosen && ours.as_ref().is_some_and(|ours| ours.origin() == url.origin());
                let is_named = own.is_some_and(|own| own.interface == Some("public"));
                catalog.public_roots.insert(service, root(url, is_ours || is_named));
            }
            if let Some(url) = ours {
                catalog.roots.insert(service, root(&url, chosen));
                catalog.trusted.push(url);
            }
        }
        Ok(catalog)
    }

    pub fn has(&self, service: Service) -> bool {
        self.roots.contains_key(&service)
    }

    pub fn root(&self, service: Service) -> Result<Url, ApiError> {
        self.roots.get(&service).cloned().unwrap_or_else(|| Err(self.absent(service)))
    }

    pub fn public_root(&self, service: Service) -> Result<Url, ApiError> {
        self.public_roots.get(&service).cloned().unwrap_or_else(|| Err(self.absent(service)))
    }

    pub fn absent(&self, service: Service) -> ApiError {
        let why = if self.turned_off.contains(&service) {
            format!("the cloud's settings have `has_{}: false`", service.key())
        } else {
            "the cloud's catalog does not list it in this region".to_owned()
        };
        ApiError::new(service.name(), Cause::NotSent, why)
    }
}

fn endpoints(entries: &[Entry], service: Service) -> impl Iterator<Item = &Endpoint> {
    service
        .types()
        .flat_map(|kind| entries.iter().filter(move |entry| entry.kind.as_deref() == Some(kind)))
        .flat_map(|entry| &entry.endpoints)
}

/// An endpoint without a region serves every region that has none of its own.
fn pick(entries: &[Entry], service: Service, interface: &str, region: Option<&str>) -> Option<Url> {
    [region, None].into_iter().find_map(|wanted| {
        endpoints(entries, service)
            .filter(|endpoint| endpoint.interface.as_deref() == Some(interface))
            .filter(|endpoint| region.is_none() || endpoint.region() == wanted)
            .find_map(Endpoint::url)
    })
}
