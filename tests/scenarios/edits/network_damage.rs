//! Hand-made damage to the way out, in any combination, and edits of the keys that describe it.

use crate::support::end_state::{BUILD, each_case};
use crate::support::prelude::*;
use crate::support::snapshot::assert_same;

scenarios! {
    both: [all_damage_at_once_takes_one_run],
    fake: [
        a_cleared_gateway_is_restored_before_the_floating_ips, another_external_network_is_refused_or_asked_about,
        the_resolvers_follow_the_inventory, a_cloud_without_routers_is_built_and_torn_down,
    ],
    slow: [any_set_of_damage_takes_one_run],
}

const PLAN: &str = "plan --check --until compute-nodes";
const KINDS_OF_DAMAGE: usize = 7;

fn update(env: &Env, kind: &str, item: &Value, fields: Value) {
    env.api().put(Network, &format!("/v2.0/{kind}s/{}", item["id"].text()), json!({ kind: fields }));
}

fn unbind(env: &Env) {
    env.api()
        .list(Network, "/v2.0/floatingips")
        .iter()
        .for_each(|ip| update(env, "floatingip", ip, json!({"port_id": null})));
}

/// Each bit of `set` is one kind of damage. The floating IPs are unbound first, or Neutron would allow little.
fn damage(env: &Env, set: usize) {
    let (router, subnet) = (env.own("routers", "external-router"), env.own("subnets", "nodes"));
    let interface = format!("/v2.0/routers/{}/remove_router_interface", router["id"].text());
    let kinds: [&dyn Fn(); KINDS_OF_DAMAGE] = [
        &|| update(env, "router", &router, json!({"external_gateway_info": {}})),
        &|| drop(env.api().put(Network, &interface, json!({"subnet_id": subnet["id"]}))),
        &|| update(env, "router", &router, json!({"admin_state_up": false})),
        &|| {
            update(env, "subnet", &subnet, json!({"enable_dhcp": false}));
            // Neutron holds the gateway for as long as the router's interface has it.
            if set & 0b10 != 0 {
                update(env, "subnet", &subnet, json!({"gateway_ip": null}));
            }
        },
        &|| env.api().delete(Network, &format!("/v2.0/ports/{}", env.own("ports", "api-port")["id"].text())),
        &|| update(env, "port", &env.own("ports", "ingress-port"), json!({"fixed_ips": [], "admin_state_up": false})),
        &|| update(env, "port", &env.own("ports", "master-port-0"), json!({"allowed_address_pairs": []})),
    ];
    unbind(env);
    kinds.iter().enumerate().filter(|(bit, _)| set & (1 << bit) != 0).for_each(|(_, inflict)| inflict());
}

fn check_one_run(tier: Tier, sets: impl Iterator<Item = usize>) {
    let env = Env::of(tier, "4.14", 0);
    env.set(json!({"os_cp_nodes_number": 1, "os_ingress_fip": "auto"}));
    env.upi(BUILD).ok();
    let expected = env.end_state();
    // What does not wait for a repair overtakes it.
    let slow =
        json!({"method": "PUT", "path": "/(routers|subnets|ports)/[^/]*$", "action": "delay-request", "seconds": 0.1});
    env.faults(json!({"rules": [slow]}));
    for set in sets {
        println!("damage {set:07b}");
        damage(&env, set);
        let run = env.upi(BUILD).ok();
        assert!(!run.requests.iter().any(|it| it.is_write() && [400, 404, 409].contains(&it.status)), "{run}");
        assert_same(&env.end_state(), &expected);
    }
    env.upi(PLAN).ok();
}

fn a_cleared_gateway_is_restored_before_the_floating_ips(tier: Tier) {
    check_one_run(tier, [1].into_iter());
}

fn all_damage_at_once_takes_one_run(tier: Tier) {
    check_one_run(tier, [(1 << KINDS_OF_DAMAGE) - 1].into_iter());
}

