//! `upi check`: each knowable fault is planted, and must be reported before any write.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::prelude::*;
use crate::support::run::Run;

scenarios! {
    both: [
        wrong_names_and_files_are_reported_together, ambiguous_and_taken_things_are_reported_together,
        quota_is_counted_exactly_and_only_once, limits_on_one_server_or_volume_are_known_beforehand,
    ],
    fake: [
        a_check_can_be_skipped, workers_wait_when_quota_fits_only_without_bootstrap, missing_features_are_named,
        the_installers_files_must_agree, doubts_are_warnings, an_unreadable_quota_stops_nothing,
        an_image_must_be_active_and_fit, volume_zones_may_have_names_of_their_own,
        what_is_packed_into_bootstrap_ign_is_read_whole_or_refused,
    ],
}

const UP: &str = "up --until compute-nodes";

/// Both `check` and `up` must say all of these, and write nothing.
#[track_caller]
fn refused(env: &Env, faults: &[&str]) {
    for command in ["check", "up"] {
        faults.iter().fold(env.upi(command).exits(2).writes_nothing(), |run, fault| Run::says(run, fault));
    }
}

/// One that ends so many hours from now.
fn certificate(hours: i64) -> String {
    let mut params = rcgen::CertificateParams::default();
    params.not_after = (std::time::SystemTime::UNIX_EPOCH
        + Duration::from_secs((jiff::Timestamp::now().as_second() + hours * 3600) as u64))
    .into();
    params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem()
}

fn plant_certificate(env: &Env, hours: i64) {
    plant_signer(env, certificate(hours).as_bytes(), None);
}

fn plant_signer(env: &Env, content: &[u8], compression: Option<&str>) {
    let mut config: Value = serde_json::from_str(&env.read("bootstrap.ign")).unwrap();
    let contents =
        json!({"source": format!("data:;base64,{}", BASE64_STANDARD.encode(content)), "compression": compression});
    let (path, files) = ("/opt/openshift/tls/kubelet-signer.crt", config["storage"]["files"].as_array_mut().unwrap());
    files.retain(|file| file["path"] != path);
    files.push(json!({"path": path, "contents": contents}));
    env.write("bootstrap.ign", config.to_string());
}

fn wrong_names_and_files_are_reported_together(tier: Tier) {
    let env = Env::new(tier);
    env.upi("check").ok().says("No fault found.").writes_nothing();
    plant_certificate(&env, -3);
    env.set(json!({
        "os_flavor_master": "m1.xlrage", "os_flavor_worker": "m1.diskless", "os_image_rhcos": "rhcso", "os_external_network": "extrenal",
        "os_api_fip": "203.0.113.23", "os_external_dns": ["192.0.2.53", "192.0.2.153"], "os_apiVIP": "10.0.0.6", "os_network_mtu": 1300,
        "os_compute_pools": [{"name": "edge", "count": 1, "flavor": "m1.tiny", "key_pair": "laptop", "zones": ["nuva"], "root_volume": {"size": 100, "type": "ssd"}}],
    }));
    env.quota(Compute, json!({"instances": 2}));
    refused(
        &env,
        &[
            "no flavor `m1.xlrage`",
            "Did you mean `m1.xlarge`",
            "no image `rhcso`",
            "Did you mean `rhcos`",
            "no network `extrenal`",
            "Did you mean `external`",
            "no key pair `laptop`",
            "no availability zone `nuva`",
            "Did you mean `nova`",
            "no volume type `ssd`",
            "the flavor `m1.diskless` has no disk",
            "`m1.tiny` is too small for a worker: it has 1 of 2 vCPUs, 512 of 8192 MiB",
            "quota for instances: 8 needed, 2 free",
            "no floating IP 203.0.113.23",
            "kubelet-signer.crt expired",
            "example resolvers 192.0.2.53, 192.0.2.153",
            "has MTU 1300",
            "the API VIP 10.0.0.5, but os_apiVIP is 10.0.0.6",
        ],
    );
    let document = env.upi("check --output json").exits(2).json();
    assert!(document.to_string().contains("m1.xlrage"), "{document}");
}

