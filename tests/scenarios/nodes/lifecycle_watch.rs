//! `upi up --watch`.

use super::lifecycle::lose;
use crate::fake::kube::{CSRS, condition};
use crate::support::prelude::*;

scenarios! {
    fake: [it_repairs_and_renews_through_outages_and_stops_when_told, it_lets_in_a_worker_that_was_made_again_unseen],
    slow: [it_leaves_an_upgrade_alone_and_ends_with_the_cluster, its_memory_stays_flat],
}

/// Files a node's first serving request again, as a renewal, and waits for its approval.
fn renew(env: &Env, name: &str) -> impl FnMut() -> bool {
    let serving = env
        .kube()
        .csrs()
        .into_iter()
        .filter(|csr| csr["spec"]["signerName"] == "kubernetes.io/kubelet-serving")
        .rfind(|csr| csr["spec"]["username"] == format!("system:node:{}", env.name("worker-0")));
    env.kube().call("POST", CSRS, json!({"metadata": {"name": name}, "spec": serving.unwrap()["spec"]}));
    move || condition(&env.kube().get(&format!("{CSRS}/{name}")), "Approved") == "True"
}

fn it_repairs_and_renews_through_outages_and_stops_when_told(tier: Tier) {
    let env = Env::installed(tier, 3, json!({}));
    let before = env.worker_ids();
    env.set(json!({"os_compute_nodes_number": 2, "os_image_rhcos": "rhcos-next"}));
    let watch = env.spawn("up --watch --interval 0s");
    watch.until_it_says("Watching");

    env.kube().set_reachable(false);
    let rules = || env.api().list(Network, "/v2.0/security-group-rules?port_range_min=6443");
    let count = rules().len();
    env.api().delete(Network, &format!("/v2.0/security-group-rules/{}", rules()[0]["id"].text()));
    watch.until("the rule was mended while Kubernetes was away", || rules().len() == count);
    env.faults(json!({"rules": [{"service": "compute", "action": "refuse", "status": 400}]}));
    let renewed = renew(&env, "renewal");
    env.kube().set_reachable(true);
    watch.until_it_says("requests wait for Nova");
    env.faults(json!({}));
    watch.until("the renewal was approved", renewed);

    lose(&env, "worker-1");
    watch.until("the worker was back", || env.guest_events("serving-csr-issued") == 4);
    watch.signal("TERM");
    watch.wait().exits(143);
    let after = env.worker_ids();
    assert_eq!((&after[0], &after[2]), (&before[0], &before[2]), "nothing was upgraded or pruned");
}

/// The cloud needs no repair then, but the old Node keeps the new machine out.
fn it_lets_in_a_worker_that_was_made_again_unseen(tier: Tier) {
    let env = Env::installed_with(tier, 1, GuestSettings { nodes_deleted: false, ..GuestSettings::default() });
    lose(&env, "worker-0");
    env.upi("up compute-nodes").ok();
    assert_eq!(env.guest_events("serving-csr-issued"), 1);
    let watch = env.spawn("up --watch --interval 0s");
    watch.until("the worker was back", || env.guest_events("serving-csr-issued") == 2);
    env.assert_settled(1, "rhcos");
}

fn it_leaves_an_upgrade_alone_and_ends_with_the_cluster(tier: Tier) {
    let env = Env::installed(tier, 2, json!({}));
    let watch = env.spawn("up --watch --interval 0s");
    watch.until_it_says("Watching");
    env.set(json!({"os_image_rhcos": "rhcos-next"}));
    env.upi("upgrade --yes").ok();
    env.upi("rollback --yes").ok();
    env.set(json!({"os_compute_nodes_number": 1}));
    env.upi("up --prune --yes").ok();
    env.assert_settled(1, "rhcos");
    env.upi("down --yes").ok();
    watch.wait().exits(1).blames("nothing left to watch");
    assert!(env.workers().is_empty());
}

fn its_memory_stays_flat(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    let watch = env.spawn("up --watch --interval 0s");
    let mut renewals = 0;
    let mut kib_after = |rounds: usize| {
        // A round lists the flavors once.
        while env.requests().iter().filter(|request| request.path.contains("/flavors")).count() < rounds {
            renewals += 1;
            let name = format!("renewal-{renewals}");
            watch.until("the renewal was approved", renew(&env, &name));
            env.kube().call("DELETE", &format!("{CSRS}/{name}"), Value::Null);
            std::thread::sleep(Duration::from_secs(2));
        }
        let status = std::fs::read_to_string(format!("/proc/{}/status", watch.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<usize>().unwrap()
    };
    let (warm, late) = (kib_after(200), kib_after(2200));
    println!("{warm} KiB after 200 rounds, {late} KiB after 2200");
    assert!(late < warm + 1024, "{warm} KiB grew to {late} KiB");
}
