//! `check` and `plan` right after `init`, before the installer has run.

use super::prepare::{IPV6_FIRST, fresh, fresh_with};
use crate::support::prelude::*;

scenarios! {
    fake: [check_and_plan_work_right_after_init, a_network_that_prepare_made_is_not_counted_again],
}

fn check_and_plan_work_right_after_init(tier: Tier) {
    let env = fresh(tier, &[]);
    env.upi("init").ok();
    // The file's own cloud is enough.
    env.start(env.command("check").env_remove("OS_CLOUD")).wait().ok().says("No fault found.").writes_nothing();
    let plan = env.upi("plan --check --output json").exits(3).writes_nothing().json();
    let creates = |action: &&Value| action["kind"] == "server" && action["verb"] == "create";
    assert_eq!(plan["actions"].items().iter().filter(creates).count(), 6, "{plan:#}");

    env.quota(Compute, json!({"instances": 4}));
    env.write("broken.json", r#"{"ignition": {"version": "3.2.0"}, "storge": {}}"#);
    env.set(json!({"os_compute": {"ignition": ["broken.json"], "zones": ["nuva"]}}));
    let run = env.upi("check").exits(2).writes_nothing();
    run.says("quota for instances: 6 needed, 4 free").says("no availability zone `nuva`").says("no section \"storge\"");
    env.upi("check -e os_subnet_range=10.128.0.0/24").exits(2).blames("clusterNetwork 10.128.0.0/14 overlaps");
    env.upi("up").exits(2).blames("metadata.json is missing").writes_nothing();

    // Here a forecast would hide a cluster that may be running.
    env.write("auth/kubeconfig", "of an earlier cluster");
    env.upi("plan").exits(2).blames("metadata.json is missing").says("restore").never_says("upi prepare");
}

fn a_network_that_prepare_made_is_not_counted_again(tier: Tier) {
    let env = fresh_with(tier, IPV6_FIRST);
    env.upi("init").ok();
    env.quota(Network, json!({"network": 1, "subnet": 2, "router": 1}));
    env.upi("check").ok().writes_nothing();
    env.upi("prepare").ok();
    env.upi("plan network --check").ok();
    env.upi("check").ok().writes_nothing();
    env.quota(Network, json!({"security_group": 2}));
    env.upi("check").exits(2).blames("quota for security groups").never_says("quota for networks");
}
