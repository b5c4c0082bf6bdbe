//! A whole install and its removal, as an operator runs them.

use std::collections::BTreeMap;

use crate::fake::kube::condition;
use crate::support::prelude::*;

scenarios! {
    both: [up_finishes_an_install_and_down_removes_it, a_resumed_run_finishes_through_an_api_restart],
    fake: [
        up_waits_for_an_api_that_is_not_there_yet,
        bootstrap_stays_until_etcd_lets_it_go,
        a_removed_bootstrap_returns_only_when_asked_for,
        each_step_runs_alone_under_its_playbooks_name,
        down_keeps_volumes_and_needs_consent,
        an_old_and_minimal_cloud_is_enough,
        a_compact_cluster_finishes_without_workers,
    ],
}

const INSTALLERS_FILES: [&str; 7] = [
    "metadata.json",
    "bootstrap.ign",
    "master.ign",
    "worker.ign",
    "auth/kubeconfig",
    "auth/kubeadmin-password",
    "inventory.yaml",
];

fn files(env: &Env) -> BTreeMap<&'static str, String> {
    INSTALLERS_FILES.map(|name| (name, env.read(name))).into()
}

/// The token in the bootstrap server's user data.
fn shim_token(env: &Env) -> String {
    let shim = env.user_data("bootstrap");
    let headers = shim["ignition"]["config"]["merge"][0]["httpHeaders"].items();
    headers.iter().find(|header| header["name"] == "X-Auth-Token").unwrap()["value"].text().into()
}

#[track_caller]
fn assert_no_bootstrap(env: &Env) {
    let left: Vec<String> = env
        .snapshot()
        .into_iter()
        .filter(|line| line.starts_with("server ") || line.starts_with("port ") || line.starts_with("image "))
        .collect();
    assert!(left.iter().any(|line| line.starts_with("server ID-master-0 ACTIVE")), "{left:#?}");
    assert!(left.iter().all(|line| !line.contains("bootstrap")), "{left:#?}");
}

/// Every node is Ready, each worker has its serving certificate, and the bootstrap machine is gone.
#[track_caller]
fn assert_installed(env: &Env, workers: usize) {
    let workers: Vec<String> = (0..workers).map(|index| env.name(&format!("worker-{index}"))).collect();
    let masters = (0..3).map(|index| env.name(&format!("master-{index}")));
    assert_eq!(env.kube().ready_nodes(), masters.chain(workers.clone()).collect::<Vec<_>>());
    let csrs = env.kube().csrs();
    for worker in workers {
        let serves = |csr: &Value| {
            csr["spec"]["signerName"] == "kubernetes.io/kubelet-serving"
                && csr["spec"]["username"] == format!("system:node:{worker}")
                && csr["status"]["certificate"].is_string()
        };
        assert!(csrs.iter().any(serves), "{worker} has no serving certificate");
    }
    assert_no_bootstrap(env);
    env.assert_blameless();
}

fn up_finishes_an_install_and_down_removes_it(tier: Tier) {
    let env = Env::new(tier);
    let untouched = files(&env);
    env.guests_with(GuestSettings { strays: true, ..GuestSettings::default() });
    let up = env.spawn("up");
    up.until("the bootstrap machine had fetched its config", || {
        env.journal().iter().any(|line| line["detail"] == "bootstrap")
    });
    let token = up
        .requests()
        .iter()
        .rfind(|it| it.method == "GET" && it.path.ends_with("/file"))
        .unwrap()
        .header("x-auth-token")
        .to_string();
    let run = up.wait().ok().says("kubeadmin-password").says("stray-unknown-node").never_says(&token);
    assert_installed(&env, 3);
    assert!(!env.api().accepts_token(&token), "the shim's token outlived the bootstrap machine");
    let own = run.requests.iter().filter(|it| {
        !it.header("user-agent").starts_with("Ignition") && it.header("user-agent") != "upi-lab-source-check"
    });
    own.for_each(|request| {
        assert_eq!(request.header("user-agent"), concat!("upi/", env!("CARGO_PKG_VERSION")), "{request:?}")
    });
    let strays: Vec<Value> =
        env.kube().csrs().into_iter().filter(|csr| csr["metadata"]["name"].text().starts_with("stray-")).collect();
    assert_eq!(strays.len(), 14);
    assert!(strays.iter().all(|csr| csr["status"]["conditions"].is_null()), "{strays:#?}");

    env.upi("up").ok().writes_nothing();
    env.forget();
    env.upi("up").ok().writes_nothing();
    assert_installed(&env, 3);

    env.leftovers();
    env.upi("down --yes --delete-volumes").ok();
    env.assert_nothing_left();
    env.upi("down --yes --delete-volumes").ok().writes_nothing();
    env.assert_blameless();
    assert!(files(&env) == untouched, "upi changed one of the installer's files");
}

