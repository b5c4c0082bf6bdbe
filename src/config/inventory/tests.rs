use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const BASE: &str = include_str!("../../../inventory/default.yaml");

/// The default inventory with `extra`, the inside of a YAML map, on top.
fn with(extra: &str) -> Result<Inventory> {
    with_arguments(&[&format!("{{{extra} }}")])
}

fn with_arguments(arguments: &[&str]) -> Result<Inventory> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("inventory.yaml");
    fs::write(&file, BASE).unwrap();
    load(
        dir.path(),
        &file,
        &arguments.iter().map(|&argument| argument.to_owned()).collect::<Vec<_>>(),
        &Vault::default(),
        Some("id"),
    )
}

fn evaluate(template: &str) -> Result<Value> {
    let variables = json!({"nova": {"x": template}, "three": "{{ one + 2 }}", "one": 1, "broken": "{{ nothing }}"});
    Ok(with_arguments(&[&variables.to_string()])?.cluster.nova.unwrap().value["x"].clone())
}

#[test]
fn templates_give_ansibles_values() {
    for (template, expected) in [
        ("{{ three }}", json!(3)),
        ("{{\u{a0}three }}", json!(3)),
        ("{{ '0' | int == 0 }}", json!(true)),
        ("{{ infraID }}-{{ three }}", json!("id-3")),
        ("{{ [one, 'a'] }}", json!([1, "a"])),
        ("{{ {'a': {'b': one}} }}", json!({"a": {"b": 1}})),
        ("{{ 2 * three + '4'|int * (one + 1) * -1 }}", json!(-2)),
        ("{{ three * 2 if one else 0 }}", json!(6)),
        ("{{ '2*3 }}' }}", json!("2*3 }}")),
        ("{% if one > 1 %}a{% else %}b{% endif %}", json!("b")),
        ("{% raw %}{{ a * b }}{% endraw %}", json!("{{ a * b }}")),
        ("{{ nothing | default('d') }}{{ broken | d('e') }}", json!("de")),
        ("{{ nothing is defined }}", json!(false)),
        ("{{ 'no' | bool | ternary(1, 2) }}", json!(2)),
        ("{{ 'a, b'.split(',') | map('trim') | join('+') }}", json!("a+b")),
        ("{{ lookup('env', 'CARGO_PKG_NAME_NOT_SET') | default('d', true) }}", json!("d")),
        ("{{ lookup('ansible.builtin.env', 'PATH') }}", json!(std::env::var("PATH").unwrap())),
        ("{{ os_subnet_range | next_nth_usable(5) }}", json!("10.0.0.5")),
        ("{{ 'fd00::/64' | ansible.utils.nthhost(17) }}", json!("fd00::11")),
        ("{{ os_subnet_range | ansible.netcommon.nthhost(-2) }}", json!("10.0.255.254")),
        ("{{ os_subnet_range | ipaddr('5') | ipaddr('address') }}", json!("10.0.0.5")),
        ("{{ os_subnet_range | ipaddr('prefix') }}", json!(16)),
        ("{{ os_subnet_range | ipsubnet(24, 3) | ipmath(9) }}", json!("10.0.3.9")),
    ] {
        assert_eq!(evaluate(template), Ok(expected), "{template}");
    }
}

#[test]
fn bad_templates_are_refused_with_their_cause() {
    for (template, cause) in [
        ("{{ nothing }}", "nova: its template uses nothing, which is undefined"),
        ("{{ [nothing] }}", "uses nothing"),
        ("{{ nothing | int }}", "uses nothing"),
        ("a{{ broken }}", "broken: its template uses nothing"),
        ("{{ nova }}", "refers to itself (nova -> nova)"),
        ("{{ one | vault }}", "filter vault is unknown"),
        ("{{ lookup('pipe', 'id') }}", "not one of env and file"),
        ("{{ '10.0.0.0/30' | next_nth_usable(5) }}", "no usable address 5"),
        ("{{ one", "unexpected end"),
        ("{{ 'x' * 99999999 }}", "* takes only numbers"),
        ("{{ 99999999 * ('x' ~ 'y') }}", "* takes only numbers"),
        ("{{ 99999999 * ['x'] | list }}", "* takes only numbers"),
        ("{% set a = 1 %}", "takes only {% if %}"),
        (&format!("{{{{ 'x'{} }}}}", "|replace('x', 'xxxxxxxxxx')".repeat(12)), "more text than the limit"),
    ] {
        let message = evaluate(template).unwrap_err().to_string();
        assert!(message.contains(cause), "{template}: {message}");
    }
}

