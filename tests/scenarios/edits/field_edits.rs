//! Each writable field of each kind is edited on a running cluster: it is drift, or docs/drift.md leaves it to the user.
//!
//! The kinds are those of `src/openstack/kind.rs`, and the fields those that the service returns.

use std::collections::BTreeSet;

use self::Verdict::*;
use super::kinds::KINDS;
use crate::fake::http::{Service, keys};
use crate::support::prelude::*;

scenarios! { both: [every_field_is_drift_or_the_users] }

const UP: &str = "up --until compute-nodes";
const PLAN: &str = "plan --check --until compute-nodes";
/// A cluster that runs does not depend on any field of these, or their service has no update.
const NOT_EDITED: [&str; 11] = [
    "credential",
    "record",
    "server-group",
    "flavor",
    "image",
    "ignition-config",
    "token",
    "snapshot",
    "share",
    "share-snapshot",
    "container",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    /// The plan says this, and `up` sets the field back.
    Mended(&'static str),
    /// The plan says this, and `up` leaves the field.
    Reported(&'static str),
    /// The service refuses the change while the cluster runs.
    Held,
    Users,
}

struct Subject {
    kind: &'static str,
    service: Service,
    path: String,
    /// The key around its fields, if the service has one.
    wrapper: &'static str,
    edits: Vec<(&'static str, Value, Verdict)>,
}

impl Subject {
    fn read(&self, env: &Env) -> Value {
        let mut reply = env.api().get(self.service, &self.path);
        if self.wrapper.is_empty() { reply } else { reply[self.wrapper].take() }
    }

    fn write(&self, env: &Env, field: &str, value: &Value) -> bool {
        let mut fields = json!({ field: value });
        // Neutron lifts port security only from a port without groups or pairs.
        if (self.wrapper, field, value) == ("port", "port_security_enabled", &json!(false)) {
            (fields["security_groups"], fields["allowed_address_pairs"]) = (json!([]), json!([]));
        }
        let body = if self.wrapper.is_empty() { fields } else { json!({ self.wrapper: fields }) };
        env.api().attempt(self.service, "PUT", &self.path, body).is_ok()
    }
}

fn neutron(
    kind: &'static str,
    wrapper: &'static str,
    item: &Value,
    edits: Vec<(&'static str, Value, Verdict)>,
) -> Subject {
    let path = format!("/v2.0/{}s/{}", wrapper.replace('_', "-"), item["id"].text());
    Subject { kind, service: Network, path, wrapper, edits }
}

fn subjects(env: &Env, record_sets: &str) -> Vec<Subject> {
    let api = env.api();
    let down = || ("admin_state_up", json!(false), Mended("admin_state_up true in place of false"));
    let described = || ("description", json!("the user's words"), Users);
    let route = json!([{"destination": "192.0.2.0/24", "nexthop": "10.0.0.9"}]);
    let (group, subnet, router) =
        (env.own("security-groups", "worker"), env.own("subnets", "nodes"), env.own("routers", "external-router"));
    let interface = api.list(Network, &format!("/v2.0/ports?device_id={}", router["id"].text()));
    let interface = interface.into_iter().find(|port| port["device_owner"] == "network:router_interface").unwrap();
    let floating =
        api.list(Network, &format!("/v2.0/floatingips?port_id={}", env.own("ports", "api-port")["id"].text()));
    let server = api.server(&env.name("worker-0"));
    let record = api.list(Dns, record_sets).into_iter().find(|set| set["name"].text().starts_with("api.")).unwrap();
    let pool = json!([{"start": "10.0.0.10", "end": "10.0.200.0"}]);
    let elsewhere = json!([{"subnet_id": subnet["id"], "ip_address": "10.0.0.9"}]);
    let wrong_mac = json!([{"ip_address": "10.0.0.7", "mac_address": "02:00:00:00:00:01"}]);
    vec![
        neutron("security-group", "security_group", &group, vec![("stateful", json!(false), Held), described()]),
        neutron("rule", "security_group_rule", &group["security_group_rules"][0], vec![]),
        neutron(
            "network",
            "network",
            &env.own("networks", "network"),
            vec![
                down(),
                ("port_security_enabled", json!(false), Mended("port_security_enabled true")),
                ("mtu", json!(1400), Reported("has MTU 1400, but the cluster was built for 1442")),
                described(),
            ],
        ),
        neutron(
            "subnet",
            "subnet",
            &subnet,
            vec![
                ("enable_dhcp", json!(false), Mended("enable_dhcp true")),
                ("gateway_ip", Value::Null, Held),
                ("dns_nameservers", json!(["192.0.2.1"]), Mended("removes 192.0.2.1")),
                ("allocation_pools", pool, Users),
                ("host_routes", route.clone(), Users),
                ("service_types", json!([]), Users),
                described(),
            ],
        ),
        neutron(
            "subnet-pool",
            "subnetpool",
            &env.own("subnetpools", "kuryr-pod-subnetpool"),
            vec![
                ("default_prefixlen", json!(26), Mended("default_prefixlen 23 in place of 26")),
                ("prefixes", json!(["10.128.0.0/14", "10.200.0.0/16"]), Users),
                ("min_prefixlen", json!(9), Users),
                ("max_prefixlen", json!(30), Users),
                ("default_quota", json!(1_000_000), Users),
                ("address_scope_id", Value::Null, Users),
                described(),
            ],
        ),
        neutron(
            "router",
            "router",
            &router,
            vec![down(), ("external_gateway_info", json!({}), Held), ("routes", route, Users), described()],
        ),
        neutron("router-interface", "port", &interface, vec![down()]),
        neutron(
            "port",
            "port",
            &env.own("ports", "ingress-port"),
            vec![
                down(),
                ("fixed_ips", elsewhere, Mended("addresses [10.0.0.7] in place of [10.0.0.9]")),
                ("binding:vnic_type", json!("direct"), Mended("type normal in place of direct")),
            ],
        ),
        neutron(
            "port",
            "port",
            &env.own("ports", "worker-port-0"),
            vec![
                down(),
                ("security_groups", json!([]), Mended("add group")),
                ("port_security_enabled", json!(false), Mended("add port security")),
                ("allowed_address_pairs", json!([]), Mended("address pair 10.0.0.7")),
                ("allowed_address_pairs", wrong_mac, Mended("address pair 10.0.0.7")),
                ("fixed_ips", json!([]), Reported("has no address in 10.0.0.0/16")),
                ("device_id", json!("another"), Reported("device_id `another`")),
                ("device_owner", json!("theirs"), Reported("device_owner `theirs`")),
                ("binding:vnic_type", json!("direct"), Held),
                ("extra_dhcp_opts", json!([{"opt_name": "ntp-server", "opt_value": "10.0.0.9"}]), Users),
                described(),
            ],
        ),
        neutron("trunk", "trunk", &env.own("trunks", "worker-trunk-0"), vec![down(), described()]),
        neutron(
            "floating-ip",
            "floatingip",
            &floating[0],
            vec![("port_id", Value::Null, Mended("bind")), ("fixed_ip_address", json!("10.0.0.5"), Held), described()],
        ),
        Subject {
            kind: "dns-record",
            service: Dns,
            path: format!("{record_sets}/{}", record["id"].text()),
            wrapper: "",
            edits: vec![
                ("records", json!(["192.0.2.1"]), Mended("in place of 192.0.2.1")),
                ("ttl", json!(7200), Users),
                described(),
            ],
        },
        Subject {
            kind: "server",
            service: Compute,
            path: format!("/servers/{}", server["id"].text()),
            wrapper: "server",
            edits: vec![
                ("accessIPv4", json!("192.0.2.1"), Users),
                ("accessIPv6", json!("2001:db8::1"), Users),
                described(),
            ],
        },
        Subject {
            kind: "volume",
            service: Volume,
            path: format!("/volumes/{}", server["os-extended-volumes:volumes_attached"][0]["id"].text()),
            wrapper: "volume",
            edits: vec![described(), ("metadata", json!({}), Users)],
        },
    ]
}

fn assert_every_kind_is_there(subjects: &[Subject]) {
    assert_eq!(
        subjects
            .iter()
            .map(|it| it.kind)
            .chain(NOT_EDITED)
            .chain(super::balancer_drift::KINDS)
            .collect::<BTreeSet<_>>(),
        KINDS.iter().map(String::as_str).collect::<BTreeSet<_>>()
    );
}

/// Renaming has a sweep of its own.
fn assert_every_field_is_there(env: &Env, subjects: &[Subject]) {
    let mut left_out = Vec::new();
    for subject in subjects {
        let alike = subjects.iter().filter(|other| other.wrapper == subject.wrapper);
        let listed: Vec<&str> =
            alike.flat_map(|other| &other.edits).map(|(field, ..)| *field).chain(["name"]).collect();
        listed.iter().for_each(|field| {
            assert!(include_str!("../../../docs/drift.md").contains(&format!("`{field}`")), "{field}")
        });
        // Of the fake's services, only Neutron knows which fields are read-only.
        if subject.service == Network || env.tier == Tier::Lab {
            let item = subject.read(env);
            // The other services take a read-only field, as long as it stays as it is.
            let changes = |field: &str| {
                subject.service == Network
                    || (subject.write(env, field, &json!("x")) && subject.read(env)[field] == "x")
            };
            let writable =
                |field: &&str| !listed.contains(field) && subject.write(env, field, &item[*field]) && changes(field);
            left_out.extend(keys(&item).filter(writable).map(|field| format!("{} {field}", subject.kind)));
        }
    }
    assert!(left_out.is_empty(), "these can be written, and have no verdict: {left_out:?}");
}

/// Whether `now` has all that `before` had. Some numbers come back as text.
fn is_back(now: &Value, before: &Value) -> bool {
    match before.as_array() {
        Some(all) => all.iter().all(|item| now.items().contains(item)),
        None => now.to_string().trim_matches('"') == before.to_string().trim_matches('"'),
    }
}

fn every_field_is_drift_or_the_users(tier: Tier) {
    let env = Env::of(tier, "4.14-kuryr", 1);
    let name = format!("{}.example.", env.project);
    let zone = env.api().call(Dns, "POST", "/v2/zones", json!({"name": name, "email": "admin@example.com"}));
    env.set(json!({
        "os_cp_nodes_number": 1, "os_dns_zone": name, "os_ingress_fip": null, "os_compute": {"root_volume": {"size": 100}},
    }));
    env.upi(UP).ok();
    let subjects = subjects(&env, &format!("/v2/zones/{}/recordsets", zone["id"].text()));
    assert_every_kind_is_there(&subjects);
    assert_every_field_is_there(&env, &subjects);

    let edits = || subjects.iter().flat_map(|subject| subject.edits.iter().map(move |edit| (subject, edit)));
    for (subject, (field, value, verdict)) in edits().filter(|(_, edit)| edit.2 != Users) {
        println!("{} {field}", subject.kind);
        let before = subject.read(&env)[*field].take();
        assert_eq!(subject.write(&env, field, value), *verdict != Held);
        let (Mended(words) | Reported(words)) = verdict else { continue };
        env.upi(PLAN).exits(3).says(words).writes_nothing();
        let up = env.upi(UP).ok();
        assert!(up.requests.iter().all(|it| it.method != "DELETE" || it.path.contains("/tags/")), "{up}");
        if matches!(verdict, Reported(_)) {
            up.says(words).writes_nothing();
            assert!(subject.write(&env, field, &before));
        }
        assert!(is_back(&subject.read(&env)[*field], &before), "{before} is now {}", subject.read(&env)[*field]);
    }
    for (subject, (field, value, _)) in edits().filter(|(_, edit)| edit.2 == Users) {
        let is_offered = subject.read(&env).get(*field).is_some();
        assert!(!is_offered || subject.write(&env, field, value), "{} {field}", subject.kind);
    }
    env.upi(PLAN).ok();
    env.upi(UP).ok().writes_nothing();
    env.upi("down --yes").ok();
}
