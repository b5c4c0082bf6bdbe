//! Publishes what `openshift-install wait-for` waits for.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Kube;

const CLUSTER_OPERATORS: &str = "/apis/config.openshift.io/v1/clusteroperators";
const OLD_RELEASE: &str = "4.14.0";
const OPERATORS: [&str; 6] = ["etcd", "kube-apiserver", "machine-config", "network", "ingress", "console"];
const NEED_A_WORKER: [&str; 2] = ["ingress", "console"];

/// Only the newer playbooks leave a net ID.
pub fn release_of(dir: &Path) -> &'static str {
    if dir.join("netid.json").exists() { "4.21.0" } else { OLD_RELEASE }
}

/// Dated a minute back, past the 30 seconds that the installer wants operators to be stable.
fn conditions(states: &[(&str, bool)], message: &str) -> Value {
    let since =
        (jiff::Timestamp::now() - jiff::SignedDuration::from_mins(1)).strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let condition = |(kind, state): &(&str, bool)| json!({"type": kind, "status": if *state { "True" } else { "False" }, "message": message, "lastTransitionTime": since});
    states.iter().map(condition).collect()
}

fn put(kube: &mut Kube, collection: &str, kind: &str, name: &str, status: Value) {
    let object = json!({"kind": kind, "metadata": {"name": name}, "spec": {}, "status": status});
    kube.create(collection, object.clone())
        .or_else(|_| kube.patch(&format!("{collection}/{name}/status"), &object))
        .unwrap();
}

pub fn publish_operators(kube: &mut Kube, release: &str, installed: bool) {
    let states = |done: bool, trouble| [("Available", done), ("Progressing", !done), (trouble, false)];
    for name in OPERATORS {
        let status =
            json!({"conditions": conditions(&states(installed || !NEED_A_WORKER.contains(&name), "Degraded"), "")});
        put(kube, CLUSTER_OPERATORS, "ClusterOperator", name, status);
    }
    let (state, message) = if installed { ("Completed", "Done applying") } else { ("Partial", "Working towards") };
    let status = json!({
        "desired": {"version": release}, "history": [{"state": state, "version": release}],
        "conditions": conditions(&states(installed, "Failing"), &format!("{message} {release}")),
    });
    put(kube, "/apis/config.openshift.io/v1/clusterversions", "ClusterVersion", "version", status);
}

pub fn publish_ingress(kube: &mut Kube, available: bool, complete: bool) {
    let states = [("Available", available), ("Progressing", !complete), ("Degraded", !available)];
    let message = if complete { "" } else { "some routers have no node to run on" };
    put(kube, CLUSTER_OPERATORS, "ClusterOperator", "ingress", json!({"conditions": conditions(&states, message)}));
}

/// No condition speaks of the bootstrap member until it has been removed, and 4.14 misspells the one that then does.
pub fn publish_etcd(kube: &mut Kube, release: &str, bootstrap_member_removed: bool) {
    let removed = if release == OLD_RELEASE { "EtcdBoostrapMemberRemoved" } else { "EtcdBootstrapMemberRemoved" };
    let mut states = vec![("EtcdRunningInCluster", true)];
    states.extend(bootstrap_member_removed.then_some((removed, true)));
    put(
        kube,
        "/apis/operator.openshift.io/v1/etcds",
        "Etcd",
        "cluster",
        json!({"conditions": conditions(&states, "")}),
    );
}

pub fn publish_infrastructure(kube: &mut Kube, infra_id: &str) {
    let status = json!({"infrastructureName": infra_id});
    put(kube, "/apis/config.openshift.io/v1/infrastructures", "Infrastructure", "cluster", status);
}

/// In the spec of the newest releases, which the image that the cluster was installed from cannot read.
pub fn publish_worker_ignition(kube: &mut Kube, mut config: Value) {
    config["ignition"]["version"] = "3.5.0".into();
    let data = json!({"userData": BASE64_STANDARD.encode(config.to_string())});
    let secret = json!({"kind": "Secret", "metadata": {"name": "worker-user-data-managed"}, "data": data});
    kube.create("/api/v1/namespaces/openshift-machine-api/secrets", secret).ok();
}

pub fn publish_bootstrap_complete(kube: &mut Kube, release: &str) {
    publish_etcd(kube, release, false);
    publish_operators(kube, release, false);
    let map = json!({"kind": "ConfigMap", "metadata": {"name": "bootstrap"}, "data": {"status": "complete"}});
    kube.create("/api/v1/namespaces/kube-system/configmaps", map).ok();
}
