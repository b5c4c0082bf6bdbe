//! The `dns` step, with and without Designate.

use crate::support::prelude::*;

scenarios! {
    both: [records_follow_the_addresses_and_go_with_the_cluster, anothers_record_is_never_overwritten, a_floating_ip_moves_with_its_record],
    fake: [
        without_a_zone_the_records_are_printed, dual_stack_gets_both_families, a_wrong_zone_is_refused,
        a_lost_reply_makes_one_record, a_moved_floating_ip_prints_its_record,
    ],
}

const UP: &str = "up security-groups network dns";

/// Makes a zone and names it in the inventory. Returns its name and the path of its record sets.
fn zone(env: &Env) -> (String, String) {
    let name = format!("{}.example.", env.project);
    let zone = env.api().call(Dns, "POST", "/v2/zones", json!({"name": name, "email": "admin@example.com"}));
    env.set(json!({"os_dns_zone": name.trim_end_matches('.')}));
    (name, format!("/v2/zones/{}/recordsets", zone["id"].text()))
}

fn records(env: &Env, path: &str) -> Vec<String> {
    let live = env
        .api()
        .list(Dns, path)
        .into_iter()
        .filter(|set| set["type"].text().starts_with('A') && set["action"] != "DELETE");
    let mut lines: Vec<String> =
        live.map(|set| format!("{} {} {}", set["name"].text(), set["type"].text(), set["records"][0].text())).collect();
    lines.sort();
    lines
}

fn records_follow_the_addresses_and_go_with_the_cluster(tier: Tier) {
    let env = Env::new(tier);
    let (zone, path) = zone(&env);
    env.api().call(
        Dns,
        "POST",
        &path,
        json!({"name": format!("web.apps.openshift.{zone}"), "type": "A", "records": ["192.0.2.9"]}),
    );
    let users = format!("web.apps.openshift.{zone} A 192.0.2.9");
    env.set(json!({"os_ingress_fip": "auto"}));
    env.upi("up dns").exits(2).blames("needs these steps first: network").writes_nothing();
    env.upi(UP).ok().never_says("IN A");
    let port = env.api().port(&env.name("ingress-port"));
    let allocated = env.api().list(Network, &format!("/v2.0/floatingips?port_id={}", port["id"].text()));
    let expected = [
        format!("*.apps.openshift.{zone} A {}", allocated[0]["floating_ip_address"].text()),
        format!("api.openshift.{zone} A {}", env.variables()["os_api_fip"].text()),
        users.clone(),
    ];
    assert_eq!(records(&env, &path), expected);
    env.upi(UP).ok().writes_nothing();

    let api = env.api().named(Dns, &path, &format!("api.openshift.{zone}"));
    env.api().put(Dns, &format!("{path}/{}", api["id"].text()), json!({"records": ["192.0.2.1"]}));
    env.upi("plan dns --check").exits(3);
    assert_eq!(records(&env, &path)[1], format!("api.openshift.{zone} A 192.0.2.1"));
    env.upi("up dns").ok();
    assert_eq!(records(&env, &path), expected);

    env.upi("down dns").ok();
    assert_eq!(records(&env, &path), std::slice::from_ref(&users));
    env.upi("up dns").ok();
    assert_eq!(records(&env, &path), expected);
    std::fs::remove_file(env.dir.join("inventory.yaml")).unwrap();
    env.upi(&format!("down --yes --infra-id {}", env.infra_id)).ok();
    assert_eq!(records(&env, &path), [users]);
}

fn anothers_record_is_never_overwritten(tier: Tier) {
    let env = Env::new(tier);
    let (zone, path) = zone(&env);
    let add = |name: &str, address: &Value| {
        env.api().call(
            Dns,
            "POST",
            &path,
            json!({"name": format!("{name}.openshift.{zone}"), "type": "A", "records": [address]}),
        )
    };
    add("api", &env.variables()["os_api_fip"]);
    let wrong = add("*.apps", &json!("192.0.2.9"));
    env.upi(UP).exits(2).blames("already has the A record 192.0.2.9").says(wrong["id"].text()).writes_nothing();

    // One that is right already is used, and stays the user's.
    env.api().put(
        Dns,
        &format!("{path}/{}", wrong["id"].text()),
        json!({"records": [env.variables()["os_ingress_fip"]]}),
    );
    let before = records(&env, &path);
    env.upi("up dns").ok().writes_nothing();
    env.upi("down --yes").ok();
    assert_eq!((before.len(), records(&env, &path)), (2, before));
}

