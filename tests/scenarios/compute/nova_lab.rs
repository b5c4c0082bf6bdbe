//! Nova's life on a cluster, with its real services. One story, since each start costs a minute of both cores.

use crate::support::lab::{command as lab_command, run as lab_run};
use crate::support::prelude::*;
use crate::support::run::Run;

scenarios! { lab: [nova_runs_on_the_cluster_and_loses_no_guest] }

const OURS: &str = "labelSelector=app.kubernetes.io/part-of%3Dnova";
const PASSWORD: &str = "s3cret";

pub fn nova(arguments: &[&str]) -> String {
    lab_run(&[&["nova"], arguments].concat())
}

/// Takes the second region out of the lab's catalog, however the test ends.
pub struct Region<'a>(pub &'a Env);

impl Drop for Region<'_> {
    fn drop(&mut self) {
        self.0.stop_guests();
        lab_command().args(["nova", "clear"]).status().ok();
    }
}

fn nova_runs_on_the_cluster_and_loses_no_guest(tier: Tier) {
    let env = Env::of(tier, "4.21", 1);
    env.kube();
    let _region = Region(&env);
    nova(&["prepare", env.dir.to_str().unwrap()]);
    env.guests();
    it_comes_up_and_a_second_up_changes_nothing(&env);
    a_new_host_reboots_before_it_can_get_a_guest(&env);
    pruning_a_host_migrates_its_guests(&env);
    only_neutrons_agent_gets_a_guests_user_data(&env);
    with_nowhere_to_go_it_refuses(&env);
    a_changed_setting_rolls_the_pods(&env);
    watch_puts_back_what_was_deleted(&env);
    a_new_image_upgrades_in_order_and_cannot_go_back(&env);
    down_leaves_no_object_and_keeps_the_databases(&env);
    env.assert_blameless();
    env.upi("down --yes").ok();
}

/// The step's changes, each as `kind name`.
pub fn changes(run: &Run) -> Vec<String> {
    let events = run.events();
    let tasks =
        events.iter().filter(|event| event["event"] == "planned").flat_map(|event| event["tasks"].as_array().unwrap());
    let changes = tasks.filter(|task| task["step"] == "nova" && task["verb"] != "wait");
    changes.map(|task| format!("{} {}", task["kind"].as_str().unwrap(), task["name"].as_str().unwrap())).collect()
}

/// Every object of ours but the pods, with its version.
fn objects(env: &Env) -> Vec<String> {
    let groups = [
        ("api/v1", "namespaces serviceaccounts configmaps secrets services"),
        ("apis/apps/v1", "daemonsets deployments"),
        ("apis/batch/v1", "jobs"),
        ("apis/rbac.authorization.k8s.io/v1", "roles rolebindings"),
        ("apis/machineconfiguration.openshift.io/v1", "machineconfigs machineconfigpools"),
    ];
    let paths =
        groups.iter().flat_map(|(api, kinds)| kinds.split(' ').map(move |kind| format!("/{api}/{kind}?{OURS}")));
    let all = paths.flat_map(|path| env.kube().list(&path));
    all.map(|object| format!("{} {}", object["metadata"]["name"], object["metadata"]["resourceVersion"])).collect()
}