fn ambiguous_and_taken_things_are_reported_together(tier: Tier) {
    let (env, id) = (Env::new(tier), |item: &Value| item["id"].text().to_owned());
    let make = |kind: &str, fields: Value| env.api().create(Network, &format!("/v2.0/{kind}s"), json!({kind: fields}));
    let network = make("network", json!({"name": "mine", "mtu": 1300}));
    let subnet =
        make("subnet", json!({"name": "mine", "network_id": network["id"], "cidr": "10.0.0.0/16", "ip_version": 4}));
    let external = env.api().named(Network, "/v2.0/networks", "external");
    let router = make("router", json!({"external_gateway_info": {"network_id": external["id"]}}));
    env.api().put(
        Network,
        &format!("/v2.0/routers/{}/add_router_interface", id(&router)),
        json!({"subnet_id": subnet["id"]}),
    );
    let squatter = make(
        "port",
        json!({"name": "squatter", "network_id": network["id"], "fixed_ips": [{"ip_address": "10.0.0.5"}]}),
    );
    let address = env.variables()["os_ingress_fip"].text().to_owned();
    let floating = &env.api().list(Network, &format!("/v2.0/floatingips?floating_ip_address={address}"))[0];
    env.api().put(
        Network,
        &format!("/v2.0/floatingips/{}", id(floating)),
        json!({"floatingip": {"port_id": squatter["id"]}}),
    );
    let twin = env.api().call(Image, "POST", "/v2/images", json!({"name": "rhcos"}));
    env.set(json!({"os_machines_subnet": "mine", "os_external_dns": null}));
    refused(
        &env,
        &[
            "2 images are named `rhcos`",
            &id(&twin),
            &format!("os_apiVIP 10.0.0.5 is in use by port `squatter` ({})", id(&squatter)),
            &format!("floating IP {address} is in use by port {}", id(&squatter)),
            "os_ingressVIP 10.0.0.7 is inside the allocation pool",
            "network `mine` has MTU 1300",
        ],
    );
    env.set(json!({"os_subnet_range": null, "os_apiVIP": "10.0.0.5", "os_ingressVIP": "10.1.0.7", "os_external_network": "radio", "os_api_fip": "auto"}));
    refused(
        &env,
        &[
            "os_ingressVIP 10.1.0.7 is outside the usable addresses of subnet `mine`",
            "`radio` is not an external network",
        ],
    );
}

fn quota_is_counted_exactly_and_only_once(tier: Tier) {
    let env = Env::of(tier, "4.14", 1);
    env.set(json!({"os_api_fip": "auto", "os_compute": {"root_volume": {"size": 100}}}));
    // The project has three floating IPs, and a default group with four rules.
    let rules = crate::support::snapshot::golden("4.14").iter().filter(|line| line.starts_with("rule ")).count() as i64;
    let set = |less: i64| {
        let limits = |exact: &[(&str, i64)]| {
            exact.iter().map(|(name, limit)| (name.to_string(), json!(limit - less))).collect::<Value>()
        };
        env.quota(
            Compute,
            limits(&[
                ("instances", 5),
                ("cores", 36),
                ("ram", 73_728),
                ("server_groups", 2),
                ("server_group_members", 3),
            ]),
        );
        env.quota(Volume, limits(&[("volumes", 1), ("gigabytes", 100)]));
        env.quota(
            Network,
            limits(&[
                ("network", 1),
                ("subnet", 1),
                ("router", 1),
                ("port", 8),
                ("floatingip", 4),
                ("security_group", 3),
                ("security_group_rule", rules + 4),
            ]),
        );
    };
    set(1);
    [
        "instances: 5 needed, 4 free",
        "cores: 36 needed, 35 free",
        "RAM (MiB): 73728 needed, 73727 free",
        "server groups: 2 needed, 1 free",
        "needs 3, and the limit is 2",
        "volumes: 1 needed, 0 free",
        "gigabytes: 100 needed, 99 free",
        "networks: 1 needed, 0 free",
        "subnets: 1 needed, 0 free",
        "routers: 1 needed, 0 free",
        "ports: 8 needed, 7 free",
        "floating IPs: 1 needed, 0 free (3 of 3 in use)",
        "security groups: 2 needed, 1 free",
        &format!("security group rules: {rules} needed, {} free", rules - 1),
    ]
    .into_iter()
    .fold(env.upi(UP).exits(2).writes_nothing(), Run::says);
    set(0);
    env.upi("up --until bootstrap").ok();
    env.upi(UP).ok();
    let again = env.upi(UP).ok().writes_nothing();
    assert!(
        !again.requests.iter().any(|request| request.path.contains("quota") || request.path.contains("limits")),
        "{again}"
    );
}

