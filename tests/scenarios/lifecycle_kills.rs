//! Each life-cycle flow is killed at every write, to the cloud and to Kubernetes, and is then run again.

use super::lifecycle::picky_check;
use crate::support::prelude::*;
use crate::support::workload::MIN_AVAILABLE;

scenarios! { slow: [scaling, upgrading_and_rolling_back, undoing_a_broken_canary, undoing_replaced_nodes] }

#[derive(Clone, Copy, Debug)]
enum Api {
    Cloud,
    Kubernetes,
}

/// Whether the command got as far as that write. Either way it ends with `code`.
fn kill_and_resume(env: &Env, command: &str, (api, nth): (Api, usize), code: i32) -> bool {
    match api {
        Api::Cloud => env.at_write(nth, "kill-after"),
        Api::Kubernetes => env.kill_at_kube_write(nth),
    }
    let first = env.upi(command);
    env.settle();
    env.faults(json!({}));
    env.kube().fake().trap = None;
    let killed = first.code == -9;
    if killed {
        env.forget();
        println!("killed `{command}` at write {nth} to {api:?}");
    }
    drop(if killed { env.upi(command) } else { first }.exits(code));
    killed
}

/// Repeats `cycle`, which returns the cluster to where it began, until it has no further write to be killed at.
fn sweep(settings: Value, cycle: impl Fn(&Env, (Api, usize)) -> bool) {
    for api in [Api::Cloud, Api::Kubernetes] {
        let env = Env::installed(Tier::Fake, 2, settings.clone());
        env.deploy();
        let mut kills = 0;
        let lows = env.witness(|| kills = (1..).take_while(|nth| cycle(&env, (api, *nth))).count());
        assert!(kills >= 3, "only {kills} writes to {api:?}");
        assert!(lows.workers == 2 && lows.pods >= MIN_AVAILABLE, "{lows:?}");
    }
}

fn scaling(_: Tier) {
    sweep(json!({}), |env, at| {
        let scale = |count: usize| {
            env.set(json!({"os_compute_nodes_number": count}));
            let killed = kill_and_resume(env, "up --prune --yes", at, 0);
            env.assert_settled(count, "rhcos");
            killed
        };
        scale(3) | scale(2)
    });
}

fn upgrading_and_rolling_back(_: Tier) {
    sweep(json!({}), |env, at| {
        env.set(json!({"os_image_rhcos": "rhcos-next"}));
        let upgrade = kill_and_resume(env, "upgrade --yes", at, 0);
        env.assert_settled(2, "rhcos-next");
        let rollback = kill_and_resume(env, "rollback --yes", at, 0);
        env.assert_settled(2, "rhcos");
        upgrade || rollback
    });
}

fn undoing_a_broken_canary(_: Tier) {
    sweep(json!({}), |env, at| {
        env.set(json!({"os_image_rhcos": "rhcos-broken"}));
        let killed = kill_and_resume(env, "upgrade --yes --node-timeout 1s", at, 1);
        env.assert_settled(2, "rhcos");
        killed
    });
}

/// The forward half is swept above, so the kills begin once the upgrade has failed.
fn undoing_replaced_nodes(_: Tier) {
    sweep(picky_check(), |env, at| {
        env.set(json!({"os_image_rhcos": "rhcos-next"}));
        std::fs::remove_file(env.dir.join("failed")).ok();
        env.upi("upgrade --yes --keep-failed").exits(1).says("no route");
        let killed = kill_and_resume(env, "rollback --yes", at, 0);
        env.assert_settled(2, "rhcos");
        killed
    });
}
