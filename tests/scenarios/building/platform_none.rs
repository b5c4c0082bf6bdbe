//! `platform: none`: no VIPs, more DNS records, no cloud controller, and Nodes whose names carry a domain.

use crate::fake::kube::NODES;
use crate::scenarios::nodes::lifecycle::lose;
use crate::support::prelude::*;

scenarios! {
    fake: [
        init_and_prepare_leave_the_platform_alone, with_the_users_balancer_the_records_are_printed,
        a_node_of_an_earlier_server_makes_way,
    ],
    lab: [from_install_config_to_down, nodes_with_a_domain_live_a_whole_life],
    slow: [nodes_with_a_domain_live_a_whole_life, the_platform_cannot_change, a_master_with_a_domain_is_replaced],
}

const INSTALL_CONFIG: &str = include_str!("../../inputs/platform-none.yaml");

fn cluster(tier: Tier, workers: usize) -> Env {
    let env = Env::with(tier, Setup { workers, tls: tier == Tier::Lab, ..Setup::default() });
    env.without_platform();
    env.set(json!({"os_api_fip": null, "os_ingress_fip": null}));
    env
}

fn with_domain(env: &Env) -> GuestSettings {
    GuestSettings { node_domain: Some(env.domain()), ..GuestSettings::default() }
}

/// A folder with nothing but the installer's input.
fn before_the_installer(tier: Tier) -> Env {
    let env = Env::small(tier);
    std::fs::remove_dir_all(&env.dir).unwrap();
    env.write("install-config.yaml", INSTALL_CONFIG);
    env
}

fn init_and_prepare_leave_the_platform_alone(tier: Tier) {
    let env = before_the_installer(tier);
    env.upi("init --workers 2").ok().says("a balancer is yours to run").writes_nothing();
    let variables = env.variables();
    assert_eq!([&variables["os_platform"], &variables["os_load_balancer"]], ["none", "UserManaged"]);
    assert!(variables["os_api_fip"].is_null(), "{variables}");
    env.upi("check").ok().writes_nothing();
    env.upi("prepare -e os_platform=openstack").exits(2).blames("the platform is none, but os_platform is openstack");
    env.upi(&format!("prepare --cloud {}", env.project)).ok().writes_nothing();
    let config: Value = serde_saphyr::from_str(&env.read("install-config.yaml")).unwrap();
    assert_eq!(config["platform"], json!({"none": {}}));
    assert_eq!(config["networking"]["machineNetwork"], json!([{"cidr": "10.0.0.0/16"}]));
    assert!(!config.to_string().contains("openstack"), "{config}");

    std::fs::remove_file(env.dir.join("inventory.yaml")).unwrap();
    env.upi("init -e os_load_balancer=Octavia").ok();
    assert_eq!([&env.variables()["os_load_balancer"], &env.variables()["os_api_fip"]], ["Octavia", "auto"]);
}

