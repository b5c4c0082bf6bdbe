//! Edits and losses in `upi`'s balancers: each is set back, reported, or left to whoever made it.

use crate::support::end_state::BUILD;
use crate::support::prelude::*;

scenarios! {
    both: [each_edit_and_loss_is_mended, what_others_add_stays_unless_it_opens_the_config_server],
    fake: [a_wider_rule_for_the_config_server_is_drift, no_member_of_ovn_is_disabled_and_enabled_again],
    slow: [a_balancer_in_error_is_made_anew],
}

/// Those whose fields are edited here.
pub const KINDS: [&str; 5] = ["load-balancer", "listener", "member-pool", "health-monitor", "members"];
const PLAN: &str = "plan --check --until compute-nodes";

fn built(tier: Tier) -> Env {
    let env = Env::with(tier, Setup { tls: tier == Tier::Lab, ..Setup::small() });
    env.set(json!({"os_load_balancer": "Octavia", "os_cp_nodes_number": 1}));
    env.upi(BUILD).ok();
    env
}

/// Each member of a pool with these fields changed, and `more`.
fn set_members(env: &Env, service: &str, fields: Value, more: &[Value]) {
    let kept = |member: &Value| crate::fake::http::only(member, &["name", "address", "protocol_port", "monitor_port"]);
    let members = env.members(service);
    let members = members.iter().map(|member| crate::fake::http::merged(kept(member), &fields)).chain(more.to_vec());
    let path = format!("{}/members", env.in_octavia("pools", service).1);
    env.change_octavia("PUT", &path, json!({"members": Vec::from_iter(members)}));
}

fn no_member_of_ovn_is_disabled_and_enabled_again(tier: Tier) {
    let env = Env::with(tier, Setup::small_on(Options { providers: vec!["ovn"], ..Options::default() }));
    env.set(json!({"os_load_balancer": "Octavia"}));
    env.guests();
    env.upi("up").ok();
    let before = env.members("https");
    env.upi("stop --yes").ok();
    assert_eq!(env.members("https"), before);
    env.upi("start").ok();

    set_members(&env, "https", json!({"admin_state_up": false}), &[]);
    let disabled = env.members("https").remove(0);
    env.upi("up").ok();
    let mended = env.members("https").remove(0);
    assert!(mended["id"] != disabled["id"] && mended["admin_state_up"] == true, "{mended}");
}

fn each_edit_and_loss_is_mended(tier: Tier) {
    let env = built(tier);
    let before = env.end_state();
    let edits = [
        (
            "loadbalancers",
            "api-lb",
            json!({"admin_state_up": false, "description": "mine", "tags": ["openshiftClusterID=ID"]}),
        ),
        ("loadbalancers", "ingress-lb", json!({"tags": []})),
        ("listeners", "config-server", json!({"allowed_cidrs": null, "admin_state_up": false})),
        (
            "listeners",
            "api",
            json!({"allowed_cidrs": ["192.0.2.0/24"], "timeout_client_data": 50_000, "timeout_member_data": 9}),
        ),
        ("listeners", "http", json!({"default_pool_id": null})),
        ("pools", "api", json!({"lb_algorithm": "SOURCE_IP", "session_persistence": {"type": "SOURCE_IP"}})),
        ("healthmonitors", "api", json!({"url_path": "/", "http_method": "HEAD", "expected_codes": "200-299"})),
        ("healthmonitors", "https", json!({"delay": 60, "timeout": 30, "max_retries": 5, "max_retries_down": 9})),
    ];
    let read = |collection: &str, name: &str, fields: &Value| {
        crate::fake::http::only(&env.in_octavia(collection, name).0, &Vec::from_iter(crate::fake::http::keys(fields)))
    };
    let originals = edits.each_ref().map(|(collection, name, fields)| read(collection, name, fields));
    for (collection, name, fields) in &edits {
        let fields: Value =
            serde_json::from_str(&fields.to_string().replace("=ID", &format!("={}", env.infra_id))).unwrap();
        env.change_octavia(
            "PUT",
            &env.in_octavia(collection, name).1,
            json!({collection.trim_end_matches('s'): fields}),
        );
    }
    set_members(&env, "https", json!({"name": "renamed", "admin_state_up": false, "monitor_port": 81}), &[]);
    env.upi(PLAN).exits(3).says("allowed_cidrs 10.0.0.0/16 in place of none").says("set back").writes_nothing();
    let up = env.upi(BUILD).ok();
    assert!(up.requests.iter().all(|it| it.service != LoadBalancer || !it.is_write() || it.method == "PUT"), "{up}");
    assert_eq!(edits.each_ref().map(|(collection, name, fields)| read(collection, name, fields)), originals);
    assert_eq!(env.members("https")[0]["monitor_port"], 1936);
    for field in edits.iter().flat_map(|(.., fields)| crate::fake::http::keys(fields)) {
        assert!(include_str!("../../../docs/drift.md").contains(&format!("`{field}`")), "{field}");
    }

    for (collection, name) in [("pools", "api"), ("listeners", "config-server"), ("healthmonitors", "config-server")] {
        env.change_octavia("DELETE", &env.in_octavia(collection, name).1, Value::Null);
    }
    let pool = env.in_octavia("pools", "config-server").0;
    let monitor = json!({"pool_id": pool["id"], "type": "TCP", "delay": 5, "timeout": 4, "max_retries": 1});
    env.change_octavia("POST", "/v2/lbaas/healthmonitors", json!({ "healthmonitor": monitor }));
    env.change_octavia(
        "DELETE",
        &format!("{}?cascade=true", env.in_octavia("loadbalancers", "ingress-lb").1),
        Value::Null,
    );
    env.upi(BUILD).ok().says("its type is TCP");
    env.assert_balanced(&["bootstrap", "master-0"], &["worker-0"]);
    let without_ids = |lines: Vec<String>| Vec::from_iter(lines.into_iter().filter(|it| !it.contains("octavia-lb-")));
    assert_eq!(without_ids(env.end_state()), without_ids(before));
    env.upi("down --yes").ok();
}

