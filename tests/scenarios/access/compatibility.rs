//! What `upi` does where clouds differ, by release or by their operator's settings.

use crate::support::prelude::*;

scenarios! {
    both: [an_administrator_does_not_take_another_projects_image],
    fake: [
        an_old_neutron_loses_no_address_pair,
        an_ignored_filter_adopts_nothing,
        a_deferred_deletion_is_completed,
        a_restored_backup_is_not_a_root_volume,
        a_closed_service_is_told_and_a_broken_one_fails,
        what_the_cluster_had_not_yet_tagged_is_removed,
        an_amphora_does_not_hold_the_network,
        a_credential_that_cannot_be_deleted_holds_nothing_else,
        only_a_networks_owner_may_turn_port_security_off,
    ],
}

const BUILD: &str = "up --until compute-nodes";

fn on(tier: Tier, cloud: Options) -> Env {
    Env::with(tier, Setup { cloud, ..Setup::default() })
}

fn an_old_neutron_loses_no_address_pair(tier: Tier) {
    let env = on(tier, Options::old_and_minimal());
    let run = env.upi(BUILD).ok();
    let pairs = env.api().port(&env.name("worker-port-0"))["allowed_address_pairs"].clone();
    assert_eq!(pairs.items().iter().map(|pair| pair["ip_address"].text()).collect::<Vec<_>>(), ["10.0.0.7"]);
    env.assert_golden("4.14");
    let boots = run.requests.iter().filter(|request| request.method == "POST" && request.path.ends_with("/servers"));
    assert_eq!(boots.map(|request| request.header("openstack-api-version")).collect::<Vec<_>>(), ["compute 2.72"; 7]);
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn an_ignored_filter_adopts_nothing(tier: Tier) {
    let ignored_filters = vec!["description", "name", "project_id", "device_id", "port_id", "floating_ip_address"];
    let env = on(tier, Options { ignored_filters, ..Options::old_and_minimal() });
    let theirs = env.api().create(Network, "/v2.0/networks", json!({"network": {"name": "theirs"}}));
    let before = env.snapshot();
    env.set(json!({"os_api_fip": "auto"}));
    let lose = |path| json!({"method": "POST", "path": path, "times": 1, "action": "drop-request"});
    env.faults(json!({"rules": [lose("/networks$"), lose("/floatingips$"), lose("/security-groups$")]}));
    env.upi(BUILD).ok();
    assert_ne!(env.api().port(&env.name("api-port"))["network_id"], theirs["id"]);
    assert_eq!(env.api().list(Network, "/v2.0/floatingips").len(), 4);
    env.upi("down --yes").ok();
    assert_eq!(env.snapshot(), before);
}

fn an_administrator_does_not_take_another_projects_image(tier: Tier) {
    let env = Env::new(tier);
    let image = env.api().create(Image, "/v2/images", json!({"name": env.name("theirs")}));
    assert_eq!(image["visibility"], "shared");
    let auth = crate::fake::http::merged(env.auth(), &json!({"username": "admin", "project_name": "admin"}));
    env.set_cloud(json!({ "auth": auth }));
    env.set(
        json!({"os_image_rhcos": image["name"], "os_api_fip": null, "os_ingress_fip": null, "os_bootstrap_fip": null}),
    );
    let run = env.upi("check");
    env.api().delete(Image, &format!("/v2/images/{}", image["id"].text()));
    run.exits(2).says(&format!("has no image `{}`", env.name("theirs")));
}

fn a_deferred_deletion_is_completed(tier: Tier) {
    let env = on(tier, Options { defers_deletion: true, ..Options::default() });
    env.set(json!({"os_root_volume": {"size": 100}}));
    env.upi(BUILD).ok();
    let paths: Vec<String> =
        env.api().list(Compute, "/servers").iter().map(|it| format!("/servers/{}", it["id"].text())).collect();
    // As a run leaves it that is killed between the two calls.
    env.api().delete(Compute, &paths[0]);
    env.upi("down --yes").ok();
    let statuses = paths.iter().map(|path| env.api().attempt(Compute, "GET", path, Value::Null).status);
    assert_eq!(statuses.collect::<Vec<_>>(), [404; 7]);
    env.assert_nothing_left();
}

fn a_restored_backup_is_not_a_root_volume(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    env.set(json!({"os_root_volume": {"size": 100}}));
    env.upi(BUILD).ok();
    let root = env.api().named(Volume, "/volumes/detail", &env.name("master-0-root"));
    let restored = crate::fake::http::merged(root["metadata"].clone(), &json!({"src_backup_id": "b"}));
    for (name, metadata) in [(root["name"].text(), &restored), ("rescue", &root["metadata"])] {
        env.api().create(Volume, "/volumes", json!({"volume": {"name": name, "size": 100, "metadata": metadata}}));
    }
    env.upi(BUILD).ok().writes_nothing();
    env.upi("down --yes").ok();
    assert_eq!(env.api().list(Volume, "/volumes").len(), 2);
}

fn a_closed_service_is_told_and_a_broken_one_fails(tier: Tier) {
    let env = Env::new(tier);
    let refuse = |service, status| json!({"service": service, "action": "refuse", "status": status});
    env.faults(json!({"rules": [refuse("object-store", 401), refuse("load-balancer", 403)]}));
    env.upi("down --yes").ok().says("Swift is closed to this user").says("Octavia is closed to this user");
    env.faults(json!({"rules": [refuse("volumev3", 401)]}));
    env.upi("down --yes --delete-volumes").exits(1).says("cannot look for the cluster's volumes");
}

fn what_the_cluster_had_not_yet_tagged_is_removed(tier: Tier) {
    let env = Env::of(tier, "4.14-kuryr", 0);
    env.upi("up --until network").ok();
    let (api, id) = (env.api(), &env.infra_id);
    let kuryrs = json!({"name": "7f3a/shop", "description": format!("openshiftClusterID={id}")});
    api.create(Network, "/v2.0/networks", json!({ "network": kuryrs }));
    let machines = json!({
        "name": "gpu-x7k2p-0", "network_id": api.port(&env.name("api-port"))["network_id"],
        "description": format!("Created by cluster-api-provider-openstack cluster openshift-machine-api-{id}"),
    });
    api.create(Network, "/v2.0/ports", json!({ "port": machines }));
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn an_amphora_does_not_hold_the_network(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    env.upi(BUILD).ok();
    env.leftovers();
    let network = env.api().port(&env.name("api-port"))["network_id"].clone();
    let add = |name| env.admin().create(Network, "/v2.0/ports", json!({"port": {"name": name, "network_id": network}}));
    add("octavia-lb-vrrp-7f3a");
    env.upi("plan --down").never_says("held by");
    add("appliance");
    env.upi("plan --down").says("held by port `appliance`").never_says("octavia-lb-vrrp");
}

fn only_a_networks_owner_may_turn_port_security_off(tier: Tier) {
    let env = Env::new(tier);
    let warning = "network `radio` is another project's";
    env.set(json!({"os_compute": {"networks": [{"id": "radio"}]}}));
    env.upi("check").ok().never_says(warning);
    env.set(json!({"os_compute": {"networks": [{"id": "radio", "port_security_enabled": false}]}}));
    env.upi("check").exits(2).says(warning);
}

fn a_credential_that_cannot_be_deleted_holds_nothing_else(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    let before = env.snapshot();
    env.upi("up --until bootstrap").ok();
    let path = format!("/v3/users/{}/application_credentials", env.api().user_id);
    let restricted = env.api().create(Identity, &path, json!({"application_credential": {"name": "ci"}}));
    let auth = json!({
        "auth_url": env.auth()["auth_url"], "application_credential_id": restricted["id"],
        "application_credential_secret": restricted["secret"],
    });
    env.set_cloud(json!({"auth_type": "v3applicationcredential", "auth": auth}));
    env.upi("down --yes").ok().says("a restricted application credential cannot delete another");
    assert_eq!(env.snapshot(), before);
}
