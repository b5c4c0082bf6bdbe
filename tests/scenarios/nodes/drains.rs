//! What a drain may not destroy, and what it must not wait for.

use crate::fake::kube::NODES;
use crate::support::prelude::*;
use crate::support::workload::PODS;

scenarios! {
    fake: [
        no_flow_destroys_local_data_unasked,
        a_pod_that_arrives_late_stops_the_flow_and_keeps_its_node,
        a_pod_that_returns_is_not_chased_nor_its_volume_awaited,
    ],
}

const VOLUMES: &str = "/api/v1/persistentvolumes";
pub const IN_PLACE: &str = "replace worker-0 --yes --no-surge --max-unavailable 1";

/// A hook that waits for the file `go`, and says so with the file `waiting`.
pub fn gate_before(phase: &str) -> Value {
    json!({"os_hooks": [{"before": phase, "run": ": > waiting; until [ -e go ]; do /bin/sleep 0.1; done"}]})
}

fn pod_spec(node: &str, claim: Option<&str>) -> Value {
    let volumes = claim.map(|claim| json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}}));
    json!({"nodeName": node, "containers": [{"name": "it", "image": "it"}], "volumes": Vec::from_iter(volumes)})
}

fn add_volume(env: &Env, name: &str, spec: Value) {
    let claim = json!({"namespace": "default", "name": format!("{name}-claim")});
    let usual = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "claimRef": claim});
    let spec = crate::fake::http::merged(usual, &spec);
    env.kube().call("POST", VOLUMES, json!({"metadata": {"name": name}, "spec": spec}));
}

fn tied_to(key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    json!({"required": {"nodeSelectorTerms": [term]}})
}

/// Puts data on `worker-0`, among things that only look like it, and sees each of `commands` refused.
pub fn local_data_stops(env: &Env, commands: &[&str]) {
    let (kube, node) = (env.kube(), env.name("worker-0"));
    let on = |node: &str| tied_to("kubernetes.io/hostname", node);
    let (path, csi) = (json!({"path": "/var/data"}), |driver| json!({"driver": driver, "volumeHandle": "1"}));
    add_volume(env, "disk", json!({"local": path, "nodeAffinity": on(&node)}));
    add_volume(
        env,
        "lvm",
        json!({"csi": csi("topolvm.io"), "nodeAffinity": tied_to("topology.topolvm.io/node", &node)}),
    );
    add_volume(env, "folder", json!({"hostPath": path}));
    add_volume(env, "spared-unclaimed", json!({"local": path, "nodeAffinity": on(&node), "claimRef": null}));
    add_volume(env, "spared-elsewhere", json!({"local": path, "nodeAffinity": on(&env.name("master-0"))}));
    add_volume(
        env,
        "spared-cinder",
        json!({"csi": csi("cinder"), "nodeAffinity": tied_to("kubernetes.io/os", "linux")}),
    );
    let add_pod = |pods: &str, metadata: Value, claim| {
        kube.call("POST", pods, json!({"metadata": metadata, "spec": pod_spec(&node, claim)}));
    };
    add_pod(PODS, json!({"name": "database"}), Some("folder-claim"));
    add_pod("/api/v1/namespaces/openshift-ingress/pods", json!({"name": "spared-guard"}), None);
    add_pod(PODS, json!({"name": "spared-debug", "annotations": {"debug.openshift.io/source-resource": "x"}}), None);
    add_pod(PODS, json!({"name": "spared-finished"}), None);
    kube.call("PATCH", &format!("{PODS}/spared-finished/status"), json!({"status": {"phase": "Succeeded"}}));

    for command in commands {
        let run = env.upi(command).exits(2).writes_nothing().blames("--discard-local-data").never_says("spared-");
        let run = run.says(&format!("the pod default/database on {node}"));
        ["disk", "lvm", "folder"].iter().fold(run, |run, name| {
            run.says(&format!("the local volume {name} of the claim default/{name}-claim, on {node}"))
        });
    }
    assert!(!env.has_journal() && kube.get(&format!("{NODES}/{node}"))["spec"]["unschedulable"] != true);
}

