//! Living with OpenShift's own controllers: the machine-config operator, the cloud controller and ingress.

use super::drains::{IN_PLACE, gate_before, local_data_stops, pin_a_pod};
use super::lifecycle::lose;
use super::node_marks::marks_come_and_go;
use crate::fake::kube::{NODES, condition};
use crate::scenarios::access::kubernetes::use_a_custom_certificate;
use crate::support::prelude::*;

scenarios! {
    fake: [
        a_new_node_stays_held_through_its_first_uncordon,
        a_nodes_test_does_not_wait_for_operators_that_need_the_node,
        a_cordon_of_an_earlier_release_is_lifted,
        a_vanished_worker_is_known_without_its_node,
        a_worker_that_was_left_half_made_gets_its_hooks_and_no_others,
        the_plan_shows_each_node_that_up_deletes,
        a_node_is_not_done_until_the_cloud_controller_knows_it,
        up_leaves_a_replacements_workers_alone_while_the_api_is_silent,
    ],
    lab: [one_worker_meets_them_all],
}

const INGRESS: &str = "/apis/config.openshift.io/v1/clusteroperators/ingress";

fn worker(env: &Env) -> String {
    format!("{NODES}/{}", env.name("worker-0"))
}

/// A real node is not Ready for a minute. Ours are at once, so a router may have come before the hold.
fn await_degraded_ingress(env: &Env) {
    let routers = "/api/v1/namespaces/openshift-ingress/pods";
    for pod in env.kube().list(routers) {
        env.kube().attempt("DELETE", &format!("{routers}/{}", pod["metadata"]["name"].text()), Value::Null).ok();
    }
    eventually("ingress to miss its routers", || condition(&env.kube().get(INGRESS), "Degraded") == "True");
}

/// Replaces the only worker, which leaves the routers no other node.
fn is_held_until_tested(env: &Env, command: &str) {
    env.set(gate_before("test"));
    let (uncordons, replace) = (env.guest_events("uncordoned"), env.spawn(command));
    replace
        .until("the test was next", || env.dir.join("waiting").exists() && env.guest_events("uncordoned") > uncordons);
    let spec = env.kube().get(&worker(env))["spec"].take();
    assert!(spec["unschedulable"] != true, "the machine-config operator updates no cordoned node");
    assert!(spec["taints"].items().iter().any(|it| it["key"] == "upi/hold" && it["effect"] == "NoSchedule"), "{spec}");
    await_degraded_ingress(env);
    env.write("go", "");
    replace.wait().ok();
    assert_eq!(condition(&env.kube().get(INGRESS), "Available"), "True", "it ended before the operators were back");
    env.assert_settled(1, "rhcos");
}

fn a_new_node_stays_held_through_its_first_uncordon(tier: Tier) {
    is_held_until_tested(&Env::installed(tier, 1, json!({})), IN_PLACE);
}

fn a_nodes_test_does_not_wait_for_operators_that_need_the_node(tier: Tier) {
    let env = Env::installed_with(tier, 1, GuestSettings { first_uncordon: false, ..GuestSettings::default() });
    env.set(gate_before("test"));
    let replace = env.spawn(&format!("{IN_PLACE} --node-timeout 40s"));
    replace.until("the test was next", || env.dir.join("waiting").exists());
    await_degraded_ingress(&env);
    env.write("go", "");
    replace.wait().ok();
    env.assert_settled(1, "rhcos");
}

fn a_cordon_of_an_earlier_release_is_lifted(tier: Tier) {
    let env = Env::installed_with(tier, 1, GuestSettings { first_uncordon: false, ..GuestSettings::default() });
    let cordon = |hold: &str| {
        let annotations = json!({"upi/hold": hold, "upi/cordoned": "true"});
        let held = json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true, "taints": null}});
        env.kube().call("PATCH", &worker(&env), held);
    };
    // Stopped before the new node's test, and then after it.
    for phase in ["test", "rollout"] {
        env.set(json!({"os_hooks": [{"before": phase, "run": "exit 1"}]}));
        env.upi(IN_PLACE).exits(1).blames("stands where it stopped");
        cordon("test");
        env.set(json!({"os_hooks": null}));
        env.upi(IN_PLACE).ok();
        env.assert_settled(1, "rhcos");
    }
    cordon("drain");
    env.upi("plan --check").exits(3).says("lift the hold");
    env.upi("up").ok();
    env.assert_settled(1, "rhcos");
}

fn log_hooks(env: &Env) {
    let log = r#"echo "$UPI_HOOK ${UPI_NODE#$UPI_INFRA_ID-}" >> hooks.log"#;
    env.set(json!({"os_hooks": (["drain", "delete", "install"].map(|phase| json!({"before": phase, "run": log})))}));
}

