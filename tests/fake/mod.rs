//! An OpenStack cloud and a Kubernetes API that live in the test process.
//!
//! Each service is a function from [`Cloud`] and a request to a reply. Shapes, status codes and messages follow
//! the lab's real services; `scenarios::access::fidelity` holds the two to the same answers.

mod cinder;
mod designate;
mod glance;
pub mod http;
mod keystone;
pub mod kube;
pub mod managed_nova;
mod manila;
mod neutron;
mod nova;
mod octavia;
mod populate;
mod swift;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use serde_json::Value;

use self::http::{Answer, Reply, Request, Service};
pub use self::nova::{Hypervisor, Machine};

pub const PASSWORD: &str = "lab-password";
pub const REGION: &str = "RegionOne";

/// What differs between clouds. The default is the lab's release and settings, plus Manila.
#[derive(Clone)]
pub struct Options {
    pub services: Vec<Service>,
    pub extensions: BTreeSet<&'static str>,
    /// Nova's highest microversion, as the number after `2.`.
    pub microversion: u32,
    /// Without it, services reject every token that has access rules, as they do with no `service_type` set.
    pub access_rules: bool,
    /// Without it, any role in a project may do what a member may, as under the old default policies.
    pub readers_are_confined: bool,
    /// Whether each subnet with DHCP gets a port of Neutron's own, as with the DHCP agent or OVN.
    pub dhcp_ports: bool,
    /// Refused with 403: `add_image`, `upload_image`, `download_image`, `create_application_credential`, `swift`,
    /// `read_balancers`, `write_balancers`.
    /// With `temp_url`, Swift ignores signatures.
    pub denied: BTreeSet<&'static str>,
    /// The longest page of a list.
    pub page_size: usize,
    pub token_lifetime: Duration,
    pub mtu: u32,
    pub zones: Vec<&'static str>,
    pub volume_types: Vec<&'static str>,
    /// How long a load balancer stays `PENDING_*`.
    pub balancer_delay: Duration,
    /// Octavia's. The first is its default.
    pub providers: Vec<&'static str>,
    /// Nova's `reclaim_instance_interval` is set, so a server that has run is only soft-deleted.
    pub defers_deletion: bool,
    /// Neutron's filters that its plugin silently ignores.
    pub ignored_filters: Vec<&'static str>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            services: Service::ALL.to_vec(),
            extensions: neutron::BASIC_EXTENSIONS.iter().chain(neutron::FURTHER_EXTENSIONS).copied().collect(),
            microversion: 96,
            access_rules: true,
            readers_are_confined: true,
            dhcp_ports: false,
            denied: BTreeSet::new(),
            page_size: 50,
            token_lifetime: Duration::from_secs(3600),
            mtu: 1442,
            zones: vec!["nova"],
            volume_types: vec!["__DEFAULT__"],
            balancer_delay: Duration::ZERO,
            providers: vec!["amphora", "ovn"],
            defers_deletion: false,
            ignored_filters: Vec::new(),
        }
    }
}

impl Options {
    /// The lab's Train.
    pub fn train() -> Self {
        let mut extensions = Self::default().extensions;
        extensions.remove("tag-creation");
        Self {
            services: vec![
                Service::Identity,
                Service::Image,
                Service::Network,
                Service::Compute,
                Service::LoadBalancer,
            ],
            extensions,
            microversion: 79,
            readers_are_confined: false,
            ..Self::default()
        }
    }

    /// Train, without what an operator can leave out.
    pub fn old_and_minimal() -> Self {
        Self {
            services: vec![Service::Identity, Service::Image, Service::Network, Service::Compute],
            extensions: neutron::BASIC_EXTENSIONS.iter().copied().collect(),
            access_rules: false,
            dhcp_ports: true,
            ..Self::train()
        }
    }
}

/// Whom a request's token stands for.
#[derive(Clone)]
struct Caller {
    project: String,
    user: String,
    admin: bool,
}

impl Caller {
    fn may_touch(&self, project: &Value) -> bool {
        self.admin || *project == self.project
    }
}

type Table = BTreeMap<String, Value>;
type Work = Box<dyn FnOnce(&mut Cloud) + Send>;

pub struct Cloud {
    pub options: Options,
    pub hypervisor: Hypervisor,
    /// Where clients reach the cloud. Each service lies below it, under its type.
    base: String,
    keystone: keystone::Keystone,
    neutron: neutron::Neutron,
    nova: nova::Nova,
    glance: glance::Glance,
    cinder: cinder::Cinder,
    swift: swift::Swift,
    manila: manila::Manila,
    designate: designate::Designate,
    pub octavia: octavia::Octavia,
    /// Limits by project and name. One that is absent is unlimited.
    quotas: HashMap<(String, String), i64>,
    /// What the services do after they have answered, by when it is due.
    background: BTreeMap<(Instant, u64), Work>,
    sequence: u64,
}

impl Cloud {
    /// A cloud with the lab's flavors, images and shared networks, and the project `admin`.
    pub fn new(base: &str, options: Options) -> Self {
        let mut cloud = Self {
            options,
            hypervisor: Hypervisor::default(),
            base: base.into(),
            keystone: Default::default(),
            neutron: Default::default(),
            nova: Default::default(),
            glance: Default::default(),
            cinder: Default::default(),
            swift: Default::default(),
            manila: Default::default(),
            designate: Default::default(),
            octavia: Default::default(),
            quotas: HashMap::new(),
            background: BTreeMap::new(),
            sequence: 0,
        };
        cloud.populate();
        cloud
    }

