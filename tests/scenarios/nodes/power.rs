//! `upi stop` and `upi start`.

use jiff::{SignedDuration, Timestamp};

use crate::fake::kube::NODES;
use crate::support::nova::NovaEnv;
use crate::support::prelude::*;

scenarios! {
    both: [a_cluster_returns_after_its_certificates_have_expired, only_start_powers_on_what_someone_else_switched_off],
    fake: [
        a_cluster_that_might_not_come_back_is_not_stopped,
        ready_from_before_the_stop_does_not_count,
        a_locked_server_keeps_the_masters_running,
        novas_guests_are_guarded,
    ],
}

pub fn statuses(env: &Env) -> Vec<String> {
    let servers = env.api().list(Compute, &format!("/servers/detail?name={}", env.infra_id));
    servers.iter().map(|server| server["status"].text().into()).collect()
}

/// Returns the day on which it expires.
fn set_signer(env: &Env, operator: &str, name: &str, hours: i64) -> String {
    let (secrets, now) = (format!("/api/v1/namespaces/openshift-{operator}-operator/secrets"), Timestamp::now());
    let end = now + SignedDuration::from_hours(hours);
    let annotations = json!({
        "auth.openshift.io/certificate-not-before": now.to_string(), "auth.openshift.io/certificate-not-after": end.to_string(),
    });
    env.kube().attempt("DELETE", &format!("{secrets}/{name}"), Value::Null).ok();
    env.kube().call("POST", &secrets, json!({"metadata": {"name": name, "annotations": annotations}}));
    end.strftime("%F").to_string()
}

fn a_cluster_returns_after_its_certificates_have_expired(tier: Tier) {
    let env = Env::installed_with(tier, 2, GuestSettings { strays: true, expiring: true, ..GuestSettings::default() });
    let day = set_signer(&env, "kube-apiserver", "kube-apiserver-to-kubelet-signer", 100 * 24);
    let (by_hand, ids) = (format!("{NODES}/{}", env.name("worker-1")), env.worker_ids());
    env.deploy();
    env.kube().call("PATCH", &by_hand, json!({"spec": {"unschedulable": true}}));
    env.upi("stop").exits(2).says(&format!("Start it before {day}")).writes_nothing();

    let run = env.upi("stop --yes").ok().says("The cluster is stopped");
    let is_a_workers = |path: &str| ids.iter().any(|id| path.contains(id.text()));
    let stops = run.requests.iter().filter(|it| it.body.get("os-stop").is_some());
    assert_eq!(Vec::from_iter(stops.map(|it| is_a_workers(&it.path))), [true, true, false, false, false]);
    assert_eq!(statuses(&env), ["SHUTOFF"; 5]);
    env.kube().set_reachable(false);
    env.forget();
    env.upi("stop --yes").ok().says(&day).writes_nothing();
    env.upi("status").ok().says("upi start");
    env.upi("up").exits(2).says("upi start").writes_nothing();
    env.upi("stop --yes --shelve").ok();
    assert_eq!(statuses(&env), ["SHELVED_OFFLOADED"; 5]);

    env.upi("start --dry-run").ok().says("power on").writes_nothing();
    let (issued, run) = (env.guest_events("client-csr-issued"), env.spawn("start"));
    run.until("the servers ran", || statuses(&env) == ["ACTIVE"; 5]);
    env.kube().set_reachable(true);
    run.wait().ok().says("The cluster is running");
    assert_eq!((env.guest_events("client-csr-issued") - issued, env.worker_ids()), (5, ids));
    let strays =
        Vec::from_iter(env.kube().csrs().into_iter().filter(|it| it["metadata"]["name"].text().starts_with("stray-")));
    assert!(strays.len() == 14 && strays.iter().all(|it| it["status"]["conditions"].is_null()), "{strays:#?}");
    assert_eq!(env.kube().get(&by_hand)["spec"]["unschedulable"], true, "that cordon was not ours");
    env.kube().call("PATCH", &by_hand, json!({"spec": {"unschedulable": null}}));
    env.await_pods();
    env.assert_settled(2, "rhcos");
    env.upi("start").ok().says("No server is switched off").writes_nothing();
    env.upi("plan --check").ok();
}

fn only_start_powers_on_what_someone_else_switched_off(tier: Tier) {
    let env = Env::installed(tier, 3, json!({}));
    for (server, action) in [("worker-0", "os-stop"), ("worker-1", "pause"), ("master-2", "suspend")] {
        env.power(&env.name(server), action);
    }
    eventually("the Nodes to be missed", || env.kube().ready_nodes().len() == 3);
    env.upi("plan --check").exits(3).says("upi start");
    env.upi("up").says("upi start").writes_nothing();
    env.upi("start").ok();
    env.assert_settled(3, "rhcos");
    env.upi("plan --check").ok();
}

fn a_cluster_that_might_not_come_back_is_not_stopped(tier: Tier) {
    let env = Env::installed(tier, 2, json!({}));
    let state = |kind: &str| json!({"conditions": [{"type": kind, "status": "True"}]});
    set_signer(&env, "kube-controller-manager", "csr-signer", 24);
    env.kube().call(
        "PATCH",
        "/apis/config.openshift.io/v1/clusteroperators/console/status",
        json!({"status": state("Degraded")}),
    );
    let pool = json!({"metadata": {"name": "worker"}, "status": state("Updating")});
    env.kube().call("POST", "/apis/machineconfiguration.openshift.io/v1/machineconfigpools", pool);
    env.power(&env.name("worker-1"), "os-stop");
    eventually("the Node to be missed", || env.kube().ready_nodes().len() == 4);
    let mut command = "stop --yes".to_owned();
    for (check, why) in [
        ("age", "first certificates"),
        ("nodes", "worker-1"),
        ("operators", "console"),
        ("pools", "pool worker is updating"),
    ] {
        env.upi(&command).exits(2).blames(why).says(&format!("--skip-check {check}")).writes_nothing();
        command += &format!(" --skip-check {check}");
    }
    env.upi(&command).ok().says("within 30 days");
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn ready_from_before_the_stop_does_not_count(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    let nodes = env.kube().list(NODES);
    env.upi("stop --yes").ok();
    env.stop_guests();
    env.kube().set_reachable(true);
    for node in nodes {
        let path = format!("{NODES}/{}", node["metadata"]["name"].text());
        env.kube().call("PATCH", &format!("{path}/status"), json!({"status": node["status"]}));
        env.kube().call("PATCH", &path, json!({"spec": {"taints": null}}));
    }
    let run = env.spawn("start");
    run.until_it_says("not heard from since the start");
    run.signal("TERM");
    assert_ne!(run.wait().code, 0);
    env.upi("status").ok().says("upi start");
}

fn a_locked_server_keeps_the_masters_running(tier: Tier) {
    let env = Env::installed(tier, 2, json!({}));
    env.power(&env.name("worker-1"), "lock");
    env.upi("stop --yes").exits(1).blames("is locked").says("`upi start` undoes it");
    assert_eq!(statuses(&env).iter().filter(|status| *status == "ACTIVE").count(), 4);
    env.upi("start").ok();
    env.assert_settled(2, "rhcos");
}

fn novas_guests_are_guarded(_: Tier) {
    let env = NovaEnv::new();
    env.upi("up").ok();
    env.nova().hosts.get_mut(&env.name("worker-osp-0")).unwrap().guests.push("guest".into());
    env.upi("stop --yes").exits(2).blames("--abandon-guests").writes_nothing();
    env.upi("stop --yes --abandon-guests").ok();
    env.upi("start").ok();
    env.upi("test").ok();
}
