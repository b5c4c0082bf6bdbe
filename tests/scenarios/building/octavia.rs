//! `os_load_balancer: Octavia`, from the checks to `down`.

use crate::fake::http::only;
use crate::support::balancers::SERVICES;
use crate::support::end_state::BUILD;
use crate::support::prelude::*;

scenarios! {
    both: [a_missing_provider_and_quota_are_found_first],
    fake: [
        the_default_provider_decides_how_it_is_asked, one_change_at_a_time_also_beside_anothers,
        a_missing_service_role_or_address_is_found_first, a_network_that_cannot_close_the_config_server_is_refused,
    ],
    lab: [the_members_follow_the_machines, a_user_without_octavias_role_is_refused],
    slow: [the_members_follow_the_machines, a_replaced_master_leaves_before_its_server],
}

const MASTERS: [&str; 3] = ["master-0", "master-1", "master-2"];

fn on(tier: Tier, cloud: Options) -> Env {
    let env = Env::with(tier, Setup { tls: tier == Tier::Lab, ..Setup::small_on(cloud) });
    env.set(json!({"os_load_balancer": "Octavia"}));
    env
}

fn fields(env: &Env, collection: &str, keys: &[&str]) -> Value {
    let values = |service| Value::from_iter(keys.iter().map(|key| env.in_octavia(collection, service).0[key].take()));
    Value::from_iter(SERVICES.map(values))
}

fn the_members_follow_the_machines(tier: Tier) {
    let env = on(tier, Options::default());
    env.set(json!({"os_ingress_fip": "auto", "os_api_sources": ["192.0.2.0/24", "2001:db8::/32"]}));
    env.upi("check").ok().writes_nothing();
    env.upi(BUILD).ok();
    env.assert_balanced(&[&MASTERS[..], &["bootstrap"]].concat(), &["worker-0"]);
    let mut listeners = fields(&env, "listeners", &["protocol_port", "allowed_cidrs", "timeout_client_data"]);
    listeners[0][1].as_array_mut().unwrap().sort_by_key(Value::to_string);
    let (nodes, day) = ("10.0.0.0/16", 86_400_000);
    assert_eq!(
        listeners,
        json!([[6443, [nodes, "192.0.2.0/24"], day], [22623, [nodes], day], [80, null, day], [443, null, day]])
    );
    assert_eq!(
        fields(&env, "healthmonitors", &["type", "url_path"]),
        json!([["HTTPS", "/readyz"], ["HTTPS", "/healthz"], ["HTTP", "/healthz/ready"], ["HTTP", "/healthz/ready"]])
    );
    assert_eq!(
        only(&env.members("http")[0], &["protocol_port", "monitor_port"]),
        json!({"protocol_port": 80, "monitor_port": 1936})
    );
    let outputs = env.upi("outputs -o json").ok().json();
    assert_eq!([&outputs["api_vip"], &outputs["api_fip"]], [&json!("10.0.0.5"), &env.variables()["os_api_fip"]]);
    assert!(outputs["ingress_vip"] == "10.0.0.7" && outputs["ingress_fip"].is_string(), "{outputs}");

    env.guests();
    env.upi("plan").ok().says("and its place in the balancers");
    env.upi("up").ok();
    env.assert_balanced(&MASTERS, &["worker-0"]);
    env.upi("up -e os_compute_nodes_number=2").ok();
    env.upi("up").ok().says("--prune").writes_nothing();
    env.assert_balanced(&MASTERS, &["worker-0", "worker-1"]);
    env.upi("up --prune --yes").ok();
    env.assert_balanced(&MASTERS, &["worker-0"]);

    let replaced = env.upi("replace worker-0 --yes").ok();
    let lists = replaced.requests.iter().filter(|it| it.body["members"][0]["protocol_port"] == 443);
    assert_eq!(
        Vec::from_iter(lists.map(|it| it.body["members"].items().len())),
        [2, 1, 2, 1],
        "the extra node stands in"
    );
    env.assert_balanced(&MASTERS, &["worker-0"]);

    env.upi("stop --yes").ok().says("disable");
    assert!(SERVICES.iter().flat_map(|service| env.members(service)).all(|member| member["admin_state_up"] == false));
    env.upi("stop --yes").ok().writes_nothing();
    env.upi("start").ok();
    env.assert_balanced(&MASTERS, &["worker-0"]);
    env.upi("test").ok();

    env.leftovers();
    env.upi("down load-balancers --yes").ok();
    assert_eq!(env.api().list(LoadBalancer, "/v2/lbaas/loadbalancers").len(), 2, "that step is for the Services' own");
    std::fs::remove_file(env.dir.join("inventory.yaml")).unwrap();
    env.upi(&format!("down compute-nodes --yes --infra-id {}", env.infra_id)).ok();
    env.assert_balanced(&MASTERS, &[]);
    env.upi(&format!("down --yes --delete-volumes --infra-id {}", env.infra_id)).ok();
    assert_eq!(env.snapshot(), ["floating-ip bound=None"; 3]);
}

fn a_replaced_master_leaves_before_its_server(tier: Tier) {
    let env = Env::installed(tier, 0, json!({"os_load_balancer": "Octavia"}));
    env.with_etcd(|etcd| {
        let run = env.upi("replace master-1 --yes").ok();
        let deletion =
            run.requests.iter().position(|it| it.method == "DELETE" && it.path.contains("/servers/")).unwrap();
        let last = run.requests[..deletion].iter().rfind(|it| it.body["members"][0]["protocol_port"] == 6443).unwrap();
        assert!(!last.body.to_string().contains("master-1") && last.body.to_string().contains("master-3"), "{last:?}");
        etcd.assert_three();
    });
    env.assert_balanced(&MASTERS, &MASTERS);
}

