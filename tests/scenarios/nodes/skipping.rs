//! `skip` removes a particular worker.

use crate::support::prelude::*;

scenarios! { both: [a_skipped_worker_goes_and_no_other_changes], fake: [a_replacement_beside_a_skipped_worker] }

fn a_skipped_worker_goes_and_no_other_changes(tier: Tier) {
    let env = Env::installed(tier, 3, json!({}));
    let mut before = env.workers();
    env.set(json!({"os_compute_nodes_number": 2, "os_compute": {"skip": [1]}}));
    env.upi("plan --check").exits(3).says("worker-1 is not in the inventory");
    env.upi("up --prune --yes").ok().says(&format!("drain of {}", env.name("worker-1")));
    let (gone, after) = (env.name("worker-1"), env.workers());
    before.retain(|_, server| server["name"] != gone);
    assert!(after.len() == 2 && after.values().map(|it| &it["id"]).eq(before.values().map(|it| &it["id"])));
    assert!(!env.kube().ready_nodes().contains(&gone));
    env.upi("plan --check").ok();
}

fn a_replacement_beside_a_skipped_worker(tier: Tier) {
    let env = Env::installed(tier, 2, json!({"os_compute": {"skip": 1}}));
    env.upi("replace worker-1 --yes").exits(2).blames("no node called");
    env.upi("replace worker-2 --yes").ok().says(&format!("+ {}: an extra node", env.name("worker-3")));
    env.upi("plan --check").ok();
    env.upi("plan -e {\"os_control_plane\":{\"skip\":1}}").exits(2).blames("os_control_plane.skip");
}
