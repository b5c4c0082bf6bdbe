//! Stands in for a cluster's machines, as the lab's `guests/machines.py` does, and writes the same `machines.jsonl`.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;

use super::controllers::{Ingress, run_cloud_controller};
use super::ignition::Judge;
use super::kubelet::{Kubelet, PATIENCE};
use super::strays::Strays;
use super::{Kube, progress};
use crate::fake::{Cloud, Machine, now};

#[derive(Clone)]
pub struct Settings {
    /// Also file the requests that must stay pending.
    pub strays: bool,
    /// How many masters the bootstrap waits for.
    pub masters: usize,
    pub boot_delay: Duration,
    /// How long a kubelet waits on its first request before it files another.
    pub patience: Duration,
    /// Between a Node and its serving request. The lab's is 3 s.
    pub serving_delay: Duration,
    /// Between bootstrap-complete and etcd's release of the bootstrap member. The lab's is 5 s.
    pub etcd_handover: Duration,
    /// Whether the cloud controller lifts a new Node's taint. It cannot with broken credentials.
    pub nodes_initialized: bool,
    /// Whether it deletes the Node of a vanished server at once. A real one takes a minute or so.
    pub nodes_deleted: bool,
    /// Whether the machine-config daemon's first start, which lifts any cordon, comes just after the node has joined.
    pub first_uncordon: bool,
    /// How many routers ingress waits for. A real one waits for two; by default one worker is let off with one.
    pub routers: Option<usize>,
    /// Whether a kubelet's certificates expire while its server is off.
    pub expiring: bool,
    /// What follows a server's name in its Node's, as when the host name comes from DNS.
    pub node_domain: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            strays: false,
            masters: 3,
            boot_delay: Duration::ZERO,
            patience: PATIENCE,
            serving_delay: Duration::from_millis(50),
            etcd_handover: Duration::from_millis(100),
            nodes_initialized: true,
            nodes_deleted: true,
            first_uncordon: true,
            routers: None,
            expiring: false,
            node_domain: None,
        }
    }
}

pub struct Journal(File);

impl Journal {
    pub fn note(&self, machine: &str, event: &str, detail: &str) {
        let line = json!({"time": now(), "machine": machine, "event": event, "detail": detail});
        (&self.0).write_all(format!("{line}\n").as_bytes()).unwrap();
    }
}

struct Guest {
    server: Machine,
    boots_at: Option<Instant>,
    role: Option<&'static str>,
    kubelet: Option<Kubelet>,
}

pub struct Cluster {
    infra_id: String,
    release: &'static str,
    ingress: Ingress,
    settings: Settings,
    judge: Judge,
    journal: Journal,
    guests: Vec<Guest>,
    duplicates: Vec<String>,
    strays: Option<Strays>,
    bootstrapped: Option<Instant>,
    handed_over: bool,
    installed: bool,
}

impl Cluster {
    pub fn new(dir: &Path, infra_id: &str, settings: Settings) -> Self {
        let journal = Journal(File::options().create(true).append(true).open(dir.join("machines.jsonl")).unwrap());
        journal.note("cluster", "started", infra_id);
        Self {
            infra_id: infra_id.into(),
            release: progress::release_of(dir),
            ingress: Ingress::default(),
            strays: settings.strays.then(Strays::default),
            settings,
            judge: Judge::new(dir, infra_id),
            journal,
            guests: Vec::new(),
            duplicates: Vec::new(),
            bootstrapped: None,
            handed_over: false,
            installed: false,
        }
    }

    /// Whether a machine serves the API. A quorum is not asked for.
    pub fn has_api(&self) -> bool {
        let master_runs = self.guests.iter().any(|guest| guest.role == Some("master") && guest.server.active);
        (self.bootstrapped.is_some() && master_runs) || self.bootstrap_runs()
    }

    fn bootstrap_runs(&self) -> bool {
        self.guests.iter().any(|guest| guest.role == Some("bootstrap") && guest.server.active)
    }

