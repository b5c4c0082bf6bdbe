//! `upi init` and `upi prepare`: from an `install-config.yaml` to the Ignition configs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::prelude::*;
use crate::support::run::Run;
use crate::support::snapshot::assert_same;

scenarios! {
    fake: [
        init_takes_what_the_install_config_and_the_cloud_say, init_carries_over_each_topology,
        init_refuses_what_it_cannot_settle, edits_are_idempotent_and_keep_every_other_key,
        the_newer_generations_get_their_vips_from_the_ports, an_existing_subnet_is_named_to_the_installer,
        what_no_edit_can_mend_is_refused_first, manifests_lose_their_machines, the_installers_failure_is_shown_without_secrets,
    ],
    lab: [from_an_install_config_to_a_finished_install_and_back],
}

const SAMPLE: &str = include_str!("../inputs/install-config.yaml");
const IPV6: &str = "fd2e:6f44:5dd8:c956::/64";

fn parse(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// A folder with nothing but the sample `install-config.yaml`, with these texts replaced.
fn fresh(tier: Tier, replacements: &[(&str, &str)]) -> Env {
    let env = Env::new(tier);
    fs::remove_dir_all(&env.dir).unwrap();
    let replace = |text: String, (old, new): &(&str, &str)| {
        assert!(text.contains(old), "{old}");
        text.replacen(old, new, 1)
    };
    let text =
        replacements.iter().fold(SAMPLE.replace("cloud: openstack", &format!("cloud: {}", env.project)), replace);
    env.write("install-config.yaml", text);
    env
}

#[track_caller]
fn assert_has(document: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&document[key], value, "{key} of {document:#}");
    }
}

fn mode(env: &Env, file: &str) -> u32 {
    env.dir.join(file).metadata().unwrap().permissions().mode() & 0o777
}

fn init_takes_what_the_install_config_and_the_cloud_say(tier: Tier) {
    let env = fresh(
        tier,
        &[("    defaultMachinePlatform:\n      type: m1.xlarge\n", ""), ("    externalNetwork: external\n", "")],
    );
    // The file's own cloud is enough.
    env.start(env.command("init -e os_disposable=true").env_remove("OS_CLOUD")).wait().ok().writes_nothing();
    let expected = json!({
        "os_subnet_range": "10.0.0.0/16", "os_external_dns": ["198.51.100.86"], "os_cp_nodes_number": 3,
        "os_flavor_master": "m1.xlarge", "os_compute_nodes_number": 2, "os_flavor_worker": "m1.large",
        "os_image_rhcos": "rhcos", "os_external_network": "external", "os_api_fip": "auto", "os_ingress_fip": "auto",
        "os_disposable": "true",
    });
    assert_eq!(env.variables(), expected);
    let written = env.read("inventory.yaml");
    assert!(written.contains("# The nodes' subnet."));
    env.upi("init --workers 9").exits(2).says("is there already");
    assert_eq!(env.read("inventory.yaml"), written);
}

