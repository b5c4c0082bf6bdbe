//! A colleague who has none of the cluster's files. `topologies.rs` and `adoption.rs` recover every kind of cluster.

use std::fs;

use crate::support::prelude::*;

scenarios! { both: [with_a_kubeconfig_a_colleague_scales_and_upgrades], fake: [what_is_not_there_is_not_written] }

fn with_a_kubeconfig_a_colleague_scales_and_upgrades(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    let (id, variables, kubeconfig) = (&env.infra_id, env.variables(), env.read("auth/kubeconfig"));
    // The tests' kubeconfig has an address where a real one names the domain.
    let unnamed = json!({"domain": null, "api_url": null, "console_url": null});
    let outputs = crate::fake::http::merged(env.upi("outputs -o json").ok().json(), &unnamed);
    for entry in env.dir.read_dir().unwrap().flatten().filter(|entry| entry.file_name() != "machines.jsonl") {
        fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path())).unwrap();
    }
    env.upi(&format!("status --infra-id {id}"))
        .ok()
        .says(variables["os_api_fip"].text())
        .says(variables["os_flavor_worker"].text());
    env.write("auth/kubeconfig", kubeconfig);
    assert_eq!(env.upi(&format!("outputs -o json --infra-id {id} --kubeconfig auth/kubeconfig")).ok().json(), outputs);

    env.upi(&format!("init --infra-id {id}")).ok().never_says("auth/kubeconfig, which").writes_nothing();
    env.upi("plan --check").ok();
    env.set(json!({"os_compute_nodes_number": 2}));
    env.upi("up").ok();
    env.set(json!({"os_image_rhcos": "rhcos-next"}));
    env.upi("upgrade --yes").ok();
    env.assert_settled(2, "rhcos-next");
}

fn what_is_not_there_is_not_written(tier: Tier) {
    let env = Env::new(tier);
    env.upi("init --dir ../colleague --infra-id nobody-abcde").exits(2).blames("nobody-abcde");
    assert!(!env.home.path().join("colleague").exists());
    env.upi("up --until compute-nodes").ok();
    let inventory = env.read("inventory.yaml");
    env.upi(&format!("init --infra-id {}", env.infra_id)).exits(2).blames("inventory.yaml");
    assert_eq!(env.read("inventory.yaml"), inventory);
}