fn a_check_can_be_skipped(tier: Tier) {
    let env = Env::new(tier);
    env.set(json!({"os_external_dns": ["192.0.2.53"], "os_flavor_worker": "m1.diskless"}));
    env.upi("check --skip-check resolvers").exits(2).blames("--skip-check flavors").never_says("192.0.2.53");
    env.upi("check --skip-check resolvers,flavors").ok();
    env.upi("check --skip-check qouta").exits(2).blames("quota");
    env.upi("up --until network --skip-check resolvers").ok();
}

fn workers_wait_when_quota_fits_only_without_bootstrap(tier: Tier) {
    let env = Env::of(tier, "4.14", 2);
    env.quota(Compute, json!({"instances": 5, "cores": 32}));
    env.upi(UP).exits(2).blames("or run all of `upi up`").writes_nothing();
    assert_eq!(env.upi("check --output json").ok().json()["workers_wait"], true);
    env.guests();
    let run = env.upi("up").ok().says("wait for its removal");
    assert!(run.requests.iter().all(|request| request.status != 403), "{run}");
    assert_eq!(env.kube().ready_nodes().len(), 5);
    env.assert_blameless();
}

fn missing_features_are_named(tier: Tier) {
    let mut cloud = Options::old_and_minimal();
    cloud.extensions.remove("allowed-address-pairs");
    let env = Env::with(tier, Setup { kind: "4.14-kuryr", cloud, ..Setup::default() });
    env.set(json!({"os_root_volume": {"size": 100}, "os_ignition_host": "swift"}));
    refused(
        &env,
        &["`trunk`, which is needed for Kuryr", "`allowed-address-pairs`", "no Octavia", "no Cinder", "no Swift"],
    );

    env.fake().options.extensions.remove("router");
    env.faults(json!({"rules": [{"path": "/routers", "action": "refuse", "status": 404}]}));
    refused(&env, &["the extension `router`"]);
}

fn the_installers_files_must_agree(tier: Tier) {
    let (env, config) = (Env::new(tier), include_str!("../../inputs/install-config.yaml"));
    env.write("install-config.yaml.prepared", config);
    env.upi("check").ok();
    let changes = [
        ("name: openshift", "name: other"),
        ("10.0.0.0/16", "10.8.0.0/16"),
        ("10.0.0.7", "10.0.0.9"),
        ("replicas: 3", "replicas: 5"),
        ("OVNKubernetes", "Kuryr\n  clusterNetworkMTU: 1400"),
        ("    cloud:", "    loadBalancer: {type: UserManaged}\n    cloud:"),
    ];
    env.write(
        "install-config.yaml.prepared",
        changes.iter().fold(config.to_owned(), |text, (old, new)| text.replace(old, new)),
    );
    env.set(json!({"os_network_mtu": 1442}));
    refused(
        &env,
        &[
            "install-config.yaml.prepared:19: the cluster is `other`, but in metadata.json it is `openshift`",
            "machineNetwork is 10.8.0.0/16, but the inventory puts the nodes in 10.0.0.0/16",
            "ingressVIP is 10.0.0.9, but os_ingressVIP is 10.0.0.7",
            "controlPlane.replicas is 5",
            "networkType is Kuryr",
            "loadBalancer.type",
            "clusterNetworkMTU is 1400",
        ],
    );
}