fn init_carries_over_each_topology(tier: Tier) {
    let dual_stack = format!("  - cidr: 10.0.0.0/16\n  - cidr: {IPV6}\n");
    let platform = |line: &str| format!("  openstack:\n    {line}\n");
    let volume = "type: m1.xlarge\n      zones: [nova]\n      rootVolume: {size: 30, types: [fast]}";
    for (old, new, flags, expected) in [
        ("  - cidr: 10.0.0.0/16\n", dual_stack, "", json!({"generation": "4.21", "os_subnet6_range": IPV6})),
        (
            "OVNKubernetes",
            "Kuryr".into(),
            "",
            json!({"os_networking_type": "Kuryr", "os_svc_network_range": "172.30.0.0/15"}),
        ),
        ("replicas: 2", "replicas: 0".into(), "", json!({"os_compute_nodes_number": 0, "os_master_schedulable": true})),
        (
            "- 10.0.0.5",
            "- 10.0.0.6".into(),
            "--workers 4",
            json!({"os_apiVIP": "10.0.0.6", "os_compute_nodes_number": 4}),
        ),
        ("  openstack:\n", platform("apiFloatingIP: 198.18.0.9"), "", json!({"os_api_fip": "198.18.0.9"})),
        ("  openstack:\n", platform("machinesSubnet: radio"), "", json!({"os_machines_subnet": "radio"})),
        (
            "  openstack:\n",
            platform("loadBalancer: {type: UserManaged}"),
            "",
            json!({"os_api_fip": null, "os_apiVIP": "10.0.0.5"}),
        ),
        (
            "publish",
            "publish".into(),
            "--external-network none",
            json!({"os_create_router": false, "os_api_fip": null}),
        ),
        (
            "publish",
            "publish".into(),
            "--image none",
            json!({"os_image_rhcos": "rhcos-openshift", "/os_image_source/stream": "installer"}),
        ),
        ("publish", "publish".into(), "--worker-flavor m1.diskless", json!({"/os_compute/root_volume/size": 100})),
        (
            "type: m1.xlarge",
            volume.into(),
            "",
            json!({"/os_bootstrap/zones": ["nova"], "/os_compute/root_volume/types": ["fast"]}),
        ),
    ] {
        let env = fresh(tier, &[(old, &new)]);
        env.upi(&format!("init {flags}")).ok();
        let shown = env.upi("config --output json").ok().json()["inventory"].take();
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(shown.pointer(key).unwrap_or(&shown[key]), value, "{key} after {new} {flags}");
        }
    }
}

fn init_refuses_what_it_cannot_settle(tier: Tier) {
    let env = fresh(tier, &[("    externalNetwork: external\n", "")]);
    env.admin().create(Network, "/v2.0/networks", json!({"network": {"name": "second", "router:external": true}}));
    let run = env.upi("init --master-flavor m1.huge").exits(2);
    run.says("the cloud has no `m1.huge`").says("--external-network").says("second");
    env.upi("init --external-network second -e os_apiVIP=10.0.0.77").exits(2).says("inside the allocation pool");
    env.write("install-config.yaml", SAMPLE.replace("replicas: 2", "replicas: lots"));
    env.upi("init").exits(2).says("`lots` cannot be the number of workers");
    assert_eq!(env.dir.read_dir().unwrap().count(), 1);
}

fn edits_are_idempotent_and_keep_every_other_key(tier: Tier) {
    let unusual = "additionalTrustBundle: |\n  one\n  two\nodd: {'no': 'yes', version: 4.10, text: \"a: b\\n\\n c\", list: [[1], {}]}\npublish";
    let env = fresh(tier, &[("publish", unusual)]);
    let original = env.read("install-config.yaml");
    env.upi("init -e os_subnet_range=10.9.0.0/24").exits(0);
    let run = env.upi("prepare").ok().says("openshift-install create manifests").never_says("Q0FOQVJZ");
    assert!(run.requests.is_empty(), "{run}");

    let mut expected = parse(&original);
    expected["compute"][0]["replicas"] = json!(0);
    expected["networking"]["machineNetwork"] = json!([{"cidr": "10.9.0.0/24"}]);
    expected["platform"]["openstack"]["apiVIPs"] = json!(["10.9.0.5"]);
    expected["platform"]["openstack"]["ingressVIPs"] = json!(["10.9.0.7"]);
    let edited = env.read("install-config.yaml");
    assert_eq!(parse(&edited), expected);

    env.upi("prepare install-config").ok().says("nothing to change");
    assert_eq!((env.read("install-config.yaml"), env.read("install-config.yaml.orig")), (edited, original));
    assert!(!env.dir.join("install-config.yaml.orig.2").exists());
    assert_eq!(
        ["", ".orig", ".prepared"].map(|ending| mode(&env, &format!("install-config.yaml{ending}"))),
        [0o600; 3]
    );
}

