//! `upi init` and `upi prepare`: from an `install-config.yaml` to the Ignition configs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::prelude::*;
use crate::support::snapshot::assert_same;

scenarios! {
    fake: [
        init_takes_what_the_install_config_and_the_cloud_say, init_carries_over_each_topology,
        init_refuses_what_it_cannot_settle, edits_are_idempotent_and_keep_every_other_key,
        the_newer_generations_get_their_vips_from_the_ports, an_existing_subnet_is_named_to_the_installer,
        what_no_edit_can_mend_is_refused_first, manifests_lose_their_machines, the_installers_failure_is_shown_without_secrets,
        further_machine_networks_are_kept_in_order, ipv6_stays_the_primary_family, an_edit_keeps_what_it_need_not_change,
        what_the_installer_would_refuse_is_mended, an_earlier_clusters_files_are_never_written_over,
        a_linked_install_config_keeps_its_target, the_next_command_can_be_pasted, an_installer_that_floods_is_ended,
        a_vip_in_the_subnets_pool_is_refused_before_its_port_is_made,
    ],
    lab: [from_an_install_config_to_a_finished_install_and_back, the_installer_destroys_a_cluster_of_ours],
}

const SAMPLE: &str = include_str!("../../inputs/install-config.yaml");
pub const IPV6_FIRST: &str = include_str!("../../inputs/ipv6-first.yaml");
const SEVERAL_NETWORKS: &str = include_str!("../../inputs/several-machine-networks.yaml");
const IPV6: &str = "fd2e:6f44:5dd8:c956::/64";