#[test]
fn bad_values_and_combinations_are_refused() {
    const V6: &str = "os_subnet6_range: 'fd00::/64'";
    for (extra, expected) in [
        ("os_apiVIP: 10.1.0.5", "os_apiVIP: 10.1.0.5 is outside the subnet 10.0.0.0/16"),
        ("os_ingressVIP: 10.0.0.10", "os_ingressVIP: 10.0.0.10 is inside the allocation pool"),
        ("os_apiVIP: 10.0.0.1", "is the gateway"),
        ("os_apiVIP: 10.0.0.7", "os_ingressVIP: is the same as os_apiVIP"),
        ("os_subnet_range: 10.0.0.5/16", "is not the start of its range"),
        ("os_subnet_range: 10.0.0.0/29", "is too small"),
        ("os_subnet_range: 10.0.0.0/28", "leaves 5 addresses for 7 machines"),
        ("os_subnet_range: ''", "os_subnet_range: is missing"),
        ("os_external_network: '', os_ingress_fip: ''", "os_api_fip: a floating IP needs an external network"),
        ("os_create_router: no, os_ingress_fip: ''", "needs a router"),
        ("os_api_fip: 192.0.2.1, os_ingress_fip: 192.0.2.1", "os_ingress_fip: is the same as os_api_fip"),
        ("os_load_balancer: UserManaged, os_ingress_fip: ''", "no VIP port"),
        ("os_platform: none, os_ingress_fip: ''", "no VIP port"),
        ("os_platform: aws", "is not a valid choice"),
        ("os_platform: none, os_load_balancer: OpenShiftManagedDefault", "the nodes serve no VIP"),
        ("os_load_balancer: Octavia, os_octavia: {provider: f5}", "is not a valid choice"),
        (&format!("{V6}, os_load_balancer: Octavia"), "serve only IPv4"),
        ("os_machines_subnet: mine, os_create_router: yes", "keeps its own router"),
        ("os_dualstack: yes", "os_subnet6_range: is missing"),
        ("os_subnet6_range: 'fd00::/48'", "must be a /64 for slaac"),
        (&format!("{V6}, os_apiVIP6: 'fd01::5'"), "os_apiVIP6: fd01::5 is outside"),
        (&format!("{V6}, os_networking_type: Kuryr"), "Kuryr does not support IPv6"),
        (&format!("{V6}, os_subnet_range: '', os_ingress_fip: ''"), "needs an IPv4 subnet"),
        ("os_networking_type: Kuryr, os_svc_network_range: 172.30.0.0/16", "and be larger"),
        ("os_external_dns: 'fd00::53'", "no subnet of fd00::53's address family"),
        ("os_compute_nodes_number: -1", "is not a whole number from 0 to 5000"),
        ("os_compute_nodes_number: 010", "octal"),
        ("os_compute_nodes_number: 4999", "over the limit of 5000"),
        ("os_flavor_worker: ''", "os_flavor_worker: is missing"),
        ("os_compute_pools: [{name: a, count: 1}, {name: a, count: 1}]", "os_compute_pools[1].name: an earlier pool"),
        ("os_compute_pools: [{name: master-b, count: 1}]", "collides"),
        ("os_compute_pools: [{name: Big_One, count: 1}]", "fit for a host name"),
        ("os_compute_pools: [{name: a, count: 1, flavour: x}]", "os_compute_pools[0].flavour: there is no such key"),
        ("os_compute: {addresses: [10.0.0.5]}", "already a VIP"),
        ("os_compute: {taints: [a=b]}", "is not a taint"),
        ("os_compute: {labels: {a b: c}}", "Kubernetes does not take"),
        ("os_metadata: {openshiftClusterID: x}", "cannot be used"),
        ("os_root_volume: 100", "os_root_volume: must be a map"),
        ("additionalNetworks: [{id: a, port_security_enabled: no, security_groups: [b]}]", "without port security"),
        ("os_security_rules: [{protocol: icmp, ports: 1}]", "has no ports"),
        ("os_security_rules: [{protocol: tcp, ports: 90-80}]", "a range of ports"),
        ("os_ignition_host: swift, os_ignition_url: 'https://a/b'", "does not agree"),
        ("os_image_source: {file: a, stream: installer}", "exactly one of"),
        ("os_hooks: [{before: launch, run: x}]", "is not a valid choice"),
        ("os_bootstrap_flip: auto", "os_bootstrap_flip: there is no such key"),
        ("os_image_rhcos: !vault x", "not a whole text of Ansible Vault"),
        ("os_image_rhcos: !env x", "tagged !env"),
        ("os_generation: 4.21", "netid.json, which is missing"),
    ] {
        let error = with(extra).expect_err(extra);
        assert!(error.to_string().contains(expected), "{extra}: {error}");
        assert!(error.problems.iter().all(|problem| problem.hint.is_some()), "{extra}");
    }
}