fn the_newer_generations_get_their_vips_from_the_ports(tier: Tier) {
    let env = fresh(tier, &[("OVNKubernetes", "OpenShiftSDN")]);
    let before = env.snapshot();
    env.write("inventory.yaml", include_str!("../../inventory/dual-stack.yaml"));
    env.upi("prepare install-config").ok();
    let net_id = parse(&env.read("netid.json"))["os_net_id"].text().to_owned();
    let addresses = |port: &str| -> Value {
        env.api().port(&format!("{net_id}-{port}"))["fixed_ips"]
            .items()
            .iter()
            .map(|ip| ip["ip_address"].clone())
            .collect()
    };
    let subnet = |ending: &str| json!({"subnet": {"name": format!("{net_id}-{ending}")}});
    let edited = env.read("install-config.yaml");
    assert_eq!(addresses("api-port").items().len(), 2);
    let platform = json!({
        "apiVIPs": addresses("api-port"), "ingressVIPs": addresses("ingress-port"), "externalDNS": null,
        "controlPlanePort": {"network": {"name": format!("{net_id}-network")}, "fixedIPs": [subnet("nodes"), subnet("nodes-v6")]},
    });
    assert_has(&parse(&edited)["platform"]["openstack"], platform);
    let networking = json!({
        "networkType": "OVNKubernetes", "machineNetwork": [{"cidr": "10.0.0.0/16"}, {"cidr": IPV6}],
        "clusterNetwork": [{"cidr": "10.128.0.0/14", "hostPrefix": 23}, {"cidr": "fd01::/48", "hostPrefix": 64}],
        "serviceNetwork": ["172.30.0.0/16", "fd02::/112"],
    });
    assert_eq!(parse(&edited)["networking"], networking);

    env.upi("prepare install-config").ok().writes_nothing();
    assert_eq!(env.read("install-config.yaml"), edited);
    env.upi("down network --yes").ok();
    assert_same(&env.snapshot(), &before);

    env.write("inventory.yaml", include_str!("../../inventory/ipv6-only.yaml"));
    env.upi("prepare install-config").ok();
    let single_stack = parse(&env.read("install-config.yaml"));
    assert_has(
        &single_stack["networking"],
        json!({"machineNetwork": [{"cidr": IPV6}], "serviceNetwork": ["fd02::/112"]}),
    );
    assert_has(
        &single_stack["platform"]["openstack"],
        json!({"apiVIPs": addresses("api-port"), "externalNetwork": null}),
    );
}

fn an_existing_subnet_is_named_to_the_installer(tier: Tier) {
    let env = fresh(tier, &[("apiVIPs:\n    - 10.0.0.5", "apiVIP: 10.0.0.5")]);
    env.write("inventory.yaml", include_str!("../../inventory/existing-subnet.yaml"));
    env.upi("prepare").exits(2).says("no subnet `my-subnet`");
    env.upi("prepare -e os_machines_subnet=radio").ok().writes_nothing();
    let config = parse(&env.read("install-config.yaml"));
    assert_eq!(config["networking"]["machineNetwork"], json!([{"cidr": "198.19.0.0/22"}]));
    let subnet = env.api().named(Network, "/v2.0/subnets", "radio");
    let platform =
        json!({"machinesSubnet": subnet["id"], "apiVIP": "198.19.0.5", "apiVIPs": null, "externalDNS": null});
    assert_has(&config["platform"]["openstack"], platform);
}

fn what_no_edit_can_mend_is_refused_first(tier: Tier) {
    for (old, new, cause) in [
        ("  openstack:", "  aws:", "platform.openstack is missing"),
        ("OVNKubernetes", "Kuryr", "install-config.yaml:26: networkType is Kuryr"),
        ("  name: master", "\tname: master", "install-config.yaml:14: a tab"),
    ] {
        let env = fresh(tier, &[(old, new)]);
        let original = env.read("install-config.yaml");
        env.write("inventory.yaml", include_str!("../../inventory/generation-4.21.yaml"));
        env.upi("prepare").exits(2).says(cause).writes_nothing();
        assert_eq!(env.read("install-config.yaml"), original);
        assert!(!env.dir.join("netid.json").exists());
    }
}

