//! Deployments, their pods and disruption budgets: the controllers' and the scheduler's share of a drain.

use serde_json::{Value, json};

use super::{Key, Kube, Outcome, Place, condition, failure};
use crate::fake::http::Json;
use crate::fake::now;

fn path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod["metadata"]["namespace"].text(), pod["metadata"]["name"].text())
}

fn is_leaving(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

/// `support/etcd` runs it, and reports how it went.
fn is_backup(pod: &Value) -> bool {
    pod["metadata"]["namespace"] == "openshift-etcd" && pod["spec"]["initContainers"].is_array()
}

/// Whether a Deployment or a budget is about this pod.
fn covers(owner: &Value, pod: &Value) -> bool {
    let mut wanted = owner["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    owner["metadata"]["namespace"] == pod["metadata"]["namespace"]
        && wanted.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
}

fn tolerates(pod: &Value, taint: &Value) -> bool {
    pod["spec"]["tolerations"].items().iter().any(|it| {
        let fits = |field: &str| it[field].text().is_empty() || it[field] == taint[field];
        fits("key") && fits("effect") && (it["operator"] == "Exists" || it["value"].text() == taint["value"].text())
    })
}

fn is_repelled(pod: &Value, node: &Value, effect: &str) -> bool {
    node["spec"]["taints"].items().iter().any(|taint| taint["effect"] == effect && !tolerates(pod, taint))
}

fn host_ports(pod: &Value) -> impl Iterator<Item = &Value> {
    let ports = pod["spec"]["containers"].items().iter().flat_map(|container| container["ports"].items());
    ports.filter_map(|port| port.get("hostPort"))
}

/// The scheduler's filters: cordons, taints, the node selector and host ports.
fn fits(pod: &Value, node: &Value, neighbours: &[&Value]) -> bool {
    let cordon = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
    let mut selector = pod["spec"]["nodeSelector"].as_object().into_iter().flatten();
    condition(node, "Ready") == "True"
        && (node["spec"]["unschedulable"] != true || tolerates(pod, &cordon))
        && !["NoSchedule", "NoExecute"].iter().any(|effect| is_repelled(pod, node, effect))
        && selector.all(|(key, value)| node["metadata"]["labels"][key] == *value)
        && !neighbours.iter().flat_map(|it| host_ports(it)).any(|taken| host_ports(pod).any(|port| port == taken))
}

impl Kube {
    pub(super) fn each(&self, resource: &'static str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |(key, _)| key.0 == resource).map(|(_, object)| object)
    }

    fn all(&self, resource: &'static str) -> Vec<Value> {
        self.each(resource).cloned().collect()
    }

    fn staying(&self, owner: &Value) -> Vec<Value> {
        self.each("pods").filter(|pod| covers(owner, pod) && !is_leaving(pod)).cloned().collect()
    }

    /// Only budgets with a whole `minAvailable` are understood. The refusal is worded as the real API's.
    pub(super) fn evict(&mut self, place: &Place, eviction: &Value) -> Outcome {
        let mut pod = self.objects.get(&place.key()).ok_or_else(|| place.missing())?.clone();
        super::check_preconditions(&pod, &eviction["deleteOptions"]["preconditions"])?;
        for budget in self.all("poddisruptionbudgets").iter().filter(|budget| covers(budget, &pod)) {
            let healthy = self.staying(budget).iter().filter(|pod| condition(pod, "Ready") == "True").count() as i64;
            let (name, needed) = (budget["metadata"]["name"].text(), budget["spec"]["minAvailable"].number());
            if healthy - i64::from(condition(&pod, "Ready") == "True") < needed {
                let summary = "Cannot evict pod as it would violate the pod's disruption budget.";
                let cause =
                    format!("The disruption budget {name} needs {needed} healthy pods and has {healthy} currently");
                let mut refusal = failure(429, "TooManyRequests", summary);
                refusal["details"] = json!({"causes": [{"reason": "DisruptionBudget", "message": cause}]});
                return Err(refusal);
            }
        }
        pod["metadata"]["deletionTimestamp"] = now().into();
        Ok(self.record("MODIFIED", place.key(), pod))
    }

    /// The name of the node that fits and has the fewest pods of the same namespace.
    fn schedule(&self, pod: &Value) -> Option<Value> {
        let load = |node: &Value| {
            let neighbours =
                Vec::from_iter(self.each("pods").filter(|it| it["spec"]["nodeName"] == node["metadata"]["name"]));
            let alike = neighbours.iter().filter(|it| it["metadata"]["namespace"] == pod["metadata"]["namespace"]);
            fits(pod, node, &neighbours).then(|| (alike.count(), node["metadata"]["name"].clone()))
        };
        self.each("nodes").filter_map(load).min_by_key(|(load, _)| *load).map(|(_, name)| name)
    }

    /// Moves each pod one step: scheduled, Ready, or gone.
    pub fn run_workloads(&mut self) {
        for pod in &self.all("pods") {
            let node = self.each("nodes").find(|node| node["metadata"]["name"] == pod["spec"]["nodeName"]);
            let ready = node.is_some_and(|node| condition(node, "Ready") == "True");
            let state = if ready { "True" } else { "False" };
            let outcome = if pod["spec"]["nodeName"].is_null() {
                let Some(chosen) = self.schedule(pod) else { continue };
                self.patch(&path(pod), &json!({"spec": {"nodeName": chosen}}))
            } else if node.is_none_or(|node| is_repelled(pod, node, "NoExecute")) || (ready && is_leaving(pod)) {
                self.delete(&path(pod), &Value::Null)
            } else if condition(pod, "Ready") == state
                || is_backup(pod)
                || ["Succeeded", "Failed"].contains(&pod["status"]["phase"].text())
            {
                continue;
            } else {
                let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": state}]});
                self.patch(&format!("{}/status", path(pod)), &json!({"status": status}))
            };
            outcome.unwrap();
        }
        // Nova's are reported ready by `managed_nova.rs`, without pods.
        let has_pods = |key: &Key, object: &Value| {
            key.0 == "deployments" && object["metadata"]["labels"]["app.kubernetes.io/part-of"] != "nova"
        };
        let deployments = self.objects.iter().filter(|(key, object)| has_pods(key, object));
        for deployment in Vec::from_iter(deployments.map(|(_, object)| object.clone())) {
            let (metadata, template) = (&deployment["metadata"], &deployment["spec"]["template"]);
            for _ in self.staying(&deployment).len() as i64..deployment["spec"]["replicas"].number() {
                let pod = json!({"kind": "Pod", "spec": template["spec"], "metadata": {
                    "generateName": format!("{}-", metadata["name"].text()), "labels": template["metadata"]["labels"],
                    "ownerReferences": [{"kind": "ReplicaSet", "name": metadata["name"]}],
                }});
                self.create(&format!("/api/v1/namespaces/{}/pods", metadata["namespace"].text()), pod).unwrap();
            }
        }
    }
}
