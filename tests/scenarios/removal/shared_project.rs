//! Teardown among other people's things: it always ends, and touches only what is provably the cluster's.

use crate::support::end_state::BUILD;
use crate::support::front::Logged;
use crate::support::prelude::*;
use crate::support::run::Run;
use crate::support::snapshot::assert_same;

scenarios! {
    both: [
        neighbours_and_look_alikes_are_left_as_they_were, a_foreign_port_is_named_and_all_else_goes,
    ],
    fake: [
        a_cluster_whose_id_begins_with_ours_is_another, an_administrator_stays_within_their_project,
        a_foreign_server_on_our_port_is_left, a_stuck_server_is_named_at_the_deadline,
        a_broken_optional_service_stops_nothing_else, a_refused_deletion_stops_nothing_else,
        what_appears_during_the_last_deletions_goes_too,
    ]
}

/// Things of the user's, with names that a prefix match would take for the cluster's.
fn add_look_alikes(env: &Env) {
    let (api, id) = (env.api(), &env.infra_id);
    let network = env.add("network", json!({"name": env.name("network-old")}));
    let subnet =
        json!({"name": env.name("nodes-old"), "network_id": network["id"], "cidr": "10.9.0.0/24", "ip_version": 4});
    env.add("subnet", subnet);
    env.add("router", json!({"name": env.name("external-router-2")}));
    env.add("security_group", json!({"name": env.name("master-audit"), "description": format!("for {id}")}));
    let port = env.add("port", json!({"name": env.name("jump-port-0"), "network_id": network["id"]}));
    let tags = json!({"tags": [format!("openshiftClusterID={id}x")]});
    api.put(Network, &format!("/v2.0/ports/{}/tags", port["id"].text()), tags);
    let server = api.boot(&env.name("worker-notes"), &port, json!({}));
    env.add("floatingip", json!({"floating_network_id": env.external_network(), "description": format!("{id} api")}));
    let group = json!({"name": env.name("masters"), "policy": "affinity"});
    api.create(Compute, "/os-server-groups", json!({"server_group": group}));
    api.create(Image, "/v2/images", json!({"name": format!("bootstrap-ign-{id}-copy")}));
    let volume = api.create(Volume, "/volumes", json!({"volume": {"name": env.name("master-0-root"), "size": 1}}));
    assert!(api.send(ObjectStore, "PUT", &format!("/{id}-image-registry-backup"), &[], "").is_ok());
    let credential = json!({"application_credential": {"name": format!("upi-{id}-bootstrap-notes")}});
    api.create(Identity, &format!("/v3/users/{}/application_credentials", api.user_id), credential);
    eventually("the server and the volume", || {
        api.get(Compute, &format!("/servers/{}", server["id"].text()))["server"]["status"] == "ACTIVE"
            && api.get(Volume, &format!("/volumes/{}", volume["id"].text()))["volume"]["status"] == "available"
    });
}

fn come_and_go(env: &Env, down: &str) {
    let before = env.end_state();
    env.upi(BUILD).ok();
    env.leftovers();
    env.upi(&format!("{down} --yes --delete-volumes")).ok();
    assert_same(&env.end_state(), &before);
}

fn neighbours_and_look_alikes_are_left_as_they_were(tier: Tier) {
    let env = Env::small(tier);
    let neighbour = env.neighbour(Setup::small());
    for cluster in [&env, &neighbour] {
        cluster.set(json!({"os_cp_nodes_number": 1}));
    }
    neighbour.upi(BUILD).ok();
    add_look_alikes(&env);
    come_and_go(&env, "down");
    neighbour.upi(BUILD).ok().writes_nothing();
}

fn rename(env: &mut Env, infra_id: String) {
    env.write("metadata.json", env.read("metadata.json").replace(&env.infra_id, &infra_id));
    env.infra_id = infra_id;
}

/// Its master `<ID>-worker-master-0` and its group `<ID>-worker-master` read like those of a pool of ours.
fn a_cluster_whose_id_begins_with_ours_is_another(tier: Tier) {
    let env = Env::small(tier);
    let mut neighbour = env.neighbour(Setup::small());
    rename(&mut neighbour, env.name("worker"));
    neighbour.upi(BUILD).ok();
    neighbour.leftovers();
    come_and_go(&env, "down");
    come_and_go(&env, &format!("down --infra-id {}", env.infra_id));
}

/// Neutron and Glance show an administrator every project's resources, and let them delete any.
fn an_administrator_stays_within_their_project(tier: Tier) {
    let tenant = Env::built(tier);
    tenant.leftovers();
    let (before, mut env) = (tenant.end_state(), tenant.stranger(Setup::small()));
    rename(&mut env, tenant.infra_id.clone());
    let login = json!({"username": "admin", "project_name": "admin"});
    env.set_cloud(json!({"auth": crate::fake::http::merged(env.auth(), &login)}));
    env.set(json!({"os_api_fip": "auto", "os_ingress_fip": "auto", "os_bootstrap_fip": null}));
    env.upi(&format!("down --yes --delete-volumes --infra-id {}", env.infra_id)).ok().writes_nothing();
    env.upi(BUILD).ok();
    assert_same(&tenant.end_state(), &before);
    env.upi("down --yes --delete-volumes").ok();
    assert_same(&tenant.end_state(), &before);
    assert!(env.admin().list(Compute, "/servers").is_empty());
    assert!(env.admin().list(Network, &format!("/v2.0/routers?project_id={}", env.admin().project_id)).is_empty());
}

