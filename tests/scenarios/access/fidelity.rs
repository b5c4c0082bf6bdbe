//! Holds the fake to the lab: the same raw requests must get the same answers from both.
//!
//! On the fake, each scenario runs for every release that it plays. On the lab, it runs for the release that is up.

use crate::fake::http::{Reply, Service, merged};
use crate::support::api::Api;
use crate::support::lab::Release;
use crate::support::prelude::*;
use crate::support::snapshot::assert_same;

scenarios! { both: [the_services_answer_and_refuse_alike, each_release_has_its_own_habits] }

fn clouds(tier: Tier) -> Vec<(Release, Env)> {
    let play = |(release, cloud)| (release, Env::with(tier, Setup { cloud, ..Setup::default() }));
    match tier {
        Tier::Fake => [(Release::Train, Options::train()), (Release::V2024_2, Options::default())].map(play).into(),
        Tier::Lab => vec![(Release::of_the_lab(), Env::new(tier))],
    }
}

fn the_services_answer_and_refuse_alike(tier: Tier) {
    for (release, env) in clouds(tier) {
        let site = Site::build(&env);
        neutron_refuses(&env, &site);
        neutron_filters_and_pages(env.api(), &site);
        nova_binds_and_refuses(&env, &site);
        keystone_narrows_a_token(&env);
        leftovers_show_in_the_snapshot(&env, release);
    }
}

fn each_release_has_its_own_habits(tier: Tier) {
    for (release, env) in clouds(tier) {
        let (api, site) = (env.api(), Site::build(&env));
        features_are_announced(api, release);
        old_bulk_calls_lose_fields(api, &site, release);
        old_empty_updates_show_the_earlier_revision(api, &site, release);
        old_floating_ips_count_as_ports(api, release);
        tags_have_limits(api, &site, release);
        groups_have_gained_attributes(api, &site, release);
        old_policies_take_a_reader_for_a_member(api, release);
    }
}

fn leftovers_show_in_the_snapshot(env: &Env, release: Release) {
    env.leftovers();
    eventually("every server to run", || {
        env.api().list(Compute, "/servers/detail").iter().all(|it| it["status"] == "ACTIVE")
    });
    let snapshot = env.snapshot();
    let shows = |start| snapshot.iter().any(|line| line.starts_with(start));
    assert!(shows("server ID-worker-0-x7k2p ACTIVE"), "{snapshot:#?}");
    assert!(shows("load-balancer kube_service_ID_shop_web"), "{snapshot:#?}");
    let stored = ["volume pvc-shop", "container ID-image-registry"];
    assert_eq!(stored.map(shows), [release == Release::V2024_2; 2], "{snapshot:#?}");
    if env.tier == Tier::Lab {
        let printed = crate::support::lab::run(&["snapshot", &env.project]).replace(&env.infra_id, "ID");
        assert_same(&snapshot, &printed.lines().map(String::from).collect::<Vec<_>>());
    }
}

/// The IDs of a routed network with one port.
struct Site {
    network: String,
    subnet: String,
    group: String,
    router: String,
    port: String,
}

impl Site {
    fn build(env: &Env) -> Self {
        let make = |kind: &str, fields: Value| -> String {
            env.api().create(Network, &format!("/v2.0/{}s", kind.replace('_', "-")), json!({kind: fields}))["id"]
                .text()
                .into()
        };
        let network = make("network", json!({"name": "net"}));
        let subnet = make("subnet", json!({"network_id": network, "cidr": "10.0.0.0/24", "ip_version": 4}));
        let six = json!({"network_id": network, "cidr": "fd00::/64", "ip_version": 6, "ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"});
        make("subnet", six);
        let group = make("security_group", json!({"name": "group"}));
        make("security_group_rule", json!({"security_group_id": group, "direction": "ingress", "protocol": "112"}));
        let external = env.api().named(Network, "/v2.0/networks", "external");
        let router = make("router", json!({"external_gateway_info": {"network_id": external["id"]}}));
        let port = json!({
            "name": env.name("master-port-0"), "network_id": network, "security_groups": [group],
            "fixed_ips": [{"subnet_id": subnet, "ip_address": "10.0.0.5"}],
        });
        Self { port: make("port", port), network, subnet, group, router }
    }
}

/// The status, with Neutron's name for the error if there is one.
fn verdict(reply: &Reply) -> String {
    format!("{} {}", reply.status, reply.value()["NeutronError"]["type"].text()).trim().into()
}

#[track_caller]
fn expect(api: &Api, service: Service, steps: &[(&str, &str, Value, &str)]) {
    for (method, path, body, expected) in steps {
        let reply = api.attempt(service, method, path, body.clone());
        assert_eq!(verdict(&reply), *expected, "{method} {path} {body}: {:?}", reply.body);
    }
}