    pub fn handle(&mut self, request: &Request) -> Reply {
        self.catch_up();
        let reply = self.route(request).unwrap_or_else(|refusal| *refusal);
        let id_header = if request.service == Service::ObjectStore { "x-trans-id" } else { "x-openstack-request-id" };
        reply.header(id_header, &format!("req-{}", new_id()))
    }

    fn route(&mut self, request: &Request) -> Answer {
        if !self.options.services.contains(&request.service) {
            return Err(Reply::page(404, "Not Found"));
        }
        if let Some(versions) = self.versions(request) {
            return Ok(versions);
        }
        if let Some(object) = self.signed_download(request) {
            return object;
        }
        let serve = match request.service {
            Service::Identity => return self.keystone(request),
            Service::Network => Self::neutron,
            Service::Compute => Self::nova,
            Service::Image => Self::glance,
            Service::Volume => Self::cinder,
            Service::ObjectStore => Self::swift,
            Service::LoadBalancer => Self::octavia,
            Service::Share => Self::manila,
            Service::Dns => Self::designate,
        };
        let caller = self.authenticate(request)?;
        serve(self, &caller, request)
    }

    /// The documents that need no token.
    fn versions(&self, request: &Request) -> Option<Reply> {
        let root = self.root(request.service);
        let version = |id: &str, path: &str| serde_json::json!({"id": id, "status": "CURRENT", "links": [{"rel": "self", "href": format!("{root}{path}")}]});
        let ranged = |id, path, min: &str, max: &str| {
            http::merged(version(id, path), &serde_json::json!({"min_version": min, "version": max}))
        };
        let nova = || ranged("v2.1", "/v2.1/", "2.1", &format!("2.{}", self.options.microversion));
        let keystone = || http::merged(version("v3.14", "/v3/"), &serde_json::json!({"status": "stable"}));
        let list = |status, entry: Value| Reply::json(status, serde_json::json!({"versions": [entry]}));
        Some(match (request.service, request.parts().as_slice()) {
            (Service::Identity, []) => Reply::wrap(300, "versions", serde_json::json!({"values": [keystone()]})),
            (Service::Identity, ["v3"]) => Reply::wrap(200, "version", keystone()),
            (Service::Compute, []) => list(200, nova()),
            (Service::Compute, ["v2.1"]) => Reply::wrap(200, "version", nova()),
            (Service::Network, []) => list(200, version("v2.0", "/v2.0/")),
            (Service::Image, [] | ["versions"]) => list(300, version("v2.9", "/v2/")),
            (Service::Volume, []) => list(300, ranged("v3.0", "/v3/", "3.0", "3.71")),
            (Service::Volume, ["v3"]) => list(200, ranged("v3.0", "/v3/", "3.0", "3.71")),
            (Service::LoadBalancer, []) => list(200, version("v2.27", "/v2")),
            (Service::Share, [] | ["v2"]) => list(200, ranged("v2.0", "/v2/", "2.0", "2.51")),
            (Service::ObjectStore, ["info"]) => Reply::json(200, swift::info()),
            _ => return None,
        })
    }

    fn root(&self, service: Service) -> String {
        format!("{}/{}", self.base, service.name())
    }

    /// Reads a URL as a guest would, if it is one of this cloud's.
    pub fn fetch(&mut self, url: &str, headers: &[(&str, &str)]) -> Option<Reply> {
        let (service, target) = Service::split(url.strip_prefix(&self.base)?)?;
        Some(self.handle(&Request::new(service, "GET", target).with_headers(headers)))
    }

    /// Does the background work that is due.
    pub fn catch_up(&mut self) {
        while let Some(entry) = self.background.first_entry().filter(|entry| entry.key().0 <= Instant::now()) {
            entry.remove()(self);
        }
    }

    fn later(&mut self, delay: Duration, work: impl FnOnce(&mut Self) + Send + 'static) {
        let order = self.next_number();
        self.background.insert((Instant::now() + delay, order), Box::new(work));
    }

    fn next_number(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    fn limit(&self, project: &str, name: &str) -> i64 {
        self.quotas.get(&(project.into(), name.into())).copied().unwrap_or(-1)
    }

    /// Whether `needed` is over the limit. It is counted only where there is one.
    fn exceeds(&self, project: &str, name: &str, needed: impl FnOnce() -> i64) -> bool {
        let limit = self.limit(project, name);
        limit >= 0 && needed() > limit
    }

    fn set_quotas(&mut self, caller: &Caller, project: &str, key: &str, request: &Request) -> Answer {
        if !caller.admin {
            return Err(Reply::fault(403, "Policy doesn't allow quotas to be updated."));
        }
        for (name, limit) in request.json[key].as_object().into_iter().flatten() {
            self.quotas.extend(limit.as_i64().map(|limit| ((project.into(), name.clone()), limit)));
        }
        Ok(Reply::json(200, request.json.clone()))
    }
}

fn new_id() -> String {
    let hex = new_hex_id();
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

fn new_hex_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// The time in whole seconds, as Neutron, Nova, Glance and Kubernetes write it.
pub fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// The time without a zone, as Cinder, Manila and Nova's `launched_at` write it.
fn now_without_zone() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S.000000").to_string()
}

pub fn sha512(data: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA512, data).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