fn the_default_provider_decides_how_it_is_asked(tier: Tier) {
    let env = on(tier, Options { providers: vec!["ovn", "amphora"], ..Options::default() });
    env.set(json!({"os_compute_nodes_number": 0}));
    env.upi(BUILD).ok();
    env.assert_balanced(&[&MASTERS[..], &["bootstrap"]].concat(), &MASTERS);
    assert_eq!(fields(&env, "healthmonitors", &["type"]), json!(vec![["TCP"]; 4]));
    assert_eq!(fields(&env, "pools", &["lb_algorithm"]), json!(vec![["SOURCE_IP_PORT"]; 4]));
    env.upi(&format!("{BUILD} -e os_compute_nodes_number=1")).ok();
    env.assert_balanced(&[&MASTERS[..], &["bootstrap"]].concat(), &["worker-0"]);

    env.set(json!({"os_load_balancer": "UserManaged", "os_api_fip": null, "os_ingress_fip": null}));
    env.upi("down bootstrap --yes").ok();
    env.upi("plan network").exits(2).blames("os_api_fip is not set, but port");
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn one_change_at_a_time_also_beside_anothers(tier: Tier) {
    let env = on(tier, Options { balancer_delay: Duration::from_millis(20), ..Options::default() });
    env.faults(
        json!({"rules": [{"method": "POST", "path": "/listeners", "times": 2, "action": "refuse", "status": 409}]}),
    );
    let run = env.upi(BUILD).ok();
    assert_eq!(run.requests.iter().filter(|request| request.status == 409).count(), 2, "none was of its own making");
    env.assert_balanced(&[&MASTERS[..], &["bootstrap"]].concat(), &["worker-0"]);
}

fn a_missing_provider_and_quota_are_found_first(tier: Tier) {
    let env = on(tier, Options { providers: vec!["amphora"], ..Options::default() });
    env.set(json!({"os_octavia": {"provider": "ovn"}}));
    env.quota(LoadBalancer, json!({"load_balancer": 1, "listener": 3, "pool": 4, "health_monitor": 0, "member": 9}));
    let run = env.upi("up").exits(2).blames("Octavia has no provider ovn").writes_nothing();
    let run = run.blames("load balancers: 2 needed, 1 free").blames("listeners: 4 needed, 3 free").never_says("pools");
    run.blames("health monitors: 4 needed, 0 free").blames("members: 10 needed, 9 free");

    env.set(json!({"os_octavia": null, "os_cp_nodes_number": 1}));
    env.quota(LoadBalancer, json!({"load_balancer": 2, "listener": 4, "health_monitor": 4, "member": 7}));
    env.upi(BUILD).ok();
    env.upi("check -e os_compute_nodes_number=2").exits(2).blames("members: 2 needed, 1 free (6 of 7 in use)");
    env.upi("down --yes").ok();
}

fn a_missing_service_role_or_address_is_found_first(tier: Tier) {
    let env = on(tier, Options::old_and_minimal());
    env.upi("up").exits(2).blames("needed for os_load_balancer: Octavia").writes_nothing();
    let env = on(tier, Options::default());
    for denied in ["read_balancers", "write_balancers"] {
        env.fake().options.denied = [denied].into();
        env.upi("up").exits(2).blames("role load-balancer_member").writes_nothing();
    }
    env.fake().options.denied.clear();
    let subnet = env.bring_subnet(json!({}), json!({}));
    env.add(
        "port",
        json!({"name": "mine", "network_id": subnet["network_id"], "fixed_ips": [{"ip_address": "10.0.0.7"}]}),
    );
    env.upi("up").exits(2).blames("os_ingressVIP 10.0.0.7 is in use by port `mine`").writes_nothing();
}

fn a_user_without_octavias_role_is_refused(tier: Tier) {
    let env = on(tier, Options::default());
    let roles = format!("/v3/projects/{}/users/{}/roles", env.api().project_id, env.api().user_id);
    let role = env.admin().named(Identity, "/v3/roles", "load-balancer_member");
    env.admin().delete(Identity, &format!("{roles}/{}", role["id"].text()));
    env.upi("check").exits(2).blames("role load-balancer_member").writes_nothing();
    let reader = json!({"role": {"name": "load-balancer_observer"}});
    env.admin().attempt(Identity, "POST", "/v3/roles", reader);
    let reader = env.admin().named(Identity, "/v3/roles", "load-balancer_observer");
    env.admin().call(Identity, "PUT", &format!("{roles}/{}", reader["id"].text()), Value::Null);
    let run = env.upi("check").exits(2).blames("role load-balancer_member").writes_nothing();
    assert!(
        run.requests.iter().any(|it| it.service == LoadBalancer && it.method == "POST" && it.status == 403),
        "{run}"
    );
}

fn a_network_that_cannot_close_the_config_server_is_refused(tier: Tier) {
    let env = on(tier, Options::default());
    env.bring_subnet(json!({"port_security_enabled": false}), json!({}));
    env.upi("up").exits(2).blames("would open port 22623").writes_nothing();
}
