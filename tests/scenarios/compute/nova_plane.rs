//! Nova's control plane with its real services: a second cell, passwords, the next release, and a plane elsewhere.

use std::collections::BTreeSet;

use super::nova_lab::{Region, changes, known, nova, pods};
use crate::support::lab::{command as lab_command, run as lab_run};
use crate::support::prelude::*;

scenarios! { lab: [a_control_plane_gains_a_cell_new_passwords_and_the_next_release, hosts_join_a_control_plane_elsewhere] }

fn plane(arguments: &[&str]) {
    lab_run(&[&["nova-plane"], arguments].concat());
}

fn sql(statement: &str) -> String {
    nova(&["sql", statement]).trim().to_owned()
}

fn prepare(env: &Env) -> Region<'_> {
    env.kube();
    let region = Region(env);
    nova(&["prepare", env.dir.to_str().unwrap(), "--hosts", "1"]);
    env.set_nova("compute.cpu_dedicated_set", Value::Null);
    region
}

fn set_pools(env: &Env, names: &[&str]) {
    let pools = names.iter().map(|name| json!({"name": name, "count": 1, "role": "nova-compute"}));
    env.set(json!({"os_compute_pools": pools.collect::<Value>()}));
}

fn a_control_plane_gains_a_cell_new_passwords_and_the_next_release(tier: Tier) {
    plane(&["install-next"]);
    let env = Env::of(tier, "4.21", 1);
    let _region = prepare(&env);
    env.guests();
    env.upi("up --until install-complete").ok();
    env.upi("up").ok();
    nova(&["boot", "first"]);
    let one_cell = env.read("inventory.yaml");

    a_second_cell_takes_a_guest(&env);
    a_password_rolls_the_pods_that_use_it(&env);
    an_upgrade_survives_its_kills(&env);
    the_cell_goes_only_when_empty(&env, &one_cell.replace("\"2024.2\"", "\"2025.1\""));
    nova(&["delete", "first"]);
    env.upi("down --yes").ok();
}

fn a_second_cell_takes_a_guest(env: &Env) {
    plane(&["add-cell", env.dir.to_str().unwrap()]);
    let cell = json!({"database": {"file": "secrets/cell2-database"}, "transport_url": {"file": "secrets/cell2-bus"}});
    env.set_nova("control_plane.cells.cell2", cell);
    env.set_nova("compute.pools", json!({"worker-osp": {"cell": "cell1"}, "far": {"cell": "cell2"}}));
    set_pools(env, &["worker-osp", "far"]);
    env.upi("up").ok();
    nova(&["boot", "second", "--host", &env.name("far-0")]);
    assert_eq!(sql("SELECT display_name FROM two_cell2.instances WHERE host IS NOT NULL"), "second");
}

/// The Deployments and DaemonSets that have a new pod after `up`.
fn rolled_by_up(env: &Env) -> BTreeSet<String> {
    let before = pods(env);
    env.upi("up nova").ok();
    let running = env.kube().list("/api/v1/namespaces/nova/pods").into_iter();
    let new = running.filter(|pod| !before.iter().any(|name| pod["metadata"]["name"] == *name));
    let new = new.filter(|pod| pod["metadata"]["ownerReferences"][0]["kind"] != "Job");
    new.map(|pod| pod["metadata"]["labels"]["app.kubernetes.io/instance"].text().to_owned()).collect()
}

fn a_password_rolls_the_pods_that_use_it(env: &Env) {
    let spanning = ["nova-api", "nova-conductor", "nova-metadata", "nova-scheduler"];
    let of_the_cell = ["nova-cell2-conductor", "nova-cell2-novncproxy"];
    for (service, hosts) in [("database", None), ("bus", Some("nova-compute-far"))] {
        plane(&["password", env.dir.to_str().unwrap(), service, "second"]);
        let expected = spanning.into_iter().chain(of_the_cell).chain(hosts).map(str::to_owned).collect();
        assert_eq!(rolled_by_up(env), expected, "{service}");
        nova(&["boot", service, "--host", &env.name("far-0")]);
        nova(&["delete", service]);
    }
}

