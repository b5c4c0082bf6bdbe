//! What the `nova` step shows and refuses before a pod runs. `nova_lab.rs` runs the pods.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::prelude::*;
use crate::support::run::Run;

scenarios! {
    fake: [
        render_prints_the_objects_in_order_and_no_secret,
        each_pool_and_cell_has_its_own_settings,
        hosts_join_with_the_users_config_map_and_secret,
        every_fault_of_the_block_is_named_at_once,
        secrets_are_checked_before_anything_is_made,
        a_password_in_an_old_encoding_is_refused,
        check_warns_and_plan_shows_the_step,
        the_examples_plans_are_as_they_were,
        a_cluster_without_nova_never_meets_it,
        a_host_is_kept_while_nova_cannot_be_asked_about_its_guests,
    ]
}

const PASSWORD: &str = "pa$$-of-nova";
const SECRETS: [(&str, &str); 6] = [
    ("NOVA_PASSWORD", PASSWORD),
    ("NOVA_API_DATABASE", "mysql+pymysql://nova:pa$$-of-nova@db.example/api"),
    ("NOVA_CELL0_DATABASE", "mysql+pymysql://nova:pa$$-of-nova@db.example/cell0"),
    ("NOVA_CELL1_DATABASE", "mysql+pymysql://nova:pa$$-of-nova@db.example/cell1"),
    ("NOVA_API_BUS", "rabbit://nova:pa$$-of-nova@mq.example/api"),
    ("NOVA_CELL1_BUS", "rabbit://nova:pa$$-of-nova@a.example:5671,nova:pa$$-of-nova@b.example:5673/cell1"),
];

fn example(tier: Tier, inventory: &str) -> Env {
    let env = Env::of(tier, "4.21", 2);
    env.write("inventory.yaml", inventory);
    env
}

fn full_example(tier: Tier) -> Env {
    example(tier, include_str!("../../../inventory/nova.yaml"))
}

fn upi(env: &Env, arguments: &str) -> Run {
    env.start(env.command(arguments).envs(SECRETS)).wait().never_says("of-nova")
}

struct Objects(Vec<Value>);

impl Objects {
    fn of(env: &Env) -> Self {
        Self(upi(env, "render --output json").ok().json()["items"].as_array().unwrap().clone())
    }

    fn names(&self, kinds: &[&str]) -> Vec<&str> {
        let chosen = self.0.iter().filter(|object| kinds.contains(&object["kind"].as_str().unwrap()));
        chosen.map(|object| object["metadata"]["name"].as_str().unwrap()).collect()
    }

    fn get(&self, kind: &str, name: &str) -> &Value {
        self.0.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()
    }

    fn container(&self, kind: &str, name: &str) -> &Value {
        &self.get(kind, name)["spec"]["template"]["spec"]["containers"][0]
    }

    #[track_caller]
    fn assert_conf(&self, name: &str, lines: &[&str]) {
        let conf = self.get("ConfigMap", name)["data"]["nova.conf"].as_str().unwrap();
        for line in lines {
            assert!(conf.lines().any(|own| own == *line), "no `{line}` in\n{conf}");
        }
    }
}

fn render_prints_the_objects_in_order_and_no_secret(tier: Tier) {
    let env = full_example(tier);
    let objects = Objects::of(&env);
    assert_eq!(
        objects.names(&["Job", "Deployment", "DaemonSet"]).join(" ").replace("-worker-osp", ""),
        "nova-schema nova-cell-mapping nova-upgrade-check nova-conductor nova-cell1-conductor nova-scheduler \
         nova-cell1-novncproxy nova-metadata nova-api virtlogd iscsid libvirtd nova-migration-target nova-guard-0 \
         nova-guard-1 nova-compute nova-host-discovery nova-data-migrations"
    );
    for object in &objects.0 {
        assert_eq!(object["metadata"]["labels"]["app.kubernetes.io/managed-by"], "upi");
        if object["kind"] == "Secret" {
            assert!(object["data"].as_object().unwrap().values().all(|value| value == "<hidden>"));
        }
    }
    objects.assert_conf("nova-compute-worker-osp", &["cpu_dedicated_set = 4-7", "initial_cpu_allocation_ratio = 4"]);
    let compute = objects.container("DaemonSet", "nova-compute-worker-osp");
    assert_eq!(
        compute["readinessProbe"]["exec"]["command"],
        json!(["healthcheck_port", "nova-compute", "5671", "5673"])
    );
    assert_eq!(compute["securityContext"]["privileged"], true);
    assert_eq!(objects.container("Deployment", "nova-api")["securityContext"]["allowPrivilegeEscalation"], false);
    assert_eq!(
        objects.names(&["Ingress", "PodDisruptionBudget"]),
        ["nova-cell1-novncproxy", "nova-api", "nova-api", "nova-guard"]
    );

    let config = objects.get("MachineConfig", objects.names(&["MachineConfig"])[0]);
    assert_eq!(config["spec"]["kernelArguments"], json!(["isolcpus=4-7"]));
    assert_eq!(config["metadata"]["labels"]["machineconfiguration.openshift.io/role"], "worker-osp");

    let text = upi(&env, "render").ok();
    assert!(text.requests.is_empty() && env.kube_connections() == 0);
    assert_eq!(serde_saphyr::from_multiple::<Value>(&text.stdout).unwrap(), objects.0);
}

