//! Inventories as people write and save them, read through `upi config`.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::prelude::*;
use crate::support::run::{Run, binary};

scenarios! {
    fake: [
        each_sample_reads_as_its_header_says, every_encoding_reads_the_same, the_installers_files_may_be_saved_oddly,
        one_run_reports_every_fault, a_truncated_config_is_refused_before_any_write, limits_are_refused_under_a_memory_cap,
        many_files_and_pools_are_refused_under_a_memory_cap, a_misspelt_key_is_refused_among_any_number_of_others,
        no_variable_is_lost_in_silence, text_in_an_old_encoding_is_never_altered, brackets_in_a_networks_name_stay_text,
    ],
}

fn sample(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inputs/inventory").join(name)).unwrap()
}

fn config(env: &Env, inventory: impl AsRef<[u8]>) -> Run {
    env.write("inventory.yaml", inventory);
    env.upi("config --output json")
}

fn each_sample_reads_as_its_header_says(tier: Tier) {
    let no_floating = json!({"os_api_fip": null, "os_ingress_fip": null, "os_bootstrap_fip": null});
    let vips = json!({"os_apiVIP": "10.40.0.5", "os_ingressVIP": "10.40.0.7"});
    let readings = [
        (
            "empty-floating-ips.yaml",
            vec![no_floating.clone(), json!({"os_create_router": true, "os_external_network": "external"})],
        ),
        (
            "extra-host-and-group-vars.yaml",
            vec![json!({
                "os_image_rhcos": "rhcos", "os_flavor_master": "m1.xlarge", "os_flavor_worker": "m1.large",
                "os_compute_nodes_number": 2,
            })],
        ),
        ("jinja-vips.yaml", vec![vips.clone()]),
        ("no-external-network.yaml", vec![no_floating, json!({"os_create_router": false})]),
        ("no-vip-keys.yaml", vec![vips]),
        (
            "quoted-numbers.yaml",
            vec![json!({"os_cp_nodes_number": 3, "os_compute_nodes_number": 0, "host_prefix": 23})],
        ),
        ("vendor-fork.yaml", vec![json!({"os_networking_type": "Contrail"})]),
        ("yes-no-boolean.yaml", vec![json!({"os_dualstack": false})]),
    ];
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inputs/inventory");
    assert_eq!(samples.read_dir().unwrap().count(), readings.len());
    let env = Env::new(tier);
    for (name, expected) in readings {
        let run = config(&env, sample(name)).ok();
        let document = run.json();
        for (key, value) in expected.iter().flat_map(|part| part.as_object().unwrap()) {
            assert_eq!(document["inventory"].get(key), Some(value), "{name}: {key}");
        }
        let ignored = ["os_flavor_haproxy", "fabric_vlan", "fabric_interface", "enable_snat"];
        assert_eq!(document["ignored"], if name == "vendor-fork.yaml" { json!(ignored) } else { json!([]) }, "{name}");
        assert_eq!(run.stderr.contains("connectivity has to come from elsewhere"), name == "no-external-network.yaml");
        assert!(run.requests.is_empty(), "{run}");
    }
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

fn every_encoding_reads_the_same(tier: Tier) {
    let env = Env::new(tier);
    let clean = sample("jinja-vips.yaml").replace("'m1.large'", "'größe-中'");
    let expected = config(&env, &clean).ok().json();
    assert_eq!(expected["inventory"]["os_flavor_worker"], "größe-中");
    let windows = clean.replace('\n', "\r\n");
    let merged = clean
        .replace("all:\n", "all:\n  vars: {shared: &shared {os_image_rhcos: rhcos, os_cp_nodes_number: 9}}\n")
        .replace("os_image_rhcos: 'rhcos'", "<<: *shared");
    for (what, bytes) in [
        ("CRLF", windows.clone().into_bytes()),
        ("a byte order mark", format!("\u{feff}{clean}").into_bytes()),
        ("UTF-16 LE", utf16(&windows, u16::to_le_bytes)),
        ("UTF-16 BE", utf16(&clean, u16::to_be_bytes)),
        ("a Latin-1 comment", [b"# r\xe9seau\n", clean.as_bytes()].concat()),
        ("document markers", format!("---\n{clean}...\n").into_bytes()),
        ("a merge key", merged.into_bytes()),
    ] {
        assert_eq!(config(&env, bytes).ok().json()["inventory"], expected["inventory"], "{what}");
    }
}

fn the_installers_files_may_be_saved_oddly(tier: Tier) {
    let env = Env::of(tier, "4.21", 1);
    let worker: Value = serde_json::from_str(&env.read("worker.ign")).unwrap();
    for file in ["metadata.json", "netid.json", "bootstrap.ign", "master.ign", "worker.ign"] {
        env.write(file, utf16(&format!("{}\r\n", env.read(file)), u16::to_le_bytes));
    }
    env.upi("up --until compute-nodes").ok();
    assert_eq!(env.user_data("worker-0"), worker);
    env.api().port("openshift-0a1b2c3d-api-port");
}

fn one_run_reports_every_fault(tier: Tier) {
    let env = Env::new(tier);
    let inventory = "\
all:
  hosts:
    localhost:
      os_subnet_range: 10.0.0.0/16
      os_flavor_master: m1.xlarge
      os_flavor_master: m1.large
      os_flavor_worker: '{{ worker_flavor }}'
      os_image_rhcos: rhcos
      os_compute_nodes_number: many
      os_externl_network: external
      os_apiVIP: 10.0.0.50
os_disposable: true
";
    let run = config(&env, inventory).exits(2);
    for fault in [
        "inventory.yaml:6: duplicate key \"os_flavor_master\", first given on line 5",
        "inventory.yaml:7: os_flavor_worker: its template uses worker_flavor, which is undefined",
        "inventory.yaml:9: os_compute_nodes_number: \"many\" is not a whole number",
        "inventory.yaml:10: os_externl_network: there is no such key",
        "did you mean os_external_network?",
        "inventory.yaml:11: os_apiVIP: 10.0.0.50 is inside the allocation pool",
        "inventory.yaml:12: os_disposable is not a variable of any host",
    ] {
        assert!(run.stderr.contains(fault), "{fault}\n{run}");
    }
}

fn a_truncated_config_is_refused_before_any_write(tier: Tier) {
    let env = Env::new(tier);
    for file in ["bootstrap.ign", "master.ign", "worker.ign", "metadata.json"] {
        let whole = env.read(file);
        env.write(file, &whole[..whole.len() / 2]);
        env.upi("up --until compute-nodes")
            .exits(2)
            .blames(&format!("{file}:1: the file is truncated"))
            .writes_nothing();
        env.write(file, whole);
    }
}

fn capped_config(env: &Env) -> Run {
    let mut capped = Command::new("/bin/sh");
    let script = "ulimit -d 131072 && ulimit -t 60 && exec \"$0\" config";
    capped.args(["-c", script]).arg(binary()).current_dir(&env.dir).env_clear();
    env.start(&mut capped).wait()
}

fn limits_are_refused_under_a_memory_cap(tier: Tier) {
    let env = Env::new(tier);
    let with = |lines: String| {
        sample("no-vip-keys.yaml") + &lines.lines().map(|line| format!("      {line}\n")).collect::<String>()
    };
    let levels = |line: fn(usize) -> String| (1..40).map(line).collect::<String>();
    let aliases = levels(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let doubling = levels(|n| format!("a{n}: '{{{{ a{0} }}}}{{{{ a{0} }}}}'\n", n - 1));
    let chain: String = (0..5000).map(|n| format!("a{n}: '{{{{ a{} }}}}'\n", n + 1)).collect();
    for (inventory, cause) in [
        (format!("#{}", "x".repeat(5 << 20)), "larger than the limit of 4 MiB"),
        (with(format!("a: {}", "[".repeat(100_000))), "limit"),
        (with(format!("a: {}1", "- ".repeat(100_000)).replace(": ", ":\n")), "limit of 64 levels"),
        (with(format!("a0: &a0 x\n{aliases}")), "more values than the limit of 100000"),
        (with(format!("a0: &a0 {}\n{aliases}", "x".repeat(1 << 20))), "more text than the limit of 16 MiB"),
        (with(format!("a0: x\n{doubling}os_key_pair: '{{{{ a39 }}}}'")), "more text than the limit of 1 MiB"),
        (with(format!("os_key_pair: '{{{{ a0 }}}}'\n{chain}")), "deeper than the limit of 100"),
        (with("os_key_pair: \"{{ 'x' * 10**9 }}\"".into()), "takes only numbers"),
        (with("os_key_pair: '{% for i in range(10**9) %}x{% endfor %}'".into()), "takes only {% if %}"),
        (with("os_compute_pools: [{name: a, count: 1000000000}]".into()), "from 0 to 5000"),
    ] {
        env.write("inventory.yaml", inventory);
        capped_config(&env).exits(2).blames(cause);
    }
}

fn many_files_and_pools_are_refused_under_a_memory_cap(tier: Tier) {
    let env = Env::new(tier);
    let expanding = |n: usize| format!("a{n}: &a [{}]\nb{n}: [{}]\n", "x,".repeat(300), "*a,".repeat(300));
    let files: [(usize, &dyn Fn(usize) -> String); 3] =
        [(1001, &|n| format!("a{n}: 1")), (40, &expanding), (17, &|n| format!("a{n}: {}", "x".repeat(1 << 20)))];
    for (count, text) in files {
        (0..count).for_each(|n| env.write(&format!("group_vars/all/{n}.yml"), text(n)));
        capped_config(&env).exits(2).blames("the limit of 1000 files, 200000 values or 16 MiB in all");
        fs::remove_dir_all(env.dir.join("group_vars")).unwrap();
    }

    let metadata = |keys: usize| Value::from_iter((0..keys).map(|n| (format!("key-{n}"), "value")));
    let pools = Value::from_iter((0..1000).map(|n| json!({"name": format!("p{n}"), "count": 1})));
    env.set(json!({"os_compute_pools": pools, "os_metadata": metadata(1000)}));
    capped_config(&env).exits(2).blames("more settings than the limit of 50000");
    env.set(json!({"os_metadata": metadata(40)}));
    capped_config(&env).ok();

    env.write("metadata.json", "[".repeat(70) + &"]".repeat(70));
    capped_config(&env).exits(2).blames("nested deeper than the limit of 64 levels");
}

fn a_misspelt_key_is_refused_among_any_number_of_others(tier: Tier) {
    let env = Env::new(tier);
    let relatives = "os_flavor_worker2: a\nos_app_nodes_number: 1\nocp_flavor_master: a\nos_flavor_infra: a\n";
    let others: String = (0..300).map(|n| format!("site_setting_{n}: {n}\n")).collect();
    env.write("group_vars/all.yml", others + relatives);
    let run = env.upi("config -o json").ok().says("204 more unknown keys are ignored");
    assert_eq!(run.json()["ignored"].items().len(), 304);
    for (key, meant) in [
        ("os_protectd", "os_protected"),
        ("os_flavor_wroker", "os_flavor_worker"),
        ("os_flavour_workers", "os_flavor_worker"),
        ("os_worker_flavor", "os_flavor_worker"),
        ("os-flavor-worker", "os_flavor_worker"),
        ("api_sources", "os_api_sources"),
        ("os_api_source_ranges", "os_api_sources"),
    ] {
        env.write("host_vars/localhost.yml", format!("{key}: x"));
        env.upi("up").exits(2).blames(&format!("{key}: there is no such key")).says(meant).writes_nothing();
    }
    env.write("host_vars/localhost.yml", "os_image_source: {file: a, checksum: b}");
    env.upi("up").exits(2).blames("os_image_source.checksum: there is no such key").says("sha256");
}

fn no_variable_is_lost_in_silence(tier: Tier) {
    let env = Env::new(tier);
    env.upi("config -e os_zones=[a,[b]c]").exits(2).blames("-e os_zones:1: invalid YAML");
    env.upi("config -e os_key_pair={a:[b}]").exits(2).blames("-e os_key_pair:1: invalid YAML");
    env.write("group_vars/all/office/access.yml", "os_api_sources: 192.0.2.0/24");
    assert_eq!(env.upi("config -o json").ok().json()["inventory"]["os_api_sources"], json!(["192.0.2.0/24"]));
    let misspelt = env.read("inventory.yaml") + "  var:\n    os_protected: true\n";
    config(&env, misspelt).exits(2).blames("os_protected is not a variable of any host");
}

fn text_in_an_old_encoding_is_never_altered(tier: Tier) {
    let env = Env::new(tier);
    let clean = env.read("inventory.yaml");
    let with = |lines: &[u8]| config(&env, [clean.as_bytes(), b"      ", lines].concat());
    with(b"motd: caf\xe9 # r\xe9seau").ok();
    with(b"os_key_pair: caf\xe9").exits(2).blames("os_key_pair: this is not UTF-8 text");
    with(b"os_key_pair: |\n        #caf\xe9").exits(2).blames("os_key_pair: this is not UTF-8 text");
    env.write("word", b"#caf\xe9");
    with(b"os_key_pair: \"{{ lookup('file', 'word') }}\"").exits(2).blames("word:1: this is not UTF-8 text");
    config(&env, &utf16(&clean, u16::to_le_bytes)[2..]).exits(2).blames("UTF-16 with a byte order mark");
}

fn brackets_in_a_networks_name_stay_text(tier: Tier) {
    for name in ["lab (old)", "lab (api)"] {
        let env = Env::with(tier, Setup { kind: "4.15", ..Setup::small() });
        let before = env.end_state();
        fs::remove_file(env.dir.join("metadata.json")).unwrap();
        env.set(json!({"os_network": name}));
        env.upi("up network").ok();
        env.upi("up network").ok().writes_nothing();
        env.upi("down network --yes").ok();
        assert_eq!(env.end_state(), before);
    }
}