fn any_set_of_damage_takes_one_run(tier: Tier) {
    each_case(&Vec::from_iter(0..8), |first| check_one_run(tier, (*first..1 << KINDS_OF_DAMAGE).step_by(8)));
}

fn another_external_network_is_refused_or_asked_about(tier: Tier) {
    let env = Env::built(tier);
    let other =
        env.admin().create(Network, "/v2.0/networks", json!({"network": {"name": "other", "router:external": true}}));
    let subnet = json!({"network_id": other["id"], "cidr": "203.0.113.0/24", "ip_version": 4});
    env.admin().create(Network, "/v2.0/subnets", json!({ "subnet": subnet }));
    env.set(json!({"os_external_network": "othr"}));
    env.upi(PLAN).exits(2).blames("no network `othr`");
    env.set(json!({"os_external_network": "other"}));
    let address = env.variables()["os_api_fip"].text().to_owned();
    env.upi(BUILD).exits(2).blames("os_external_network is `other`").says(&address).writes_nothing();

    unbind(&env);
    env.set(json!({"os_api_fip": "auto", "os_ingress_fip": null, "os_bootstrap_fip": null}));
    env.upi(PLAN).exits(3).says("gateway on other in place of").says("gives up 198.18.");
    env.upi(BUILD).exits(2).blames("--yes").writes_nothing();
    env.upi(&format!("{BUILD} --yes")).ok();
    assert_eq!(env.own("routers", "external-router")["external_gateway_info"]["network_id"], other["id"]);
}

fn the_resolvers_follow_the_inventory(tier: Tier) {
    let env = Env::built(tier);
    let present = || env.own("subnets", "nodes")["dns_nameservers"].take();
    for (list, words) in [
        (json!(["198.51.100.87", "198.51.100.86"]), "[198.51.100.87, 198.51.100.86] in place of"),
        (json!(["198.51.100.87", "198.51.100.88"]), "removes 198.51.100.86"),
    ] {
        env.set(json!({ "os_external_dns": list }));
        env.upi(PLAN).exits(3).says(words);
        env.upi(BUILD).ok();
        assert_eq!(present(), list);
    }
    for emptied in [json!([]), Value::Null] {
        env.set(json!({ "os_external_dns": emptied }));
        env.upi(PLAN).exits(3).says("removes 198.51.100.87, 198.51.100.88");
        env.upi(BUILD).exits(2).blames("--yes").writes_nothing();
    }
    env.upi(&format!("{BUILD} --yes")).ok();
    assert_eq!(present(), json!([]));

    // Where the inventory never had any, they are the user's.
    let env = Env::small(tier);
    env.set(json!({"os_external_dns": null}));
    env.upi(BUILD).ok();
    update(&env, "subnet", &env.own("subnets", "nodes"), json!({"dns_nameservers": ["198.51.100.1"]}));
    env.upi(PLAN).ok();
}

fn a_cloud_without_routers_is_built_and_torn_down(tier: Tier) {
    let env = Env::small(tier);
    env.bring_subnet(json!({}), json!({}));
    env.set(json!({"os_disposable": true}));
    let before = env.end_state();
    env.fake().options.extensions.remove("router");
    let by_id = format!("down --yes --infra-id {}", env.infra_id);
    let reading = ["status", "list", "plan --down", "gather"];
    for command in ["check", BUILD].into_iter().chain(reading).chain([
        "down --yes",
        BUILD,
        &by_id,
        BUILD,
        "reap --older-than 0s --yes",
    ]) {
        let run = env.upi(command).ok();
        let mut absent =
            run.requests.iter().filter(|it| it.path.contains("/routers") || it.path.contains("/floatingips"));
        assert!(absent.all(|it| it.method == "GET" && it.status == 404), "{run}");
    }
    env.fake().options.extensions.insert("router");
    assert_same(&env.end_state(), &before);
}