#[test]
fn each_generation_has_its_own_names_and_ipv6_switch() {
    for (extra, generation, network, dual_stack) in [
        ("", Generation::InfraId, "id-network", true),
        ("os_network: n", Generation::Named, "n", false),
        ("os_network: n, os_subnet6: s", Generation::Named, "n", true),
        ("os_net_id: net, os_network: n", Generation::NetId, "net-network", true),
        ("os_net_id: net, os_dualstack: off", Generation::NetId, "net-network", false),
    ] {
        let cluster = with(&format!("os_subnet6_range: 'fd00::/64', {extra}")).unwrap().cluster;
        let found = (cluster.generation, cluster.network.names.network.as_str(), cluster.network.ipv6.is_some());
        assert_eq!(found, (generation, network, dual_stack), "{extra}");
    }
}

#[test]
fn vips_that_the_playbooks_wrote_back_may_lie_in_the_pool() {
    let written_back = "os_net_id: n, os_subnet6_range: 'fd00::/64', os_apiVIP: 10.0.3.77, os_apiVIP6: 'fd00::f816:1'";
    assert_eq!(with(written_back).unwrap().cluster.network.api.ipv4, "10.0.3.77".parse().ok());
}

#[test]
fn roles_and_pools_inherit_the_clusters_settings() {
    let extra =
        "os_root_volume: {size: 50}, os_metadata: {a: 1}, os_ignition: all.ign, additionalNetworks: [{id: radio}],
        os_control_plane: {zones: z, ignition: master.ign, addresses: [10.0.0.20]}, os_compute: {root_volume: no},
        os_compute_pools: [{name: osp, count: 0, role: nova-compute, metadata: {b: 2}}]";
    let Cluster { bootstrap, masters, workers, .. } = with(extra).unwrap().cluster;
    assert_eq!((&bootstrap.zones, &bootstrap.root_volume), (&vec!["z".to_owned()], &masters.root_volume));
    assert_eq!((bootstrap.addresses.len(), bootstrap.snippets.len(), masters.snippets.len()), (0, 1, 2));
    assert_eq!((&workers[0].root_volume, workers[0].config_drive, workers[1].config_drive), (&None, true, false));
    assert_eq!((workers[1].count, workers[1].flavor.as_str()), (0, "m1.large"));
    assert_eq!(json!(workers[1].metadata), json!({"a": "1", "b": "2"}));
    assert_eq!(json!(workers[1].labels), json!({"node-role.kubernetes.io/osp": ""}));
    assert_eq!(json!(workers[1].taints), json!([{"key": "dedicated", "value": "worker-osp", "effect": "NoSchedule"}]));
}