fn without_a_zone_the_records_are_printed(tier: Tier) {
    let env = Env::new(tier);
    env.write("install-config.yaml.prepared", include_str!("../../inputs/install-config.yaml"));
    env.set(json!({"os_ingress_fip": null}));
    let run = env.upi(UP).ok();
    let api = format!("api.openshift.example.com. IN A {}", env.variables()["os_api_fip"].text());
    assert!(run.stdout.contains(&api) && run.stdout.contains("*.apps.openshift.example.com. IN A 10.0.0.7"), "{run}");
}

fn dual_stack_gets_both_families(tier: Tier) {
    let env = Env::of(tier, "4.21-dual-stack", 0);
    let (zone, path) = zone(&env);
    env.upi(UP).ok();
    let ports = env.api().list(Network, "/v2.0/ports");
    let api = ports.iter().find(|port| port["name"].text().contains("api-port")).unwrap();
    let ipv6 = api["fixed_ips"].items().iter().map(|ip| ip["ip_address"].text()).find(|ip| ip.contains(':')).unwrap();
    let found = records(&env, &path);
    assert!(found.len() == 4 && found.contains(&format!("api.openshift.{zone} AAAA {ipv6}")), "{found:#?}");
    env.upi(UP).ok().writes_nothing();
}

fn a_wrong_zone_is_refused(tier: Tier) {
    let env = Env::new(tier);
    let (zone, _) = zone(&env);
    env.write("install-config.yaml.prepared", include_str!("../../inputs/install-config.yaml"));
    env.upi(UP).exits(2).blames("openshift.example.com. is not in the zone").writes_nothing();
    env.upi(&format!("{UP} -e os_dns_zone=nope.example"))
        .exits(2)
        .blames("no zone `nope.example`")
        .says(&zone)
        .writes_nothing();
    env.faults(json!({"hide": ["dns"]}));
    env.upi(UP).exits(2).blames("this cloud has no Designate").writes_nothing();
}

fn a_lost_reply_makes_one_record(tier: Tier) {
    let env = Env::new(tier);
    let (_, path) = zone(&env);
    // The first attempts have a TTL, which Designate refuses.
    env.faults(json!({"rules": [{"service": "dns", "method": "POST", "body": r#"\],"(description|type)""#, "action": "drop-reply"}]}));
    env.upi(UP).ok();
    assert_eq!(records(&env, &path).len(), 2);
}

fn a_floating_ip_moves_with_its_record(tier: Tier) {
    let env = Env::new(tier);
    let (zone, path) = zone(&env);
    let [api, ingress] = ["os_api_fip", "os_ingress_fip"].map(|key| env.variables()[key].clone());
    let on = |port: &str| {
        let path = format!("/v2.0/floatingips?port_id={}", env.api().port(&env.name(port))["id"].text());
        env.api().list(Network, &path)[0]["floating_ip_address"].text().to_owned()
    };
    let expected = || {
        [
            format!("*.apps.openshift.{zone} A {}", on("ingress-port")),
            format!("api.openshift.{zone} A {}", on("api-port")),
        ]
    };
    env.upi(UP).ok();
    env.set(json!({"os_api_fip": ingress, "os_ingress_fip": api}));
    env.upi(UP).exits(2).says(api.text()).says(ingress.text()).writes_nothing();
    env.upi(&format!("{UP} --yes")).ok();
    assert_eq!([on("api-port"), on("ingress-port")], [ingress.text(), api.text()]);
    assert_eq!(records(&env, &path), expected());

    env.set(json!({"os_api_fip": "auto"}));
    env.upi(&format!("{UP} --yes")).ok().says(&format!("Allocated the floating IP {}", on("api-port")));
    assert_eq!(records(&env, &path), expected());
    let given_up = env.api().list(Network, &format!("/v2.0/floatingips?floating_ip_address={}", ingress.text()));
    assert!(given_up.len() == 1 && given_up[0]["port_id"].is_null(), "the user's address stays in the project");
}

fn a_moved_floating_ip_prints_its_record(tier: Tier) {
    let env = Env::installed(tier, 1, json!({}));
    let [api, ingress] = ["os_api_fip", "os_ingress_fip"].map(|key| env.variables()[key].clone());
    env.set(json!({"os_api_fip": ingress, "os_ingress_fip": api}));
    let run = env.upi("up --yes").ok();
    let is_new = |line: &str| line.contains("api.") && line.contains("IN A") && line.ends_with(ingress.text());
    assert!(format!("{}{}", run.stdout, run.stderr).lines().any(is_new), "{run}");
}
