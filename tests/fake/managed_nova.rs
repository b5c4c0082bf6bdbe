//! The Nova that `upi` runs on the cluster, with its Keystone, and the controllers that its objects wait for.
//! No pod runs: a workload is ready at once, and a host is up while its DaemonSet covers it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Json as JsonReply, Response};
use serde_json::{Value, json};

use super::http::{Json, Query, merged};
use super::kube::{Kube, NODES, condition};
use super::new_id;

const OURS: &str = "labelSelector=app.kubernetes.io/part-of=nova";
const MACHINE_CONFIG: &str = "machineconfiguration.openshift.io";

#[derive(Default)]
pub struct Host {
    pub mapped: bool,
    pub disabled_reason: Option<String>,
    pub guests: Vec<String>,
}

impl Host {
    pub fn in_service(&self) -> bool {
        self.mapped && self.disabled_reason.is_none()
    }
}

/// How a live migration goes.
#[derive(Default, PartialEq)]
pub enum Migrating {
    #[default]
    Works,
    Fails(&'static str),
    NeverConverges,
}

#[derive(Default)]
pub struct ManagedNova {
    pub migrating: Migrating,
    /// The guest whose migration is under way.
    pub moving: Option<String>,
    /// By name, which is also the ID of its service.
    pub hosts: BTreeMap<String, Host>,
    /// As while the machine-config operator is busy with another node.
    pub reboots_wait: bool,
    /// The hosts that OpenShift rebooted while they had a guest, or could get one.
    pub rebooted_in_service: Vec<String>,
    /// The verb, kind and name of each write that it has been sent.
    pub changes: Vec<(&'static str, &'static str, String)>,
    /// How many changes Kubernetes had had at the last round, and whether reboots waited.
    seen: (usize, bool),
    /// Keystone's `services` and `endpoints`.
    catalog: BTreeMap<String, Vec<Value>>,
}

pub fn router(nova: Arc<Mutex<ManagedNova>>) -> Router {
    async fn answer(State(nova): State<Arc<Mutex<ManagedNova>>>, method: Method, uri: Uri, body: Bytes) -> Response {
        let parts: Vec<String> = uri.path().split('/').skip(2).map(super::http::decode).collect();
        let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
        let (query, body) = (Query::parse(uri.query().unwrap_or_default()), serde_json::from_slice(&body));
        let (status, reply) = nova.lock().unwrap().handle(method.as_str(), &parts, &query, &body.unwrap_or_default());
        let status = StatusCode::from_u16(status).unwrap();
        match reply {
            Value::Null => status.into_response(),
            reply => (status, [("x-subject-token", new_id())], JsonReply(reply)).into_response(),
        }
    }
    Router::new().fallback(answer).with_state(nova)
}

fn list(kube: &mut Kube, target: &str) -> Vec<Value> {
    kube.handle("GET", target, "", Value::Null).unwrap()["items"].items().to_vec()
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].text()
}

fn path(root: &str, resource: &str, object: &Value) -> String {
    format!("{root}/namespaces/{}/{resource}/{}", object["metadata"]["namespace"].text(), name(object))
}

fn has_labels(node: &Value, wanted: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| node["metadata"]["labels"][key] == *value)
}

impl ManagedNova {
    fn note(&mut self, method: &str, parts: &[&str], body: &Value) {
        let interface =
            |id: &str| self.catalog["endpoints"].iter().find(|it| it["id"] == id).unwrap()["interface"].text();
        let host_of =
            |guest: &str| self.hosts.iter().find(|(_, host)| host.guests.iter().any(|it| it == guest)).unwrap().0;
        let (verb, kind, name) = match (method, parts) {
            ("GET", _) | (_, ["auth", "tokens"]) => return,
            ("POST", ["services"]) => ("create", "keystone-service", "nova"),
            ("DELETE", ["services", _]) => ("delete", "keystone-service", "nova"),
            ("POST", ["endpoints"]) => ("create", "endpoint", body["endpoint"]["interface"].text()),
            ("DELETE", ["endpoints", id]) => ("delete", "endpoint", interface(id)),
            ("PUT", ["os-services", host]) => ("update", "compute-host", *host),
            ("DELETE", ["os-services", host]) => ("delete", "compute-host", *host),
            ("POST" | "DELETE", ["servers", guest, ..]) => ("run", "migration", host_of(guest).as_str()),
            _ => ("send", "unknown", method),
        };
        let change = (verb, kind, name.to_owned());
        self.changes.push(change);
    }