fn each_pool_and_cell_has_its_own_settings(tier: Tier) {
    let env = full_example(tier);
    let pool = |name| json!({"name": name, "count": 1, "role": "nova-compute"});
    env.set(json!({"os_compute_pools": [pool("near"), pool("far")]}));
    env.write("far-database", "mysql+pymysql://nova:x@db.example/far\n");
    env.write("far-bus", "rabbit://nova:x@mq.example/far\r\n");
    let far = json!({"database": {"file": "far-database"}, "transport_url": {"file": "far-bus"}, "conductor": {"replicas": 3}});
    env.set_nova("control_plane.cells.far", far);
    upi(&env, "render").exits(2).blames("nova.compute.cell is missing");

    let far = json!({"cell": "far", "cpu_dedicated_set": "2-5,^3", "libvirtd": {"image": "own/libvirt:1"}});
    env.set_nova("compute", json!({"cell": "cell1", "config": {"pci": {"alias": ["a", "b"]}}, "pools": {"far": far}}));
    let objects = Objects::of(&env);
    assert_eq!(objects.names(&["DaemonSet"]).len(), 10);
    assert_eq!(objects.names(&["MachineConfigPool"]), ["far"]);
    assert_eq!(objects.get("Deployment", "nova-far-conductor")["spec"]["replicas"], 3);
    assert_eq!(objects.get("Deployment", "nova-cell1-conductor")["spec"]["replicas"], 1);
    assert_eq!(objects.container("DaemonSet", "libvirtd-far")["image"], "own/libvirt:1");
    objects
        .assert_conf("nova-compute-far", &["cpu_dedicated_set = 2,4-5", "alias = a", "alias = b", "enabled = false"]);
    objects.assert_conf("nova-compute-near", &["alias = a", "enabled = true"]);
}

fn hosts_join_with_the_users_config_map_and_secret(tier: Tier) {
    let env = example(tier, include_str!("../../../inventory/nova-hosts.yaml"));
    let kube = env.kube();
    kube.set_reachable(true);
    upi(&env, "render").exits(2).blames("namespace openstack has no ConfigMap common-config");

    let data = json!({"keystoneAPI": "http://id.example/v3", "glanceAPI": "http://images.example", "memcacheServers": "m:11211"});
    kube.call(
        "POST",
        "/api/v1/namespaces/openstack/configmaps",
        json!({"metadata": {"name": "common-config"}, "data": data}),
    );
    let secret = BASE64_STANDARD.encode(PASSWORD);
    let data = json!({"NovaPassword": secret, "NeutronPassword": secret});
    kube.call(
        "POST",
        "/api/v1/namespaces/openstack/secrets",
        json!({"metadata": {"name": "osp-secrets"}, "data": data}),
    );
    upi(&env, "render").exits(2).blames("the Secret osp-secrets has no key RabbitTransportURL");

    let bus = json!({"data": {"RabbitTransportURL": BASE64_STANDARD.encode(SECRETS[4].1)}});
    kube.call("PATCH", "/api/v1/namespaces/openstack/secrets/osp-secrets", bus);
    let objects = Objects::of(&env);
    assert!(objects.names(&["Job", "Deployment", "MachineConfig"]).iter().all(|name| name.starts_with("nova-guard-")));
    let lines = [
        "auth_url = http://id.example/v3",
        "endpoint_override = http://images.example",
        "memcached_servers = m:11211",
        "username = neutron",
    ];
    objects.assert_conf("nova-compute-worker-osp", &lines);
}

fn every_fault_of_the_block_is_named_at_once(tier: Tier) {
    let faults = [
        (
            "{env: NOVA_PASSWORD}",
            PASSWORD,
            "inventory.yaml:23: nova.keystone.password is a secret, which the inventory must not hold",
        ),
        ("replicas: 2", "replica: 2", "did you mean `replicas`?"),
        ("memory: 1Gi", "memory: 1GB", "nova.control_plane.api.resources.requests.memory has an unusable value"),
        ("cpu_shared_set: 0-3", "cpu_shared_set: 0-5", "both have 4-5"),
        ("https://nova.apps", "nova.apps", "nova.control_plane.public_url has an unusable value"),
        (
            "initial_cpu_allocation_ratio: 4",
            "transport_url: x",
            "nova.compute.config.DEFAULT.transport_url is a secret",
        ),
        (", tag: 2025.1-ubuntu-noble", "", "nova.images.tag is missing"),
    ];
    let sound = include_str!("../../../inventory/nova.yaml").to_owned();
    let env = example(tier, &faults.iter().fold(sound, |text, (sound, faulty, _)| text.replace(sound, faulty)));
    faults.iter().fold(upi(&env, "up").exits(2).writes_nothing(), |run, (.., message)| run.says(message));
    upi(&env, "config").ok();

    env.set_nova("control_plane.cells", Value::Null);
    env.set_nova("control_plane.console_proxy", json!({"replicas": 2, "colour": 1}));
    upi(&env, "up").exits(2).says("names no cell").says("service_type").never_says("console_proxy.replicas");

    env.set(json!({"nova": null}));
    upi(&env, "up").exits(2).writes_nothing().blames("the inventory has no `nova` block");
}

