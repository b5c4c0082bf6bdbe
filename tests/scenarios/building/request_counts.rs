//! What a run may cost the cloud. These are counts, so they hold on any machine.

use crate::support::front::Logged;
use crate::support::prelude::*;
use crate::support::run::Run;

scenarios! {
    both: [the_default_cluster_stays_within_its_budget],
    fake: [
        tags_in_the_creating_call_save_a_write_a_port, full_bulk_calls_go_one_after_another,
        an_approval_asks_nova_about_the_requesting_nodes_alone, looking_takes_two_round_trips_after_the_login,
        the_shim_does_not_wait_for_the_network, no_other_machines_port_comes_before_what_bootstrap_needs,
        neighbours_cost_no_rules_and_reap_shares_its_listings,
    ],
    slow: [a_worker_costs_two_requests, a_crowded_project_costs_nothing, the_lease_is_renewed_ahead_of_a_long_queue],
}

const BUILD: &str = "up --until compute-nodes";
/// An update of each VIP's port, and the removal of the tag that says meanwhile that they are due.
const VIP_WRITES: usize = 3;

#[track_caller]
fn assert_at_most(limit: usize, what: &str, requests: &[&Logged]) {
    println!("{what}: {} of {limit}", requests.len());
    assert!(requests.len() <= limit, "{what}: {} where {limit} are allowed: {requests:#?}", requests.len());
}

/// Without the lease's renewals, which come with the time that a run takes: two writes every 20 seconds.
fn writes(run: &Run) -> Vec<&Logged> {
    let all = || run.requests.iter().filter(|request| request.is_write());
    let is_lease = |request: &&Logged| request.path.contains("/tags/upi-lease");
    // The lease is taken in the call that tags the group, so of these only the last, its release, is no renewal.
    all().filter(|request| !is_lease(request)).chain(all().rfind(is_lease)).collect()
}

/// The lab's servers boot only as fast as a busy machine lets them, so there a repeated poll counts once.
fn counted(run: &Run, tier: Tier) -> Vec<&Logged> {
    println!("in all: {}", run.requests.len());
    let is_poll =
        |request: &Logged| tier == Tier::Lab && request.method == "GET" && request.path.starts_with("/v2.1/servers");
    let repeats = |at: usize| run.requests[..at].iter().any(|earlier| earlier.path == run.requests[at].path);
    run.requests
        .iter()
        .enumerate()
        .filter(|(at, request)| !(is_poll(request) && repeats(*at)))
        .map(|(_, request)| request)
        .collect()
}

fn the_default_cluster_stays_within_its_budget(tier: Tier) {
    let env = Env::new(tier);
    let build = env.upi(BUILD).ok();
    assert_at_most(82, "requests to build", &counted(&build, tier));
    // The lab's Neutron drops the tags of a port's creating call, so each of the nine ports takes one more write.
    assert_at_most(35 + VIP_WRITES + 9, "writes to build", &writes(&build));
    assert!(build.logins() <= 2, "{} logins", build.logins());
    for command in [BUILD, "plan", "plan --until compute-nodes --check"] {
        let run = env.upi(command).ok().writes_nothing();
        assert_at_most(15, command, &run.requests.iter().collect::<Vec<_>>());
    }
    assert_at_most(90, "requests to remove", &counted(&env.upi("down --yes").ok(), tier));
    env.assert_nothing_left();
}

fn tags_in_the_creating_call_save_a_write_a_port(tier: Tier) {
    let env = large_cloud(tier, 3, Some("tag-ports-during-bulk-creation"));
    assert_at_most(35 + VIP_WRITES, "writes to build", &writes(&env.upi(BUILD).ok()));
    env.assert_golden("4.14");
}

/// With pages of 1,000, as Nova and most clouds have them.
fn large_cloud(tier: Tier, workers: usize, extension: Option<&'static str>) -> Env {
    let mut cloud = Options { page_size: 1000, ..Options::default() };
    cloud.extensions.extend(extension);
    Env::with(tier, Setup { workers, cloud, ..Setup::default() })
}