fn kinds_left(env: &Env) -> Vec<String> {
    let lines = env.snapshot().into_iter().filter(|line| !line.starts_with("tag ") && !line.starts_with("rule "));
    let named = |line: String| line.split(' ').take(2).collect::<Vec<_>>().join(" ");
    lines.filter(|line| line != "floating-ip bound=None" && !line.starts_with("metadata ")).map(named).collect()
}

fn a_foreign_port_is_named_and_all_else_goes(tier: Tier) {
    let env = Env::small(tier);
    env.set(json!({"os_cp_nodes_number": 1}));
    env.upi(BUILD).ok();
    let port = env.add_port("bastion", json!({}));
    let ip = env.add("floatingip", json!({"floating_network_id": env.external_network(), "port_id": port["id"]}));
    let run = env.upi("down --yes").exits(1).blames(&format!("network `{}` remains", env.name("network")));
    run.says("port `bastion`").says(port["id"].text()).says(ip["floating_ip_address"].text());
    let held = [
        "floating-ip bound=bastion",
        "network ID-network",
        "port bastion",
        "router ID-external-router",
        "router-interface ID-external-router",
        "security-group ID-master",
        "subnet ID-nodes",
    ];
    assert_eq!(kinds_left(&env), held);
    env.upi(BUILD).exits(2).blames("being destroyed").writes_nothing();

    env.api().delete(Network, &format!("/v2.0/floatingips/{}", ip["id"].text()));
    env.api().delete(Network, &format!("/v2.0/ports/{}", port["id"].text()));
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn a_foreign_server_on_our_port_is_left(tier: Tier) {
    let env = Env::built(tier);
    let api = env.api();
    api.delete(Compute, &format!("/servers/{}", api.server(&env.name("worker-0"))["id"].text()));
    api.boot("rescue", &env.own("ports", "worker-port-0"), json!({}));
    env.upi("down --yes").exits(1).blames("server `rescue`");
    assert_eq!(env.own("ports", "worker-port-0")["device_id"], api.server("rescue")["id"]);
    assert_eq!(api.list(Compute, "/servers").len(), 1);
}

fn a_stuck_server_is_named_at_the_deadline(tier: Tier) {
    let env = Env::built(tier);
    let stuck = env.api().server(&env.name("worker-0"));
    env.faults(
        json!({"rules": [{"method": "DELETE", "path": stuck["id"], "action": "refuse", "status": 204, "reply": ""}]}),
    );
    // On a busy machine a short deadline passes before the other servers have gone.
    let mut runs = [2, 8, 32].into_iter().map(|limit| env.upi(&format!("down --yes --timeout {limit}s")).exits(1));
    let got_there =
        |run: &Run| run.stderr.contains("still to be removed") && env.api().list(Compute, "/servers").len() == 1;
    let run = runs.find(got_there).unwrap();
    run.says(&format!("server `{}`", env.name("worker-0"))).says(&format!("network `{}`", env.name("network")));
}

fn a_broken_optional_service_stops_nothing_else(tier: Tier) {
    let env = Env::built(tier);
    env.faults(json!({"rules": [{"service": "object-store", "action": "refuse", "status": 400}]}));
    env.upi("down --yes").exits(1).blames("cannot look for the cluster's containers");
    assert_eq!(kinds_left(&env), ["security-group ID-master"], "the record stays, so that `list` shows the cluster");
    env.faults(json!({}));
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn a_refused_deletion_stops_nothing_else(tier: Tier) {
    let env = Env::built(tier);
    let reply = json!({"message": "Image is protected and cannot be deleted."});
    env.faults(
        json!({"rules": [{"service": "image", "method": "DELETE", "action": "refuse", "status": 403, "reply": reply}]}),
    );
    env.upi("down --yes").exits(1).blames("Image is protected");
    assert_eq!(kinds_left(&env), ["image bootstrap-ign-ID", "security-group ID-master"]);
}

/// Only the master group goes after the network, and the closing look is made beside that group's deletion.
fn what_appears_during_the_last_deletions_goes_too(tier: Tier) {
    let env = Env::small(tier);
    env.upi("up --until network").ok();
    let late = json!({"method": "POST", "path": "/os-server-groups$", "times": 1, "action": "kill-and-land-late"});
    env.faults(json!({"rules": [late]}));
    env.upi(&format!("{BUILD} --concurrency 1")).exits(-9);
    env.settle();
    assert_eq!(env.api().list(Compute, "/os-server-groups").len(), 0);
    env.faults(json!({"rules": [{"method": "DELETE", "path": "/networks/", "times": 1, "action": "land-held"}]}));
    let requests = env.upi("down --yes").ok().requests;
    let deletes_a_group = |request: &Logged| request.is_write() && request.path.contains("/os-server-groups/");
    assert!(requests.iter().any(deletes_a_group), "no late server group was deleted");
    env.assert_nothing_left();
}