fn is_made_again_with_its_hooks(env: &Env) {
    log_hooks(env);
    lose(env, "worker-0");
    eventually("the cloud controller to delete the Node", || {
        env.kube().attempt("GET", &worker(env), Value::Null).is_err()
    });
    assert_eq!(env.upi("status -o json").ok().json()["machines"][3]["phase"], "lost");
    env.upi("plan").ok().says("its server has vanished").says(&env.name("worker-port-0"));
    let run = env.upi("up").ok();
    assert_eq!(env.read("hooks.log"), "drain worker-0\ndelete worker-0\ninstall worker-0\n");
    let deleted = run.requests.iter().filter(|it| it.method == "DELETE" && !it.path.contains("/tags/"));
    assert_eq!(deleted.count(), 0, "the plan showed no deletion in the cloud: {run}");
    env.assert_settled(1, "rhcos");
}

fn a_vanished_worker_is_known_without_its_node(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    is_made_again_with_its_hooks(&env);
    env.write("hooks.log", "");
    lose(&env, "worker-0");
    env.upi("up --prune --yes -e os_compute_nodes_number=0").ok();
    assert_eq!(env.read("hooks.log"), "drain worker-0\ndelete worker-0\n");
}

fn a_worker_that_was_left_half_made_gets_its_hooks_and_no_others(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    let hook = |phase| json!({"before": phase, "run": r#"test -e mended && echo "$UPI_HOOK" >> hooks.log"#});
    env.set(json!({"os_compute_nodes_number": 2, "os_hooks": [hook("drain"), hook("rollout")]}));
    env.faults(json!({"rules": [{"service": "compute", "method": "POST", "action": "refuse", "status": 403}]}));
    env.upi("up").exits(1);
    env.faults(json!({}));
    env.upi("up").exits(1).blames("the hook before rollout");
    env.write("mended", "");
    env.forget();
    env.upi("plan --check").exits(3).says("left undone");
    env.upi("up").ok();
    assert_eq!(env.read("hooks.log"), "rollout\n");
}

fn the_plan_shows_each_node_that_up_deletes(tier: Tier) {
    let env = Env::installed_with(tier, 2, GuestSettings { nodes_deleted: false, ..GuestSettings::default() });
    for index in 0..2 {
        lose(&env, &format!("worker-{index}"));
        let port = env.api().named(Network, "/v2.0/ports", &env.name(&format!("worker-port-{index}")));
        env.api().delete(Network, &format!("/v2.0/ports/{}", port["id"].text()));
    }
    env.set(json!({"os_compute_nodes_number": 1}));
    let plan = env.upi("plan --prune").ok().says(&format!("delete node {}", env.name("worker-0")));
    plan.says(&format!("delete worker {}", env.name("worker-1")));

    // Nothing proves that this one's machine has gone.
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    env.kube().call("PATCH", &format!("{}/status", worker(&env)), ready);
    env.upi("up").exits(2).blames("--yes").writes_nothing();
    env.upi("up --prune --yes").ok();
    env.assert_settled(1, "rhcos");
}

fn a_node_is_not_done_until_the_cloud_controller_knows_it(tier: Tier) {
    let env = Env::of(tier, "4.14", 1);
    env.guests_with(GuestSettings { nodes_initialized: false, ..GuestSettings::default() });
    let up = env.spawn("up --until approve-csrs");
    up.until("the worker had its certificates", || env.guest_events("serving-csr-issued") == 1);
    up.until_it_says("not initialized by the cloud controller");
    env.upi("test").exits(3).says(&format!("{} is not initialized", env.name("worker-0")));
    assert!(up.is_running() && !up.output().contains("left the certificate request"), "{}", up.output());
}

fn up_leaves_a_replacements_workers_alone_while_the_api_is_silent(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    env.set(json!({"os_hooks": [{"before": "install", "run": "exit 1"}]}));
    env.upi(IN_PLACE).exits(1).blames("stands where it stopped");
    env.set(json!({"os_hooks": null}));
    let rules = || env.api().list(Network, "/v2.0/security-group-rules?port_range_min=6443");
    let count = rules().len();
    env.api().delete(Network, &format!("/v2.0/security-group-rules/{}", rules()[0]["id"].text()));
    env.kube().set_reachable(false);
    let up = env.spawn("up");
    up.until("the rule was mended", || rules().len() == count);
    env.kube().set_reachable(true);
    up.wait().exits(1).blames("has not ended");
    assert!(env.workers().is_empty());
}

fn one_worker_meets_them_all(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    marks_come_and_go(&env);
    local_data_stops(&env, &[IN_PLACE]);
    pin_a_pod(&env, None);
    is_held_until_tested(&env, &format!("{IN_PLACE} --discard-local-data"));
    is_made_again_with_its_hooks(&env);
    use_a_custom_certificate(&env);
}