fn a_worker_costs_two_requests(tier: Tier) {
    for extension in [Some("tag-ports-during-bulk-creation"), None] {
        let env = large_cloud(tier, 1000, extension);
        let build = env.upi(BUILD).ok();
        println!("{extension:?}: {} requests, {} writes", build.requests.len(), build.writes());
        let servers = env.api().list(Compute, "/servers/detail");
        assert_eq!(servers.iter().filter(|server| server["status"] == "ACTIVE").count(), 1004);
        let tagged =
            env.api().list(Network, &format!("/v2.0/ports?fields=id&tags=openshiftClusterID%3D{}", env.infra_id));
        assert_eq!(tagged.len(), 1006);
        // Without the extension a port's tag and its server already make two. The calls that create the ports,
        // 20 at a time, and the default build come on top.
        let allowed = 2 * 1000 + if extension.is_none() { 1000 / 20 + 110 + VIP_WRITES } else { 0 };
        assert!(build.requests.len() <= allowed, "{extension:?}: {} requests", build.requests.len());
        env.upi(BUILD).ok().writes_nothing();
        env.upi("down --yes").ok();
        env.assert_nothing_left();
    }
}

fn full_bulk_calls_go_one_after_another(tier: Tier) {
    let env = large_cloud(tier, 60, None);
    let is_full = |request: &Logged| request.body["ports"].items().len() == 20;
    env.upi("up --until control-plane").ok();
    env.faults(json!({"rules": [{"method": "POST", "path": "/ports", "action": "delay-reply", "seconds": 0.5}]}));
    let requests = env.upi(BUILD).ok().requests;
    let full: Vec<usize> = (0..requests.len()).filter(|&at| is_full(&requests[at])).collect();
    assert_eq!(full.len(), 3);
    // Sent side by side, all three would come before the first port could be used.
    let is_boot = |request: &Logged| request.method == "POST" && request.path.ends_with("/servers");
    assert!(requests[..full[2]].iter().any(is_boot), "{requests:#?}");
}

fn an_approval_asks_nova_about_the_requesting_nodes_alone(tier: Tier) {
    let env = Env::of(tier, "4.14", 1);
    env.guests();
    env.upi("up --until compute-nodes").ok();
    let requests = env.upi("up").ok().requests;
    let by_name = format!("/servers/detail?name=%5E{}%24", env.name("worker-0"));
    let asked = requests.iter().filter(|request| request.path.contains(&by_name)).count();
    assert!(asked >= 2, "its two certificates took {asked} listings of the worker: {requests:#?}");
}

/// A request that is sent although the replies before it never come does not wait for them.
fn looking_takes_two_round_trips_after_the_login(tier: Tier) {
    for workers in [3, 100] {
        let env = large_cloud(tier, workers, None);
        env.upi(BUILD).ok();
        for command in [BUILD, "plan --until compute-nodes", "status"] {
            env.faults(json!({}));
            let all = env.upi(command).ok().requests;
            println!("{command}: {all:#?}");
            let later = all.iter().filter(|request| request.path.contains("/ports?device_id=")).count();
            for (held, expected) in [(".", all.len() - later), ("/ports.device_id=", all.len())] {
                env.faults(json!({"rules": [{"method": "GET", "path": held, "action": "hang"}]}));
                let run = env.spawn(command);
                run.until(&format!("{command} sends {expected}"), || run.requests().len() >= expected);
            }
        }
    }
}

