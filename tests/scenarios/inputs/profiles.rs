//! Vendors' profiles. A built-in one is only ever read here, since its address is a real cloud's.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use axum::routing::get;

use crate::scenarios::building::image::qcow2;
use crate::support::listener::Port;
use crate::support::pki::PKI;
use crate::support::prelude::*;

scenarios! {
    both: [a_profile_is_fetched_from_its_site],
    fake: [
        each_built_in_profile_gives_its_address,
        what_a_vendor_cannot_do_is_found_before_any_change,
    ],
}

/// The cloud keeps its user, and takes its address from `profile`.
fn use_profile(env: &Env, profile: &str, region: Value) {
    let mut auth = env.auth();
    auth.as_object_mut().unwrap().remove("auth_url");
    env.set_cloud(json!({"auth": auth, "profile": profile, "region_name": region}));
}

fn each_built_in_profile_gives_its_address(tier: Tier) {
    let env = Env::small(tier);
    let table: Value =
        serde_saphyr::from_str(include_str!("../../../src/clients/cloud/settings/profiles.yaml")).unwrap();
    let config = |name: &str, region: Value| {
        use_profile(&env, name, region);
        env.upi("config -o json")
    };
    for (name, profile) in table.as_object().unwrap().iter().filter(|(_, profile)| profile["profile"].is_null()) {
        let run = config(name, Value::Null);
        if profile["status"] == "shutdown" {
            run.exits(2).blames("has shut down");
        } else if profile["auth_url"].is_null() {
            run.exits(2).blames("has no auth_url");
        } else {
            let cloud = run.ok().json()["cloud"].take();
            assert!(cloud["region_name"].is_string() && !cloud["auth_url"].text().contains('{'), "{name}: {cloud}");
        }
    }
    let cloud = config("otc", json!("eu-nl")).ok().json()["cloud"].take();
    assert_eq!(cloud["auth_url"], "https://iam.eu-nl.otc.t-systems.com/v3");
    config("fuga", Value::Null).ok().says("is deprecated");
    env.write("clouds-public.yaml", "public-clouds: {otc: {auth: {auth_url: 'https://mine.example'}}}");
    assert_eq!(config("otc", Value::Null).ok().json()["cloud"]["auth_url"], "https://mine.example");
}

fn a_profile_is_fetched_from_its_site(tier: Tier) {
    let (env, (site, socket)) = (Env::new(tier), Port::open());
    let reply = Arc::new(Mutex::new((StatusCode::OK, String::new())));
    let served = reply.clone();
    let page = get(async move || served.lock().unwrap().clone());
    site.serve(socket, Some(PKI.cloud.acceptor()), axum::Router::new().route("/.well-known/openstack/api", page));
    let publish = |status, text: String| *reply.lock().unwrap() = (status, text);
    use_profile(&env, &format!("https://{}/any/path", site.address), Value::Null);

    let profile =
        json!({"auth": {"auth_url": env.url(Identity)}, "regions": ["RegionOne"], "verify": false, "key": "/none"});
    publish(StatusCode::OK, json!({"name": "example", "profile": profile}).to_string());
    env.upi("up security-groups").ok();
    assert_eq!(env.upi("config -o json").ok().json()["cloud"]["verify"], true);

    publish(StatusCode::OK, json!({"name": "zetta", "profile": profile}).to_string());
    assert_eq!(env.upi("config -o json").ok().json()["cloud"]["region_name"], "no-osl1");
    let gone = json!({"name": "example", "profile": {"status": "shutdown", "message": "sold"}});
    publish(StatusCode::OK, gone.to_string());
    env.upi("plan").exits(2).blames("has shut down: sold");
    for (status, text) in [(StatusCode::NOT_FOUND, "{}"), (StatusCode::OK, "[]"), (StatusCode::OK, r#"{"profile": 1}"#)]
    {
        publish(status, text.to_owned());
        assert!(env.upi("plan").exits(1).blames("cannot read the profile at https://127").requests.is_empty());
    }
}

fn what_a_vendor_cannot_do_is_found_before_any_change(tier: Tier) {
    let env = Env::small(tier);
    env.write("rhcos.qcow2", qcow2(0, 16));
    let upload = json!({"os_image_rhcos": "new", "os_image_source": {"file": "rhcos.qcow2"}});
    let original = env.read("inventory.yaml");
    for (key, value, variables, status) in [
        ("secgroup_source", json!("None"), json!({}), 2),
        ("floating_ip_source", json!("nova"), json!({"os_api_fip": "auto"}), 2),
        ("image_api_use_tasks", json!(true), json!({}), 2),
        ("requires_floating_ip", json!(true), json!({"os_api_fip": null}), 0),
        ("image_format", json!("raw"), upload, 0),
    ] {
        env.write("inventory.yaml", &original);
        env.set(variables);
        env.set_cloud(json!({}));
        env.upi("check").ok().never_says(key);
        env.set_cloud(json!({key: value}));
        env.upi("check").exits(status).says(key);
    }
}