    fn handle(&mut self, method: &str, parts: &[&str], query: &Query, body: &Value) -> (u16, Value) {
        self.note(method, parts, body);
        match (method, parts) {
            ("POST", ["auth", "tokens"]) => {
                let project = json!({"id": "service", "name": "service"});
                (201, json!({"token": {"expires_at": "2999-01-01T00:00:00Z", "project": project}}))
            }
            ("GET", [kind @ ("services" | "endpoints")]) => {
                (200, json!({*kind: self.catalog.entry(kind.to_string()).or_default()}))
            }
            ("POST", [kind @ ("services" | "endpoints")]) => {
                let key = kind.trim_end_matches('s');
                let made = merged(json!({"id": new_id(), "region_id": body[key]["region"]}), &body[key]);
                self.catalog.entry(kind.to_string()).or_default().push(made.clone());
                (201, json!({key: made}))
            }
            ("DELETE", [kind @ ("services" | "endpoints"), id]) => {
                self.catalog.entry(kind.to_string()).or_default().retain(|entry| entry["id"] != *id);
                (204, Value::Null)
            }
            ("GET", ["os-services"]) => {
                let record = |(name, host): (&String, &Host)| {
                    let status = if host.disabled_reason.is_some() { "disabled" } else { "enabled" };
                    json!({
                        "id": name, "host": name, "binary": "nova-compute", "state": "up",
                        "status": status, "disabled_reason": host.disabled_reason,
                    })
                };
                (200, json!({"services": self.hosts.iter().map(record).collect::<Value>()}))
            }
            ("PUT", ["os-services", id]) if self.hosts.get(*id).is_some_and(|host| host.mapped) => {
                self.hosts.get_mut(*id).unwrap().disabled_reason = body["disabled_reason"].as_str().map(Into::into);
                (200, json!({"service": {"id": id}}))
            }
            ("DELETE", ["os-services", id]) if self.hosts.get(*id).is_some_and(|host| !host.guests.is_empty()) => {
                (409, json!({"conflictingRequest": {"message": "The service is hosting instances."}}))
            }
            ("DELETE", ["os-services", id]) if self.hosts.remove(*id).is_some() => (204, Value::Null),
            ("GET", ["os-hypervisors", "detail"]) => {
                let mapped = self.hosts.iter().filter(|(_, host)| host.mapped);
                let hypervisors = mapped.map(|(name, _)| json!({"service": {"host": name}}));
                (200, json!({"hypervisors": hypervisors.collect::<Value>()}))
            }
            ("GET", ["os-migrations"] | ["servers", _, "migrations"]) => {
                let running = |guest| {
                    json!({
                        "id": 7, "instance_uuid": guest, "status": "running", "migration_type": "live-migration",
                        "memory_remaining_bytes": 3 << 20,
                    })
                };
                (200, json!({"migrations": self.moving.iter().map(running).collect::<Value>()}))
            }
            ("DELETE", ["servers", _, "migrations", "7"]) if self.moving.take().is_some() => (202, Value::Null),
            ("GET", ["servers", _, "os-instance-actions"]) => {
                (200, json!({"instanceActions": [{"request_id": "req-1"}]}))
            }
            ("GET", ["servers", _, "os-instance-actions", "req-1"]) => {
                let details = if let Migrating::Fails(why) = self.migrating { Some(why) } else { None };
                (200, json!({"instanceAction": {"events": [{"details": null}, {"details": details}]}}))
            }
            ("GET", ["servers", "detail"]) => {
                let guests =
                    self.hosts.get(query.get("host").unwrap_or_default()).into_iter().flat_map(|it| &it.guests);
                let servers = guests.map(|guest| json!({"id": guest, "name": guest, "status": "ACTIVE"}));
                (200, json!({"servers": servers.collect::<Value>()}))
            }
            ("POST", ["servers", guest, "action"]) => {
                if self.migrating == Migrating::NeverConverges {
                    self.moving = Some(guest.to_string());
                } else if self.migrating == Migrating::Works && self.hosts.values().any(Host::in_service) {
                    self.hosts.values_mut().for_each(|host| host.guests.retain(|it| it != guest));
                    self.hosts.values_mut().find(|host| host.in_service()).unwrap().guests.push(guest.to_string());
                }
                (202, Value::Null)
            }
            _ => (404, json!({"itemNotFound": {"message": "Not found."}})),
        }
    }

