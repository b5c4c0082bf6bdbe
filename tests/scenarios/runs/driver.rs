//! What the one driver does for every command: the lease, the folder's lock and the steps' hooks.

use super::signals::elsewhere;
use crate::support::end_state::BUILD;
use crate::support::prelude::*;

scenarios! {
    both: [a_failed_after_hook_is_owed_until_it_has_run],
    fake: [
        a_waiting_up_holds_the_lease, a_replacement_holds_the_lease_throughout,
        a_watch_prunes_under_the_folders_lock, the_installs_own_hook_is_owed_too, a_prune_refuses_before_it_builds,
    ],
    slow: [
        down_from_elsewhere_stops_up_and_leaves_nothing, a_lapsed_lease_is_taken_again_before_the_next_write,
        a_renewal_that_seemed_to_fail_leaves_no_tag,
    ],
}

fn leases(env: &Env) -> Vec<String> {
    let group = env.own("security-groups", "master");
    group["tags"].items().iter().map(|tag| tag.text().to_owned()).filter(|tag| tag.starts_with("upi-lease=")).collect()
}

/// A hook that makes the file `waiting`, and ends once there is a file `go`.
fn gate(moment: &str, point: &str) -> Value {
    json!({"os_hooks": [{moment: point, "run": ": >waiting; until [ -e go ]; do /bin/sleep 0.05; done", "timeout": "5m"}]})
}

fn a_failed_after_hook_is_owed_until_it_has_run(tier: Tier) {
    let env = Env::small(tier);
    env.set(json!({"os_hooks": [{"after": "network", "run": "test -e mended && echo ran >>log"}]}));
    env.upi("up --until network").exits(1).blames("after network");
    env.forget();
    env.upi("plan --until network --check").exits(3).says("after network");
    env.write("mended", "");
    env.upi("up --until network").ok();
    env.upi("up --until network").ok().writes_nothing();
    assert_eq!(env.read("log"), "ran\n");
}

fn the_installs_own_hook_is_owed_too(tier: Tier) {
    let env = Env::small(tier);
    env.guests_with(GuestSettings {
        masters: env.variables()["os_cp_nodes_number"].number() as usize,
        ..Default::default()
    });
    env.set(json!({"os_hooks": [{"after": "install", "run": "test -e mended && echo ran >>log"}]}));
    env.upi("up").exits(1).blames("after install");
    env.upi("plan --check").exits(3).says("> run hook after install");
    env.write("mended", "");
    env.upi("up").ok();
    env.upi("up").ok().writes_nothing();
    assert_eq!(env.read("log"), "ran\n");
}

fn a_prune_refuses_before_it_builds(_: Tier) {
    let env = crate::support::nova::NovaEnv::new();
    env.upi("up --yes").ok();
    env.set(json!({"os_compute_nodes_number": 3, "os_compute_pools": null, "nova": null}));
    env.upi("up --prune --yes").exits(2).blames("has no `nova` block").writes_nothing();
}

fn a_waiting_up_holds_the_lease(tier: Tier) {
    let env = Env::built(tier);
    let running = env.spawn("up");
    running.until_it_says("Waiting for bootstrap");
    assert_eq!(leases(&env).len(), 1);
    let other = env.spawn(&format!("down bootstrap --yes {}", elsewhere(&env)));
    other.until_it_says("Another upi is at work");
    assert_eq!(env.api().server(&env.name("bootstrap"))["status"], "ACTIVE");
    running.signal("TERM");
    running.wait().exits(143);
    other.wait().ok();
    assert!(leases(&env).is_empty() && env.api().list(Compute, "/servers?name=bootstrap").is_empty());
}

fn a_replacement_holds_the_lease_throughout(tier: Tier) {
    let env = Env::installed(tier, 1, gate("before", "drain"));
    let running = env.spawn("replace worker-0 --yes");
    running.until("the first drain", || env.dir.join("waiting").exists());
    let held = leases(&env);
    assert_eq!(held.len(), 1, "the extra node is made, and the lease is still there");
    env.write("go", "");
    running.wait().ok();
    assert!(leases(&env).is_empty());
    env.assert_settled(1, "rhcos");
}

fn a_watch_prunes_under_the_folders_lock(tier: Tier) {
    let env = Env::installed(tier, 2, gate("before", "drain"));
    env.set(json!({"os_compute_nodes_number": 1}));
    let watch = env.spawn("up --watch --prune --yes --interval 1s");
    watch.until("the drain", || env.dir.join("waiting").exists());
    env.upi("replace worker-0 --yes --timeout 20s").exits(2).blames("another upi is at work");
    assert_eq!(leases(&env).len(), 1);
    env.write("go", "");
    watch.until("it lets go", || env.workers().len() == 1 && leases(&env).is_empty());
}

fn down_from_elsewhere_stops_up_and_leaves_nothing(tier: Tier) {
    let env = Env::built(tier);
    let running = env.spawn("up");
    running.until_it_says("Waiting for bootstrap");
    env.upi(&format!("down --yes {}", elsewhere(&env))).ok().says("Another upi is at work");
    running.wait().exits(1).blames("another upi has begun to remove this cluster");
    env.assert_nothing_left();
}

fn a_lapsed_lease_is_taken_again_before_the_next_write(tier: Tier) {
    let env = Env::small(tier);
    env.set(gate("after", "network"));
    let running = env.spawn(BUILD);
    running.until("the hook", || env.dir.join("waiting").exists());
    env.faults(json!({"rules": [{"path": "upi-lease", "action": "refuse", "status": 403}]}));
    running.until("the lease to run out", || {
        let expiry = |tag: &String| tag.rsplit('-').next().unwrap().parse::<i64>().unwrap();
        leases(&env).iter().all(|tag| expiry(tag) < jiff::Timestamp::now().as_second())
    });
    env.faults(json!({}));
    let earlier = env.requests().len();
    env.write("go", "");
    running.wait().ok().says("taking it again");
    let writes: Vec<_> = env.requests().split_off(earlier).into_iter().filter(|it| it.is_write()).collect();
    let is_on_record = |path: &str| path.contains("/security-groups/") && path.contains("/tags");
    let mut first = writes.iter().take_while(|it| is_on_record(&it.path));
    assert!(first.any(|it| it.method == "PUT" && it.path.contains("upi-lease")), "{writes:#?}");
}

fn a_renewal_that_seemed_to_fail_leaves_no_tag(tier: Tier) {
    let env = Env::built(tier);
    let running = env.spawn("up");
    running.until_it_says("Waiting for bootstrap");
    env.faults(json!({"rules": [{"method": "PUT", "path": "upi-lease", "action": "replace-reply", "status": 403}]}));
    running.until("a renewal", || leases(&env).len() == 2);
    running.signal("TERM");
    running.wait().exits(143);
    assert_eq!(leases(&env), [""; 0]);
}
