//! What `up` must not lose, take or bring back unasked.

use crate::support::end_state::BUILD;
use crate::support::prelude::*;

scenarios! {
    both: [a_floating_ip_that_is_taken_meanwhile_stays_taken, a_root_volume_that_has_run_outlives_up],
    fake: [
        an_allocated_address_is_released_only_with_consent, a_loss_that_a_later_pass_finds_needs_consent_too,
        a_removed_key_does_not_leave_an_address_bound, a_duplicate_that_has_run_goes_only_with_consent,
        a_complete_bootstrap_never_comes_back, a_retired_bootstrap_needs_consent_while_the_api_is_silent,
        the_control_plane_keeps_its_size, a_lost_or_stopped_master_is_drift, only_an_explicit_false_lifts_protection,
        a_root_volume_that_never_booted_goes_unasked, a_kept_root_volume_outlives_its_successor_too,
        the_domain_is_known_without_an_install_config,
    ],
}

const PLAN: &str = "plan --check --until compute-nodes";

fn floating_ips(env: &Env) -> Vec<Value> {
    env.api().list(Network, "/v2.0/floatingips")
}

fn bind(env: &Env, address: &Value, port_id: &Value) {
    let ip = floating_ips(env).into_iter().find(|ip| ip["floating_ip_address"] == *address).unwrap();
    let path = format!("/v2.0/floatingips/{}", ip["id"].text());
    env.api().put(Network, &path, json!({"floatingip": {"port_id": port_id}}));
}

fn delete_server(env: &Env, suffix: &str) {
    let path = format!("/servers/{}", env.api().server(&env.name(suffix))["id"].text());
    env.api().delete(Compute, &path);
    eventually("the server to go", || env.api().attempt(Compute, "GET", &path, Value::Null).status == 404);
}

fn an_allocated_address_is_released_only_with_consent(tier: Tier) {
    let env = Env::small(tier);
    let given = env.variables()["os_api_fip"].take();
    env.set(json!({"os_api_fip": "auto", "os_ingress_fip": "auto"}));
    env.upi(BUILD).ok();
    for (change, left) in [(json!({"os_api_fip": given}), 4), (json!({"os_ingress_fip": null}), 3)] {
        env.set(change);
        env.upi(PLAN).exits(3).says("is no longer `auto`");
        let whole_plan = format!("{BUILD} -e os_compute_nodes_number=2");
        env.upi(&whole_plan).exits(2).blames("--yes").says(&env.name("worker-1")).writes_nothing();
        env.upi(&format!("{BUILD} --yes")).ok();
        assert_eq!(floating_ips(&env).len(), left);
    }
}

fn a_loss_that_a_later_pass_finds_needs_consent_too(tier: Tier) {
    let env = Env::built(tier);
    env.set(json!({"os_compute_nodes_number": 2}));
    let rule = json!({"method": "POST", "path": "/servers$", "times": 1, "action": "delay-reply", "seconds": 1});
    env.faults(json!({"rules": [rule]}));
    let running = env.spawn(BUILD);
    running.until("its boot", || env.requests().iter().any(|request| request.fault.is_some()));
    let mark = format!("Created by upi for {} (api)", env.infra_id);
    env.add("floatingip", json!({"floating_network_id": env.external_network(), "description": mark}));
    running.wait().exits(1).blames("--yes");
    assert_eq!(floating_ips(&env).len(), 4);
}

fn a_removed_key_does_not_leave_an_address_bound(tier: Tier) {
    let env = Env::built(tier);
    let address = env.variables()["os_api_fip"].take();
    env.set(json!({"os_api_fip": null}));
    env.upi(&format!("{BUILD} --yes")).exits(2).blames("os_api_fip is not set").says(address.text()).writes_nothing();
    bind(&env, &address, &Value::Null);
    env.upi(PLAN).ok();
}

fn a_floating_ip_that_is_taken_meanwhile_stays_taken(tier: Tier) {
    let env = Env::small(tier);
    let (address, network) = (env.variables()["os_api_fip"].take(), "up security-groups network");
    env.upi(network).ok();
    bind(&env, &address, &Value::Null);
    let other = env.add_port("anothers", json!({}));
    let rule = json!({"method": "PUT", "path": "/floatingips/", "times": 1, "action": "delay-request", "seconds": 4});
    env.faults(json!({"rules": [rule]}));
    let running = env.spawn(network);
    running.until("its write", || env.requests().iter().any(|request| request.fault.is_some()));
    bind(&env, &address, &other["id"]);
    running.wait().exits(1).blames("is in use by port");
    assert!(floating_ips(&env).iter().any(|ip| ip["port_id"] == other["id"]));
}

fn a_duplicate_that_has_run_goes_only_with_consent(tier: Tier) {
    let env = Env::built(tier);
    let (name, port) = (env.name("worker-0"), env.add_port("second", json!({})));
    let twin = env.api().boot(&name, &port, env.api().server(&name)["metadata"].take());
    let path = format!("/servers/{}", twin["id"].text());
    eventually("the twin to run", || env.api().get(Compute, &path)["server"]["status"] == "ACTIVE");
    env.upi(BUILD).exits(2).says(twin["id"].text()).says("--yes").writes_nothing();
    env.upi(&format!("{BUILD} --yes")).ok();
    assert_ne!(env.api().server(&name)["id"], twin["id"]);
}

fn with_root_volumes(tier: Tier) -> Env {
    let env = Env::small(tier);
    env.set(json!({"os_compute": {"root_volume": {"size": 30}}}));
    env
}