fn neutron_refuses(env: &Env, site: &Site) {
    let (api, Site { network, subnet, group, router, port }) = (env.api(), site);
    let address = format!("/v2.0/floatingips/{}", api.list(Network, "/v2.0/floatingips")[0]["id"].text());
    let (add, remove) = (
        format!("/v2.0/routers/{router}/add_router_interface"),
        format!("/v2.0/routers/{router}/remove_router_interface"),
    );
    let (bind, interface) = (json!({"floatingip": {"port_id": port}}), json!({"subnet_id": subnet}));
    let rule = json!({"security_group_id": group, "direction": "ingress", "protocol": "vrrp", "remote_ip_prefix": "0.0.0.0/0"});
    let taken = json!({"network_id": network, "fixed_ips": [{"ip_address": "10.0.0.5"}]});
    let overlap = json!({"subnet": {"network_id": network, "cidr": "10.0.0.0/16", "ip_version": 4}});
    let radio = api.named(Network, "/v2.0/networks", "radio");
    let paired = json!({"port": {"network_id": radio["id"], "allowed_address_pairs": [{"ip_address": "198.19.0.9"}]}});
    let (port, none) = (format!("/v2.0/ports/{port}"), || Value::Null);
    expect(
        api,
        Network,
        &[
            ("POST", "/v2.0/networks", json!({"network": {"tags": ["a"]}}), "400 HTTPBadRequest"),
            ("POST", "/v2.0/subnets", overlap, "400 InvalidInput"),
            (
                "POST",
                "/v2.0/security-group-rules",
                json!({"security_group_rules": [rule]}),
                "409 SecurityGroupRuleExists",
            ),
            (
                "POST",
                "/v2.0/ports",
                json!({"ports": [{"network_id": network, "name": "half"}, taken]}),
                "409 IpAddressAlreadyAllocated",
            ),
            ("POST", "/v2.0/ports", paired, "403 PolicyNotAuthorized"),
            ("GET", "/v2.0/ports?bogus=1", none(), "400 HTTPBadRequest"),
            ("PUT", &port, json!({"port": {"tags": ["a"]}}), "400 HTTPBadRequest"),
            ("PUT", &format!("{port}/tags/a"), none(), "201"),
            ("DELETE", &format!("{port}/tags/absent"), none(), "404 TagNotFound"),
            ("PUT", &address, bind.clone(), "404 ExternalGatewayForFloatingIPNotFound"),
            ("PUT", &add, interface.clone(), "200"),
            ("PUT", &add, interface.clone(), "400 BadRequest"),
            ("PUT", &address, bind, "200"),
            ("PUT", &remove, interface, "409 RouterInterfaceInUseByFloatingIP"),
            ("DELETE", &format!("/v2.0/routers/{router}"), none(), "409 RouterInUse"),
            ("DELETE", &format!("/v2.0/subnets/{subnet}"), none(), "409 SubnetInUse"),
            ("DELETE", &format!("/v2.0/networks/{network}"), none(), "409 NetworkInUse"),
            ("DELETE", &format!("/v2.0/security-groups/{group}"), none(), "409 SecurityGroupInUse"),
            ("POST", "/v2.0/trunks", json!({"trunk": {"port_id": site.port}}), "201"),
            ("DELETE", &port, none(), "409 PortInUseAsTrunkParent"),
        ],
    );
    let stale = [("if-match", "revision_number=77"), ("content-type", "application/json")];
    assert_eq!(
        verdict(&api.send(Network, "PUT", &port, &stale, r#"{"port": {"name": "x"}}"#)),
        "412 RevisionNumberConstraintFailed"
    );
    env.quota(Network, json!({"router": 1}));
    expect(api, Network, &[("POST", "/v2.0/routers", json!({"router": {}}), "409 OverQuota")]);
}

fn neutron_filters_and_pages(api: &Api, site: &Site) {
    let count = |query: &str| api.list(Network, &format!("/v2.0/ports?{query}")).len();
    assert_eq!(count("name=half"), 0, "a bulk call that fails makes nothing");
    assert_eq!([count("tags=a"), count("tags=a,b"), count("tags-any=a,b")], [1, 0, 1]);
    assert_eq!(count("fixed_ips=ip_address%3D10.0.0.5&fixed_ips=ip_address%3D10.0.0.1"), 2);
    assert_eq!(count(&format!("security_groups={}", site.group)), 1);
    assert_eq!(count(&format!("network_id={}&limit=1", site.network)), 2);
    let port = api.get(Network, &format!("/v2.0/ports/{}?fields=fixed_ips", site.port));
    assert_eq!(port["port"]["fixed_ips"].items().len(), 2, "SLAAC adds its address unasked");
}

fn nova_binds_and_refuses(env: &Env, site: &Site) {
    let api = env.api();
    let id = api.boot(&env.name("master-0"), &json!({"id": site.port}), json!({}))["id"].clone();
    eventually("the server to run", || api.server(&env.name("master-0"))["status"] == "ACTIVE");
    assert_eq!(api.port(&env.name("master-port-0"))["device_id"], id);
    assert_eq!(api.list(Compute, "/servers?name=master-%5B0-9%5D%24").len(), 1);
    let server = |flavor, port: &str| {
        let (flavor, image) = (api.named(Compute, "/flavors", flavor), api.named(Image, "/v2/images", "rhcos"));
        json!({"server": {"name": "x", "flavorRef": flavor["id"], "imageRef": image["id"], "networks": [{"port": port}]}})
    };
    let free = api.create(Network, "/v2.0/ports", json!({"port": {"network_id": site.network}}));
    expect(
        api,
        Compute,
        &[
            ("GET", "/flavors?name=m1.large", Value::Null, "400"),
            ("POST", "/servers", server("m1.large", &site.port), "409"),
            ("POST", "/servers", server("m1.diskless", free["id"].text()), "403"),
            ("POST", "/os-server-groups", json!({"server_group": {"name": "x", "policies": ["affinity"]}}), "400"),
        ],
    );
    assert_eq!(api.send(Compute, "GET", "/limits", &[("x-openstack-nova-api-version", "2.999")], "").status, 406);
    let trunk = format!("/v2.0/trunks/{}", api.list(Network, "/v2.0/trunks")[0]["id"].text());
    expect(api, Network, &[("DELETE", &trunk, Value::Null, "409 TrunkInUse")]);
}

fn credential_and_token(api: &Api, asked: Value) -> (Value, String) {
    let path = format!("/v3/users/{}/application_credentials", api.user_id);
    let credential = api.create(Identity, &path, json!({"application_credential": asked}));
    let proof = json!({"id": credential["id"], "secret": credential["secret"]});
    let login = json!({"auth": {"identity": {"methods": ["application_credential"], "application_credential": proof}}});
    let reply = api.attempt(Identity, "POST", "/v3/auth/tokens", login);
    (credential, reply.headers["x-subject-token"].to_str().unwrap().into())
}

fn keystone_narrows_a_token(env: &Env) {
    let (api, user) = (env.api(), format!("/v3/users/{}", env.api().user_id));
    let file = format!("/v2/images/{}/file", api.named(Image, "/v2/images", "rhcos")["id"].text());
    let asked = json!({"name": "narrow", "access_rules": [{"service": "image", "method": "GET", "path": file}]});
    let (credential, token) = &credential_and_token(api, asked);
    let status = |path: &str| api.send(Image, "GET", path, &[("x-auth-token", token)], "").status;
    assert_eq!([status(&file), status("/v2/images")], [200, 401]);
    assert!(api.accepts_token(token));
    let rule = format!("{user}/access_rules/{}", credential["access_rules"][0]["id"].text());
    expect(
        api,
        Identity,
        &[
            ("DELETE", &rule, Value::Null, "403"),
            ("DELETE", &format!("{user}/application_credentials/{}", credential["id"].text()), Value::Null, "204"),
            ("DELETE", &rule, Value::Null, "204"),
        ],
    );
    assert!(!api.accepts_token(token));
}

fn features_are_announced(api: &Api, release: Release) {
    assert_eq!(api.get(Compute, "/")["version"]["version"], release.microversion());
    let announced = api.list(Network, "/v2.0/extensions");
    let mut missing = Options::default().extensions;
    missing.retain(|alias| announced.iter().all(|extension| extension["alias"] != *alias));
    let expected: &[&str] = if release == Release::Train { &["tag-creation"] } else { &[] };
    assert_eq!(Vec::from_iter(missing), expected, "{release:?}");
}

fn old_bulk_calls_lose_fields(api: &Api, site: &Site, release: Release) {
    let asked = json!({
        "network_id": site.network, "description": "kept", "binding:vnic_type": "direct",
        "allowed_address_pairs": [{"ip_address": "10.0.0.9"}],
    });
    let kept = |made: &Value| {
        let port = &api.get(Network, &format!("/v2.0/ports/{}", made["id"].text()))["port"];
        json!([port["description"], port["binding:vnic_type"], port["allowed_address_pairs"][0]["ip_address"]])
    };
    let whole = json!(["kept", "direct", "10.0.0.9"]);
    assert_eq!(kept(&api.create(Network, "/v2.0/ports", json!({"port": asked}))), whole, "{release:?}");
    let in_bulk = kept(&api.create(Network, "/v2.0/ports", json!({"ports": [asked]}))[0]);
    assert_eq!(in_bulk, if release == Release::Train { json!(["kept", "normal", null]) } else { whole }, "{release:?}");
}

fn old_empty_updates_show_the_earlier_revision(api: &Api, site: &Site, release: Release) {
    let path = format!("/v2.0/ports/{}", site.port);
    let lag = |fields: Value| {
        let shown = api.put(Network, &path, json!({"port": fields}))["port"]["revision_number"].number();
        api.get(Network, &path)["port"]["revision_number"].number() - shown
    };
    let name = api.get(Network, &path)["port"]["name"].clone();
    assert_eq!([lag(json!({})), lag(json!({"name": name}))], [(release == Release::Train).into(), 0], "{release:?}");
}

fn old_floating_ips_count_as_ports(api: &Api, release: Release) {
    let held = if release == Release::Train { api.list(Network, "/v2.0/floatingips").len() } else { 0 };
    assert_eq!(api.list(Network, "/v2.0/ports?device_owner=network:floatingip").len(), held, "{release:?}");
    let quota = api.get(Network, &format!("/v2.0/quotas/{}/details", api.project_id));
    assert_eq!(quota["quota"]["port"]["used"], api.list(Network, "/v2.0/ports").len(), "{release:?}");
}

fn tags_have_limits(api: &Api, site: &Site, release: Release) {
    let (path, old) = (format!("/v2.0/ports/{}/tags", site.port), release == Release::Train);
    let of_length = |length| json!({"tags": ["a".repeat(length)]});
    let longest = if old { 60 } else { 255 };
    let tagged = json!({"port": {"network_id": site.network, "name": "tagged", "tags": ["a"]}});
    expect(
        api,
        Network,
        &[
            ("PUT", &path, of_length(longest), "200"),
            ("PUT", &path, of_length(longest + 1), "400 InvalidInput"),
            ("POST", &path, of_length(1), if old { "404 HTTPNotFound" } else { "200" }),
            ("POST", "/v2.0/ports", tagged, if old { "400 HTTPBadRequest" } else { "201" }),
        ],
    );
    if !old {
        assert_eq!(api.port("tagged")["tags"], json!([]), "{release:?}");
    }
    // This limit came with 2025.1. The fake's 2024.2 has it too, so that every scenario keeps within it.
    if release != Release::V2024_2 {
        let many = json!({"tags": Vec::from_iter((0..51).map(|number| number.to_string()))});
        expect(api, Network, &[("PUT", &path, many, if old { "200" } else { "400 BadRequest" })]);
    }
}

fn groups_have_gained_attributes(api: &Api, site: &Site, release: Release) {
    let group = &api.get(Network, &format!("/v2.0/security-groups/{}", site.group))["security_group"];
    let has = [&group["stateful"], &group["shared"]].map(Value::is_boolean);
    assert_eq!(has, [release != Release::Train; 2], "{release:?}");
    let rule = &group["security_group_rules"][0];
    assert_eq!(rule.get("remote_address_group_id").is_some(), release != Release::Train, "{release:?}");
    let stateless = json!({"security_group": {"name": "stateless", "stateful": false}});
    let answer = if release == Release::Train { "400 HTTPBadRequest" } else { "201" };
    expect(api, Network, &[("POST", "/v2.0/security-groups", stateless, answer)]);

    let add = |fields: Value| {
        let rule = merged(json!({"security_group_id": site.group, "direction": "ingress"}), &fields);
        api.create(Network, "/v2.0/security-group-rules", json!({"security_group_rule": rule}))
    };
    assert_eq!(add(json!({"ethertype": "IPv6", "protocol": "icmp"}))["protocol"], "ipv6-icmp", "{release:?}");
    let all_ports = add(json!({"protocol": "tcp", "port_range_min": 1, "port_range_max": 65535}));
    assert_eq!(all_ports["port_range_max"].is_null(), release != Release::Train, "{release:?}");
}

fn old_policies_take_a_reader_for_a_member(api: &Api, release: Release) {
    let own = api.send(Identity, "GET", "/v3/auth/tokens", &[("x-subject-token", &api.another_token())], "").value();
    let reader = own["token"]["roles"].items().iter().find(|role| role["name"] == "reader").unwrap();
    let (_, token) = credential_and_token(api, json!({"name": "reader", "roles": [{"id": reader["id"]}]}));
    let headers = [("x-auth-token", token.as_str()), ("content-type", "application/json")];
    let file = format!("/v2/images/{}/file", api.named(Image, "/v2/images", "rhcos")["id"].text());
    let download = api.send(Image, "GET", &file, &headers, "").status;
    let write = api.send(Network, "POST", "/v2.0/networks", &headers, r#"{"network": {}}"#).status;
    assert_eq!([download, write], if release == Release::Train { [200, 201] } else { [403, 403] }, "{release:?}");
}