fn from_install_config_to_down(tier: Tier) {
    let mut env = Env::new(tier);
    let kubeconfig = env.read("auth/kubeconfig");
    std::fs::remove_dir_all(&env.dir).unwrap();
    env.write("install-config.yaml", INSTALL_CONFIG);
    env.upi("init --workers 1 -e os_load_balancer=Octavia").ok();
    env.upi("check").ok();
    env.prepare_with_installer("4.21").ok();
    assert!(!env.manifests_in_bootstrap().keys().any(|name| name.contains("cloud-creds")));
    env.infra_id = serde_json::from_str::<Value>(&env.read("metadata.json")).unwrap()["infraID"].text().into();
    env.write("auth/kubeconfig", kubeconfig);
    env.guests_with(GuestSettings { node_domain: Some("example.com".into()), ..GuestSettings::default() });
    env.upi("up").ok().says("api-int.agnostic.example.com. IN A 10.0.0.5");
    assert_eq!(env.kube().ready_nodes().iter().filter(|name| name.ends_with(".example.com")).count(), 4);
    env.upi("test").ok();
    env.assert_blameless();
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn nodes_with_a_domain_live_a_whole_life(tier: Tier) {
    let (env, node) = (cluster(tier, 2), |env: &Env, suffix: &str| format!("{}.{}", env.name(suffix), env.domain()));
    let zone = format!("{}.example.", env.project);
    let made = env.api().call(Dns, "POST", "/v2/zones", json!({"name": zone, "email": "admin@example.com"}));
    let records = || {
        let sets = env.api().list(Dns, &format!("/v2/zones/{}/recordsets", made["id"].text()));
        let live = sets.iter().filter(|set| set["type"] == "A" && set["action"] != "DELETE");
        let mut lines = Vec::from_iter(live.map(|set| format!("{} {}", set["name"].text(), set["records"][0].text())));
        lines.sort();
        lines
    };
    let assert_records = |workers: usize| {
        let vips = [("*.apps", "10.0.0.7"), ("api-int", "10.0.0.5"), ("api", "10.0.0.5")];
        let mut lines = vips.map(|(name, address)| format!("{name}.{}. {address}", env.domain())).to_vec();
        for (pool, index) in (0..3).map(|n| ("master", n)).chain((0..workers).map(|n| ("worker", n))) {
            let address = env.own("ports", &format!("{pool}-port-{index}"))["fixed_ips"][0]["ip_address"].take();
            lines.push(format!("{}. {}", node(&env, &format!("{pool}-{index}")), address.text()));
        }
        assert_eq!(records(), lines);
    };
    let hook = json!({"before": "drain", "run": ["/bin/sh", "-c", "echo $UPI_NODE >>drained"]});
    env.set(json!({"os_dns_zone": zone, "os_compute": {"labels": {"tier": "web"}}, "os_hooks": [hook]}));
    env.guests_with(GuestSettings { expiring: true, ..with_domain(&env) });
    env.upi("up").ok();
    assert_records(2);
    let first = env.kube().get(&format!("{NODES}/{}", node(&env, "worker-0")));
    assert!(first["spec"]["providerID"].is_null() && first["metadata"]["labels"]["tier"] == "web", "{first}");
    let status = env.upi("status -o json").ok().json();
    assert!(status["machines"].items().iter().all(|it| it["phase"] == "operational"), "{status}");

    env.deploy();
    let lows = env.witness(|| drop(env.upi("replace worker-0 --yes").ok()));
    assert!(lows.workers >= 2 && lows.pods >= 2, "{lows:?}");
    assert_eq!(env.read("drained").lines().next(), Some(node(&env, "worker-0").as_str()));
    assert_records(2);
    // Nothing else deletes the Node of a server that has gone.
    lose(&env, "worker-1");
    env.upi("up").ok().says("Deleted node");
    env.upi("stop --yes").ok();
    env.upi("start").ok();
    env.set(json!({"os_compute_nodes_number": 1, "os_compute": null}));
    env.upi("up --prune --yes").ok();
    assert_records(1);
    env.assert_settled(1, "rhcos");
    env.upi("test").ok();
    env.upi("down --yes").ok();
    env.assert_nothing_left();
    assert_eq!(records(), [""; 0]);
}

fn a_master_with_a_domain_is_replaced(tier: Tier) {
    let env = cluster(tier, 1);
    env.guests_with(with_domain(&env));
    env.upi("up").ok();
    env.with_etcd(|etcd| {
        env.upi("replace master-0 --yes").ok();
        etcd.assert_three();
        lose(&env, "master-1");
        env.upi("replace master-1 --yes").ok();
        etcd.assert_three();
    });
    env.assert_settled(1, "rhcos");
}

fn with_the_users_balancer_the_records_are_printed(tier: Tier) {
    let env = cluster(tier, 1);
    env.set(
        json!({"os_apiVIP": "192.0.2.5", "os_ingressVIP": "192.0.2.5", "os_compute": {"addresses": ["10.0.1.20"]}}),
    );
    let run = env.upi("up --until compute-nodes").ok().says(&format!("api-int.{}. IN A 192.0.2.5", env.domain()));
    let run = run.says(&format!("{}.{}. IN A 10.0.1.20", env.name("worker-0"), env.domain()));
    assert!(run.requests.iter().all(|request| request.service != LoadBalancer));
    assert!(env.snapshot().iter().filter(|line| line.starts_with("port ")).all(|line| line.contains("pairs=[] ")));
}

fn a_node_of_an_earlier_server_makes_way(tier: Tier) {
    let env = cluster(tier, 1);
    env.guests_with(with_domain(&env));
    env.upi("up").ok();
    lose(&env, "worker-0");
    env.upi("up compute-nodes").ok();
    env.upi("plan").ok().says("an earlier server's");
    env.upi("up").ok();
    env.assert_settled(1, "rhcos");
}

fn the_platform_cannot_change(tier: Tier) {
    let env = cluster(tier, 1);
    env.guests();
    env.upi("up").ok();
    let run = env.upi("up -e os_platform=openstack -e os_load_balancer=UserManaged").exits(2).writes_nothing();
    run.blames("metadata.json is for the platform none").blames("was installed with the platform none");
}
