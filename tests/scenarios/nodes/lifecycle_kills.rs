//! Each life-cycle flow is killed after every write, to the cloud or to Kubernetes, and run again each time.

use super::lifecycle::{lose, picky_check};
use crate::support::prelude::*;
use crate::support::workload::MIN_AVAILABLE;

scenarios! { slow: [scaling, upgrading_and_rolling_back, undoing_a_broken_canary, undoing_replaced_nodes, surging, stopping_and_starting, replacing_a_dead_master, replacing_a_healthy_master] }

const MOST_KILLS: usize = 200;

/// Runs `command` until it ends or closes its journal, and lets each run make one write.
fn kill_after_each_write(env: &Env, command: &str) {
    let mut had_journal = false;
    for kills in 0..MOST_KILLS {
        // A run takes the lease before it can do anything else, so the lease's writes cannot all be fatal.
        // Nor can the empty updates of the VIPs' ports, which leave no trace until the last of them is done.
        let spared =
            |field: &str, text: &str| json!({field: text, "chance": 0.8, "action": "delay-request", "seconds": 0});
        let (lease, vips) = ("upi-lease", r#"^\{"port":\{\}\}$"#);
        let kill = json!({"write": true, "action": "kill-after"});
        env.faults(
            json!({"seed": kills, "rules": [spared("path", lease), spared("body", lease), spared("body", vips), kill]}),
        );
        env.kill_at_new_kube_write();
        let run = env.upi(command);
        env.settle();
        env.faults(json!({}));
        env.kube().fake().trap = None;
        env.forget();
        let closed = std::mem::replace(&mut had_journal, env.has_journal()) && !had_journal;
        if run.code != -9 || closed {
            assert!(kills >= 4 && (closed || run.code == 0), "after {kills} kills, {run}");
            return println!("`{command}` was killed {kills} times");
        }
    }
    panic!("`{command}` makes no headway");
}

fn under_load(settings: Value, flows: impl FnOnce(&Env)) {
    let env = Env::installed(Tier::Fake, 2, settings);
    env.deploy();
    let lows = env.witness(|| flows(&env));
    assert!(lows.workers == 2 && lows.pods >= MIN_AVAILABLE, "{lows:?}");
    env.assert_settled(2, "rhcos");
}

fn scaling(_: Tier) {
    under_load(json!({}), |env| {
        kill_after_each_write(env, "up -e os_compute_nodes_number=3");
        env.assert_settled(3, "rhcos");
        env.occupy("worker-2");
        kill_after_each_write(env, "up --prune --yes");
    });
}

fn upgrading_and_rolling_back(_: Tier) {
    under_load(json!({}), |env| {
        env.set(json!({"os_image_rhcos": "rhcos-next"}));
        kill_after_each_write(env, "upgrade --yes");
        env.assert_settled(2, "rhcos-next");
        env.upi("upgrade --yes").ok().writes_nothing();
        kill_after_each_write(env, "rollback --yes");
        env.upi("rollback --yes").ok().writes_nothing();
    });
}

fn undoing_a_broken_canary(_: Tier) {
    under_load(json!({}), |env| {
        kill_after_each_write(env, "upgrade --yes --node-timeout 5s -e os_image_rhcos=rhcos-broken")
    });
}

fn undoing_replaced_nodes(_: Tier) {
    under_load(picky_check(), |env| {
        env.set(json!({"os_image_rhcos": "rhcos-next"}));
        env.upi("upgrade --yes --keep-failed").exits(1).blames("no route");
        kill_after_each_write(env, "rollback --yes");
    });
}

fn surging(_: Tier) {
    let env = Env::installed(Tier::Fake, 3, json!({}));
    env.set(json!({"os_image_rhcos": "rhcos-next"}));
    let lows = env.witness(|| kill_after_each_write(&env, "upgrade --yes --max-surge 2"));
    assert_eq!(lows.workers, 3);
    env.assert_settled(3, "rhcos-next");
}

fn stopping_and_starting(_: Tier) {
    let env = Env::installed_with(Tier::Fake, 2, GuestSettings { expiring: true, ..GuestSettings::default() });
    kill_after_each_write(&env, "stop --yes --shelve");
    assert_eq!(super::power::statuses(&env), ["SHELVED_OFFLOADED"; 5]);
    kill_after_each_write(&env, "start");
    env.assert_settled(2, "rhcos");
    env.upi("plan --check").ok();
}

fn replace_a_master(dead: bool) {
    let env = Env::installed(Tier::Fake, 1, json!({}));
    env.with_etcd(|etcd| {
        if dead {
            lose(&env, "master-1");
        }
        kill_after_each_write(&env, "replace master-1 --yes");
        etcd.assert_three();
        assert_eq!((etcd.fewest_to_spare(), etcd.guard_was_lifted()), (i64::from(!dead), dead));
    });
    env.assert_settled(1, "rhcos");
    env.upi("plan --check").ok();
}

fn replacing_a_dead_master(_: Tier) {
    replace_a_master(true);
}

fn replacing_a_healthy_master(_: Tier) {
    replace_a_master(false);
}
