//! Scaling, upgrading, rolling back and replacing the nodes of a running cluster.

use crate::fake::kube::NODES;
use crate::support::prelude::*;
use crate::support::workload::{BUDGET, MIN_AVAILABLE, PODS, REPLICAS};

scenarios! {
    both: [a_cluster_scales_upgrades_and_rolls_back_under_load],
    fake: [
        a_blocked_drain_names_the_pod_and_budget_and_leaves_the_node_in_service,
        hooks_follow_a_replacement_in_order_and_a_failing_one_stops_it,
        what_cannot_work_is_refused_before_any_change,
    ],
    slow: [

        a_node_that_fails_its_test_takes_the_finished_ones_back_with_it,
        a_kept_failure_blocks_up_until_it_is_rolled_back_or_corrected,
        without_a_surge_only_the_allowed_workers_are_away,
        a_server_that_never_boots_fails_the_upgrade_at_the_node_timeout,
        a_rollback_restores_flavor_and_root_volume,
        a_prune_waits_for_volumes_and_spares_what_is_not_ours,
        a_new_worker_gets_the_clusters_own_ignition_and_its_pools_marks,
    ],
}

fn a_cluster_scales_upgrades_and_rolls_back_under_load(tier: Tier) {
    let env = Env::installed(tier, 2, json!({}));
    env.deploy();
    let lows = env.witness(|| {
        env.set(json!({"os_compute_nodes_number": 3}));
        env.upi("up").ok();
        env.assert_settled(3, "rhcos");
        env.occupy("worker-2");
        env.set(json!({"os_compute_nodes_number": 2}));
        env.upi("up").ok().says("`upi up --prune`").writes_nothing();
        env.upi("up --prune").exits(2).blames(&env.name("worker-2")).writes_nothing();
        env.upi("up --prune --yes").ok();
        env.assert_settled(2, "rhcos");

        env.set(json!({"os_image_rhcos": "rhcos-next"}));
        env.upi("upgrade").exits(2).says("rhcos-next").says("--yes").writes_nothing();
        env.upi("upgrade --yes").ok();
        env.assert_settled(2, "rhcos-next");
        env.upi("test").ok();

        env.forget();
        env.upi("rollback --yes").ok();
        env.assert_settled(2, "rhcos");
        env.upi("plan --check").exits(3).says("differs from the inventory in image");
        env.upi("rollback --yes").ok().says("no upgrade to roll back").writes_nothing();

        let before = env.worker_ids();
        env.set(json!({"os_image_rhcos": "rhcos-broken"}));
        let timeout = if tier == Tier::Lab { "15s" } else { "1s" };
        env.upi(&format!("upgrade --yes --node-timeout {timeout}")).exits(1).blames("failed and was undone");
        env.assert_settled(2, "rhcos");
        assert_eq!(env.worker_ids(), before, "only the canary had the broken image");
    });
    assert!(lows.workers == 2 && lows.pods >= MIN_AVAILABLE, "{lows:?}");

    if tier == Tier::Lab {
        env.set(json!({"os_image_rhcos": "rhcos"}));
        blocks_the_last_drain(&env);
    }
}

fn a_blocked_drain_names_the_pod_and_budget_and_leaves_the_node_in_service(tier: Tier) {
    let env = Env::installed(tier, 2, json!({}));
    env.deploy();
    blocks_the_last_drain(&env);
}

fn blocks_the_last_drain(env: &Env) {
    env.await_pods();
    let pods = env.kube().list(PODS);
    env.kube().call("PATCH", BUDGET, json!({"spec": {"minAvailable": REPLICAS}}));
    let before = env.worker_ids();
    env.set(json!({"os_compute_nodes_number": 0, "os_master_schedulable": false}));
    let run = env.upi("up --prune --yes --node-timeout 1s").exits(1).blames("disruption budget web-budget");
    run.says(&format!("the pod default/{}", pods[0]["metadata"]["name"].text()));
    // A worker that had no pod was free to go.
    let busy = |name: &String| pods.iter().any(|pod| pod["spec"]["nodeName"] == env.name(name));
    assert!(env.workers().iter().all(|(name, server)| busy(name) && before.contains(&server["id"])));
    assert_eq!(
        env.kube().list(PODS).iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count(),
        REPLICAS
    );
    for pod in pods {
        assert_ne!(
            env.kube().get(&format!("{NODES}/{}", pod["spec"]["nodeName"].text()))["spec"]["unschedulable"],
            true
        );
    }
}

/// Fails for the first new `worker-1`, and for nothing else.
pub fn picky_check() -> Value {
    let script = r#"case $UPI_NODE in *-worker-1) test -e failed || { : > failed; echo no route >&2; exit 1; } esac"#;
    json!({"os_checks": [{"name": "routes", "run": script}]})
}

