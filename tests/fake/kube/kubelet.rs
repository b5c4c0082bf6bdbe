//! What a kubelet tells the Kubernetes API, from its first request to its Node.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::certificates::Csr;
use super::controllers::UNINITIALIZED;
use super::guests::{Journal, Settings};
use super::{CSRS, Kube, NODES, condition};
use crate::fake::{Machine, now};

/// How long a request may go unanswered. A real kubelet waits 15 minutes.
pub const PATIENCE: Duration = Duration::from_secs(30);
const HEARTBEAT: Duration = Duration::from_millis(200);

/// One certificate.
#[derive(Default)]
struct Enrollment {
    issued: bool,
    /// The latest request, and when it is given up.
    filed: Option<(String, Instant)>,
}

impl Enrollment {
    /// Files the request, again with a new key if it goes unanswered, and collects the certificate.
    fn advance(&mut self, kind: &str, request: &Csr, patience: Duration, kube: &mut Kube, journal: &Journal) {
        let filed =
            self.filed.as_ref().and_then(|(name, when)| Some((name, when, kube.get(&format!("{CSRS}/{name}"))?)));
        match filed {
            Some((name, _, csr)) if csr["status"]["certificate"].is_string() => {
                self.issued = true;
                journal.note(&request.node, &format!("{kind}-csr-issued"), name);
            }
            Some((_, when, _)) if Instant::now() < *when => {}
            _ => {
                let name = request.file(kube, None);
                journal.note(&request.node, &format!("{kind}-csr-filed"), &name);
                self.filed = Some((name, Instant::now() + if self.filed.is_none() { patience } else { PATIENCE }));
            }
        }
    }
}

pub struct Kubelet {
    pub server: Machine,
    /// Its Node's.
    name: String,
    has_cloud_controller: bool,
    pub role: &'static str,
    pub registered: Option<Instant>,
    pub ready: bool,
    client: Enrollment,
    serving: Enrollment,
    /// Its requests that OpenShift's own approvers get round to.
    left_to_others: Vec<String>,
    settled: bool,
    renewed: Instant,
}

impl Kubelet {
    pub fn new(server: Machine, name: String, role: &'static str, has_cloud_controller: bool) -> Self {
        Self {
            server,
            name,
            has_cloud_controller,
            role,
            registered: None,
            ready: false,
            client: Enrollment::default(),
            serving: Enrollment::default(),
            left_to_others: Vec::new(),
            settled: false,
            renewed: Instant::now(),
        }
    }

    pub fn serving_request(&self) -> Csr {
        Csr::serving(&self.name, &[self.server.fixed_ips.as_slice(), &self.server.floating_ips].concat())
    }

    /// The bootstrap machine approves the requests of the first masters itself.
    pub fn enroll_directly(&mut self) {
        (self.client.issued, self.serving.issued) = (true, true);
    }

    fn path(&self) -> String {
        format!("{NODES}/{}", self.name)
    }

    /// Moves one step towards Ready, then keeps the Node so.
    pub fn step(&mut self, settings: &Settings, kube: &mut Kube, journal: &Journal) {
        let name = self.name.clone();
        if !self.client.issued {
            return self.client.advance("client", &Csr::client(&name), settings.patience, kube, journal);
        }
        let Some(registered) = self.registered else { return self.register(kube, journal) };
        let Some(node) = kube.get(&self.path()) else {
            if std::mem::take(&mut self.ready) {
                journal.note(&name, "node-deleted", "a kubelet registers again only after a restart");
            }
            return;
        };
        if condition(node, "Ready") != "True" {
            self.report(kube, "True");
        }
        if self.renewed.elapsed() > HEARTBEAT {
            kube.renew_lease(&name);
            self.renewed = Instant::now();
        }
        if !std::mem::replace(&mut self.ready, true) {
            journal.note(&name, "node-ready", self.role);
        }
        if self.serving.issued {
            self.settle(settings, kube, journal);
        } else if registered.elapsed() >= settings.serving_delay {
            self.serving.advance("serving", &self.serving_request(), settings.patience, kube, journal);
        }
    }

    /// What OpenShift does for a node that has joined.
    fn settle(&mut self, settings: &Settings, kube: &mut Kube, journal: &Journal) {
        let approved = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}});
        for name in self.left_to_others.drain(..) {
            kube.patch(&format!("{CSRS}/{name}/approval"), &approved).ok();
        }
        if std::mem::replace(&mut self.settled, true) {
            return;
        }
        if settings.first_uncordon {
            kube.patch(&self.path(), &json!({"spec": {"unschedulable": null}})).ok();
            journal.note(&self.name, "uncordoned", "by the machine-config daemon's first start");
        }
        if settings.strays && self.role == "worker" {
            self.left_to_others.push(self.serving_request().file(kube, None));
        }
    }

    /// Does at once what the node controller does when the lease has run out.
    pub fn power_off(&mut self, settings: &Settings, kube: &mut Kube, journal: &Journal) {
        if settings.expiring {
            (self.client, self.serving) = Default::default();
        }
        if self.registered.take().is_some() && self.report(kube, "Unknown") {
            journal.note(&self.name, "node-not-ready", "");
        }
        self.ready = false;
    }

    /// False if the Node is gone.
    fn report(&self, kube: &mut Kube, ready: &str) -> bool {
        kube.patch(&format!("{}/status", self.path()), &json!({"status": self.status(ready)})).is_ok()
    }

    fn register(&mut self, kube: &mut Kube, journal: &Journal) {
        let name = &self.name;
        let uninitialized = json!({"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"});
        let master = json!({"key": "node-role.kubernetes.io/master", "effect": "NoSchedule"});
        let taints = [(self.has_cloud_controller, uninitialized), (self.role == "master", master)];
        let taints = Vec::from_iter(taints.into_iter().filter(|(has, _)| *has).map(|(_, taint)| taint));
        let mut node = json!({
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
            "spec": {"taints": taints},
            "status": self.status("False"),
        });
        node["metadata"]["labels"][format!("node-role.kubernetes.io/{}", self.role)] = "".into();
        if self.role == "master" {
            node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = "".into();
        }
        journal.note(
            name,
            "node-registered",
            if kube.create(NODES, node).is_ok() { "new Node" } else { "existing Node" },
        );
        self.left_to_others.extend([(); 2].map(|()| Csr::network(name).file(kube, None)));
        self.registered = Some(Instant::now());
    }

    fn status(&self, ready: &str) -> Value {
        let (Machine { id, fixed_ips, floating_ips, .. }, name) = (&self.server, &self.name);
        let addresses =
            fixed_ips.iter().map(|ip| ("InternalIP", ip)).chain(floating_ips.iter().map(|ip| ("ExternalIP", ip)));
        let addresses =
            addresses.chain([("Hostname", name)]).map(|(kind, address)| json!({"type": kind, "address": address}));
        let resources = json!({"cpu": "8", "memory": "16Gi", "ephemeral-storage": "100Gi", "pods": "250"});
        json!({
            "addresses": addresses.collect::<Value>(), "capacity": resources, "allocatable": resources,
            "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": now()}],
            "nodeInfo": {
                "systemUUID": id, "kubeletVersion": "v1.34.0", "architecture": "", "bootID": "", "machineID": "",
                "containerRuntimeVersion": "", "kernelVersion": "", "kubeProxyVersion": "", "operatingSystem": "", "osImage": "",
            },
        })
    }
}
