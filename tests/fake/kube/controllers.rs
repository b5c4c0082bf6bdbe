//! The cloud controller and the ingress operator, as the lab's `guests/controllers.py` plays them.

use serde_json::{Value, json};

use super::guests::{Journal, Settings};
use super::{Kube, NODES, condition, progress};
use crate::fake::Machine;
use crate::fake::http::Json;

pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
const ROUTERS: &str = "openshift-ingress";
/// How long ingress bears having no router. A real one bears it for 60 s.
const GRACE_ROUNDS: usize = 30;

/// Initializes new Nodes, taints those whose server is off, and deletes those whose server has gone.
pub fn run_cloud_controller(servers: &[Machine], settings: &Settings, kube: &mut Kube, journal: &Journal) {
    let mut changes = Vec::new();
    for node in kube.each("nodes") {
        let Some(id) = node["status"]["nodeInfo"]["systemUUID"].as_str() else { continue };
        let (name, ready) = (node["metadata"]["name"].text().to_owned(), condition(node, "Ready") == "True");
        let Some(server) = servers.iter().find(|server| server.id == id) else {
            changes.extend((!ready && settings.nodes_deleted).then_some((name, None)));
            continue;
        };
        let present = node["spec"]["taints"].items();
        let ours = |taint: &&Value| taint["key"] == UNINITIALIZED || taint["key"] == SHUTDOWN;
        let mut taints = Vec::from_iter(present.iter().filter(|taint| !ours(taint)).cloned());
        taints.extend((!ready && !server.active).then(|| json!({"key": SHUTDOWN, "effect": "NoSchedule"})));
        if taints != present && settings.nodes_initialized {
            changes.push((name, Some(json!({"spec": {"providerID": format!("openstack:///{id}"), "taints": taints}}))));
        }
    }
    for (name, patch) in changes {
        let path = format!("{NODES}/{name}");
        match patch {
            Some(patch) => drop(kube.patch(&path, &patch).unwrap()),
            None => {
                kube.delete(&path, &Value::Null).unwrap();
                journal.note(&name, "node-collected", "its server has gone");
            }
        }
    }
}

#[derive(Default)]
pub struct Ingress {
    rounds_without: usize,
    /// Whether it last said that it was unavailable, and that it was incomplete.
    said: (bool, bool),
}

impl Ingress {
    /// Two routers, which cannot share a node.
    pub fn deploy(kube: &mut Kube) {
        let labels = json!({"router": "default"});
        let router = json!({"name": "router", "image": "router", "ports": [{"containerPort": 443, "hostPort": 443}]});
        let pod = json!({"nodeSelector": {"node-role.kubernetes.io/worker": ""}, "containers": [router]});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
        let deployment = json!({"kind": "Deployment", "metadata": {"name": "router-default"}, "spec": spec});
        kube.create(&format!("/apis/apps/v1/namespaces/{ROUTERS}/deployments"), deployment).ok();
    }

    pub fn running(kube: &Kube) -> usize {
        let routers = kube.each("pods").filter(|pod| pod["metadata"]["namespace"] == ROUTERS);
        routers.filter(|pod| condition(pod, "Ready") == "True").count()
    }

    pub fn report(&mut self, needed: usize, kube: &mut Kube) {
        let running = Self::running(kube);
        self.rounds_without = if running < needed.min(1) { self.rounds_without + 1 } else { 0 };
        let (unavailable, incomplete) = (self.rounds_without > GRACE_ROUNDS, running < needed);
        if std::mem::replace(&mut self.said, (unavailable, incomplete)) != self.said {
            progress::publish_ingress(kube, !unavailable, !incomplete);
        }
    }
}