fn a_node_that_fails_its_test_takes_the_finished_ones_back_with_it(tier: Tier) {
    let env = Env::installed(tier, 2, picky_check());
    env.deploy();
    env.set(json!({"os_image_rhcos": "rhcos-next"}));
    let lows = env.witness(|| drop(env.upi("upgrade --yes").exits(1).blames("no route").says("failed and was undone")));
    assert!(lows.workers == 2 && lows.pods >= MIN_AVAILABLE, "{lows:?}");
    env.assert_settled(2, "rhcos");
    env.upi("rollback --yes").ok().writes_nothing();
}

fn a_kept_failure_blocks_up_until_it_is_rolled_back_or_corrected(tier: Tier) {
    let env = Env::installed(
        tier,
        1,
        json!({"os_checks": [{"name": "picky", "run": r#"test -z "$UPI_NODE" -o -e mended"#}]}),
    );
    for (ending, image) in [("rollback --yes", "rhcos"), ("upgrade --yes", "rhcos-next")] {
        env.set(json!({"os_image_rhcos": "rhcos", "os_flavor_worker": "m1.xlarge"}));
        std::fs::remove_file(env.dir.join("mended")).ok();
        env.upi("upgrade --yes --keep-failed").exits(1).blames("stands where it stopped");
        assert_eq!(env.workers().len(), 2, "the canary is kept");
        let status = env.upi("status -o json").ok().json();
        assert_eq!((&status["lifecycle"], &status["next"]), (&json!("upgrade"), &json!("upi upgrade")));
        for command in ["up", "up --prune --yes", "replace worker-0 --yes"] {
            env.upi(command).exits(2).blames("`upi upgrade` has not ended").writes_nothing();
        }
        env.set(json!({"os_image_rhcos": "rhcos-next"}));
        env.write("mended", "");
        env.upi(ending).ok();
        env.assert_settled(1, image);
    }
}

fn without_a_surge_only_the_allowed_workers_are_away(tier: Tier) {
    let env = Env::installed(tier, 5, json!({}));
    env.set(json!({"os_image_rhcos": "rhcos-next"}));
    env.quota(Compute, json!({"instances": 8}));
    assert_eq!(env.witness(|| drop(env.upi("upgrade --yes --no-surge --max-unavailable 2").ok())).workers, 3);
    env.assert_settled(5, "rhcos-next");
}

fn a_server_that_never_boots_fails_the_upgrade_at_the_node_timeout(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    env.hypervisor(json!({"boot_seconds": 3600}));
    let run = env.upi("upgrade --yes --node-timeout 1s -e os_image_rhcos=rhcos-next").exits(1);
    run.says("did not boot within --node-timeout").says("failed and was undone");
    env.assert_settled(1, "rhcos");
    // The deadline may have come between the extra node's port and the update of the VIPs' ports.
    let plan = env.upi("plan -o json").ok().json();
    assert!(plan["actions"].items().iter().all(|action| action["verb"] == "update"), "{plan:#}");
    env.upi("up").ok();
}

fn a_rollback_restores_flavor_and_root_volume(tier: Tier) {
    let env = Env::installed(tier, 1, json!({"os_compute": {"root_volume": {"size": 30}}}));
    let seen = || {
        let sizes: Vec<i64> = env.api().list(Volume, "/volumes/detail").iter().map(|it| it["size"].number()).collect();
        (env.workers()["worker-0"]["flavor"].clone(), sizes)
    };
    let before = seen();
    assert_eq!(before.1, [30]);
    env.set(json!({"os_compute": null, "os_flavor_worker": "m1.xlarge"}));
    env.upi("upgrade --yes").ok().says("root volume 30 GiB");
    assert!(seen().0 != before.0 && seen().1.is_empty());
    env.upi("rollback --yes").ok();
    assert_eq!(seen(), before);
}

fn a_prune_waits_for_volumes_and_spares_what_is_not_ours(tier: Tier) {
    let env = Env::installed(tier, 2, json!({}));
    let (kube, node) = (env.kube(), format!("{NODES}/{}", env.name("worker-1")));
    let machine_set = format!("{NODES}/{}", env.name("worker-0-x7k2p"));
    kube.call("POST", NODES, json!({"metadata": {"name": env.name("worker-0-x7k2p")}}));
    let daemon = json!({"name": "agent", "ownerReferences": [{"kind": "DaemonSet"}]});
    kube.call("POST", PODS, json!({"metadata": daemon, "spec": {"nodeName": env.name("worker-1")}}));
    kube.call("PATCH", &format!("{node}/status"), json!({"status": {"volumesAttached": [{"name": "pv-1"}]}}));
    kube.call("PATCH", &node, json!({"spec": {"unschedulable": true}}));
    env.set(json!({"os_compute_nodes_number": 1}));
    env.upi("plan --prune").ok().says(&format!("worker {}", env.name("worker-1")));
    env.upi("up --prune --yes --node-timeout 1s").exits(1).blames("volumes are still attached: pv-1");
    assert_eq!(kube.get(&node)["spec"]["unschedulable"], true, "the operator's own cordon stays");
    assert!(kube.get(&format!("{PODS}/agent"))["metadata"]["deletionTimestamp"].is_null());

    kube.call("PATCH", &format!("{node}/status"), json!({"status": {"volumesAttached": null}}));
    env.upi("up --prune --yes").ok();
    kube.call("DELETE", &machine_set, Value::Null);
    env.assert_settled(1, "rhcos");
}

fn a_new_worker_gets_the_clusters_own_ignition_and_its_pools_marks(tier: Tier) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let env = Env::installed(tier, 1, json!({}));
    let mut config: Value = serde_json::from_str(&env.read("worker.ign")).unwrap();
    config["ignition"]["timeouts"] = json!({"httpTotal": 77});
    let installed = std::mem::replace(&mut config["ignition"]["version"], "3.5.0".into());
    let data = json!({"userData": BASE64_STANDARD.encode(config.to_string())});
    let secret = "/api/v1/namespaces/openshift-machine-api/secrets/worker-user-data-managed";
    env.kube().call("PATCH", secret, json!({"data": data}));
    let taint = json!({"key": "infra", "value": "only", "effect": "NoSchedule"});
    env.set(
        json!({"os_compute_pools": [{"name": "infra", "count": 1, "labels": {"tier": "infra"}, "taints": [taint]}]}),
    );
    env.upi("up --timeout 1m").ok();
    let given = env.user_data("infra-0")["ignition"].take();
    assert_eq!((&given["timeouts"]["httpTotal"], &given["version"]), (&json!(77), &installed));
    let node = env.kube().get(&format!("{NODES}/{}", env.name("infra-0")));
    assert_eq!((&node["metadata"]["labels"]["tier"], &node["spec"]["taints"]), (&json!("infra"), &json!([taint])));
}

/// Deletes a server behind `upi`'s back, and waits until Kubernetes has noticed.
pub fn lose(env: &Env, suffix: &str) {
    let id = env.api().server(&env.name(suffix))["id"].clone();
    env.api().delete(Compute, &format!("/servers/{}", id.text()));
    let noticed = |line: &Value| line["event"] == "server-deleted" && line["detail"] == id;
    eventually("the server to go", || env.journal().iter().any(noticed));
}

fn hooks_follow_a_replacement_in_order_and_a_failing_one_stops_it(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    let log = r#"echo "$UPI_MOMENT $UPI_HOOK ${UPI_NODE#$UPI_INFRA_ID-}" >> hooks.log"#;
    let phases = ["drain", "delete", "install", "test", "rollout"];
    let mut hooks = vec![json!({"before": "delete", "run": "test -e allowed"})];
    hooks.extend(phases.iter().flat_map(|phase| ["before", "after"].map(|moment| json!({moment: phase, "run": log}))));
    env.set(json!({"os_hooks": hooks}));
    env.upi("plan").ok().says("hook before drain");
    assert!(!env.dir.join("hooks.log").exists());

    let (before, command) = (env.worker_ids(), "replace worker-0 --yes --no-surge --max-unavailable 1");
    env.upi(command).exits(1).blames("the hook before delete").writes_only_its_lease();
    let status = env.upi("status -o json").ok().json();
    assert_eq!((&status["lifecycle"], &status["machines"][3]["phase"]), (&json!("replace"), &json!("drain")));
    env.write("allowed", "");
    env.write("hooks.log", "");
    env.upi(command).ok();
    let expected: String =
        phases.iter().map(|phase| format!("before {phase} worker-0\nafter {phase} worker-0\n")).collect();
    assert_eq!(env.read("hooks.log"), expected);
    assert_ne!(env.worker_ids(), before);
    env.assert_settled(1, "rhcos");
}

fn what_cannot_work_is_refused_before_any_change(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    let writes = env.kube().fake().writes;
    let refused = |command: &str, why: &str| drop(env.upi(command).exits(2).blames(why).writes_nothing());
    env.upi("up").ok().writes_nothing();
    env.upi("upgrade --yes").ok().says("as the inventory says").writes_nothing();
    refused("replace worker-0-x7k2p --yes", "no node called");
    refused("upgrade --yes --no-surge", "--max-unavailable 1");
    refused("up --watch --prune", "--yes");
    refused("upgrade --yes -e os_image_rhcos=rhcos-nxt", "no image `rhcos-nxt`");
    env.set(json!({"os_image_rhcos": "rhcos-next", "os_checks": [{"name": "slow", "run": "while :; do :; done", "timeout": "1s"}]}));
    let degraded = json!([{"type": "Degraded", "status": "True", "message": "no router runs"}]);
    let ingress = "/apis/config.openshift.io/v1/clusteroperators/ingress/status";
    env.kube().call("PATCH", ingress, json!({"status": {"conditions": degraded}}));
    let report = env.upi("test -o json --junit report.xml").exits(3).json();
    let failed = report["checks"].items().iter().filter(|check| check["passed"] == false);
    assert_eq!(Vec::from_iter(failed.map(|check| check["name"].text())), ["cloud", "operators", "slow"]);
    assert!(
        env.read("report.xml").contains(r#"tests="6" "#) && env.read("report.xml").contains("did not finish within 1s")
    );
    env.set(json!({"os_checks": null}));
    refused("upgrade --yes", "operator ingress is degraded (no router runs)");
    assert_eq!(env.kube().fake().writes, writes);
}