fn a_resumed_run_finishes_through_an_api_restart(tier: Tier) {
    let env = Env::of(tier, "4.14", 2);
    env.guests_with(GuestSettings { patience: Duration::ZERO, ..GuestSettings::default() });
    env.upi("up --until compute-nodes").ok();
    assert_eq!(env.kube_connections(), 0, "--until compute-nodes contacted Kubernetes");
    let token = shim_token(&env);
    assert!(env.api().accepts_token(&token));
    let filed = |worker: &str| {
        env.journal().iter().filter(|it| it["event"] == "client-csr-filed" && it["machine"] == env.name(worker)).count()
    };
    eventually("each worker to file its request twice", || filed("worker-0") >= 2 && filed("worker-1") >= 2);

    env.forget();
    let up = env.spawn("up");
    up.until("it approved a request", || env.kube().csrs().iter().any(|csr| condition(csr, "Approved") == "True"));
    env.kube().set_reachable(false);
    let before = env.kube_connections();
    up.until("it tried the API again", || env.kube_connections() > before);
    env.kube().set_reachable(true);
    up.wait().ok();
    assert_installed(&env, 2);
    assert!(!env.api().accepts_token(&token), "the shim's token outlived the bootstrap machine");
}

fn up_waits_for_an_api_that_is_not_there_yet(tier: Tier) {
    let env = Env::new(tier);
    let up = env.spawn("up --output json");
    up.until("it had tried the API twice", || env.kube_connections() >= 2);
    // So it sees the masters before they have Nodes, and they then join without any request.
    env.kube().set_reachable(true);
    up.until_it_says("not asked to join");
    env.guests();
    let events = up.wait().ok().events();
    assert!(events.len() > 20 && events.iter().all(|event| event["event"].is_string()), "{events:#?}");
    assert_installed(&env, 3);
}

fn bootstrap_stays_until_etcd_lets_it_go(tier: Tier) {
    let env = Env::new(tier);
    env.guests_with(GuestSettings { etcd_handover: Duration::MAX, ..GuestSettings::default() });
    let up = env.spawn("up");
    up.until("the workers had joined", || env.guest_events("serving-csr-issued") == 3);
    assert_eq!(env.api().server(&env.name("bootstrap"))["status"], "ACTIVE");
    env.assert_blameless();
    let released = json!({"status": {"conditions": [{"type": "EtcdBootstrapMemberRemoved", "status": "True"}]}});
    env.kube().call("PATCH", "/apis/operator.openshift.io/v1/etcds/cluster/status", released);
    up.wait().ok();
    assert_no_bootstrap(&env);
}

fn a_removed_bootstrap_returns_only_when_asked_for(tier: Tier) {
    let env = Env::new(tier);
    env.upi("up --until compute-nodes").ok();
    env.upi("down bootstrap --yes").ok();
    env.forget();
    env.upi("up --until compute-nodes").ok().writes_nothing();
    assert_no_bootstrap(&env);
    env.upi("up ignition bootstrap --yes").ok();
    env.assert_golden("4.14");
}

fn each_step_runs_alone_under_its_playbooks_name(tier: Tier) {
    let env = Env::new(tier);
    env.upi("up control-plane").exits(2).says("network").writes_nothing();
    for step in [
        "security-groups.yaml",
        "network.yaml",
        "ignition",
        "bootstrap.yaml",
        "control-plane.yaml",
        "compute-nodes.yaml",
    ] {
        assert!(env.upi(&format!("up {step}")).ok().writes() > 0, "{step} did nothing");
    }
    env.assert_golden("4.14");
    for step in ["bootstrap", "control-plane", "compute-nodes", "network", "security-groups"] {
        assert!(env.upi(&format!("down --yes down-{step}.yaml")).ok().writes() > 0, "down-{step} did nothing");
    }
    env.assert_nothing_left();
}

fn down_keeps_volumes_and_needs_consent(tier: Tier) {
    let env = Env::new(tier);
    env.upi("up --until compute-nodes").ok();
    env.leftovers();
    let share =
        json!({"share": {"name": "pvc-shared", "metadata": {"manila.csi.openstack.org/cluster": env.infra_id}}});
    let share = env.api().create(Share, "/shares", share);
    env.api().create(Share, "/snapshots", json!({"snapshot": {"share_id": share["id"]}}));
    let kept = || [env.api().list(Volume, "/volumes").len(), env.api().list(Share, "/shares").len()];

    env.upi("down").exits(2).says("--yes").writes_nothing();
    env.upi("down --yes").ok().says("pvc-shop").says("pvc-shared");
    assert_eq!(kept(), [1, 1]);
    env.upi("down --yes --delete-volumes").ok();
    assert_eq!(kept(), [0, 0]);
    env.assert_nothing_left();
}

fn an_old_and_minimal_cloud_is_enough(tier: Tier) {
    let env = Env::with(tier, Setup { cloud: Options::old_and_minimal(), ..Setup::default() });
    env.guests();
    env.upi("up --until compute-nodes").ok();
    env.assert_golden("4.14");
    let token = shim_token(&env);
    env.upi("up").ok();
    assert_installed(&env, 3);
    assert!(!env.api().accepts_token(&token), "the shim's token outlived the bootstrap machine");
    env.upi("up").ok().writes_nothing();
    env.upi("down --yes --delete-volumes").ok();
    env.assert_nothing_left();
}

fn a_compact_cluster_finishes_without_workers(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    env.guests();
    env.upi("up").ok();
    assert_installed(&env, 0);
    assert!(
        env.snapshot().contains(&"rule ID-master ingress IPv4 tcp 443-443 any".to_string()),
        "masters serve ingress"
    );
}