fn the_shim_does_not_wait_for_the_network(tier: Tier) {
    let env = Env::small(tier);
    env.faults(json!({"rules": [{"method": "POST", "path": "/networks$", "action": "hang"}]}));
    let is_proof = |request: &Logged| request.method == "GET" && request.path.ends_with("/file");
    env.spawn(BUILD).until("the shim is proven", || env.requests().iter().any(is_proof));
    env.faults(json!({}));
    env.upi("up --until network").ok();
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn no_other_machines_port_comes_before_what_bootstrap_needs(tier: Tier) {
    let env = Env::small(tier);
    env.faults(json!({"rules": [{"method": "PUT", "path": "/add_router_interface$", "action": "hang"}]}));
    let (run, bootstrap) = (env.spawn(BUILD), env.name("bootstrap-port"));
    let made = || env.api().list(Network, "/v2.0/ports");
    let is_tagged = |port: &Value| port["name"] == *bootstrap && !port["tags"].items().is_empty();
    run.until("bootstrap's port is tagged", || made().iter().any(is_tagged));
    let is_nodes = |port: &Value| ["master-port", "worker-port"].iter().any(|name| port["name"].text().contains(name));
    assert!(!made().iter().any(is_nodes), "{:#?}", made());
}

fn neighbours_cost_no_rules_and_reap_shares_its_listings(tier: Tier) {
    let first = Env::small(tier);
    let others = [(); 3].map(|()| first.neighbour(Setup::default()));
    let of_project = |run: Run| {
        let is_projects = |path: &String| path.contains("/security-groups?project_id=");
        let paths: Vec<String> = run.requests.into_iter().map(|request| request.path).filter(is_projects).collect();
        assert!(paths.iter().all(|path| !path.contains("security_group_rules")), "{paths:#?}");
        paths.len()
    };
    for env in others.iter().chain([&first]) {
        assert_eq!(of_project(env.upi("up --until network -e os_disposable=true").ok()), 1);
    }
    // One finds the clusters, and one serves all their plans.
    assert_eq!(of_project(first.upi("reap --older-than 0s --dry-run").ok()), 2);
    first.upi("reap --older-than 0s --yes").ok();
    assert_eq!(first.upi("list").ok().never_says(&first.infra_id).writes(), 0);
}

/// The servers' calls take longer together than the 20 seconds after which the lease is renewed.
fn the_lease_is_renewed_ahead_of_a_long_queue(tier: Tier) {
    let env = large_cloud(tier, 20, None);
    env.faults(json!({"rules": [{"method": "POST", "path": "/servers$", "action": "delay-reply", "seconds": 1.2}]}));
    let requests = env.upi(&format!("{BUILD} --concurrency 1")).ok().requests;
    let renewal = requests.iter().position(|request| request.method == "PUT" && request.path.contains("upi-lease"));
    let is_boot = |request: &&Logged| request.method == "POST" && request.path.ends_with("/servers");
    let after = requests[renewal.expect("the lease was never renewed")..].iter().filter(is_boot).count();
    assert!(after >= 3, "only {after} servers were still waiting when the lease was renewed");
}

fn crowd(env: &Env) {
    let api = env.api();
    let network = api.create(Network, "/v2.0/networks", json!({"network": {"name": "others"}}));
    api.create(
        Network,
        "/v2.0/subnets",
        json!({"subnet": {"network_id": network["id"], "cidr": "10.9.0.0/16", "ip_version": 4}}),
    );
    let ports: Vec<Value> =
        (0..5000).map(|index| json!({"name": format!("other-{index}"), "network_id": network["id"]})).collect();
    let ports = api.create(Network, "/v2.0/ports", json!({"ports": ports}));
    for port in &ports.items()[..1000] {
        api.boot(port["name"].text(), port, json!({}));
    }
}

/// Pages of 50 make any unfiltered listing of ports or servers show as 20 or 100 requests more.
fn a_crowded_project_costs_nothing(tier: Tier) {
    let (empty, crowded) = (Env::new(tier), Env::new(tier));
    crowd(&crowded);
    let others = crowded.snapshot();
    for command in [BUILD, BUILD, "plan", "status", "down --yes"] {
        let [alone, among_others] = [&empty, &crowded].map(|env| env.upi(command).ok().requests);
        println!("{command}: {} alone, {} in a crowd", alone.len(), among_others.len());
        let later_pages: Vec<_> = among_others.iter().filter(|request| request.path.contains("marker=")).collect();
        assert!(later_pages.is_empty(), "`upi {command}` paged through what is not its own: {later_pages:#?}");
        assert!(among_others.len() <= alone.len() + 10, "`upi {command}`: {among_others:#?}");
    }
    crate::support::snapshot::assert_same(&crowded.snapshot(), &others);
}
