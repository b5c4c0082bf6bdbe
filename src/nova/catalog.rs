//! The control plane's entry in Keystone. Only what carries this cluster's mark is changed or removed.

use serde::Deserialize;
use serde_json::json;

use super::api::Api;
use super::settings::{ControlPlane, Settings};
use super::{Nova, change};
use crate::base::error::{Error, Result};
use crate::base::events::{Task, Verb};
use crate::clients::cloud::{Request, Service};

#[derive(Clone, Deserialize)]
struct Entry {
    id: String,
    description: Option<String>,
}

#[derive(Clone, Deserialize)]
struct Endpoint {
    id: String,
    service_id: String,
    region_id: Option<String>,
    interface: String,
    url: String,
    description: Option<String>,
}

/// Keystone's services of type `compute`, and their endpoints.
pub struct Catalog {
    services: Vec<Entry>,
    endpoints: Vec<Endpoint>,
    mark: String,
    region: String,
}

/// What stands between the catalog and the inventory.
pub struct Edits {
    add: Vec<(&'static str, String)>,
    remove: Vec<Endpoint>,
    adds_service: bool,
    /// By ID.
    remove_services: Vec<String>,
}

impl Catalog {
    pub async fn read(api: &Api, settings: &Settings) -> Result<Catalog> {
        let services = Request::get(Service::Identity, &["services"]).query("type", "compute");
        let services: Vec<Entry> = api.cloud.list(services, "services").await?;
        let mut endpoints: Vec<Endpoint> =
            api.cloud.list(Request::get(Service::Identity, &["endpoints"]), "endpoints").await?;
        endpoints.retain(|endpoint| services.iter().any(|service| service.id == endpoint.service_id));
        let mark = format!("Made by upi for {}", settings.infra_id);
        Ok(Catalog { services, endpoints, mark, region: settings.region.clone() })
    }

    fn in_region(&self, interface: &str) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().filter(move |it| it.interface == interface && it.region_id.as_ref() == Some(&self.region))
    }

    fn is_ours(&self, description: &Option<String>) -> bool {
        description.as_ref() == Some(&self.mark)
    }

    pub fn lists(&self, plane: &ControlPlane) -> bool {
        self.endpoints.iter().any(|endpoint| self.is_ours(&endpoint.description) || endpoint.url == plane.public_url)
    }

    /// Without a control plane, everything of ours goes.
    pub fn edits(&self, plane: Option<&ControlPlane>) -> Result<Edits> {
        let wanted =
            plane.into_iter().flat_map(|plane| [("public", &plane.public_url), ("internal", &plane.internal_url)]);
        let (mut add, mut keep) = (Vec::new(), Vec::new());
        for (interface, url) in wanted {
            if let Some(other) = self.in_region(interface).find(|it| it.url != *url && !self.is_ours(&it.description)) {
                let message = format!("region {} already has another Nova, at {}", self.region, other.url);
                return Err(Error::refused(message).hint("set nova.region to a region of its own"));
            }
            match self.in_region(interface).find(|endpoint| endpoint.url == *url) {
                Some(endpoint) => keep.push(&endpoint.id),
                None => add.push((interface, url.clone())),
            }
        }
        let unwanted = self.endpoints.iter().filter(|it| self.is_ours(&it.description) && !keep.contains(&&it.id));
        // Deleting a service deletes its endpoints, which may by now be another region's.
        let is_unshared =
            |id: &String| self.endpoints.iter().all(|it| it.service_id != *id || self.is_ours(&it.description));
        let services = self.services.iter().filter(|service| plane.is_none() && self.is_ours(&service.description));
        let remove_services = services.map(|service| service.id.clone()).filter(is_unshared).collect();
        let adds_service = !add.is_empty() && self.services.is_empty();
        Ok(Edits { add, remove: unwanted.cloned().collect(), adds_service, remove_services })
    }

    async fn service_id(&self, api: &Api) -> Result<String> {
        if let Some(service) = self.services.first() {
            return Ok(service.id.clone());
        }
        let body = json!({"service": {"type": "compute", "name": "nova", "description": self.mark}});
        let look = || async {
            let request = Request::get(Service::Identity, &["services"]).query("type", "compute");
            Ok(api.cloud.list::<Entry>(request, "services").await?.into_iter().next())
        };
        Ok(api.cloud.create(Request::post(Service::Identity, &["services"]).json(body), "service", look).await?.id)
    }

    async fn add(&self, api: &Api, service: &str, interface: &str, url: &str) -> Result<()> {
        // With `region` and not `region_id`, Keystone makes a region that it lacks.
        let body = json!({"endpoint": {
            "service_id": service, "region": self.region, "interface": interface, "url": url, "description": self.mark,
        }});
        let look = || async {
            let request = Request::get(Service::Identity, &["endpoints"]).query("service_id", service);
            let all = api.cloud.list::<Endpoint>(request.query("region_id", &self.region), "endpoints").await?;
            Ok(all.into_iter().find(|endpoint| endpoint.interface == interface && endpoint.url == url))
        };
        api.cloud.create(Request::post(Service::Identity, &["endpoints"]).json(body), "endpoint", look).await?;
        Ok(())
    }
}

impl Edits {
    pub fn changes(&self) -> Vec<Task> {
        let added = self.add.iter().map(|(interface, url)| change(Verb::Create, "endpoint", interface, url));
        let removed = self.remove.iter().map(|old| change(Verb::Delete, "endpoint", &old.interface, &old.url));
        let service = self
            .adds_service
            .then_some(Verb::Create)
            .into_iter()
            .chain(self.remove_services.iter().map(|_| Verb::Delete));
        added.chain(removed).chain(service.map(|verb| change(verb, "keystone-service", "nova", ""))).collect()
    }
}

impl Nova {
    pub(super) async fn register(&self, api: &Api, plane: Option<&ControlPlane>) -> Result<()> {
        let catalog = Catalog::read(api, &self.settings).await?;
        let Edits { add, remove, remove_services, .. } = catalog.edits(plane)?;
        if !add.is_empty() {
            let service = catalog.service_id(api).await?;
            for (interface, url) in add {
                self.begin(Verb::Create, "endpoint", interface)
                    .end(catalog.add(api, &service, interface, &url).await)?;
            }
        }
        for old in &remove {
            let deleting = api.cloud.delete(Request::delete(Service::Identity, &["endpoints", &old.id]));
            self.begin(Verb::Delete, "endpoint", &old.interface).end(deleting.await.map_err(Error::from))?;
        }
        for id in &remove_services {
            api.cloud.delete(Request::delete(Service::Identity, &["services", id])).await?;
        }
        Ok(())
    }
}
