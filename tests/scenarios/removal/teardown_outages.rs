//! Removals while a service that a cluster can do without is down, closed or turned off.

use crate::support::end_state::BUILD;
use crate::support::prelude::*;

scenarios! {
    fake: [
        an_install_asks_no_service_that_it_does_not_use, an_outage_is_told_where_nothing_would_go,
        all_else_goes_before_an_outage_is_waited_out, swift_is_not_closed_to_a_cluster_that_used_it,
    ]
}

fn refuse(env: &Env, services: &[&str], status: u16) {
    let rule = |service: &&str| json!({"service": service, "action": "refuse", "status": status});
    env.faults(json!({"rules": services.iter().map(rule).collect::<Vec<_>>()}));
}

fn has_record(env: &Env) -> bool {
    env.snapshot().contains(&"security-group ID-master".to_owned())
}

fn an_install_asks_no_service_that_it_does_not_use(tier: Tier) {
    let env = Env::of(tier, "4.14", 1);
    env.guests();
    refuse(&env, &["object-store", "volumev3", "load-balancer", "sharev2", "dns"], 503);
    let run = env.upi("up --timeout 1m").ok();
    assert!(run.requests.iter().all(|request| request.status != 503), "{run}");
    env.set(json!({"os_compute_nodes_number": 0}));
    env.upi("up --prune --yes --timeout 1m").ok().says("skipped: Cinder");
}

fn an_outage_is_told_where_nothing_would_go(tier: Tier) {
    let env = Env::small(tier);
    env.upi("up --until network").ok();
    refuse(&env, &["volumev3", "sharev2", "dns"], 503);
    let run = env.upi("down --yes -q --timeout 1m").ok();
    for service in ["Cinder", "Manila", "Designate"] {
        assert!(run.stdout.contains(&format!("skipped: {service} could not be read")), "{run}");
    }
    env.assert_nothing_left();
}

/// The cluster makes containers by itself, so no inventory can show that it has none.
fn all_else_goes_before_an_outage_is_waited_out(tier: Tier) {
    let env = Env::small(tier);
    env.set(json!({"os_disposable": true}));
    env.upi("up --until network").ok();
    refuse(&env, &["object-store"], 503);
    let down = env.spawn("down --yes --timeout 1m");
    down.until("the network has gone", || !env.snapshot().contains(&"network ID-network".to_owned()));
    down.signal("TERM");
    down.wait().exits(143).says("cannot look for the cluster's containers").says("has_object_store: false");

    let reap = "reap --older-than 0s --yes";
    refuse(&env, &["object-store"], 500);
    env.upi(reap).exits(1).blames("cannot look for the cluster's containers");
    assert!(has_record(&env));
    env.set_cloud(json!({"has_object_store": false}));
    let run = env.upi(reap).ok().says("skipped: Swift is turned off");
    assert!(run.requests.iter().all(|request| request.service != ObjectStore), "{run}");
    env.assert_nothing_left();
}

fn swift_is_not_closed_to_a_cluster_that_used_it(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    env.set(json!({"os_cp_nodes_number": 1, "os_ignition_host": "swift"}));
    env.upi(BUILD).ok();
    for (down, status) in [("down --yes".to_owned(), 401), (format!("down --yes --infra-id {}", env.infra_id), 403)] {
        refuse(&env, &["object-store"], status);
        env.upi(&down).exits(1).blames("cannot look for the cluster's containers");
        assert!(has_record(&env));
    }
    env.faults(json!({}));
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}
