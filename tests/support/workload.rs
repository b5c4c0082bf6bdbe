//! An installed cluster with an application on it, and a witness to how few workers and pods it ever had.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use super::prelude::*;
use crate::fake::kube::{NODES, condition};

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const BUDGET: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web-budget";
pub const REPLICAS: usize = 3;
pub const MIN_AVAILABLE: usize = 2;

/// The fewest that were seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lows {
    pub workers: usize,
    pub pods: usize,
}

fn is_ready(object: &Value) -> bool {
    condition(object, "Ready") == "True" && object["metadata"]["deletionTimestamp"].is_null()
}

impl Lows {
    fn lower<'a>(&mut self, objects: impl Iterator<Item = &'a Value> + Clone) {
        let count = |label: &str| {
            objects.clone().filter(|it| is_ready(it) && it["metadata"]["labels"][label].is_string()).count()
        };
        self.workers = self.workers.min(count("node-role.kubernetes.io/worker"));
        self.pods = self.pods.min(count("web"));
    }
}

impl Env {
    /// A finished install.
    pub fn installed(tier: Tier, workers: usize, settings: Value) -> Self {
        let env = Self::with(tier, Setup { workers, tls: tier == Tier::Lab, ..Setup::default() });
        env.set(settings);
        env.guests();
        env.upi("up").ok();
        env
    }

    /// The same, on a cluster with other habits.
    pub fn installed_with(tier: Tier, workers: usize, guests: GuestSettings) -> Self {
        let env = Self::with(tier, Setup { workers, tls: tier == Tier::Lab, ..Setup::default() });
        env.guests_with(guests);
        env.upi("up").ok();
        env
    }

    /// Starts a Deployment under a budget, and waits for its pods.
    pub fn deploy(&self) {
        let (kube, labels) = (self.kube(), json!({"web": "yes"}));
        let selector = json!({"matchLabels": labels});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web", "imagePullPolicy": "Never"}]}});
        let spec = json!({"replicas": REPLICAS, "selector": selector, "template": template});
        kube.call(
            "POST",
            "/apis/apps/v1/namespaces/default/deployments",
            json!({"metadata": {"name": "web"}, "spec": spec}),
        );
        let (budgets, name) = BUDGET.rsplit_once('/').unwrap();
        let spec = json!({"minAvailable": MIN_AVAILABLE, "selector": selector});
        kube.call("POST", budgets, json!({"metadata": {"name": name}, "spec": spec}));
        self.await_pods();
    }

    /// Has the Deployment put a pod on a worker that joined after it started.
    pub fn occupy(&self, suffix: &str) {
        eventually("a pod on the new worker", || {
            self.await_pods();
            let pods = self.kube().list(PODS);
            let load =
                |pod: &&Value| pods.iter().filter(|it| it["spec"]["nodeName"] == pod["spec"]["nodeName"]).count();
            let there = pods.iter().any(|pod| pod["spec"]["nodeName"] == self.name(suffix));
            if let Some(pod) = pods.iter().filter(|pod| !there && is_ready(pod)).max_by_key(load) {
                self.kube().call("DELETE", &format!("{PODS}/{}", pod["metadata"]["name"].text()), Value::Null);
            }
            there
        });
    }

    pub fn await_pods(&self) {
        eventually("the pods to be Ready", || {
            self.kube().list(PODS).iter().filter(|pod| is_ready(pod)).count() == REPLICAS
        });
    }

    /// On the fake it sees every change; on the lab it looks five times a second.
    pub fn witness(&self, work: impl FnOnce()) -> Lows {
        let (kube, mut lows) = (self.kube(), Lows { workers: usize::MAX, pods: usize::MAX });
        if self.tier == Tier::Fake {
            let start = kube.fake().changes().count();
            work();
            let (store, mut objects) = (kube.fake(), BTreeMap::new());
            for (position, (event, object)) in store.changes().enumerate() {
                let uid = object["metadata"]["uid"].text();
                _ = if event == "DELETED" { objects.remove(uid) } else { objects.insert(uid, object) };
                if position + 1 >= start {
                    lows.lower(objects.values().copied());
                }
            }
            return lows;
        }
        let over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !over.load(Ordering::Relaxed) {
                    lows.lower([kube.list(NODES), kube.list(PODS)].concat().iter());
                    std::thread::sleep(Duration::from_millis(200));
                }
            });
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            over.store(true, Ordering::Relaxed);
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
        lows
    }

    /// The workers' servers, by what follows the infra ID.
    pub fn workers(&self) -> BTreeMap<String, Value> {
        let servers = self.api().list(Compute, &format!("/servers/detail?name={}-worker", self.infra_id));
        let workers: BTreeMap<_, _> =
            servers.iter().map(|it| (it["name"].text()[self.infra_id.len() + 1..].to_owned(), it.clone())).collect();
        assert_eq!(workers.len(), servers.len(), "two workers share a name");
        workers
    }

    pub fn worker_ids(&self) -> Vec<Value> {
        self.workers().into_values().map(|mut server| server["id"].take()).collect()
    }

    /// Whether a replacement is on record as unfinished.
    pub fn has_journal(&self) -> bool {
        let maps = self.kube().list("/api/v1/namespaces/kube-system/configmaps");
        maps.iter().any(|map| map["metadata"]["name"].text().starts_with("upi-replacement-"))
    }

    /// Exactly these workers, from this image, with no other server, port, Node, hold or journal left.
    #[track_caller]
    pub fn assert_settled(&self, count: usize, image: &str) {
        let image_id = &self.api().get(Image, &format!("/v2/images?name={image}"))["images"][0]["id"];
        let found: BTreeMap<_, _> =
            self.workers().into_iter().map(|(name, it)| (name, it["image"]["id"].clone())).collect();
        assert_eq!(found, BTreeMap::from_iter((0..count).map(|n| (format!("worker-{n}"), image_id.clone()))));
        let ports = self.api().list(Network, &format!("/v2.0/ports?project_id={}", self.api().project_id));
        assert_eq!(ports.iter().filter(|port| port["name"].text().contains("-worker-port-")).count(), count);
        let nodes = self.kube().list(NODES);
        assert_eq!((nodes.len(), self.kube().ready_nodes().len()), (3 + count, 3 + count));
        for node in nodes {
            assert!(
                node["spec"]["unschedulable"] != true
                    && !format!("{}{}", node["metadata"]["annotations"], node["spec"]).contains("upi/"),
                "{node}"
            );
        }
        assert!(!self.has_journal(), "the journal is left");
        self.assert_blameless();
    }
}