    /// One round of every controller.
    pub fn step(&mut self, kube: &mut Kube) {
        let now = (kube.changes().count(), self.reboots_wait);
        if std::mem::replace(&mut self.seen, now) == now {
            return;
        }
        let nodes = list(kube, NODES);
        self.roll_machine_configs(kube, &nodes);
        for job in list(kube, &format!("/apis/batch/v1/jobs?{OURS}")).iter().filter(|job| job["status"].is_null()) {
            if name(job) == "nova-host-discovery" {
                self.hosts.values_mut().for_each(|host| host.mapped = true);
            }
            let status = json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}});
            kube.patch(&(path("/apis/batch/v1", "jobs", job) + "/status"), &status).unwrap();
        }
        for resource in ["deployments", "daemonsets"] {
            for workload in list(kube, &format!("/apis/apps/v1/{resource}?{OURS}")) {
                let (replicas, pod) = (&workload["spec"]["replicas"], &workload["spec"]["template"]["spec"]);
                let status = json!({
                    "observedGeneration": workload["metadata"]["generation"],
                    "replicas": replicas, "updatedReplicas": replicas, "availableReplicas": replicas,
                });
                kube.patch(&(path("/apis/apps/v1", resource, &workload) + "/status"), &json!({"status": status}))
                    .unwrap();
                let runs_on = |node: &&Value| {
                    name(&workload).starts_with("nova-compute-")
                        && has_labels(node, &pod["nodeSelector"])
                        && node["metadata"]["labels"]["nova.upi/retired"].is_null()
                        && condition(node, "Ready") == "True"
                };
                for node in nodes.iter().filter(runs_on) {
                    self.hosts.entry(name(node).into()).or_default();
                }
            }
        }
    }

    /// As the lab's `guest_machine_config.py`, but a reboot takes no time.
    fn roll_machine_configs(&mut self, kube: &mut Kube, nodes: &[Value]) {
        let (api, mut wanted) = (format!("/apis/{MACHINE_CONFIG}/v1"), BTreeMap::new());
        let [current, desired, state] =
            ["currentConfig", "desiredConfig", "state"].map(|it| format!("{MACHINE_CONFIG}/{it}"));
        let waits = self.reboots_wait;
        for pool in list(kube, &format!("{api}/machineconfigpools?{OURS}")) {
            let configs =
                list(kube, &format!("{api}/machineconfigs?labelSelector={MACHINE_CONFIG}/role={}", name(&pool)));
            let digest: String = configs.iter().filter_map(|config| name(config).rsplit('-').next()).collect();
            let rendered = format!("rendered-{}-{digest}", name(&pool));
            let source: Value = configs.iter().map(|config| json!({"name": name(config)})).collect();
            let members = nodes.iter().filter(|node| has_labels(node, &pool["spec"]["nodeSelector"]["matchLabels"]));
            let members: Vec<&Value> = members.collect();
            let updated = members.iter().filter(|node| node["metadata"]["annotations"][&current] == *rendered).count();
            let configuration = json!({"name": rendered, "source": source});
            let status =
                json!({"configuration": configuration, "machineCount": members.len(), "updatedMachineCount": updated});
            let at = format!("{api}/machineconfigpools/{}", name(&pool));
            kube.patch(&at, &json!({"spec": {"configuration": configuration}})).unwrap();
            kube.patch(&format!("{at}/status"), &json!({"status": status})).unwrap();
            wanted.extend(members.iter().map(|node| (name(node), rendered.clone())));
        }
        for node in nodes.iter().filter(|node| !waits && node["spec"]["unschedulable"] != true) {
            let plain = "rendered-worker-0";
            let config = wanted.get(name(node)).map_or(plain, String::as_str);
            if node["metadata"]["annotations"][&current].as_str().unwrap_or(plain) != config {
                if self.hosts.get(name(node)).is_some_and(|host| host.in_service() || !host.guests.is_empty()) {
                    self.rebooted_in_service.push(name(node).into());
                }
                let annotations = json!({&current: config, &desired: config, &state: "Done"});
                kube.patch(&format!("{NODES}/{}", name(node)), &json!({"metadata": {"annotations": annotations}}))
                    .unwrap();
            }
        }
    }
}
