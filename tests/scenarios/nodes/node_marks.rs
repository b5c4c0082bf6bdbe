//! A pool's labels and taints on a running cluster.

use crate::fake::kube::NODES;
use crate::support::prelude::*;
use crate::support::workload::PODS;

scenarios! {
    fake: [
        marks_are_planned_and_only_upis_own_are_removed,
        only_an_agreed_taint_evicts,
        marks_that_an_earlier_release_set_are_no_drift_and_stay,
    ],
}

fn path(env: &Env) -> String {
    format!("{NODES}/{}", env.name("worker-0"))
}

/// The labels under `example.com/`, then the taints.
fn marks(env: &Env) -> Vec<String> {
    let node = env.kube().get(&path(env));
    let labels = node["metadata"]["labels"].as_object().unwrap().iter();
    let labels =
        labels.filter_map(|(key, value)| Some(format!("{}={}", key.strip_prefix("example.com/")?, value.text())));
    let taints =
        node["spec"]["taints"].items().iter().map(|it| format!("{}:{}", it["key"].text(), it["effect"].text()));
    let mut marks = Vec::from_iter(labels.chain(taints));
    marks.sort();
    marks
}

pub fn marks_come_and_go(env: &Env) {
    let theirs = json!({"example.com/team": "a", "example.com/both": "x"});
    let taints = json!([{"key": "theirs", "effect": "PreferNoSchedule"}]);
    env.kube().call("PATCH", &path(env), json!({"metadata": {"labels": theirs}, "spec": {"taints": taints}}));
    let before = marks(env);
    let labels = json!({"example.com/tier": "app", "example.com/both": "x"});
    env.set(json!({"os_compute": {"labels": labels, "taints": ["ours=1:NoSchedule"]}}));
    env.upi("plan --check").exits(3).says("set the label example.com/tier=app").says("set the taint ours=1:NoSchedule");
    env.upi("up").ok().never_says("Nothing to change");
    assert_eq!(marks(env), ["both=x", "ours:NoSchedule", "team=a", "theirs:PreferNoSchedule", "tier=app"]);

    env.set(json!({"os_compute": null}));
    env.forget();
    env.upi("test").exits(3).says("remove the taint ours=1:NoSchedule");
    env.upi("up").ok();
    assert_eq!(marks(env), before);
    env.kube().call("PATCH", &path(env), json!({"spec": {"taints": null}}));
}

fn marks_are_planned_and_only_upis_own_are_removed(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    marks_come_and_go(&env);
    env.assert_settled(1, "rhcos");

    env.kube().set_reachable(false);
    env.upi("plan --check").ok().says("the Nodes were not compared");
    env.set(json!({"os_compute": {"labels": {"example.com/tier": "app"}}}));
    env.upi("plan --check").exits(1).blames("the Nodes were not compared");
    env.upi("plan --check --until compute-nodes").ok();
}

fn only_an_agreed_taint_evicts(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    env.deploy();
    let (pods, writes) = (env.kube().list(PODS), env.kube().fake().writes);
    env.set(json!({"os_compute": {"taints": ["dedicated=app:NoExecute"]}}));
    env.upi("plan --check").exits(3).says("this evicts pods");
    env.upi("up -e os_compute_nodes_number=2").exits(2).says("dedicated=app:NoExecute").says("--yes").writes_nothing();
    let watch = env.spawn("up --watch");
    watch.until_it_says("cannot be undone");
    drop(watch);
    assert_eq!((env.kube().list(PODS), env.kube().fake().writes), (pods, writes));

    env.upi("up --yes").ok();
    assert_eq!(marks(&env), ["dedicated:NoExecute"]);
    // A node that joins has no pod to lose.
    env.upi("up -e os_compute_nodes_number=2").ok();
    assert_eq!(env.kube().get(&format!("{NODES}/{}", env.name("worker-1")))["spec"]["taints"][0]["key"], "dedicated");
}

fn marks_that_an_earlier_release_set_are_no_drift_and_stay(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    let taints = json!([{"key": "old", "value": "", "effect": "NoExecute"}]);
    let marked = json!({"metadata": {"labels": {"example.com/tier": "app"}}, "spec": {"taints": taints}});
    env.kube().call("PATCH", &path(&env), marked);
    let writes = env.kube().fake().writes;
    for pool in [json!({"labels": {"example.com/tier": "app"}, "taints": ["old:NoExecute"]}), json!(null)] {
        env.set(json!({"os_compute": pool}));
        env.upi("up").ok();
    }
    assert_eq!(env.kube().fake().writes, writes);
}