fn an_upgrade_survives_its_kills(env: &Env) {
    let schemas =
        || ["cell0", "cell1", "cell2"].map(|it| sql(&format!("SELECT version_num FROM two_{it}.alembic_version")));
    let versions = || {
        sql(
            "SELECT DISTINCT version FROM (SELECT * FROM two_cell1.services UNION SELECT * FROM two_cell2.services) s WHERE deleted = 0",
        )
    };
    let (old_schemas, old_version, guests) = (schemas(), versions(), known(env));
    env.set_nova("images.tag", json!("2025.1"));
    let is_new = |path: &str| {
        let object = env.kube().attempt("GET", path, Value::Null).unwrap_or_default();
        object["spec"]["template"]["spec"]["containers"][0]["image"].text().ends_with(":2025.1")
    };
    let stages = [
        "/apis/batch/v1/namespaces/nova/jobs/nova-schema",
        "/apis/apps/v1/namespaces/nova/deployments/nova-conductor",
        "/apis/apps/v1/namespaces/nova/deployments/nova-api",
        "/apis/apps/v1/namespaces/nova/daemonsets/nova-compute-far",
        "/apis/batch/v1/namespaces/nova/jobs/nova-data-migrations",
    ];
    for (position, stage) in stages[..4].iter().enumerate() {
        env.spawn("up nova").until(stage, || is_new(stage));
        assert_eq!(stages[position + 1..].iter().find(|later| is_new(later)), None, "before {stage} was ready");
        if position > 0 {
            assert!(schemas().iter().zip(&old_schemas).all(|(new, old)| new != old), "{stage} came before the schema");
        }
        assert_eq!(known(env)[..2], guests[..2]);
    }
    let order = changes(&env.upi("up nova --output json").ok());
    assert_eq!(order.last().unwrap(), "job nova-data-migrations");
    assert!(versions().parse::<u32>().unwrap() > old_version.parse().unwrap());
    assert_eq!(known(env), guests);
    env.upi("test").ok();
    nova(&["boot", "third"]);
    nova(&["delete", "third"]);

    env.set_nova("images.tag", json!("2024.2"));
    env.upi("up nova").exits(2).blames("belongs to schema");
    env.set_nova("images.tag", json!("2025.1"));
}

fn the_cell_goes_only_when_empty(env: &Env, one_cell: &str) {
    let (two_cells, mapped) =
        (env.read("inventory.yaml"), || sql("SELECT name FROM two_api.cell_mappings ORDER BY name"));
    env.write("inventory.yaml", one_cell);
    for command in ["plan", "up", "up --prune --yes"] {
        env.upi(command).exits(2).blames("lacks cell2, which still has hosts").writes_nothing();
    }
    env.write("inventory.yaml", two_cells);
    set_pools(env, &["worker-osp"]);
    env.set_nova("compute.pools", json!({"worker-osp": {"cell": "cell1"}}));
    let refused = env.upi("up --prune --yes").says("second (");
    assert_ne!(refused.code, 0, "a guest cannot move to another cell");
    assert_eq!(mapped(), "cell0\ncell1\ncell2");

    nova(&["delete", "second"]);
    env.upi("up --prune --yes").ok();
    env.write("inventory.yaml", one_cell);
    env.upi("up").ok();
    assert_eq!(mapped(), "cell0\ncell1");
    assert_eq!(pods(env).iter().find(|pod| pod.contains("cell2") || pod.contains("far")), None);
    assert_eq!(known(env), ["guest first ACTIVE worker-osp-0", "host worker-osp-0 up enabled"]);
}

struct ByHand;

impl Drop for ByHand {
    fn drop(&mut self) {
        lab_command().args(["nova-plane", "by-hand", "stop"]).status().ok();
    }
}

fn hosts_join_a_control_plane_elsewhere(tier: Tier) {
    let env = Env::of(tier, "4.21", 1);
    let _guards = (prepare(&env), ByHand);
    plane(&["by-hand", "start"]);
    env.set_nova("control_plane", Value::Null);
    env.set_nova("compute.transport_url", json!({"file": "secrets/cell1-bus"}));
    env.guests();
    env.upi("up --until install-complete").ok();
    env.upi("up").exits(2).blames("would travel in clear").blames("nova.keystone.admin.interface").writes_nothing();
    env.set_nova("keystone.admin.interface", json!("internal"));
    env.upi("up").ok().says("discover_hosts");
    let deployments = env.kube().list("/apis/apps/v1/namespaces/nova/deployments");
    assert_eq!(Vec::from_iter(deployments.iter().map(|it| it["metadata"]["name"].text())), ["nova-guard-worker-osp-0"]);
    plane(&["by-hand", "discover"]);
    env.upi("test").ok();
    nova(&["boot", "theirs"]);
    assert_eq!(known(&env), ["guest theirs ACTIVE worker-osp-0", "host worker-osp-0 up enabled"]);

    assert_ne!(env.upi("down --yes").says("theirs (").code, 0);
    nova(&["delete", "theirs"]);
    env.upi("down --yes").ok();
    assert_eq!(known(&env), [""; 0], "their API is gone from the catalog, or keeps our host");
    assert_eq!(sql("SELECT COUNT(*) FROM keystone.endpoint WHERE url LIKE '%:8774/%'"), "2");
}