fn manifests_lose_their_machines(tier: Tier) {
    const SCHEDULER: &str = "manifests/cluster-scheduler-02-config.yml";
    const KEPT: &str = "99_openshift-cluster-api_worker-user-data-secret.yaml";
    let env = fresh(tier, &[]);
    env.upi("init").ok();
    env.upi("prepare manifests").exits(2).says("openshift-install create manifests");
    env.write(SCHEDULER, "kind: Scheduler\nspec:\n  mastersSchedulable: true\n  policy:\n    name: \"\"\nstatus: {}\n");
    let machines = [
        "99_openshift-cluster-api_master-machines-0.yaml",
        "99_openshift-cluster-api_worker-machineset-0.yaml",
        "99_openshift-machine-api_master-control-plane-machine-set.yaml",
    ];
    machines.iter().chain(&[KEPT]).for_each(|name| env.write(&format!("openshift/{name}"), name));

    env.upi("prepare manifests").ok();
    let left: Vec<_> = env.dir.join("openshift").read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, [KEPT]);
    assert_eq!(machines.map(|name| env.read(&format!("manifests.orig/{name}"))), machines);
    let scheduler = |schedulable| json!({"kind": "Scheduler", "spec": {"mastersSchedulable": schedulable, "policy": {"name": ""}}, "status": {}});
    assert_eq!(parse(&env.read(SCHEDULER)), scheduler(false));
    env.upi("prepare manifests").ok().says("nothing to change");
    env.upi("prepare manifests -e os_compute_nodes_number=0").ok();
    assert_eq!(parse(&env.read(SCHEDULER)), scheduler(true));
}

fn prepare_with_installer(env: &Env, folder: &Path) -> Run {
    env.start(env.command("prepare").env("PATH", folder).env("UPI_LAB_DIR", crate::support::lab::state())).wait()
}

fn the_installers_failure_is_shown_without_secrets(tier: Tier) {
    let env = fresh(tier, &[]);
    env.upi("init").ok();
    // A link, since a script that was just written cannot be run while another test is forking.
    let folder = env.home.path().join("bin");
    fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink("/bin/sh", folder.join("openshift-install")).unwrap();
    env.write("create", "echo 'level=error msg=bad auth Q0FOQVJZLXB1bGwtc2VjcmV0' >&2; exit 3");
    prepare_with_installer(&env, &folder).exits(1).says("level=error msg=bad auth").never_says("Q0FOQVJZ");
}

fn from_an_install_config_to_a_finished_install_and_back(tier: Tier) {
    let mut env = fresh(tier, &[("  - cidr: 10.0.0.0/16\n", &format!("  - cidr: 10.0.0.0/16\n  - cidr: {IPV6}\n"))]);
    for address in env.api().list(Network, "/v2.0/floatingips") {
        env.api().delete(Network, &format!("/v2.0/floatingips/{}", address["id"].text()));
    }
    env.upi("init --workers 1").ok();
    let stand_in = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab/stand-in");
    prepare_with_installer(&env, &stand_in).ok();
    prepare_with_installer(&env, &stand_in).ok().says("there already").writes_nothing();
    let state = parse(&env.read(".openshift_install_state.json"));
    assert_eq!(state["scheduler"]["spec"]["mastersSchedulable"], false);
    assert_eq!(state["installConfig"]["platform"]["openstack"]["apiVIPs"].items().len(), 2);

    env.infra_id = parse(&env.read("metadata.json"))["infraID"].text().to_owned();
    env.guests();
    env.upi("up").ok().says("https://console-openshift-console.apps.openshift.example.com");
    assert_eq!(env.kube().ready_nodes().len(), 4);
    env.assert_blameless();
    env.stop_guests();
    env.upi("down --yes").ok();
    assert_same(&env.snapshot(), &[]);
}
