//! Publishes what `openshift-install wait-for` waits for.

use serde_json::{Value, json};

use super::Kube;

const RELEASE: &str = "4.21.0";
const OPERATORS: [&str; 6] = ["etcd", "kube-apiserver", "machine-config", "network", "ingress", "console"];
const NEED_A_WORKER: [&str; 2] = ["ingress", "console"];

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

pub fn publish_operators(kube: &mut Kube, installed: bool) {
    let states = |done: bool, trouble| [("Available", done), ("Progressing", !done), (trouble, false)];
    for name in OPERATORS {
        let status =
            json!({"conditions": conditions(&states(installed || !NEED_A_WORKER.contains(&name), "Degraded"), "")});
        put(kube, "/apis/config.openshift.io/v1/clusteroperators", "ClusterOperator", name, status);
    }
    let (state, message) = if installed { ("Completed", "Done applying") } else { ("Partial", "Working towards") };
    let status = json!({
        "desired": {"version": RELEASE}, "history": [{"state": state, "version": RELEASE}],
        "conditions": conditions(&states(installed, "Failing"), &format!("{message} {RELEASE}")),
    });
    put(kube, "/apis/config.openshift.io/v1/clusterversions", "ClusterVersion", "version", status);
}

pub fn publish_etcd(kube: &mut Kube, bootstrap_member_removed: bool) {
    let status = json!({"conditions": conditions(&[("EtcdBootstrapMemberRemoved", bootstrap_member_removed)], "")});
    put(kube, "/apis/operator.openshift.io/v1/etcds", "Etcd", "cluster", status);
}

pub fn publish_bootstrap_complete(kube: &mut Kube) {
    publish_etcd(kube, false);
    publish_operators(kube, false);
    let map = json!({"kind": "ConfigMap", "metadata": {"name": "bootstrap"}, "data": {"status": "complete"}});
    kube.create("/api/v1/namespaces/kube-system/configmaps", map).ok();
}