fn a_password_in_an_old_encoding_is_refused(tier: Tier) {
    let env = full_example(tier);
    env.write("password", b"#caf\xe9\n");
    env.set_nova("keystone.password", json!({"file": "password"}));
    upi(&env, "up").exits(2).blames("password:1: this is not UTF-8 text").writes_nothing();
}

fn secrets_are_checked_before_anything_is_made(tier: Tier) {
    let env = full_example(tier);
    let mut command = env.command("up");
    command
        .envs(SECRETS)
        .env_remove("NOVA_PASSWORD")
        .env("NOVA_CELL1_BUS", SECRETS[4].1)
        .env("NOVA_API_DATABASE", PASSWORD);
    (env.start(&mut command).wait().exits(2).writes_nothing().never_says("of-nova"))
        .says("the variable NOVA_PASSWORD is not set")
        .says("names the same virtual host")
        .says("nova.control_plane.api_database is not a URL");
}

fn the_examples_plans_are_as_they_were(tier: Tier) {
    let hosts = example(tier, include_str!("../../../inventory/nova-hosts.yaml"));
    for (name, env) in [("nova", full_example(tier)), ("nova-hosts", hosts)] {
        env.assert_shown(&format!("plan-{name}"), &upi(&env, "plan").ok().stdout);
        upi(&env, "up --until compute-nodes").ok();
        env.assert_shown(&format!("down-{name}"), &upi(&env, "plan --down").ok().stdout);
    }
}

fn check_warns_and_plan_shows_the_step(tier: Tier) {
    let env = full_example(tier);
    upi(&env, "check").ok().says("hardware virtualisation").says("network agent");
    env.set_nova("compute.virt_type", json!("qemu"));
    upi(&env, "check").ok().never_says("hardware virtualisation").says("network agent");
    let plan = upi(&env, "plan --output json").ok().json();
    assert_eq!(plan["actions"].as_array().unwrap().last().unwrap()["step"], "nova");

    upi(&env, "up --until compute-nodes").ok();
    upi(&env, "up nova").exits(2).blames("install-complete");
    // An install that never finished has no guests to ask Nova about.
    upi(&env, "down --yes").ok();
    assert_eq!(env.kube_connections(), 0);
}

fn a_cluster_without_nova_never_meets_it(tier: Tier) {
    let env = Env::new(tier);
    assert_eq!(env.upi("render").ok().stdout, "");
    for command in ["check", "plan", "status"] {
        env.upi(command).ok().never_says("nova").never_says("Nova");
    }
}

fn a_host_is_kept_while_nova_cannot_be_asked_about_its_guests(tier: Tier) {
    let env = Env::of(tier, "4.21", 1);
    env.set(json!({"os_compute_pools": [{"name": "osp", "count": 1}]}));
    env.guests();
    env.upi("up").ok();
    let labels = json!({
        "app.kubernetes.io/managed-by": "upi", "app.kubernetes.io/part-of": "nova",
        "app.kubernetes.io/name": "nova-compute", "nova.upi/pool": "osp",
    });
    let set = json!({"metadata": {"name": "nova-compute-osp", "namespace": "nova", "labels": labels}});
    env.kube().call("POST", "/apis/apps/v1/namespaces/nova/daemonsets", set);

    env.set(json!({"os_compute_pools": []}));
    let run = env.upi("up --prune --yes").says("put the block back");
    assert_ne!(run.code, 0);
    assert!(env.kube().ready_nodes().contains(&env.name("osp-0")));

    // Its password is not to be had, so nothing is known of its guests.
    let keystone = json!({"url": "http://127.0.0.1:9/v3", "password": {"env": "UNSET"}});
    let compute = json!({"transport_url": {"env": "UNSET"}});
    env.set(json!({
        "os_compute_pools": [{"name": "osp", "count": 1, "role": "nova-compute"}],
        "nova": {"images": {"prefix": "kolla/", "tag": "1"}, "keystone": keystone, "compute": compute},
    }));
    assert!(env.upi("status").ok().stdout.contains("the variable UNSET is not set"));
    env.upi("test").exits(3).says("nova InputsReady");
    env.upi("down --yes").exits(2).writes_nothing().blames("--abandon-guests");
    env.upi("down --yes --abandon-guests").ok();
    env.assert_nothing_left();
}
