//! Deployments, their pods and disruption budgets: the controllers' and the scheduler's share of a drain.

use serde_json::{Value, json};

use super::{Kube, Outcome, Place, condition, failure};
use crate::fake::http::Json;
use crate::fake::now;

fn path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod["metadata"]["namespace"].text(), pod["metadata"]["name"].text())
}

fn is_leaving(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

/// Whether a Deployment or a budget is about this pod.
fn covers(owner: &Value, pod: &Value) -> bool {
    let mut wanted = owner["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    owner["metadata"]["namespace"] == pod["metadata"]["namespace"]
        && wanted.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
}

impl Kube {
    fn all(&self, resource: &str) -> Vec<Value> {
        self.objects.iter().filter(|(key, _)| key.0 == resource).map(|(_, object)| object.clone()).collect()
    }

    fn staying(&self, owner: &Value) -> Vec<Value> {
        self.all("pods").into_iter().filter(|pod| covers(owner, pod) && !is_leaving(pod)).collect()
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

    /// Moves each pod one step: scheduled, Ready, or gone.
    pub fn run_workloads(&mut self) {
        let pods = self.all("pods");
        let nodes = if pods.is_empty() { Vec::new() } else { self.all("nodes") };
        for pod in &pods {
            let node = nodes.iter().find(|node| node["metadata"]["name"] == pod["spec"]["nodeName"]);
            let ready = node.is_some_and(|node| condition(node, "Ready") == "True");
            let outcome = if pod["spec"]["nodeName"].is_null() {
                let open = |node: &&Value| {
                    let spec = &node["spec"];
                    condition(node, "Ready") == "True"
                        && spec["unschedulable"] != true
                        && spec["taints"].items().is_empty()
                };
                let load = |node: &&Value| {
                    self.all("pods").iter().filter(|it| it["spec"]["nodeName"] == node["metadata"]["name"]).count()
                };
                let Some(chosen) = nodes.iter().filter(open).min_by_key(load) else { continue };
                self.patch(&path(pod), &json!({"spec": {"nodeName": chosen["metadata"]["name"]}}))
            } else if node.is_none() || (ready && is_leaving(pod)) {
                self.delete(&path(pod), &Value::Null)
            } else {
                let conditions = json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]);
                self.patch(
                    &format!("{}/status", path(pod)),
                    &json!({"status": {"phase": "Running", "conditions": conditions}}),
                )
            };
            outcome.unwrap();
        }
        for deployment in self.all("deployments") {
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
