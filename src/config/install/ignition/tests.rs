use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::config::{data_url, inline_content};
use super::*;
use crate::config::inventory::{self, Proxy};

const POINTER: &str =
    r#"{"ignition": {"version": "3.2.0", "config": {"merge": [{"source": "https://[fd00::5]:22623/config/master"}]}}}"#;

fn folder(bootstrap_files: Value) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let bootstrap = json!({"ignition": {"version": "3.2.0"}, "storage": {"files": bootstrap_files}, "future": 1});
    for (name, text) in [(BOOTSTRAP, bootstrap.to_string().as_str()), ("master.ign", POINTER), ("worker.ign", POINTER)]
    {
        fs::write(dir.path().join(name), text).unwrap();
    }
    dir
}

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn machine(role: Role, snippets: Vec<PathBuf>) -> Machine {
    let cluster = inventory::load(
        &shipped("inventory"),
        &shipped("inventory/default.yaml"),
        &[],
        &Default::default(),
        Some("id"),
    )
    .unwrap()
    .cluster;
    let pool = cluster.pools().find(|pool| pool.role == role).unwrap().clone();
    inventory::Pool { snippets, ..pool }.machine("id", 0)
}

/// The config, once CoreOS's own reader has taken it without a warning.
fn valid(bytes: &[u8]) -> Value {
    let (_, warnings) = ignition_config::Config::parse_slice(bytes).unwrap();
    assert!(warnings.is_empty(), "{warnings:?}");
    serde_json::from_slice(bytes).unwrap()
}

fn contents(config: &Value, path: &str) -> Vec<String> {
    let files = config["storage"]["files"].as_array().unwrap().iter().filter(|file| file["path"] == path);
    files.map(|file| String::from_utf8(inline_content(file).unwrap()).unwrap()).collect()
}

fn certificate(year: i32) -> String {
    let mut parameters = rcgen::CertificateParams::default();
    parameters.not_after = rcgen::date_time_ymd(year, 1, 1);
    parameters.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem()
}

fn file(path: &str, content: &str) -> Value {
    json!({"path": path, "contents": {"source": data_url(content.as_bytes())}})
}

#[test]
fn a_bootstrap_config_edited_by_hand_gets_no_second_hostname_or_ca() {
    let dir = folder(json!([file(HOSTNAME, "old"), file(HOSTNAME, "older"), file(CLOUD_CA, "theirs")]));
    let build = || bootstrap_config(dir.path(), &machine(Role::Bootstrap, vec![]), &[certificate(2040)]).unwrap();
    let config: Value = serde_json::from_slice(&build()).unwrap();
    assert_eq!(contents(&config, HOSTNAME), ["id-bootstrap\n"]);
    assert_eq!(contents(&config, CLOUD_CA), ["theirs"]);
    assert_eq!(config["future"], 1);
    assert_eq!(build(), build());
}

#[test]
fn workers_and_prepared_masters_get_their_file_byte_for_byte() {
    let dir = folder(json!([]));
    assert_eq!(node_config(dir.path(), &machine(Role::Worker, vec![]), None).unwrap(), POINTER.as_bytes());
    let master = machine(Role::Master, vec![shipped("ignition/chrony.json")]);
    assert_eq!(contents(&valid(&node_config(dir.path(), &master, None).unwrap()), HOSTNAME), ["id-master-0"]);
    fs::write(dir.path().join("id-master-0-ignition.json"), POINTER).unwrap();
    assert_eq!(node_config(dir.path(), &master, None).unwrap(), POINTER.as_bytes());
}

#[test]
fn a_file_saved_with_a_byte_order_mark_reaches_ignition_without_it() {
    let dir = folder(json!([]));
    fs::write(dir.path().join("worker.ign"), format!("\u{feff}{POINTER}\r\n")).unwrap();
    let config = valid(&node_config(dir.path(), &machine(Role::Worker, vec![]), None).unwrap());
    assert_eq!(config, serde_json::from_str::<Value>(POINTER).unwrap());
}

#[test]
fn every_shipped_snippet_merges_into_a_valid_config() {
    let dir = folder(json!([]));
    let paths = shipped("ignition").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let snippets: Vec<PathBuf> = paths.filter(|path| !path.ends_with("bootstrap-shim.json")).collect();
    let config = valid(&node_config(dir.path(), &machine(Role::Worker, snippets), None).unwrap());
    assert_eq!(contents(&config, "/etc/sysctl.d/90-max-map-count.conf"), ["vm.max_map_count=262144\n"]);
    assert!(contents(&config, "/etc/chrony.conf")[0].starts_with("pool ntp.example.com iburst\n"));
    assert_eq!(config["systemd"]["units"][0]["dropins"][0]["name"], "10-console.conf");
    assert_eq!(config["ignition"]["config"]["merge"].as_array().unwrap().len(), 1);
}

