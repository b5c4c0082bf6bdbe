//! One test's world: a project, an installer's folder, and the ways to disturb and inspect them.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::api::Api;
use super::backend::Backend;
use super::front::{Front, Logged};
use super::kubernetes::Kubernetes;
use super::listener::Port;
use super::pki::PKI;
use super::{RUNTIME, assets, eventually, lab};
use crate::fake::http::{Json, Service, merged};
use crate::fake::{Cloud, Options, PASSWORD, REGION};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Fake,
    Lab,
}

#[derive(Clone)]
pub struct Setup {
    /// One of the names in `tests/golden/`.
    pub kind: &'static str,
    pub workers: usize,
    /// The fake's; the lab is as it is.
    pub cloud: Options,
    /// Plain HTTP saves a sweep the handshakes.
    pub tls: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self { kind: "4.14", workers: 3, cloud: Options::default(), tls: true }
    }
}

/// A cloud as one test reaches it. Neighbouring clusters share it.
pub(super) struct Site {
    pub front: Arc<Front>,
    url: String,
    admin: OnceLock<Api>,
    hypervisor_lock: OnceLock<File>,
    _port: Port,
}

pub struct Env {
    pub tier: Tier,
    /// The installer's folder, where `upi` runs.
    pub dir: PathBuf,
    /// `upi`'s home folder, with `clouds.yaml` and `ca.pem`. It holds `dir`.
    pub home: TempDir,
    pub infra_id: String,
    /// The name of the project, of its user and of its entry in `clouds.yaml`.
    pub project: String,
    pub(super) site: Arc<Site>,
    pub(super) kubernetes: Kubernetes,
    api: Api,
}

impl Env {
    /// The 4.14 inventory with three workers.
    pub fn new(tier: Tier) -> Self {
        Self::with(tier, Setup::default())
    }

    pub fn of(tier: Tier, kind: &'static str, workers: usize) -> Self {
        Self::with(tier, Setup { kind, workers, ..Setup::default() })
    }

    pub fn with(tier: Tier, setup: Setup) -> Self {
        let (port, socket) = Port::open();
        let url = format!("{}://{}", if setup.tls { "https" } else { "http" }, port.address);
        let backend = match tier {
            Tier::Fake => Backend::Fake(Arc::new(Mutex::new(Cloud::new(&url, setup.cloud.clone())))),
            Tier::Lab => Backend::Lab(url.clone()),
        };
        let front = Arc::new(Front { backend, books: Mutex::default() });
        port.serve(socket, setup.tls.then(|| PKI.cloud.acceptor()), front.router());
        let site = Site { front, url, admin: OnceLock::new(), hypervisor_lock: OnceLock::new(), _port: port };
        Self::at(tier, Arc::new(site), None, &setup)
    }

    /// Another cluster in the same project.
    pub fn neighbour(&self, setup: Setup) -> Self {
        Self::at(self.tier, self.site.clone(), Some(&self.project), &setup)
    }

    /// A cluster in another project of the same cloud.
    pub fn stranger(&self, setup: Setup) -> Self {
        Self::at(self.tier, self.site.clone(), None, &setup)
    }