pub fn pods(env: &Env) -> Vec<String> {
    let all = env.kube().list(&format!("/api/v1/pods?{OURS}"));
    all.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

pub fn set_hosts(env: &Env, count: usize) {
    env.set(json!({"os_compute_pools": [{"name": "worker-osp", "count": count, "role": "nova-compute"}]}));
}

/// The hosts and guests that Nova knows, sorted, without the infra ID.
pub fn known(env: &Env) -> Vec<String> {
    let mut lines: Vec<String> = nova(&["show"]).replace(&env.name(""), "").lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

fn it_comes_up_and_a_second_up_changes_nothing(env: &Env) {
    env.upi("up --until install-complete").ok();
    env.upi("up").ok().never_says(PASSWORD);
    assert_eq!(known(env), ["host worker-osp-0 up enabled", "host worker-osp-1 up enabled"]);
    let node = env.kube().get(&format!("/api/v1/nodes/{}", env.name("worker-osp-0")));
    assert_eq!(node["spec"]["taints"], json!([{"key": "dedicated", "value": "worker-osp", "effect": "NoSchedule"}]));

    let before = objects(env);
    assert_eq!(changes(&env.upi("up --output json").ok().writes_nothing()), [""; 0]);
    env.upi("plan --check").ok();
    let conditions = env.upi("status --output json").ok().json()["nova"].take();
    assert_eq!(conditions.as_array().unwrap().iter().filter(|it| it["ready"] == true).count(), 17, "{conditions}");
    env.upi("test").ok().says("HostsUp");
    assert_eq!(objects(env), before);

    assert!(env.nova_files("nova-api")["secrets.conf"].contains(PASSWORD));
    for kind in ["configmaps", "pods"] {
        assert!(!env.kube().get(&format!("/api/v1/namespaces/nova/{kind}")).to_string().contains(PASSWORD));
    }
}

fn a_new_host_reboots_before_it_can_get_a_guest(env: &Env) {
    assert_eq!(env.guest_events("rebooted"), 2);
    env.upi(&format!("replace {} --yes --no-surge --max-unavailable 1", env.name("worker-osp-1"))).ok();
    assert_eq!(env.guest_events("rebooted"), 3);
    assert_eq!(known(env), ["host worker-osp-0 up enabled", "host worker-osp-1 up enabled"]);
    env.assert_blameless();
}

fn only_neutrons_agent_gets_a_guests_user_data(env: &Env) {
    let secret = env.nova_files("nova-generated").remove("metadata_secret").unwrap_or_default();
    assert_eq!(nova(&["user-data", "running", &secret]), "by address: 400\nsigned: the user data of running\n");
    assert_eq!(nova(&["user-data", "running", ""]), "by address: 400\nsigned: 403\n");
}

fn pruning_a_host_migrates_its_guests(env: &Env) {
    nova(&["boot", "running", "--host", &env.name("worker-osp-1")]);
    nova(&["boot", "stopped", "--host", &env.name("worker-osp-1")]);
    nova(&["stop", "stopped"]);
    assert_eq!(known(env)[..2], ["guest running ACTIVE worker-osp-1", "guest stopped SHUTOFF worker-osp-1"]);
    set_hosts(env, 1);
    env.upi("up --prune --yes").ok();
    assert_eq!(known(env), AFTER_THE_PRUNE);
    assert!(!env.kube().ready_nodes().contains(&env.name("worker-osp-1")));
}

const AFTER_THE_PRUNE: [&str; 3] =
    ["guest running ACTIVE worker-osp-0", "guest stopped SHUTOFF worker-osp-0", "host worker-osp-0 up enabled"];

fn with_nowhere_to_go_it_refuses(env: &Env) {
    let refused = |command| {
        let run = env.upi(command).writes_only_its_lease().says("no other host").says("running (").says("stopped (");
        assert_ne!(run.code, 0);
    };
    set_hosts(env, 0);
    refused("up --prune --yes");
    set_hosts(env, 1);
    refused("down nova --yes");
    refused("down --yes");

    env.set_nova("compute.cpu_dedicated_set", json!("5-7"));
    env.upi("up nova").exits(2).blames("reboots").says("running (");
    env.set_nova("compute.cpu_dedicated_set", json!("4-7"));
    assert_eq!(known(env), AFTER_THE_PRUNE);
}

fn a_changed_setting_rolls_the_pods(env: &Env) {
    let before = pods(env);
    env.set_nova("compute.reserved_memory_mb", json!(1234));
    env.upi("plan --check").exits(3).says("nova-compute-worker-osp");
    env.upi("test").exits(3).says("ComputeReady");
    let run = env.upi("up nova --output json").ok();
    assert_eq!(changes(&run), ["config-map nova-compute-worker-osp", "daemon-set nova-compute-worker-osp"]);
    let new: Vec<String> = pods(env).into_iter().filter(|pod| !before.contains(pod)).collect();
    assert!(new.len() == 1 && new[0].starts_with("nova-compute-"), "{new:?}");
    // The new process has read it, and told Placement.
    let reserved = format!(
        "SELECT COUNT(*) FROM placement.inventories i JOIN placement.resource_providers p \
         ON p.id = i.resource_provider_id WHERE p.name = '{}' AND i.reserved = 1234",
        env.name("worker-osp-0")
    );
    eventually("the new reservation", || nova(&["sql", &reserved]).trim() == "1");
}

fn watch_puts_back_what_was_deleted(env: &Env) {
    const SERVICE: &str = "/api/v1/namespaces/nova/services/nova-metadata";
    let watch = env.spawn("up --watch --interval 1s");
    watch.until_it_says("Watching");
    env.kube().call("DELETE", SERVICE, json!({}));
    watch.until("the Service is back", || env.kube().attempt("GET", SERVICE, Value::Null).is_ok());
    watch.signal("TERM");
    watch.wait();
}

fn a_new_image_upgrades_in_order_and_cannot_go_back(env: &Env) {
    // Both tags are the lab's one Nova. A newer one would have left this in the database.
    let version = nova(&["sql", "SELECT version_num FROM two_api.alembic_version"]);
    let set_version = |to: &str| nova(&["sql", &format!("UPDATE two_api.alembic_version SET version_num = '{to}'")]);
    set_version("fedcba987654");
    env.set_nova("images.tag", json!("next"));
    let run =
        env.upi("up nova --output json").exits(1).blames("a newer Nova than this image has migrated the databases");
    assert_eq!(changes(&run), ["job nova-schema"]);

    set_version(version.trim());
    let history = json!([{"schema": "older", "images": ["registry.example/kolla/nova-api:2024.2"]}]).to_string();
    env.kube().call("PATCH", "/api/v1/namespaces/nova/configmaps/nova-schemas", json!({"data": {"history": history}}));
    let order = changes(&env.upi("up nova --output json").ok());
    let landmarks = [
        "job nova-schema",
        "deployment nova-conductor",
        "deployment nova-api",
        "daemon-set nova-compute-worker-osp",
        "job nova-data-migrations",
    ];
    let seen: Vec<&str> = order.iter().map(String::as_str).filter(|change| landmarks.contains(change)).collect();
    let [schema, conductor, api, compute, data] = landmarks;
    assert_eq!(seen, [schema, conductor, api, compute, conductor, api, data]);
    assert_eq!(known(env), AFTER_THE_PRUNE);

    env.set_nova("images.tag", json!("2024.2"));
    let run = env.upi("up nova --output json").exits(2).blames("belongs to schema older");
    assert_eq!(changes(&run), [""; 0]);
}

fn down_leaves_no_object_and_keeps_the_databases(env: &Env) {
    nova(&["delete", "running"]);
    nova(&["delete", "stopped"]);
    env.upi("down nova --yes").ok();
    assert_eq!([objects(env), pods(env)].concat(), [""; 0]);
    assert!(!env.kube().get("/api/v1/nodes").to_string().contains("nova.upi/retired\":\"\""));
    let count = |rows: &str| nova(&["sql", &format!("SELECT COUNT(*) FROM {rows}")]).trim().to_owned();
    assert_eq!(count("keystone.endpoint WHERE url LIKE '%:8774/%'"), "0");
    assert_eq!(count("two_cell1.services WHERE topic = 'compute' AND deleted = 0"), "0");
    // Nova's data migrations add a marker row of their own.
    assert_eq!(count("two_cell1.instances WHERE display_name IN ('running', 'stopped')"), "2");
    assert_eq!(changes(&env.upi("down nova --output json").ok()), [""; 0]);
}
