//! What `down`, `reap` and pruning ask before they start, and what they refuse even after a yes.

use crate::support::end_state::{BUILD, each_case};
use crate::support::prelude::*;

scenarios! {
    fake: [a_server_whose_name_only_resembles_a_workers_stays,
        a_step_asks_while_the_cluster_has_nodes, the_network_goes_only_after_the_servers,
        a_disk_without_its_server_is_asked_about, the_question_of_a_prune_shows_what_is_made_too,
        compute_hosts_stay_until_they_are_known_to_be_empty, hosts_that_no_record_names_are_found,
        the_playbooks_order_asks_nova_while_it_can, an_install_that_never_ended_has_no_guests,
        a_mistyped_id_is_told,
    ]
}

const PLAYBOOKS_ORDER: [&str; 7] =
    ["bootstrap", "control-plane", "compute-nodes", "load-balancers", "containers", "network", "security-groups"];

fn a_step_asks_while_the_cluster_has_nodes(tier: Tier) {
    let env = Env::small(tier);
    env.write("rhcos", b"a small disk");
    env.set(json!({"os_image_rhcos": "uploaded", "os_image_source": {"file": "rhcos", "disk_format": "raw"}}));
    env.upi(BUILD).ok();
    env.leftovers();
    for step in ["load-balancers", "image"] {
        env.upi(&format!("down {step}")).exits(2).blames("--yes").writes_nothing();
    }
    assert!(env.upi("down ignition").ok().writes() > 0);
    env.upi("down dns").ok().writes_nothing();
    env.upi("down bootstrap control-plane compute-nodes --yes").ok();
    for step in ["load-balancers", "network", "image", "security-groups"] {
        assert!(env.upi(&format!("down {step}")).ok().writes() > 0, "{step} did nothing");
    }
}

/// On the user's own subnet, nothing in Neutron keeps the VIP ports for the servers.
fn the_network_goes_only_after_the_servers(tier: Tier) {
    let env = Env::small(tier);
    let pools = json!([{"start": "10.0.0.10", "end": "10.0.255.254"}]);
    let network = env.add("network", json!({"name": "theirs"}))["id"].take();
    let subnet = json!({"network_id": network, "cidr": "10.0.0.0/16", "ip_version": 4, "allocation_pools": pools});
    let subnet = env.add("subnet", subnet)["id"].take();
    env.set(
        json!({"os_machines_subnet": subnet, "os_api_fip": null, "os_ingress_fip": null, "os_bootstrap_fip": null}),
    );
    env.upi(BUILD).ok();
    let first = "needs these steps first: bootstrap, control-plane, compute-nodes";
    env.upi("down network --yes").exits(2).blames(first).writes_nothing();
    for step in PLAYBOOKS_ORDER {
        env.upi(&format!("down --yes down-{step}.yaml")).ok();
    }
    assert!(env.snapshot().iter().all(|line| !line.contains("ID")), "{:#?}", env.snapshot());
}

fn a_disk_without_its_server_is_asked_about(tier: Tier) {
    let env = Env::small(tier);
    env.upi("up --until network").ok();
    let metadata = json!({"openshiftClusterID": env.infra_id, "upi-root-of": env.name("master-0")});
    let volume = json!({"name": env.name("master-0-root"), "size": 1, "metadata": metadata});
    env.api().create(Volume, "/volumes", json!({ "volume": volume }));
    env.upi("down").exits(2).blames("master-0-root").says("--yes").writes_nothing();
}

fn the_question_of_a_prune_shows_what_is_made_too(tier: Tier) {
    let env = Env::of(tier, "4.14", 1);
    env.guests();
    env.upi("up").ok();
    env.set(json!({"os_compute_nodes_number": 0, "os_compute_pools": [{"name": "infra", "count": 1}]}));
    let run = env.upi("up --prune").exits(2).blames("--yes").writes_nothing();
    run.says(&format!("create server {}", env.name("infra-0")))
        .says(&format!("delete worker {}", env.name("worker-0")));
}

fn with_a_host(tier: Tier) -> Env {
    let env = Env::of(tier, "4.14", 1);
    let pools = json!([{"name": "osp", "count": 1, "role": "nova-compute"}]);
    env.set(json!({"os_disposable": true, "os_compute_pools": pools}));
    env
}

/// Its inventory has lost the `nova` block since.
fn installed_with_a_host(tier: Tier) -> Env {
    let env = with_a_host(tier);
    add_nova_block(&env);
    env.guests();
    env.upi("up --until install-complete --timeout 1m").ok();
    env.set(json!({"nova": null}));
    env
}

fn add_nova_block(env: &Env) {
    let keystone = json!({"url": env.url(Identity) + "/v3", "password": {"env": "UNSET"}});
    let compute = json!({"transport_url": {"env": "UNSET"}});
    env.set(json!({"nova": {"images": {"prefix": "kolla/", "tag": "1"}, "keystone": keystone, "compute": compute}}));
}