#[test]
fn merging_follows_ignitions_rules() {
    let mut parent = json!({
        "storage": {"files": [{"path": "/a", "mode": 1, "append": [{"source": "x"}]}, {"path": "/b"}]},
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["one"]}]},
        "kernelArguments": {"shouldExist": ["quiet"]},
    });
    let child = json!({
        "storage": {"files": [{"path": "/a", "mode": null, "append": [{"source": "x"}]}], "links": [{"path": "/b"}]},
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["one", "two"]}]},
        "kernelArguments": {"shouldNotExist": ["quiet"]},
    });
    merge::merge(&mut parent, child);
    let expected = json!({
        "storage": {"files": [{"path": "/a", "mode": 1, "append": [{"source": "x"}, {"source": "x"}]}], "links": [{"path": "/b"}]},
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["one", "two"]}]},
        "kernelArguments": {"shouldExist": [], "shouldNotExist": ["quiet"]},
    });
    assert_eq!(parent, expected);
}

#[test]
fn bad_snippets_are_refused_with_their_cause() {
    let dir = folder(json!([]));
    let with = |rest: &str| format!("ignition: {{version: 3.2.0}}\n{rest}");
    let too_large = with(&format!("storage: {{files: [{}]}}", file("/a", &"x".repeat(40_000))));
    for (text, cause) in [
        ("variant: fcos".to_owned(), "a Butane file"),
        ("storage: {}".to_owned(), "ignition.version is missing"),
        ("ignition: {version: 2.2.0}".to_owned(), "3.0.0 and later"),
        (with("storrage: {}"), "no section \"storrage\""),
        (with("storage: {files: [{path: /a, mode: 0644}]}"), "storage.files[0] needs its mode in decimal"),
        (with("storage: {files: [{path: a}]}"), "absolute path"),
        (with("systemd: {units: x}"), "systemd.units must be a list"),
        (with("kernelArguments: {}"), "needs spec 3.3.0"),
        (too_large, "over Nova's limit of 65535"),
    ] {
        let path = dir.path().join("snippet.yaml");
        fs::write(&path, text).unwrap();
        let message = node_config(dir.path(), &machine(Role::Worker, vec![path]), None).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_shim_has_the_token_the_hash_the_proxy_and_one_entry_per_certificate() {
    let (first, second) = (certificate(2040), certificate(2041));
    let proxy = Proxy { http: None, https: Some("http://proxy:3128".into()), no_proxy: vec![".internal".into()] };
    let shim = Shim {
        source: "https://glance/v2/images/1/file",
        token: Some("t"),
        content: b"abc",
        roots: &[format!("{first}{second}"), first.clone()],
        ca_certificates: &[first.clone(), second.clone()],
        proxy: Some(&proxy),
        extra: Some(&machine(Role::Bootstrap, vec![])),
    };
    let config = valid(&shim.render().unwrap());
    let resource = &config["ignition"]["config"]["merge"][0];
    assert_eq!(resource["httpHeaders"], json!([{"name": "X-Auth-Token", "value": "t"}]));
    assert!(resource["verification"]["hash"].as_str().unwrap().starts_with("sha512-ddaf35a193617aba"));
    let authorities = [&first, &second].map(|pem| json!({"source": data_url(pem.as_bytes())}));
    assert_eq!(config["ignition"]["security"]["tls"]["certificateAuthorities"], json!(authorities));
    assert_eq!(config["ignition"]["proxy"], json!({"httpsProxy": "http://proxy:3128", "noProxy": [".internal"]}));
    assert_eq!(contents(&config, HOSTNAME), ["id-bootstrap\n"]);
    assert_eq!(contents(&config, CLOUD_CA), [format!("{first}{second}")]);
}

#[test]
fn expiry_counts_only_the_installers_own_certificates() {
    let dir = folder(json!([
        file("/etc/pki/ca-trust/source/anchors/ca.crt", &certificate(2001)),
        file(CLOUD_CA, &certificate(2002)),
        file("/opt/openshift/tls/root-ca.crt", &certificate(2040)),
        file("/opt/openshift/tls/bundle.crt", &(certificate(2039) + &certificate(2030))),
    ]));
    let expected = ("/opt/openshift/tls/bundle.crt".to_owned(), "2030-01-01T00:00:00Z".parse().unwrap());
    assert_eq!(earliest_expiry(dir.path()).unwrap(), Some(expected));
}

#[test]
fn the_api_address_comes_from_the_masters_pointer() {
    assert_eq!(api_address(folder(json!([])).path()).unwrap(), "fd00::5".parse().ok());
}