fn doubts_are_warnings(tier: Tier) {
    let env = Env::with(tier, Setup { cloud: Options { mtu: 1350, ..Options::default() }, ..Setup::default() });
    plant_certificate(&env, 2);
    env.set(json!({"os_flavor_master": "m1.large", "os_external_dns": null, "os_ignition_url": "https://files.example/bootstrap.ign"}));
    let warnings = env.upi("check --output json").ok().json()["warnings"].to_string();
    for text in ["too small for a master", "expires at", "must resolve files.example"] {
        assert!(warnings.contains(text), "{warnings}");
    }
    env.upi("up --until network").ok().says("has MTU 1350");
}

fn an_unreadable_quota_stops_nothing(tier: Tier) {
    let env = Env::new(tier);
    env.faults(json!({"rules": [{"path": "/quotas/|/limits", "action": "refuse", "status": 403}]}));
    env.upi("check").ok().says("Nova's quota could not be checked").says("Neutron's quota could not be checked");
}

fn an_image_must_be_active_and_fit(tier: Tier) {
    let env = Env::new(tier);
    env.api().call(Image, "POST", "/v2/images", json!({"name": "large", "min_disk": 120, "min_ram": 10_000}));
    env.set(json!({"os_image_rhcos": "large"}));
    refused(
        &env,
        &[
            "is queued, not active",
            "needs 120 GiB of disk",
            "needs 10000 MiB of memory, and the flavor `m1.large` has 8192",
        ],
    );
}

fn limits_on_one_server_or_volume_are_known_beforehand(tier: Tier) {
    let env = Env::of(tier, "4.14", 2);
    let metadata: Value = (0..127).map(|number| (format!("key{number}"), "value")).collect();
    env.set(json!({"os_compute": {"metadata": metadata, "root_volume": {"size": 100, "type": "__DEFAULT__"}}}));
    env.quota(Volume, json!({"per_volume_gigabytes": 99, "volumes___DEFAULT__": 1, "gigabytes___DEFAULT__": 199}));
    refused(
        &env,
        &[
            "a worker server needs 130, and the limit is 128",
            "a root volume has 100 GiB, and the limit is 99",
            "volumes___DEFAULT__: 2 needed, 1 free",
            "gigabytes___DEFAULT__: 200 needed, 199 free",
        ],
    );
    env.set(json!({"os_compute": {"root_volume": {"size": 99, "type": "__DEFAULT__"}}}));
    env.quota(Volume, json!({"volumes___DEFAULT__": 2}));
    env.upi("check").ok().never_says("could not be checked");
}

fn volume_zones_may_have_names_of_their_own(tier: Tier) {
    let cloud = Options { zones: vec!["az1", "az2"], ..Options::default() };
    let env = Env::with(tier, Setup { workers: 2, cloud, ..Setup::default() });
    env.fake().set_volume_zones(&["ceph-a", "ceph-b"]);
    let workers = |zones: [&str; 2]| json!({"os_compute": {"root_volume": {"size": 100, "zones": zones}}});
    env.set(json!({"os_zones": ["az1", "az2"], "os_root_volume": {"size": 100}}));
    env.set(workers(["az1", "az2"]));
    refused(&env, &["no volume zone `az1`", "`ceph-a`"]);
    env.set(workers(["ceph-a", "ceph-b"]));
    env.upi(UP).ok();
    env.upi("plan --check --until compute-nodes").ok();
    for (server, zones) in [("master-1", ["az2", "ceph-a"]), ("worker-1", ["az2", "ceph-b"])] {
        let volume = env.api().named(Volume, "/volumes/detail", &env.name(&format!("{server}-root")));
        let server = env.api().server(&env.name(server));
        assert_eq!([&server["OS-EXT-AZ:availability_zone"], &volume["availability_zone"]], zones);
    }
}

fn what_is_packed_into_bootstrap_ign_is_read_whole_or_refused(tier: Tier) {
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let (env, mebibyte) = (Env::new(tier), format!("{}\n", "#".repeat(1023)).repeat(1024));
    plant_signer(&env, &gzip(&(mebibyte.clone() + &certificate(-3))), Some("gzip"));
    env.upi("check").exits(2).blames("kubelet-signer.crt expired");
    plant_signer(&env, &gzip(&mebibyte).repeat(512), Some("gzip"));
    env.start(&mut env.capped("check")).wait().exits(2).blames("unpack to more than the limit of 32 MiB");
}