fn volumes(env: &Env) -> Vec<Value> {
    env.api().list(Volume, "/volumes/detail")
}

/// Deletes the worker's server and returns the ID of its root volume, which stays.
fn detach_root_volume(env: &Env) -> Value {
    // Nova cannot delete a volume that has a snapshot.
    let id = volumes(env)[0]["id"].clone();
    let snapshot = env.api().create(Volume, "/snapshots", json!({"snapshot": {"volume_id": id, "force": true}}));
    let snapshot = format!("/snapshots/{}", snapshot["id"].text());
    eventually("the snapshot", || env.api().get(Volume, &snapshot)["snapshot"]["status"] == "available");
    delete_server(env, "worker-0");
    env.api().delete(Volume, &snapshot);
    eventually("the snapshot to go", || env.api().list(Volume, "/snapshots").is_empty());
    id
}

fn a_kept_root_volume_outlives_its_successor_too(tier: Tier) {
    let env = Env::installed(tier, 1, json!({"os_compute": {"root_volume": {"size": 30}}}));
    let id = detach_root_volume(&env);
    for command in ["up --yes", "replace worker-0 --yes"] {
        env.upi(command).ok();
        assert_eq!(volumes(&env).iter().filter(|volume| volume["id"] == id).count(), 1, "after {command}");
    }
}

fn a_root_volume_that_has_run_outlives_up(tier: Tier) {
    let env = with_root_volumes(tier);
    env.upi(BUILD).ok();
    let id = detach_root_volume(&env);
    for _ in 0..2 {
        env.upi(BUILD).ok().says("may have run");
        assert_eq!(volumes(&env).iter().filter(|volume| volume["id"] == id).count(), 1);
    }
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn a_root_volume_that_never_booted_goes_unasked(tier: Tier) {
    for (path, action) in [("/servers$", "kill-before"), ("/servers$", "kill-after"), ("/metadata$", "kill-after")] {
        let env = with_root_volumes(tier);
        env.upi("up --until control-plane").ok();
        env.faults(json!({"rules": [{"method": "POST", "path": path, "times": 1, "action": action}]}));
        env.upi(BUILD).exits(-9);
        env.upi(BUILD).ok();
        let [volume] = &volumes(&env)[..] else { panic!("after {action} {path}: {:#?}", volumes(&env)) };
        assert_eq!(volume["metadata"]["upi-booted-by"], env.api().server(&env.name("worker-0"))["id"]);
    }
}

fn a_complete_bootstrap_never_comes_back(tier: Tier) {
    // As a script does it that was migrated from the playbooks, and leaves the waiting to the installer.
    let env = Env::small(tier);
    env.guests();
    env.upi(BUILD).ok();
    let status = || env.kube().attempt("GET", "/api/v1/namespaces/kube-system/configmaps/bootstrap", Value::Null);
    eventually("bootstrap to complete", || status().is_ok_and(|map| map["data"]["status"] == "complete"));
    env.stop_guests();
    delete_server(&env, "bootstrap");
    env.upi(BUILD).ok().writes_nothing();
    env.upi("down bootstrap --yes").ok();
    env.upi("up bootstrap").ok().says("bootstrap is complete").writes_nothing();

    let env = Env::installed(tier, 0, json!({}));
    env.upi("up bootstrap --yes").ok().says("bootstrap is complete").writes_nothing();
}

fn a_retired_bootstrap_needs_consent_while_the_api_is_silent(tier: Tier) {
    let env = Env::built(tier);
    env.upi("down bootstrap --yes").ok();
    env.upi("up bootstrap").exits(2).blames("--yes").writes_nothing();
    env.upi("up bootstrap --yes").ok();
    env.api().server(&env.name("bootstrap"));
}

fn the_control_plane_keeps_its_size(tier: Tier) {
    let env = Env::built(tier);
    env.upi("down bootstrap --yes").ok();
    for count in [5, 1] {
        let run = env.upi(&format!("{BUILD} --yes -e os_cp_nodes_number={count}"));
        run.exits(2).blames("has 3 masters").writes_nothing();
    }
}

fn a_lost_or_stopped_master_is_drift(tier: Tier) {
    let env = Env::installed(tier, 0, json!({}));
    let action = format!("/servers/{}/action", env.api().server(&env.name("master-2"))["id"].text());
    env.api().call(Compute, "POST", &action, json!({"os-stop": null}));
    env.upi("plan --check").exits(3).says("is SHUTOFF").never_says("Nothing to do");
    env.upi("status").ok().never_says("nothing to do");
    delete_server(&env, "master-2");
    let replace = format!("upi replace {}", env.name("master-2"));
    env.upi("plan --check").exits(3).says(&replace);
    assert_eq!(env.upi("status --output json").ok().json()["next"], replace);
}

fn only_an_explicit_false_lifts_protection(tier: Tier) {
    let env = Env::small(tier);
    env.upi("up security-groups -e os_protected=true").ok();
    env.upi("up security-groups").ok().writes_nothing();
    env.upi("down --yes").exits(2).blames("protected").writes_nothing();
    env.upi("up security-groups -e os_protected=false").ok();
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

/// The kubeconfig names an address here, as one does that was edited for a tunnel.
fn the_domain_is_known_without_an_install_config(tier: Tier) {
    let env = Env::small(tier);
    env.upi("up security-groups network dns").ok().says(&format!("api.openshift.{}.example. IN A", env.project));
}