fn parse(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// A folder with nothing but the sample `install-config.yaml`, with these texts replaced.
pub fn fresh(tier: Tier, replacements: &[(&str, &str)]) -> Env {
    let replace = |text: String, (old, new): &(&str, &str)| {
        assert!(text.contains(old), "{old}");
        text.replacen(old, new, 1)
    };
    fresh_with(tier, &replacements.iter().fold(SAMPLE.to_owned(), replace))
}

pub fn fresh_with(tier: Tier, install_config: &str) -> Env {
    let env = Env::new(tier);
    // The installer's own leads to a cluster that nothing here runs.
    fs::rename(env.dir.join("auth/kubeconfig"), env.home.path().join("kubeconfig")).unwrap();
    fs::remove_dir_all(&env.dir).unwrap();
    env.write("install-config.yaml", install_config.replace("cloud: openstack", &format!("cloud: {}", env.project)));
    env
}

fn prepared(env: &Env, flags: &str) -> Value {
    env.upi(&format!("prepare install-config {flags}")).ok();
    parse(&env.read("install-config.yaml"))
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
    env.upi("init --workers 9").exits(2).blames("is there already");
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
    env.upi("init --external-network second -e os_apiVIP=10.0.0.77").exits(2).blames("inside the allocation pool");
    env.write("install-config.yaml", SAMPLE.replace("replicas: 2", "replicas: lots"));
    env.upi("init").exits(2).blames("`lots` cannot be the number of workers");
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
    env.write("inventory.yaml", include_str!("../../../inventory/dual-stack.yaml"));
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

    env.write("inventory.yaml", include_str!("../../../inventory/ipv6-only.yaml"));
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

fn own_subnet(env: &Env) -> Value {
    let network = env.add("network", json!({"name": "mine"}));
    let subnet = json!({
        "name": "mine", "network_id": network["id"], "cidr": "198.19.0.0/22", "ip_version": 4,
        "allocation_pools": [{"start": "198.19.0.10", "end": "198.19.3.254"}],
    });
    env.add("subnet", subnet)
}

fn a_vip_in_the_subnets_pool_is_refused_before_its_port_is_made(tier: Tier) {
    let env = fresh(tier, &[]);
    let original = env.read("install-config.yaml");
    env.write("inventory.yaml", include_str!("../../../inventory/existing-subnet.yaml"));
    own_subnet(&env);
    for generation in ["4.14", "4.21"] {
        let flags = format!("-e os_machines_subnet=mine -e os_ingressVIP=198.19.0.10 -e os_generation={generation}");
        let run = env.upi(&format!("prepare {flags}")).exits(2).writes_nothing().never_says("os_apiVIP");
        run.blames("inventory.yaml: os_ingressVIP: 198.19.0.10 is inside the allocation pool of subnet `mine`");
        assert_eq!(env.read("install-config.yaml"), original);
    }
    env.set(json!({"os_load_balancer": "UserManaged", "os_api_fip": null, "os_ingress_fip": null}));
    env.upi("prepare -e os_machines_subnet=mine -e os_apiVIP=198.19.0.11 -e os_ingressVIP=198.19.0.10").ok();
}

fn an_existing_subnet_is_named_to_the_installer(tier: Tier) {
    let env = fresh(tier, &[("apiVIPs:\n    - 10.0.0.5", "apiVIP: 10.0.0.5")]);
    env.write("inventory.yaml", include_str!("../../../inventory/existing-subnet.yaml"));
    env.upi("prepare").exits(2).blames("no subnet `my-subnet`");
    let subnet = own_subnet(&env);
    env.upi("prepare -e os_machines_subnet=mine").ok().writes_nothing();
    let config = parse(&env.read("install-config.yaml"));
    assert_eq!(config["networking"]["machineNetwork"], json!([{"cidr": "198.19.0.0/22"}]));
    let platform =
        json!({"machinesSubnet": subnet["id"], "apiVIP": "198.19.0.5", "apiVIPs": null, "externalDNS": null});
    assert_has(&config["platform"]["openstack"], platform);
}

fn what_no_edit_can_mend_is_refused_first(tier: Tier) {
    for (old, new, cause) in [
        ("  openstack:", "  aws:", "platform.openstack is missing"),
        ("OVNKubernetes", "Kuryr", "install-config.yaml:26: networkType is Kuryr"),
        ("cidr: 10.0.0.0/16", "cidr: 10.0.0.0/33", "install-config.yaml:25: an entry of machineNetwork has no range"),
        ("apiVIPs", "apiVips", "install-config.yaml:31: apiVips has the wrong capitals"),
        ("- 10.0.0.5", "- 10.0.0.500", "install-config.yaml:32: this apiVIP is no address"),
        ("172.30.0.0/16", "10.0.128.0/20", "serviceNetwork 10.0.128.0/20 overlaps the nodes' range 10.0.0.0/16"),
        ("- 172.30.0.0/16", "- 172.30.0.0/16\n  - fd02::/112", "the inventory gives the nodes none"),
        ("  name: master", "\tname: master", "install-config.yaml:14: a tab"),
    ] {
        let env = fresh(tier, &[(old, new)]);
        let original = env.read("install-config.yaml");
        env.write("inventory.yaml", include_str!("../../../inventory/generation-4.21.yaml"));
        env.upi("prepare").exits(2).blames(cause).writes_nothing();
        assert_eq!(env.read("install-config.yaml"), original);
        assert!(!env.dir.join("netid.json").exists());
    }
}

fn manifests_lose_their_machines(tier: Tier) {
    const SCHEDULER: &str = "manifests/cluster-scheduler-02-config.yml";
    const KEPT: &str = "99_openshift-cluster-api_worker-user-data-secret.yaml";
    let env = fresh(tier, &[]);
    env.upi("init").ok();
    env.upi("prepare manifests").exits(2).blames("openshift-install create manifests");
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

fn further_machine_networks_are_kept_in_order(tier: Tier) {
    let networks = |ranges: &[&str]| ranges.iter().map(|range| json!({"cidr": range})).collect::<Value>();
    for (flags, expected) in [
        ("", &["10.41.0.0/24", "10.42.0.0/24", "10.43.0.0/24"][..]),
        ("-e os_generation=4.21", &["10.41.0.0/24", "10.42.0.0/24", "10.43.0.0/24"]),
        ("-e os_subnet_range=10.42.0.0/24", &["10.41.0.0/24", "10.42.0.0/24", "10.43.0.0/24"]),
        ("-e os_subnet_range=10.9.0.0/24", &["10.9.0.0/24", "10.42.0.0/24", "10.43.0.0/24"]),
        ("-e os_subnet_range=10.42.0.0/15", &["10.41.0.0/24", "10.42.0.0/15"]),
    ] {
        let env = fresh_with(tier, SEVERAL_NETWORKS);
        env.upi(&format!("init {flags}")).ok();
        assert_eq!(prepared(&env, "")["networking"]["machineNetwork"], networks(expected), "{flags}");
    }
    let env = fresh_with(tier, &SEVERAL_NETWORKS.replace("    cloud:", "    apiVIPs: [10.43.0.5]\n    cloud:"));
    env.upi("init").ok();
    assert_eq!(env.variables()["os_subnet_range"], "10.43.0.0/24");
}

fn ipv6_stays_the_primary_family(tier: Tier) {
    let env = fresh_with(tier, IPV6_FIRST);
    env.upi("init").ok();
    let config = prepared(&env, "");
    assert_eq!(config["networking"], parse(IPV6_FIRST)["networking"]);
    let platform = &config["platform"]["openstack"];
    for (key, ipv4) in [("apiVIPs", "10.40.0.5"), ("ingressVIPs", "10.40.0.7")] {
        assert!(platform[key][0].text().starts_with("fd40:") && platform[key][1] == ipv4, "{platform:#}");
    }
    assert!(platform["controlPlanePort"]["fixedIPs"][0]["subnet"]["name"].text().ends_with("-nodes-v6"));
    env.upi("prepare install-config").ok().says("nothing to change");

    let mixed = IPV6_FIRST.replace("  - fd42::/112\n  - 172.28.0.0/16", "  - 172.28.0.0/16\n  - fd42::/112");
    env.write("install-config.yaml", mixed);
    env.upi("prepare").exits(2).blames("serviceNetwork starts with another address family");
}

fn an_edit_keeps_what_it_need_not_change(tier: Tier) {
    let older_keys = "networking:\n  type: Calico\n  machineCIDR: 10.0.0.0/16\n  serviceCIDR: 172.28.0.0/16\n  \
                      clusterNetworks: [{cidr: 10.132.0.0/14, hostPrefix: 24}]\nplatform:";
    let (start, end) = (SAMPLE.find("networking:").unwrap(), SAMPLE.find("\nplatform:").unwrap() + "\nplatform:".len());
    let env = fresh(tier, &[(&SAMPLE[start..end], older_keys)]);
    env.write("inventory.yaml", include_str!("../../../inventory/dual-stack.yaml"));
    let networking = json!({
        "type": "Calico", "machineNetwork": [{"cidr": "10.0.0.0/16"}, {"cidr": IPV6}],
        "clusterNetwork": [{"cidr": "10.132.0.0/14", "hostPrefix": 24}, {"cidr": "fd01::/48", "hostPrefix": 64}],
        "serviceNetwork": ["172.28.0.0/16", "fd02::/112"],
    });
    assert_eq!(prepared(&env, "")["networking"], networking);

    let pods = "    hostPrefix: 23\n  - cidr: 10.136.0.0/14\n    hostPrefix: 23\n";
    let port = "    controlPlanePort: {fixedIPs: [{subnet: {name: mine}}]}\n    cloud:";
    for (replacements, kept) in [
        (&[("OVNKubernetes", "Kuryr"), ("    hostPrefix: 23\n", pods)][..], "/networking"),
        (
            &[
                ("    cloud:", port),
                ("10.0.0.0/16", "198.19.0.0/22"),
                ("10.0.0.5", "198.19.0.5"),
                ("10.0.0.7", "198.19.0.7"),
            ],
            "/platform/openstack/controlPlanePort",
        ),
    ] {
        let env = fresh(tier, replacements);
        let original = parse(&env.read("install-config.yaml"));
        own_subnet(&env);
        env.upi("init").ok();
        assert_eq!(prepared(&env, "").pointer(kept).unwrap(), original.pointer(kept).unwrap());
    }
}

fn what_the_installer_would_refuse_is_mended(tier: Tier) {
    let env = fresh_with(tier, &SEVERAL_NETWORKS.replace("    cloud: openstack\n", ""));
    env.upi("init --worker-flavor m1.diskless").ok();
    let config = prepared(&env, &format!("--cloud {}", env.project));
    assert_eq!(config["controlPlane"]["platform"]["openstack"], json!({"type": "m1.xlarge"}));
    let diskless = json!({"type": "m1.diskless", "rootVolume": {"size": 100, "type": "__DEFAULT__"}});
    assert_eq!(config["compute"][0]["platform"]["openstack"], diskless);
    assert_eq!(config["platform"]["openstack"]["cloud"], env.project.as_str());

    let env = fresh(tier, &[("    cloud:", "    apiFloatingIP: 198.18.0.9\n    cloud:")]);
    env.write("inventory.yaml", include_str!("../../../inventory/ipv6-only.yaml"));
    assert_has(&prepared(&env, "")["platform"]["openstack"], json!({"externalNetwork": null, "apiFloatingIP": null}));
}

fn an_earlier_clusters_files_are_never_written_over(tier: Tier) {
    let state = r#"{"*installconfig.ClusterID": {"InfraID": "old-x7k2p"}, "*bootstrap.Bootstrap": {"Config": {}}}"#;
    for (name, content, hint) in [
        ("auth/kubeconfig", "the only key", "`upi list` shows the infra ID"),
        ("auth/kubeadmin-password", "the only password", "use a new folder"),
        ("metadata.json", r#"{"infraID": "old-x7k2p"}"#, "use `upi up`"),
        (".openshift_install_state.json", state, "the infra ID is old-x7k2p"),
    ] {
        let env = fresh(tier, &[]);
        env.upi("init").ok();
        let original = env.read("install-config.yaml");
        env.write(name, content);
        for command in ["prepare", "prepare install-config", "prepare manifests"] {
            env.upi(command).exits(2).blames(&format!("an earlier cluster's {name}")).says(hint);
        }
        assert_eq!(env.read("install-config.yaml"), original);
    }
    // What `create install-config` leaves.
    let env = fresh(tier, &[]);
    env.write(".openshift_install_state.json", r#"{"*installconfig.InstallConfig": {"config": {}}}"#);
    env.upi("init").ok();
    env.upi("prepare").ok();
}

fn a_linked_install_config_keeps_its_target(tier: Tier) {
    let env = fresh(tier, &[]);
    let (link, template) = (env.dir.join("install-config.yaml"), env.home.path().join("template.yaml"));
    let original = env.read("install-config.yaml");
    fs::rename(&link, &template).unwrap();
    std::os::unix::fs::symlink(&template, &link).unwrap();
    env.upi("init").ok();
    assert_eq!(prepared(&env, "")["compute"][0]["replicas"], 0);
    assert_eq!((link.is_symlink(), fs::read_to_string(template).unwrap()), (false, original));
}

fn the_next_command_can_be_pasted(tier: Tier) {
    let env = fresh(tier, &[]);
    env.write("my cluster/install-config.yaml", env.read("install-config.yaml"));
    let run = |command| env.start(env.command(command).args(["--dir", "my cluster"])).wait().ok();
    run("init").says("upi prepare --dir 'my cluster'");
    run("prepare").says("create manifests --dir 'my cluster', then upi prepare manifests --dir 'my cluster'");
}

/// The shell, as the installer, runs the file that is named after its first argument.
fn with_script(env: &Env, command: &str, verb: &str, script: &str) -> crate::support::run::Run {
    env.write(verb, script);
    env.start(env.command(command).env("PATH", env.path_with_installer(Path::new("/bin/sh")))).wait()
}

fn the_installers_failure_is_shown_without_secrets(tier: Tier) {
    let env = fresh(tier, &[]);
    env.upi("init").ok();
    let script = "echo 'level=error msg=bad auth Q0FOQVJZLXB1bGwtc2VjcmV0' >&2; exit 3";
    with_script(&env, "prepare", "create", script).exits(1).blames("level=error msg=bad auth").never_says("Q0FOQVJZ");
}

fn an_installer_that_floods_is_ended(tier: Tier) {
    let env = fresh(tier, &[]);
    env.upi("init --image none").ok();
    let flood = format!("while :; do echo {}; done", "word ".repeat(300));
    for (command, verb, code) in [("prepare -q --timeout 1m", "create", 1), ("check image --timeout 1m", "coreos", 2)] {
        with_script(&env, command, verb, &flood).exits(code).says("more than the limit of 1 MiB");
    }
}

/// Runs `init` and `prepare` with the installer, in a project that holds nothing.
fn through_the_installer(tier: Tier, install_config: &str, flags: &str, release: &str) -> Env {
    let mut env = fresh_with(tier, install_config);
    for address in env.api().list(Network, "/v2.0/floatingips") {
        env.api().delete(Network, &format!("/v2.0/floatingips/{}", address["id"].text()));
    }
    env.upi(&format!("init {flags}")).ok();
    env.upi("check").ok().writes_nothing();
    env.prepare_with_installer(release).ok();
    env.prepare_with_installer(release).ok().says("there already").writes_nothing();
    fs::rename(env.home.path().join("kubeconfig"), env.dir.join("auth/kubeconfig")).unwrap();
    env.infra_id = parse(&env.read("metadata.json"))["infraID"].text().to_owned();

    let manifests = env.manifests_in_bootstrap();
    let is_machine = |path: &&String| ["-machines-", "-machineset-", "-machine-set"].iter().any(|it| path.contains(it));
    assert_eq!(manifests.keys().find(is_machine), None);
    assert!(manifests.contains_key("openshift/99_openshift-cluster-api_worker-user-data-secret.yaml"));
    assert_eq!(parse(&manifests["manifests/cluster-scheduler-02-config.yml"])["spec"]["mastersSchedulable"], false);
    env
}

fn from_an_install_config_to_a_finished_install_and_back(tier: Tier) {
    let env = through_the_installer(tier, IPV6_FIRST, "--workers 2", "4.21");
    assert!(env.read("master.ign").contains("https://[fd40:"));
    env.guests();
    env.upi("up").ok().says("https://console-openshift-console.apps.sixfirst.example.com");
    assert_eq!(env.kube().ready_nodes().len(), 5);
    env.assert_blameless();
    env.stop_guests();
    env.upi("down --yes").ok();
    assert_same(&env.snapshot(), &[]);
}

fn the_installer_destroys_a_cluster_of_ours(tier: Tier) {
    let env = through_the_installer(tier, SEVERAL_NETWORKS, "--workers 2 --worker-flavor m1.diskless", "4.14");
    env.write("rhcos.qcow2", crate::scenarios::building::image::qcow2(1, 1));
    env.set(json!({"os_image_rhcos": "rhcos-own", "os_image_source": {"file": "rhcos.qcow2"}}));
    env.set(json!({"os_compute": {"root_volume": {"size": 1}}, "os_compute_nodes_number": 1}));
    env.upi("up --until compute-nodes").ok();
    let built = env.snapshot();
    for kind in ["server ", "server-group ", "volume ", "image ", "floating-ip ", "router ", "security-group "] {
        assert!(built.iter().any(|line| line.starts_with(kind)), "no {kind}in {built:#?}");
    }
    env.destroy_with_installer("4.14").ok();
    eventually("the volume to go", || env.api().list(Volume, "/volumes").is_empty());
    assert_same(&env.snapshot(), &[]);
}
