//! The services that `upi` uses, and where each one's API starts.

use osauth::services::ServiceType;
use reqwest::Url;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Service {
    Identity,
    Network,
    Compute,
    Image,
    Volume,
    ObjectStore,
    LoadBalancer,
    Dns,
    Share,
}

impl Service {
    pub(super) const ALL: [Service; 9] = [
        Service::Identity,
        Service::Network,
        Service::Compute,
        Service::Image,
        Service::Volume,
        Service::ObjectStore,
        Service::LoadBalancer,
        Service::Dns,
        Service::Share,
    ];

    /// The name that operators know it by.
    pub fn name(self) -> &'static str {
        match self {
            Service::Identity => "Keystone",
            Service::Network => "Neutron",
            Service::Compute => "Nova",
            Service::Image => "Glance",
            Service::Volume => "Cinder",
            Service::ObjectStore => "Swift",
            Service::LoadBalancer => "Octavia",
            Service::Dns => "Designate",
            Service::Share => "Manila",
        }
    }

    /// Its official type in a catalog, then the aliases from best to worst.
    pub(super) fn types(self) -> impl Iterator<Item = &'static str> {
        let aliases: &[&str] = match self {
            Service::Volume => &["volumev3", "block-store", "volume", "volumev2"],
            Service::Share => &["sharev2", "share"],
            _ => &[],
        };
        std::iter::once(self.catalog_type()).chain(aliases.iter().copied())
    }

    /// How `clouds.yaml` spells it, as in `object_store_interface`.
    pub fn key(self) -> String {
        self.catalog_type().replace('-', "_")
    }

    /// The versions that we speak, as a URL spells them. The first is the one that we add.
    fn versions(self) -> &'static [&'static str] {
        match self {
            Service::Identity | Service::Volume => &["v3"],
            Service::Network => &["v2.0"],
            Service::Compute => &["v2.1", "v2"],
            Service::Image | Service::Dns | Service::Share => &["v2"],
            Service::LoadBalancer => &["v2", "v2.0"],
            Service::ObjectStore => &[],
        }
    }

    /// The versioned root under `endpoint`. Each API has had one major version since long before
    /// Train, so this takes no request, and no `self` link can lose a proxy's prefix.
    pub(super) fn root(self, endpoint: &Url, project_id: &str) -> Url {
        let mut segments: Vec<&str> = endpoint.path().split('/').filter(|segment| !segment.is_empty()).collect();
        let takes_project = matches!(self, Service::Volume | Service::Share);
        let tail = if takes_project || self == Service::Compute { 2 } else { 1 };
        if let Some(&wanted) = self.versions().first() {
            match segments.iter_mut().rev().take(tail).find(|segment| is_version(segment)) {
                Some(version) if self.versions().contains(version) => {}
                Some(version) => *version = wanted,
                None if takes_project => segments.extend([wanted, project_id]),
                None => segments.push(wanted),
            }
        }
        let mut root = endpoint.clone();
        root.set_path(&segments.join("/"));
        root
    }

    pub(super) fn microversion_headers(self, minor: u16) -> Vec<(&'static str, String)> {
        match self {
            Service::Compute => vec![
                ("openstack-api-version", format!("compute 2.{minor}")),
                ("x-openstack-nova-api-version", format!("2.{minor}")),
            ],
            Service::Volume => vec![("openstack-api-version", format!("volume 3.{minor}"))],
            Service::Share => vec![("x-openstack-manila-api-version", format!("2.{minor}"))],
            _ => Vec::new(),
        }
    }
}

pub(super) fn is_version(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|number| number.split('.').all(|part| part.parse::<u8>().is_ok()))
}

impl ServiceType for Service {
    fn catalog_type(&self) -> &'static str {
        match self {
            Service::Identity => "identity",
            Service::Network => "network",
            Service::Compute => "compute",
            Service::Image => "image",
            Service::Volume => "block-storage",
            Service::ObjectStore => "object-store",
            Service::LoadBalancer => "load-balancer",
            Service::Dns => "dns",
            Service::Share => "shared-file-system",
        }
    }

    /// The catalog hands the session roots that are already versioned.
    fn version_discovery_supported(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roots_keep_prefixes_and_projects() {
        for (service, path, root) in [
            (Service::Identity, "/identity", "/identity/v3"),
            (Service::Identity, "/v3/", "/v3"),
            (Service::Identity, "/v2.0", "/v3"),
            (Service::Network, "/", "/v2.0"),
            (Service::Network, "/v1/networking/", "/v1/networking/v2.0"),
            (Service::Image, "/image//", "/image/v2"),
            (Service::Compute, "/v2.1/abc", "/v2.1/abc"),
            (Service::Compute, "/compute", "/compute/v2.1"),
            (Service::Volume, "/v2/abc", "/v3/abc"),
            (Service::Volume, "/volume", "/volume/v3/p"),
            (Service::ObjectStore, "/swift/v1/AUTH_p", "/swift/v1/AUTH_p"),
        ] {
            let endpoint = Url::parse(&format!("https://cloud.example{path}")).unwrap();
            assert_eq!(service.root(&endpoint, "p").path(), root);
        }
    }
}