#[track_caller]
fn assert_guarded(env: &Env, command: &str) {
    env.upi(command).exits(2).blames(&env.name("osp-0")).says("--abandon-guests").writes_nothing();
}

fn compute_hosts_stay_until_they_are_known_to_be_empty(tier: Tier) {
    let env = installed_with_a_host(tier);
    let (reap, by_id) = ("reap --older-than 0s --yes", format!("down --yes --infra-id {}", env.infra_id));
    for command in [by_id.as_str(), reap, "down control-plane --yes", "plan --down"] {
        assert_guarded(&env, command);
    }
    env.upi("reap --older-than 0s --dry-run").ok().says("Nova may have guests").never_says("delete server");

    // Only the record is left to tell, once `up` has taken the pool's rules away.
    let pools = env.variables()["os_compute_pools"].take();
    env.set(json!({"os_compute_pools": [{"name": "osp", "count": 1}]}));
    env.upi("up security-groups --yes").ok();
    assert_guarded(&env, "down --yes");

    env.set(json!({ "os_compute_pools": pools }));
    env.upi("down control-plane --yes --abandon-guests").ok();
    add_nova_block(&env);
    assert_guarded(&env, "down compute-nodes --yes");
    env.upi(&format!("{reap} --abandon-guests")).ok();
    env.assert_nothing_left();
}

/// The first release wrote no such tag, and its `down control-plane` asked nobody.
fn hosts_that_no_record_names_are_found(tier: Tier) {
    let env = installed_with_a_host(tier);
    let tags = format!("/v2.0/security-groups/{}/tags", env.own("security-groups", "master")["id"].text());
    let set_phase = |phase: &str| {
        let cluster = format!("openshiftClusterID={}", env.infra_id);
        env.api().put(
            Network,
            &tags,
            json!({"tags": [cluster, "upi-v1", "upi-pool=osp", format!("upi-phase={phase}")]}),
        );
    };
    let down = format!("down --yes --infra-id {}", env.infra_id);
    set_phase("installed");
    assert_guarded(&env, &down);
    for master in ["master-0", "master-1", "master-2"] {
        env.api().delete(Compute, &format!("/servers/{}", env.api().server(&env.name(master))["id"].text()));
    }
    set_phase("building");
    assert_guarded(&env, &down);
    // A `down` that had seen to the guests, and was then cut short.
    set_phase("destroying");
    env.upi(&down).ok();
    env.assert_nothing_left();
}

fn the_playbooks_order_asks_nova_while_it_can(tier: Tier) {
    let env = installed_with_a_host(tier);
    add_nova_block(&env);
    let before = env.kube_connections();
    env.upi("down control-plane --yes").ok();
    assert!(env.kube_connections() > before, "the masters went, and nobody had looked for guests");
    // What was found is kept in the cloud, and so holds without the folder.
    for step in PLAYBOOKS_ORDER {
        env.upi(&format!("down {step} --yes --infra-id {}", env.infra_id)).ok();
    }
    env.assert_nothing_left();
}

fn an_install_that_never_ended_has_no_guests(tier: Tier) {
    let steps = PLAYBOOKS_ORDER.map(|step| format!("down {step} --yes")).to_vec();
    each_case(&[steps, vec!["reap --older-than 0s --yes".to_owned()]], |commands| {
        let env = with_a_host(tier);
        env.upi(BUILD).ok();
        for command in commands {
            env.upi(command).ok();
        }
        env.assert_nothing_left();
    });
}

fn a_mistyped_id_is_told(tier: Tier) {
    let env = Env::small(tier);
    env.upi("up --until network").ok();
    let absent = "no such cluster exists";
    for command in ["down --yes", "plan --down"] {
        let run = env.upi(&format!("{command} --infra-id x{}", env.infra_id)).ok().says(absent).writes_nothing();
        run.says(&format!("There is {}", env.infra_id));
    }
    env.upi(&format!("down dns --infra-id {}", env.infra_id)).ok().never_says(absent);
    let down = format!("down --yes --infra-id {}", env.infra_id);
    env.upi(&down).ok().never_says(absent);
    env.upi(&down).ok().says(absent);
}

fn a_server_whose_name_only_resembles_a_workers_stays(tier: Tier) {
    let env = Env::built(tier);
    let network = env.add("network", json!({"name": "theirs"}));
    env.add("subnet", json!({"network_id": network["id"], "cidr": "192.0.2.0/24", "ip_version": 4}));
    env.api().boot(&env.name("worker-01"), &env.add("port", json!({"network_id": network["id"]})), json!({}));
    env.upi("down --yes").ok();
    assert_eq!(env.api().list(Compute, "/servers")[0]["name"], env.name("worker-01"));
}
