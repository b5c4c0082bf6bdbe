//! Replacing masters, on a real etcd.

use super::backups::files_in;
use super::lifecycle::lose;
use crate::support::prelude::*;

scenarios! {
    lab: [a_dead_master_and_then_a_healthy_one, the_control_plane_is_upgraded_and_rolled_back_on_the_lab],
    slow: [
        a_lost_master_is_made_again_only_when_asked,
        a_member_that_was_removed_by_hand, after_a_restore_the_other_two_are_made_again,
        with_a_second_master_unwell_nothing_changes,
        the_control_plane_is_upgraded_and_rolled_back,
        a_fourth_that_never_boots_leaves_the_three_as_they_were,
    ],
}

fn of_masters(env: &Env, pointer: &str) -> [Value; 3] {
    [0, 1, 2].map(|n| env.api().server(&env.name(&format!("master-{n}"))).pointer(pointer).cloned().unwrap_or_default())
}

fn a_dead_master_and_then_a_healthy_one(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    env.with_etcd(|etcd| {
        let before = of_masters(&env, "/id");
        env.upi("replace master-0 --yes").ok().says(&env.name("master-3"));
        etcd.assert_three();
        assert_eq!((etcd.fewest_to_spare(), etcd.guard_was_lifted()), (1, false));
        env.power(&env.name("master-1"), "os-stop");
        eventually("the Node to be missed", || env.kube().ready_nodes().len() == 3);
        env.upi("replace master-1 --yes").ok().never_says(&env.name("master-3"));
        etcd.assert_three();
        let after = of_masters(&env, "/id");
        assert_eq!([0, 1, 2].map(|n| after[n] == before[n]), [false, false, true]);
    });
    assert_eq!(files_in(&env.dir.join("backups")).len(), 4);
    env.assert_settled(1, "rhcos");
    env.upi("plan --check").ok();
}

fn a_lost_master_is_made_again_only_when_asked(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    env.with_etcd(|etcd| {
        lose(&env, "master-1");
        lose(&env, "worker-0");
        env.upi("up").ok().says("upi replace");
        assert_eq!(env.kube().ready_nodes().len(), 3, "the worker is back, and the master is not");
        env.upi("replace master-1").exits(2).says("backup").writes_nothing();
        env.upi("replace master-1 --yes --backup-to safe").ok();
        etcd.assert_three();
        assert!(etcd.guard_was_lifted());
    });
    let is_held = |(_, it): (&str, &Value)| {
        it["metadata"]["name"].text().contains("master") && it["metadata"]["annotations"]["upi/hold"] == "test"
    };
    assert!(!env.kube().fake().changes().any(is_held), "a held master gets no guard pods");
    assert_eq!(files_in(&env.dir.join("safe")).len(), 2);
    env.assert_settled(1, "rhcos");
}

fn a_member_that_was_removed_by_hand(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    env.with_etcd(|etcd| {
        lose(&env, "master-2");
        etcd.remove_member(&env.name("master-2"));
        env.upi("replace master-2 --yes").ok();
        etcd.assert_three();
    });
    env.assert_settled(1, "rhcos");
}

fn after_a_restore_the_other_two_are_made_again(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    env.with_etcd(|etcd| {
        let written = etcd.acknowledged();
        env.upi("backup").ok();
        lose(&env, "master-1");
        lose(&env, "master-2");
        etcd.await_rounds(1);
        env.upi("replace master-1 --yes").exits(2).blames("only while the others are well").writes_nothing();
        etcd.restore(&files_in(&env.dir.join("backups"))[0], &env.name("master-0"));
        env.upi("replace master-0 --yes").exits(2).writes_nothing();
        env.upi("replace master-1 --yes").ok();
        env.upi("replace master-2 --yes").ok();
        etcd.assert_three();
        assert!(etcd.acknowledged().is_superset(&written));
    });
    env.assert_settled(1, "rhcos");
}

fn with_a_second_master_unwell_nothing_changes(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    let refused = |command: &str| {
        let writes = env.kube().fake().writes;
        env.upi(command).exits(2).blames("only while the others are well").blames("master-2").writes_nothing();
        assert_eq!(env.kube().fake().writes, writes);
    };
    env.with_etcd(|etcd| {
        // Its Node stays Ready, so only etcd can tell.
        etcd.remove_member(&env.name("master-2"));
        refused("replace master-1 --yes");
        lose(&env, "master-2");
        refused("replace master-1 --yes");
    });
    lose(&env, "master-1");
    refused("replace master-1 --yes");
    assert!(!env.dir.join("backups").exists());
}

fn upgrade_and_roll_back(env: &Env, change: Value, pointer: &str) {
    env.with_etcd(|etcd| {
        let (before, workers) = (of_masters(env, pointer), env.worker_ids());
        env.set(change);
        env.upi("upgrade --yes").ok().says("--control-plane").writes_nothing();
        env.upi("upgrade --control-plane --yes").ok();
        etcd.assert_three();
        assert!(of_masters(env, pointer).iter().all(|now| !before.contains(now)));
        env.upi("plan --check").ok();
        env.upi("rollback --yes").ok();
        etcd.assert_three();
        assert_eq!((of_masters(env, pointer), env.worker_ids()), (before, workers));
        assert_eq!((etcd.fewest_to_spare(), etcd.guard_was_lifted()), (1, false));
    });
    assert_eq!(files_in(&env.dir.join("backups")).len(), 4);
    env.assert_settled(1, "rhcos");
}

fn the_control_plane_is_upgraded_and_rolled_back(tier: Tier) {
    let cloud = Options { zones: vec!["nova", "az1"], ..Options::default() };
    let env = Env::with(tier, Setup { workers: 1, cloud, tls: false, ..Setup::default() });
    env.set(json!({"os_control_plane": {"zones": ["nova"]}}));
    env.guests();
    env.upi("up").ok();
    let change = json!({"os_control_plane": {"zones": ["az1"], "root_volume": {"size": 100}}});
    upgrade_and_roll_back(&env, change, "/OS-EXT-AZ:availability_zone");
    assert_eq!(env.api().list(Volume, "/volumes"), [Value::Null; 0]);
}

fn the_control_plane_is_upgraded_and_rolled_back_on_the_lab(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    upgrade_and_roll_back(&env, json!({"os_flavor_master": "m1.large"}), "/flavor");
}

fn a_fourth_that_never_boots_leaves_the_three_as_they_were(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    env.with_etcd(|etcd| {
        let before = of_masters(&env, "/id");
        env.hypervisor(json!({"fail": {"master-3": 99}}));
        env.upi("replace master-1 --yes").exits(1).blames("master-3");
        etcd.assert_three();
        assert_eq!(of_masters(&env, "/id"), before);
    });
    env.assert_settled(1, "rhcos");
}