fn no_flow_destroys_local_data_unasked(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    env.upi("upgrade --yes -e os_image_rhcos=rhcos-next").ok().says("emptyDir");
    let (before, writes) = (env.worker_ids(), env.kube().fake().writes);
    let prune = "--prune --yes -e os_compute_nodes_number=0";
    // The new pool would come before the pruning.
    let grow = r#"-e {"os_compute_pools":[{"name":"big","count":1}]}"#;
    let (up, plan) = (format!("up {prune} {grow}"), format!("plan {prune}"));
    local_data_stops(&env, &["upgrade --yes", "upgrade --dry-run", "rollback --yes", IN_PLACE, &up, &plan]);
    let watch = env.spawn(&format!("up --watch {prune}"));
    watch.until_it_says("would destroy the pod default/database");
    drop(watch);
    assert_eq!((env.worker_ids(), env.kube().fake().writes), (before, writes));

    env.upi("rollback --discard-local-data").exits(2).says("- the local volume disk").says("--yes").writes_nothing();
    env.upi("rollback --yes --discard-local-data").ok();
    env.assert_settled(1, "rhcos");
    env.upi(&format!("up {prune}")).exits(2).blames("default/folder-claim, perhaps on").writes_nothing();
    env.upi(&format!("up {prune} --discard-local-data")).ok();
    env.assert_settled(0, "rhcos");
}

fn a_pod_that_arrives_late_stops_the_flow_and_keeps_its_node(tier: Tier) {
    let env = Env::installed(tier, 1, gate_before("drain"));
    let (before, node) = (env.worker_ids(), env.name("worker-0"));
    let upgrade = env.spawn("upgrade --yes -e os_image_rhcos=rhcos-next");
    upgrade.until("the drain was next", || env.dir.join("waiting").exists());
    env.kube().call("POST", PODS, json!({"metadata": {"name": "late"}, "spec": pod_spec(&node, None)}));
    env.write("go", "");
    upgrade.wait().exits(1).blames("the pod default/late").says("stands where it stopped");
    assert_eq!(env.worker_ids()[0], before[0]);
    assert!(env.kube().get(&format!("{NODES}/{node}"))["spec"]["taints"].items().is_empty());
    env.upi("rollback --yes").ok();
    env.assert_settled(1, "rhcos");
    assert!(env.kube().get(&format!("{PODS}/late"))["metadata"]["deletionTimestamp"].is_null());
}

/// A Deployment whose pod is started on `worker-0` again whenever it is evicted.
pub fn pin_a_pod(env: &Env, claim: Option<&str>) {
    let (labels, mut pod) = (json!({"pinned": "yes"}), pod_spec(&env.name("worker-0"), claim));
    pod["tolerations"] = json!([{"operator": "Exists"}]);
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": template});
    let deployment = json!({"metadata": {"name": "pinned"}, "spec": spec});
    env.kube().call("POST", "/apis/apps/v1/namespaces/default/deployments", deployment);
    eventually("the pinned pod", || !env.kube().list(&format!("{PODS}?labelSelector=pinned")).is_empty());
}

fn a_pod_that_returns_is_not_chased_nor_its_volume_awaited(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    add_volume(&env, "shared", json!({"csi": {"driver": "cinder", "volumeHandle": "7"}}));
    let attached = json!({"status": {"volumesAttached": [{"name": "kubernetes.io/csi/cinder^7"}]}});
    env.kube().call("PATCH", &format!("{NODES}/{}/status", env.name("worker-0")), attached);
    pin_a_pod(&env, Some("shared-claim"));
    env.upi("up --prune --yes --node-timeout 30s -e os_compute_nodes_number=0").ok();
    env.assert_settled(0, "rhcos");
}
