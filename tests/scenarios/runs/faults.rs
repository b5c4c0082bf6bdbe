//! What one run rides out, and what it gives up on at once.

use crate::support::end_state::{BUILD, each_case};
use crate::support::front::Logged;
use crate::support::prelude::*;
use crate::support::run::Run;
use crate::support::snapshot::assert_same;

scenarios! {
    both: [a_bad_day_ends_as_a_good_one_does, a_server_in_error_is_replaced_twice_and_then_reported],
    fake: [
        a_fifth_refused_on_an_old_cloud, retry_after_is_honoured, throttling_lowers_concurrency,
        a_hung_request_is_given_up_and_made_again, requests_share_one_new_login, a_request_gets_three_logins,
        a_permanent_error_is_never_retried_and_stops_nothing_else, a_replaced_bootstrap_leaves_one_credential,
        a_wait_ends_with_the_timeout, a_twin_that_landed_late_stands_in_for_a_failed_server,
    ],
    slow: [any_seed_of_a_bad_day, a_cloud_that_answers_nonsense_loses_nothing]
}

fn creates_server(request: &Logged, name: &str) -> bool {
    request.method == "POST" && request.body["server"]["name"] == name
}

/// A fifth of all requests are refused. Of the rest, some get a gateway's page or a reset, after the service acted.
fn bad_day(seed: u64) -> Value {
    json!({"seed": seed, "rules": [
        {"chance": 0.1, "action": "refuse", "status": 429, "retry_after": 0},
        {"chance": 0.11, "action": "refuse", "status": 503},
        {"write": true, "chance": 0.06, "action": "replace-reply", "status": 502},
        {"write": true, "chance": 0.06, "action": "replace-reply", "status": 504},
        {"chance": 0.03, "action": "drop-reply"},
        {"chance": 0.02, "action": "drop-request"},
        {"service": "compute", "skip": 5, "times": 1, "action": "revoke-token"},
    ]})
}