    pub fn round(&mut self, cloud: &mut Cloud, kube: &mut Kube) {
        let servers = self.own(cloud.machines(""));
        self.follow(&servers, kube);
        self.boot(cloud);
        if self.bootstrapped.is_none() && self.has_api() {
            progress::publish_infrastructure(kube, &self.infra_id);
        }
        if self.judge.has_platform {
            run_cloud_controller(&servers, &self.settings, kube, &self.journal);
        }
        kube.run_workloads();
        let bootstrap_runs = self.bootstrap_runs();
        let routers = self.settings.routers.unwrap_or(self.plain_workers().min(2));
        let Self { settings, journal, .. } = self;
        let running = self.guests.iter_mut().filter(|guest| guest.server.active);
        let mut kubelets: Vec<&mut Kubelet> = running.filter_map(|guest| guest.kubelet.as_mut()).collect();
        let Some(bootstrapped) = self.bootstrapped else {
            kubelets.retain(|kubelet| kubelet.role == "master");
            if bootstrap_runs && kubelets.len() >= settings.masters {
                for master in &mut kubelets {
                    master.enroll_directly();
                    master.step(settings, kube, journal);
                }
                if kubelets.iter().all(|master| master.ready) {
                    progress::publish_bootstrap_complete(kube, self.release);
                    progress::publish_worker_ignition(kube, self.judge.worker_config());
                    Ingress::deploy(kube);
                    self.bootstrapped = Some(Instant::now());
                    journal.note("cluster", "bootstrap-complete", "");
                }
            }
            return;
        };
        if !self.handed_over && bootstrapped.elapsed() >= settings.etcd_handover {
            progress::publish_etcd(kube, self.release, true);
            self.handed_over = true;
        }
        if let Some(strays) = &mut self.strays {
            strays.step(&self.infra_id, &kubelets, kube, journal);
        }
        kubelets.iter_mut().for_each(|kubelet| kubelet.step(settings, kube, journal));
        if self.installed {
            self.ingress.report(routers, kube);
        } else if Ingress::running(kube) >= routers && (routers > 0 || self.handed_over) {
            progress::publish_operators(kube, self.release, true);
            self.installed = true;
            journal.note("cluster", "install-complete", "");
        }
    }

    /// Those of the pool `worker`. Without any, the routers run on masters or elsewhere.
    fn plain_workers(&self) -> usize {
        let prefix = format!("{}-worker-", self.infra_id);
        let names = self.guests.iter().filter(|guest| guest.kubelet.is_some()).map(|guest| &guest.server.name);
        names.filter(|name| name.strip_prefix(&prefix).is_some_and(|index| index.parse::<usize>().is_ok())).count()
    }

    /// This cluster's servers. A guest keeps the name that it booted with, whatever Nova calls it now.
    fn own(&self, servers: Vec<Machine>) -> Vec<Machine> {
        let own = |server: Machine| match self.guests.iter().find(|guest| guest.server.id == server.id) {
            Some(guest) => Some(Machine { name: guest.server.name.clone(), ..server }),
            None => server.name.starts_with(&self.infra_id).then_some(server),
        };
        servers.into_iter().filter_map(own).collect()
    }

    fn follow(&mut self, servers: &[Machine], kube: &mut Kube) {
        let journal = &self.journal;
        self.guests.retain_mut(|guest| {
            let known = &guest.server;
            let now = servers.iter().find(|server| server.id == known.id);
            let same = now.filter(|server| server.user_data == known.user_data);
            if let Some(kubelet) = &mut guest.kubelet {
                match same.filter(|server| server.active) {
                    Some(server) => kubelet.server = server.clone(),
                    None => kubelet.power_off(&self.settings, kube, journal),
                }
            }
            if same.is_none() {
                if guest.role == Some("bootstrap") && self.bootstrapped.is_some() && !self.handed_over {
                    journal.note("cluster", "bootstrap-removed-early", "it was still a member of etcd");
                }
                journal.note(&known.name, if now.is_some() { "server-rebuilt" } else { "server-deleted" }, &known.id);
            }
            same.inspect(|server| guest.server.clone_from(server)).is_some()
        });
        for server in servers.iter().filter(|server| server.active).cloned() {
            match self.guests.iter().find(|guest| guest.server.name == server.name) {
                Some(guest) if guest.server.id == server.id || self.duplicates.contains(&server.id) => {}
                Some(_) => {
                    journal.note(&format!("{}/{}", server.name, server.id), "duplicate-name", "");
                    self.duplicates.push(server.id);
                }
                None => {
                    journal.note(&server.name, "server-active", &server.id);
                    let boots_at = Some(Instant::now() + self.settings.boot_delay);
                    self.guests.push(Guest { server, boots_at, role: None, kubelet: None });
                }
            }
        }
    }

    fn boot(&mut self, cloud: &mut Cloud) {
        for guest in &mut self.guests {
            if !guest.server.active || guest.boots_at.take_if(|time| *time <= Instant::now()).is_none() {
                continue;
            }
            let Machine { name, user_data, image_name, .. } = &guest.server;
            if image_name.contains("broken") {
                self.journal.note(name, "boot-hung", "the server's image is broken");
                continue;
            }
            if name.ends_with("-bootstrap") && self.bootstrapped.is_some() {
                self.journal.note(name, "bootstrap-returned", "a new bootstrap machine can take the API VIP");
            }
            match self.judge.boot(cloud, name, user_data) {
                Err(reason) => self.journal.note(name, "boot-failed", &reason),
                Ok(role) => {
                    self.journal.note(name, "booted", role);
                    guest.role = Some(role);
                    let node =
                        self.settings.node_domain.as_ref().map_or(name.clone(), |domain| format!("{name}.{domain}"));
                    let kubelet = Kubelet::new(guest.server.clone(), node, role, self.judge.has_platform);
                    guest.kubelet = (role != "bootstrap").then_some(kubelet);
                }
            }
        }
    }
}