fn what_others_add_stays_unless_it_opens_the_config_server(tier: Tier) {
    let env = built(tier);
    let metal = json!({
        "name": "metal-0", "address": "10.0.9.9", "protocol_port": 443, "weight": 5, "backup": true,
        "monitor_address": "10.0.9.10", "monitor_port": 8080,
    });
    set_members(&env, "https", json!({"weight": 7}), std::slice::from_ref(&metal));
    let narrowed = json!({"listener": {"allowed_cidrs": ["192.0.2.0/24"], "connection_limit": 100}});
    env.change_octavia("PUT", &env.in_octavia("listeners", "https").1, narrowed);
    let balancer = env.in_octavia("loadbalancers", "api-lb").0;
    let listener = json!({"loadbalancer_id": balancer["id"], "protocol": "TCP", "protocol_port": 8443});
    let listener = env.change_octavia("POST", "/v2/lbaas/listeners", json!({ "listener": listener }));
    env.upi(PLAN).ok().says("also has the member 10.0.9.9").says("also listens on port 8443");

    env.upi(&format!("{BUILD} -e os_compute_nodes_number=2")).ok();
    let weight = |name: &str| env.members("https").iter().find(|it| it["name"] == name).map(|it| it["weight"].number());
    assert_eq!([&env.name("worker-0"), &env.name("worker-1"), "metal-0"].map(weight), [Some(7), Some(1), Some(5)]);
    env.upi("down compute-nodes --yes").ok();
    let fields = Vec::from_iter(crate::fake::http::keys(&metal));
    let left = Vec::from_iter(env.members("https").iter().map(|it| crate::fake::http::only(it, &fields)));
    assert_eq!(left, [metal]);

    let path = format!("/v2/lbaas/listeners/{}", listener["listener"]["id"].text());
    let pool = env.in_octavia("pools", "config-server").0;
    env.change_octavia("PUT", &path, json!({"listener": {"default_pool_id": pool["id"]}}));
    env.upi("plan network --check").exits(3).says("leads from port 8443 to the config server");
    env.upi("down --yes").ok();
}

fn a_balancer_in_error_is_made_anew(tier: Tier) {
    let env = Env::small(tier);
    env.set(json!({"os_load_balancer": "Octavia", "os_ingress_fip": "auto", "os_cp_nodes_number": 1}));
    env.fake().octavia.failing = 1;
    env.guests_with(GuestSettings { masters: 1, ..GuestSettings::default() });
    env.upi("up").exits(1).blames("into ERROR");
    env.upi("up").ok().says("it is ERROR, and is made anew");

    let addresses = || ["api_fip", "ingress_fip"].map(|key| env.upi(&format!("outputs {key}")).ok().stdout);
    let before = addresses();
    for name in ["api-lb", "ingress-lb"] {
        let id = env.in_octavia("loadbalancers", name).0["id"].take();
        env.fake().octavia.break_balancer(id.text());
    }
    env.upi("up").exits(2).says("--yes").writes_nothing();
    env.upi("up --yes").ok();
    env.assert_balanced(&["master-0"], &["worker-0"]);
    assert_eq!(addresses(), before);
}

fn a_wider_rule_for_the_config_server_is_drift(tier: Tier) {
    let env = built(tier);
    let rule = json!({
        "security_group_id": env.own("security-groups", "master")["id"], "direction": "ingress", "protocol": "tcp",
        "port_range_min": 22000, "port_range_max": 23000,
    });
    env.add("security_group_rule", rule);
    env.upi(PLAN).exits(3).says("wider than the nodes' own use of port 22623");
}
