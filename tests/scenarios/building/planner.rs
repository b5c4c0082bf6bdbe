//! Properties of the planner, for seeded random inventories, clouds and subsets of what exists already.

use std::collections::HashSet;

use fastrand::Rng;

use crate::support::end_state::{BUILD, each_case};
use crate::support::prelude::*;
use crate::support::random::{random_cluster, thin_out};
use crate::support::run::Run;
use crate::support::snapshot::assert_same;

scenarios! { fake: [a_few_random_clusters], slow: [many_random_clusters] }

fn a_few_random_clusters(tier: Tier) {
    each_case(&[0, 1, 2], |seed| check(tier, *seed));
}

fn many_random_clusters(tier: Tier) {
    each_case(&Vec::from_iter(3..60), |seed| check(tier, *seed));
}

/// The executor keeps to the plan's order, and that order suffices: the cloud refuses no write.
fn assert_in_order(run: &Run) {
    let (mut tasks, mut finished) = (Vec::new(), HashSet::new());
    for event in run.events() {
        match event["event"].text() {
            "planned" => tasks.extend_from_slice(event["tasks"].items()),
            "finished" => drop(finished.insert(event["task"].number())),
            "started" => {
                let task = tasks.iter().find(|task| task["id"] == event["task"]).unwrap();
                assert!(task["needs"].items().iter().all(|need| finished.contains(&need.number())), "{task}");
            }
            _ => {}
        }
    }
    let refused = run.requests.iter().find(|it| it.is_write() && [400, 403, 409].contains(&it.status));
    assert!(refused.is_none(), "{refused:?}\n{run}");
}

fn check(tier: Tier, seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let env = random_cluster(tier, random);
    // Every action gets the chance to overtake another.
    env.faults(
        json!({"seed": seed, "rules": [{"write": true, "chance": 0.2, "action": "delay-request", "seconds": 0.03}]}),
    );
    let before = env.end_state();
    let build = || {
        assert_in_order(&env.upi(&format!("{BUILD} -o json")).ok());
        assert_eq!(env.upi("plan --until compute-nodes -o json").ok().json()["actions"], json!([]));
        env.end_state()
    };
    let built = build();
    thin_out(&env, random);
    assert_same(&build(), &built);
    thin_out(&env, random);
    assert_in_order(&env.upi("down --yes -o json").ok());
    assert_same(&env.end_state(), &before);
}