fn ride_out(env: &Env, seed: u64, expected: &[String]) {
    env.faults(bad_day(seed));
    let run = env.upi(BUILD).ok();
    assert!(run.requests.iter().filter(|request| request.fault.is_some()).count() > 5, "{run}");
    // Shown only after a failure, whose cause is usually in here.
    println!("{run}");
    assert_same(&env.end_state(), expected);
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn a_bad_day_ends_as_a_good_one_does(tier: Tier) {
    let [calm, env] = [(); 2].map(|()| Env::small(tier));
    [&calm, &env].iter().for_each(|env| env.set(json!({"os_cp_nodes_number": 1})));
    calm.upi(BUILD).ok();
    ride_out(&env, 1, &calm.end_state());
}

fn a_fifth_refused_on_an_old_cloud(tier: Tier) {
    let [calm, env] = [(); 2].map(|()| Env::with(tier, Setup::small_on(Options::old_and_minimal())));
    calm.upi(BUILD).ok();
    ride_out(&env, 2, &calm.end_state());
}

fn any_seed_of_a_bad_day(tier: Tier) {
    let expected = Env::built(tier).end_state();
    each_case(&Vec::from_iter(10..26), |seed| ride_out(&Env::small(tier), *seed, &expected));
}

/// Each service in turn answers 200 with something that is not its API. Nothing may be taken for an empty list.
fn a_cloud_that_answers_nonsense_loses_nothing(tier: Tier) {
    let replies = [json!("<html>Log in</html>"), json!({}), json!([]), json!({"ports": [7], "servers": [null]})];
    let services = ["identity", "network", "compute", "image"];
    let cases: Vec<_> = services.iter().flat_map(|service| replies.iter().map(move |reply| (service, reply))).collect();
    each_case(&cases, |(service, reply)| {
        let env = Env::built(tier);
        let rule = json!({"service": service, "method": "GET", "action": "refuse", "status": 200, "reply": reply});
        env.faults(json!({"rules": [rule]}));
        env.upi(BUILD).exits(1).blames("cannot read the reply").writes_nothing();
        env.upi("down --yes").exits(1).blames("cannot read the reply").writes_nothing();
    });
}

fn retry_after_is_honoured(tier: Tier) {
    let env = Env::small(tier);
    let rules = json!({"method": "POST", "path": "/security-group-rules", "body": "6443"});
    let refusal = json!({"times": 1, "action": "refuse", "status": 429, "retry_after": 1});
    env.faults(json!({"rules": [crate::fake::http::merged(rules, &refusal)]}));
    let run = env.upi("up security-groups").ok();
    let refused = run.requests.iter().find(|request| request.status == 429).unwrap();
    let repeated = run.requests.iter().find(|request| request.body == refused.body && request.status == 201).unwrap();
    assert!(repeated.arrived - refused.arrived >= Duration::from_secs(1));
    let calls = run.requests.iter().filter(|request| request.path.ends_with("/security-group-rules"));
    assert_eq!(calls.count(), 3, "one call for each group, and the repetition");
}

fn throttling_lowers_concurrency(tier: Tier) {
    let env = Env::built(tier);
    let most_open = |refusals: usize| {
        let rule = json!({"method": "GET", "times": refusals, "action": "refuse", "status": 429, "retry_after": 1});
        env.faults(json!({"latency_ms": 60, "rules": [rule]}));
        let requests = env.upi("plan --down --concurrency 8").ok().requests;
        let after = requests.iter().rposition(|request| request.status == 429).map_or(0, |last| last + 1);
        // Each round of successes wins a slot back, so only the first rounds show the cut.
        requests[after..].iter().take(8).map(|request| request.in_flight).max().unwrap()
    };
    assert!(most_open(0) <= 8);
    assert!(most_open(8) <= 5);
}

fn a_hung_request_is_given_up_and_made_again(tier: Tier) {
    let env = Env::small(tier);
    env.set_cloud(json!({"api_timeout": 1}));
    env.faults(json!({"rules": [
        {"method": "POST", "path": "/networks", "times": 1, "action": "hang-reply"},
        {"method": "POST", "path": "/os-server-groups", "times": 1, "action": "hang"},
        {"method": "PUT", "path": "/file", "times": 1, "action": "hang-reply"},
    ]}));
    let run = env.upi(BUILD).ok();
    assert_eq!(run.requests.iter().filter(|request| request.fault.is_some()).count(), 3);
    assert_same(&env.end_state(), &Env::built(tier).end_state());
}

fn requests_share_one_new_login(tier: Tier) {
    let env = Env::built(tier);
    env.faults(json!({"latency_ms": 20, "rules": [{"method": "GET", "times": 1, "action": "revoke-token"}]}));
    let run = env.upi("plan").ok();
    assert!(run.requests.iter().filter(|request| request.status == 401).count() > 1, "{run}");
    assert_eq!(run.logins(), 2);
}

fn a_request_gets_three_logins(tier: Tier) {
    for (times, code) in [(3, 0), (4, 1)] {
        let env = Env::small(tier);
        let rule = json!({"method": "POST", "path": "/subnets", "times": times, "action": "revoke-token"});
        env.faults(json!({"rules": [rule]}));
        let run = env.upi("up security-groups network").exits(code);
        assert_eq!(run.requests.iter().filter(|it| it.method == "POST" && it.path.ends_with("/subnets")).count(), 4);
    }
}

fn a_permanent_error_is_never_retried_and_stops_nothing_else(tier: Tier) {
    let env = Env::of(tier, "4.14", 4);
    let causes = [
        ("worker-0", 403, "Quota exceeded for cores: Requested 4, but already used 40 of 40 cores"),
        ("worker-1", 403, "Policy doesn't allow os_compute_api:servers:create to be performed."),
        ("worker-2", 400, "Invalid input for field/attribute name."),
    ];
    let rule = |(name, status, message): (&str, u16, &str)| {
        let reply = json!({"fault": {"message": message}});
        json!({"method": "POST", "path": "/servers$", "body": name, "action": "refuse", "status": status, "reply": reply})
    };
    env.faults(json!({"rules": causes.map(rule)}));
    let mut run = env.upi(BUILD).exits(1);
    for (name, _, message) in causes {
        assert_eq!(run.requests.iter().filter(|request| creates_server(request, &env.name(name))).count(), 1);
        run = run.says(&format!("cannot create server `{}`", env.name(name))).says(message);
    }
    for name in ["bootstrap", "master-2", "worker-3"] {
        assert_eq!(env.api().server(&env.name(name))["status"], "ACTIVE");
    }
}

fn a_twin_that_landed_late_stands_in_for_a_failed_server(tier: Tier) {
    let env = Env::small(tier);
    env.upi("up --until control-plane").ok();
    env.hypervisor(json!({"fail": {"worker-0": 1}}));
    env.faults(json!({"rules": [
        {"method": "POST", "path": "/servers$", "times": 1, "action": "land-late"},
        {"method": "GET", "path": "status=BUILD", "times": 1, "action": "land-held"},
    ]}));
    let run = env.upi(BUILD).ok().never_says("is being replaced");
    assert_eq!(run.requests.iter().filter(|request| creates_server(request, &env.name("worker-0"))).count(), 2);
    let server = env.api().server(&env.name("worker-0"));
    assert_eq!(server["status"], "ACTIVE");
    assert_eq!(env.own("ports", "worker-port-0")["device_id"], server["id"]);
}

fn a_server_in_error_is_replaced_twice_and_then_reported(tier: Tier) {
    let env = Env::with(tier, Setup { workers: 2, ..Setup::small() });
    env.set(json!({"os_cp_nodes_number": 1}));
    env.hypervisor(json!({"fail": {"worker-0": 2, "worker-1": 3}}));
    let ports_used = |run: &Run, name: &str| -> Vec<Value> {
        let creations = run.requests.iter().filter(|request| creates_server(request, &env.name(name)));
        creations.map(|request| request.body["server"]["networks"][0]["port"].clone()).collect()
    };
    let run = env.upi(BUILD).exits(1).blames(&format!("cannot create server `{}`", env.name("worker-1")));
    let ports = ["worker-port-0", "worker-port-1"].map(|name| env.own("ports", name)["id"].clone());
    assert_eq!(ports_used(&run, "worker-0"), vec![ports[0].clone(); 3]);
    assert_eq!(ports_used(&run, "worker-1"), vec![ports[1].clone(); 3]);
    assert_eq!(env.api().server(&env.name("worker-0"))["status"], "ACTIVE");
    run.says(env.api().server(&env.name("worker-1"))["fault"]["message"].text());

    let rerun = env.upi(BUILD).ok();
    assert_eq!(ports_used(&rerun, "worker-1"), [ports[1].clone()]);
    assert_eq!(env.api().server(&env.name("worker-1"))["status"], "ACTIVE");
    assert_eq!(env.own("ports", "worker-port-1")["id"], ports[1]);
}

fn a_replaced_bootstrap_leaves_one_credential(tier: Tier) {
    let env = Env::small(tier);
    env.hypervisor(json!({"fail": {"bootstrap": 2}}));
    env.upi(BUILD).ok().says("is being replaced (2 of 2)");
    assert_same(&env.end_state(), &Env::built(tier).end_state());
}

fn a_wait_ends_with_the_timeout(tier: Tier) {
    let env = Env::small(tier);
    env.hypervisor(json!({"boot_seconds": 3600}));
    env.upi(&format!("{BUILD} --timeout 2s")).exits(1).blames("--timeout").says("run the same command again");
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}