    fn at(tier: Tier, site: Arc<Site>, shared: Option<&str>, setup: &Setup) -> Self {
        let home = tempfile::Builder::new().prefix("upi-test-").tempdir().unwrap();
        let (dir, backend, kubernetes) = (home.path().join("cluster"), &site.front.backend, Kubernetes::new(tier));
        let mut project = shared.map_or_else(|| format!("p{:08x}", fastrand::u32(..)), String::from);
        let mut first_authority = PKI.unrelated.pem.clone();
        let infra_id = match backend {
            Backend::Fake(cloud) => {
                if shared.is_none() {
                    cloud.lock().unwrap().add_project(&project);
                }
                assets::write_installer_files(&dir, &project, &kubernetes.url())
            }
            Backend::Lab(_) => {
                let workers = setup.workers.to_string();
                let mut arguments = vec!["cluster", dir.to_str().unwrap(), "--kind", setup.kind, "--workers", &workers];
                arguments.extend(shared.into_iter().flat_map(|project| ["--project", project]));
                let exports = lab::run(&arguments);
                let value =
                    |name| exports.split_whitespace().find_map(|word| word.strip_prefix(name)).unwrap().to_string();
                project = value("OS_CLOUD=");
                first_authority = fs::read_to_string(lab::state().join("tls/ca.pem")).unwrap();
                kubernetes.redirect(&dir.join("auth/kubeconfig"));
                value("INFRA_ID=")
            }
        };
        let env = Self { tier, dir, home, infra_id, api: Api::new(backend, &project), project, site, kubernetes };
        fs::write(env.home.path().join("ca.pem"), first_authority + &PKI.cloud.pem).unwrap();
        env.set_cloud(json!({}));
        if tier == Tier::Fake {
            env.write_inventory(&assets::variables(&env.api, setup.kind, setup.workers));
            if setup.kind.starts_with("4.21") {
                env.write("netid.json", r#"{"os_net_id": "openshift-0a1b2c3d"}"#);
            }
        }
        env
    }

    /// `worker-0` becomes `<infra ID>-worker-0`.
    pub fn name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.infra_id)
    }

    /// Reads a file of the installer's folder.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Removes `.upi/`, as if the next run were on another machine.
    pub fn forget(&self) {
        if self.dir.join(".upi").exists() {
            fs::remove_dir_all(self.dir.join(".upi")).unwrap();
        }
    }

    /// The inventory's variables.
    pub fn variables(&self) -> Value {
        serde_saphyr::from_str::<Value>(&self.read("inventory.yaml")).unwrap()["all"]["hosts"]["localhost"].take()
    }

    /// Sets variables of the inventory. Null removes one.
    pub fn set(&self, changes: Value) {
        self.write_inventory(&merged(self.variables(), &changes));
    }

    fn write_inventory(&self, variables: &Value) {
        let set = variables.as_object().unwrap().iter().filter(|(_, value)| !value.is_null());
        let lines: String = set.map(|(key, value)| format!("      {key}: {value}\n")).collect();
        self.write("inventory.yaml", format!("all:\n  hosts:\n    localhost:\n{lines}"));
    }

    /// A service's root at this test's proxy.
    pub fn url(&self, service: Service) -> String {
        format!("{}/{}", self.site.url, service.name())
    }

    pub fn clouds_yaml(&self) -> PathBuf {
        self.home.path().join("clouds.yaml")
    }

    /// The `auth` of the project's user in `clouds.yaml`.
    pub fn auth(&self) -> Value {
        json!({
            "auth_url": self.url(Service::Identity) + "/v3", "username": self.project, "password": PASSWORD,
            "project_name": self.project, "user_domain_name": "Default", "project_domain_name": "Default",
        })
    }

    /// Writes `clouds.yaml`, with these keys of the cloud's entry in place of the usual ones.
    pub fn set_cloud(&self, changes: Value) {
        let usual = json!({
            "auth": self.auth(), "cacert": self.home.path().join("ca.pem"), "region_name": REGION,
            "interface": "public", "identity_api_version": 3,
        });
        let entry = merged(usual, &changes);
        let set = entry.as_object().unwrap().iter().filter(|(_, value)| !value.is_null());
        let lines: String = set.map(|(key, value)| format!("    {key}: {value}\n")).collect();
        fs::write(self.clouds_yaml(), format!("clouds:\n  {}:\n{lines}", self.project)).unwrap();
    }

    /// Raw calls as the project's user.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Raw calls as the cloud's administrator.
    pub fn admin(&self) -> &Api {
        self.site.admin.get_or_init(|| Api::new(&self.site.front.backend, "admin"))
    }

    /// The fake's own state. Drop the guard before the next request.
    pub fn fake(&self) -> MutexGuard<'_, Cloud> {
        let Backend::Fake(cloud) = &self.site.front.backend else { panic!("only the fake tier can do this") };
        cloud.lock().unwrap()
    }

    /// Sets limits by their names in that service: `quota(Compute, json!({"cores": 40}))`.
    pub fn quota(&self, service: Service, limits: Value) {
        let project = &self.api.project_id;
        match service {
            Service::Network => self.admin().put(service, &format!("/v2.0/quotas/{project}"), json!({"quota": limits})),
            Service::LoadBalancer => {
                self.admin().put(service, &format!("/v2/lbaas/quotas/{project}"), json!({"quota": limits}))
            }
            _ => self.admin().put(service, &format!("/os-quota-sets/{project}"), json!({"quota_set": limits})),
        };
    }

    /// Replaces the faults; `json!({})` clears them. `faults.rs` lists the settings.
    pub fn faults(&self, settings: Value) {
        self.site.front.books.lock().unwrap().faults = serde_json::from_value(settings).unwrap();
    }

    /// Applies one action of `faults.rs` to the nth write from now, counted from 1.
    pub fn at_write(&self, nth: usize, action: &str) {
        self.faults(json!({"rules": [{"write": true, "skip": nth - 1, "times": 1, "action": action}]}));
    }

    /// Lets the services act on the requests that `land-late` holds.
    pub fn land_late_requests(&self) {
        let held = std::mem::take(&mut self.site.front.books.lock().unwrap().held);
        held.iter().for_each(|request| drop(RUNTIME.block_on(self.site.front.backend.send(request))));
    }

    /// Waits until the services have finished with every request, as they do after their client was killed.
    pub fn settle(&self) {
        eventually("open requests to end", || self.site.front.books.lock().unwrap().in_flight == 0);
    }

    /// Every request that has reached this test's proxy.
    pub fn requests(&self) -> Vec<Logged> {
        self.site.front.books.lock().unwrap().log.clone()
    }

    /// As `lab hypervisor`: `{"boot_seconds": 2, "fail": {"worker-1": 1}}`. Failures hit only this cluster.
    pub fn hypervisor(&self, mut settings: Value) {
        if let Some(failures) = settings.get_mut("fail").and_then(Value::as_object_mut) {
            *failures = failures.iter().map(|(suffix, times)| (self.name(suffix), times.clone())).collect();
        }
        match self.tier {
            Tier::Fake => self.fake().hypervisor = serde_json::from_value(settings).unwrap(),
            Tier::Lab => {
                self.site.hypervisor_lock.get_or_init(|| lab::lock("hypervisor"));
                fs::write(lab::state().join("hypervisor.json"), settings.to_string()).unwrap();
            }
        }
    }

    /// One of Nova's actions without arguments, such as `os-stop`.
    pub fn power(&self, server: &str, action: &str) {
        let path = format!("/servers/{}/action", self.api.server(server)["id"].text());
        self.api.call(Service::Compute, "POST", &path, json!({action: null}));
    }

    /// The Ignition config that the server `<infra ID>-<suffix>` was given.
    #[track_caller]
    pub fn user_data(&self, suffix: &str) -> Value {
        let path = format!("/servers/{}", self.api.server(&self.name(suffix))["id"].text());
        let server = self.admin().get(Service::Compute, &path);
        serde_json::from_slice(&BASE64_STANDARD.decode(server["server"]["OS-EXT-SRV-ATTR:user_data"].text()).unwrap())
            .unwrap()
    }
}

impl Drop for Env {
    /// Servers are what slows the lab down, so none is left there.
    fn drop(&mut self) {
        self.kubernetes.stop_guests();
        if self.tier == Tier::Lab {
            let path = format!("/servers?name={}", self.infra_id);
            for server in self.api.attempt(Service::Compute, "GET", &path, Value::Null).value()["servers"].items() {
                self.api.attempt(Service::Compute, "DELETE", &format!("/servers/{}", server["id"].text()), Value::Null);
            }
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if self.hypervisor_lock.get().is_some() {
            fs::write(lab::state().join("hypervisor.json"), "{}").ok();
        }
    }
}
