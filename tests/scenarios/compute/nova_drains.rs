//! Drains of a compute host that are not `upi`'s, and migrations that fail, with the fake's Nova.

use super::nova_lab::set_hosts;
use crate::fake::managed_nova::Migrating;
use crate::support::nova::NovaEnv;
use crate::support::prelude::*;

scenarios! {
    fake: [
        watch_empties_a_cordoned_host_and_takes_it_back,
        every_host_has_a_guard_for_as_long_as_it_is_there,
        a_migration_that_fails_or_never_ends_leaves_the_host_in_service,
    ]
}

/// Two hosts, of which the second has the guest `web`.
fn occupied() -> (NovaEnv, [String; 2]) {
    let env = NovaEnv::new();
    set_hosts(&env, 2);
    env.upi("up --yes").ok();
    let hosts = ["worker-osp-0", "worker-osp-1"].map(|host| env.name(host));
    env.nova().hosts.get_mut(&hosts[1]).unwrap().guests.push("web".into());
    (env, hosts)
}

fn cordon(env: &Env, host: &str, cordoned: bool) {
    env.kube().call("PATCH", &format!("/api/v1/nodes/{host}"), json!({"spec": {"unschedulable": cordoned}}));
}

fn watch_empties_a_cordoned_host_and_takes_it_back(_: Tier) {
    let (env, [first, second]) = occupied();
    cordon(&env, &second, true);
    let held = format!("{second} is cordoned, and its drain waits for the guests web");
    env.upi("status").says(&held);
    env.upi("test").exits(3).says(&held).says("upi up --watch");
    env.upi("up").ok();
    assert_eq!(env.nova().hosts[&second].guests, ["web"]);

    // An operator's own disabling stays, and leaves the guest nowhere to go.
    env.nova().hosts.get_mut(&first).unwrap().disabled_reason = Some("a bad fan".into());
    let watch = env.spawn("up --watch --interval 1s");
    watch.until_it_says("no other host is there to take them");
    assert!(!env.nova().hosts[&second].in_service());
    env.nova().hosts.get_mut(&first).unwrap().disabled_reason = None;
    watch.until("the guest has moved", || env.nova().hosts[&first].guests == ["web"]);
    watch.signal("TERM");
    watch.wait();
    env.upi("up").ok();
    assert!(!env.nova().hosts[&second].in_service());
    env.upi("status").never_says("its drain waits");

    // As in an upgrade of OpenShift, the next drain follows at once.
    let watch = env.spawn("up --watch --interval 1s");
    watch.until_it_says("Watching");
    cordon(&env, &second, false);
    cordon(&env, &first, true);
    watch.until("the guest is back", || env.nova().hosts[&second].guests == ["web"]);
    cordon(&env, &first, false);
    watch.until("both are in service", || env.nova().hosts.values().all(|host| host.in_service()));
    watch.signal("TERM");
    watch.wait();
}

fn every_host_has_a_guard_for_as_long_as_it_is_there(_: Tier) {
    let (env, hosts) = occupied();
    let guarded = || {
        let guards = env.kube().list("/apis/apps/v1/deployments?labelSelector=app.kubernetes.io/name=nova-guard");
        let node = "/spec/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                    /nodeSelectorTerms/0/matchFields/0/values/0";
        Vec::from_iter(guards.iter().map(|guard| guard.pointer(node).unwrap().text().to_owned()))
    };
    set_hosts(&env, 1);
    env.upi("up").ok();
    assert_eq!(guarded(), hosts);
    env.upi("plan --prune").ok().says("nova-guard-worker-osp-1");
    env.upi("up --prune --yes").ok();
    assert_eq!(guarded(), hosts[..1]);

    // The surge node has one while it holds the guest.
    env.upi(&format!("replace {} --yes", hosts[0])).ok().says("nova-guard-worker-osp-1");
    assert_eq!(guarded(), hosts[..1]);
    env.upi("plan --check").ok();
}

fn a_migration_that_fails_or_never_ends_leaves_the_host_in_service(_: Tier) {
    let (env, [_, host]) = occupied();
    let replace = format!("replace {host} --yes --no-surge --max-unavailable 1 --node-timeout 2s");
    for (migrating, cause) in [
        (Migrating::Fails("No valid host was found."), "could not move web (No valid host was found.)"),
        (Migrating::NeverConverges, "did not converge, and was aborted with 3 MiB of memory left"),
    ] {
        env.nova().migrating = migrating;
        env.upi(&replace).exits(1).says(cause);
        let nova = env.nova();
        assert!(nova.moving.is_none() && nova.hosts[&host].in_service() && nova.hosts[&host].guests == ["web"]);
    }
}