#[test]
fn overrides_take_ansibles_forms_and_the_last_one_wins() {
    let arguments = [
        "os_compute_nodes_number=9 os_flavor_worker='big one' os_image_rhcos={{ infraID ~ '-rhcos' }}",
        "os_external_dns=192.0.2.1,192.0.2.2 os_zones=[a, b]",
        r#"{"os_compute_nodes_number": 0}"#,
    ];
    let shown = with_arguments(&arguments).unwrap().shown;
    let keys = ["os_compute_nodes_number", "os_flavor_worker", "os_image_rhcos", "os_external_dns", "os_zones"];
    assert_eq!(
        json!(keys.map(|key| &shown[key])),
        json!([0, "big one", "id-rhcos", ["192.0.2.1", "192.0.2.2"], ["a", "b"]])
    );
    assert!(with_arguments(&["os_zones"]).unwrap_err().to_string().contains("expected key=value"));
}

#[test]
fn variables_come_from_groups_and_their_folders_in_ansibles_order() {
    let dir = tempfile::tempdir().unwrap();
    let inventory =
        "all:\n  vars: {os_subnet_range: 10.0.0.0/24, os_flavor_master: all, os_image_rhcos: all, os_key_pair: all}
  children:\n    a:\n      vars: {os_flavor_master: child, os_image_rhcos: child}
      hosts:\n        localhost: {os_flavor_worker: host, os_compute_nodes_number: 1}
    other:\n      vars: {os_key_pair: other}\n";
    for (path, text) in [
        ("inventory.yaml", inventory),
        ("group_vars/all/main.yml", "{os_image_rhcos: folder, os_flavor_worker: folder}"),
        ("host_vars/localhost.yaml", "os_compute_nodes_number: 2"),
    ] {
        fs::create_dir_all(dir.path().join(path).parent().unwrap()).unwrap();
        fs::write(dir.path().join(path), text).unwrap();
    }
    let shown = load(dir.path(), &dir.path().join("inventory.yaml"), &[], &Vault::default(), None).unwrap().shown;
    let keys = ["os_key_pair", "os_flavor_master", "os_image_rhcos", "os_flavor_worker", "os_compute_nodes_number"];
    assert_eq!(json!(keys.map(|key| &shown[key])), json!(["all", "child", "folder", "host", 2]));
}

#[test]
fn what_is_shown_holds_no_secret() {
    let extra = "word: CANARY, os_ignition_proxy: {https: 'http://me:CANARY@proxy:3128'}, os_ignition_url: 'https://h/b?sig=CANARY',
        os_hooks: [{after: install, run: 'login {{ word }}'}],
        nova: {password: CANARY, db: 'mysql://n:CANARY@db/n', secrets: {a: [CANARY]}, extra: \"[a]\\npassword = CANARY\\n\"}";
    let shown = with(extra).unwrap().shown;
    assert!(!shown.to_string().contains("CANARY"), "{shown}");
    assert_eq!(shown["os_ignition_proxy"]["https"], "http://<hidden>@proxy:3128");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, cases: 96, ..ProptestConfig::default() })]

    #[test]
    fn any_template_is_evaluated_or_refused_by_name(
        code in r#"(one|three|nothing|'é'|"|[0-9]{1,20}|[-+*/%~|.,:()\[\]{}# ]|\|int|\|nthhost|\|ipsubnet| if | else |\}\}|\{%){0,12}"#,
    ) {
        if let Err(error) = evaluate(&format!("{{{{ {code} }}}}")) {
            prop_assert!(error.to_string().starts_with("-e: nova: "), "{}", error);
        }
    }

    #[test]
    fn a_damaged_inventory_is_read_or_refused_with_file_and_line(at in 0..BASE.len(), cut in 0..40_usize, patch in "[ \t\n:{}\\[\\]'&*a0/-]{0,4}") {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("inventory.yaml");
        fs::write(&file, format!("{}{patch}{}", &BASE[..at], &BASE[BASE.len().min(at + cut)..])).unwrap();
        for problem in load(dir.path(), &file, &[], &Vault::default(), None).err().into_iter().flat_map(|error| error.problems) {
            let place = problem.message.strip_prefix(&format!("{}:", file.display()));
            prop_assert!(place.is_some_and(|place| place.starts_with(|c: char| c.is_ascii_digit())), "{}", problem.message);
        }
    }
}
