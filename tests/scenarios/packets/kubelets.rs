//! The requests that `upi` judges, as the real kubelet files them, and drains of pods that really run.

use std::path::Path;

use super::cluster::Role;
use super::vip_parents::assert_parents;
use crate::fake::kube::{CSRS, NODES, condition};
use crate::support::lab;
use crate::support::prelude::*;
use crate::support::workload::{BUDGET, MIN_AVAILABLE, PODS, REPLICAS};

const SERVING: &str = "kubernetes.io/kubelet-serving";
const CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const BOOTSTRAPPER: &str = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
/// The signer backdates by five minutes and a kubelet renews after 70% to 90%, so less would have it renew at once.
const SHORT_LIFE_SECONDS: &str = "140";

fn requests(env: &Env, signer: &str, user: &str) -> Vec<Value> {
    let mut csrs = env.kube().csrs();
    csrs.retain(|csr| csr["spec"]["signerName"] == signer && csr["spec"]["username"] == user);
    csrs
}

/// For each certificate that was issued, whether it was `upi` that approved it.
fn issued(env: &Env, signer: &str, user: &str) -> Vec<bool> {
    let issued = requests(env, signer, user).into_iter().filter(|csr| csr["status"]["certificate"].is_string());
    issued.map(|csr| csr["status"]["conditions"][0]["reason"] == "UpiApprove").collect()
}

fn has_expired(certificate: &Path) -> bool {
    let (_, pem) = x509_parser::pem::parse_x509_pem(&std::fs::read(certificate).unwrap()).unwrap();
    !pem.parse_x509().unwrap().validity().is_valid()
}

fn user(node: &str) -> String {
    format!("system:node:{node}")
}

/// Every node is a real kubelet and Ready, and `upi` approved both of each worker's requests.
#[track_caller]
pub fn assert_joined(env: &Env, workers: usize) {
    let hosts = env.hosts();
    assert_eq!(env.kube().ready_nodes(), Vec::from_iter(hosts.iter().map(|host| host.name.clone())));
    for node in env.kube().list(NODES) {
        assert!(node["status"]["nodeInfo"]["containerRuntimeVersion"].text().starts_with("containerd://"), "{node}");
    }
    assert_eq!(issued(env, CLIENT, BOOTSTRAPPER).into_iter().filter(|by_upi| *by_upi).count(), workers);
    for worker in hosts.iter().filter(|host| host.role == Role::Worker) {
        assert!(issued(env, SERVING, &user(&worker.name)).contains(&true), "{} cannot serve", worker.name);
    }
    env.assert_blameless();
}

pub fn replace_under_a_budget(env: &Env, worker: &str) {
    env.deploy();
    env.occupy(worker);
    let (workers, server) = (env.workers().len(), || env.workers()[worker]["id"].clone());
    let before = server();
    let lows = env.witness(|| drop(env.upi(&format!("replace {worker} --yes")).ok()));
    assert!(lows.pods >= MIN_AVAILABLE, "{lows:?}");
    assert_ne!(server(), before);
    env.assert_settled(workers, "rhcos");
}

fn installed(workers: usize) -> Env {
    let env = Env::on_ovn("4.21", workers);
    env.guests();
    env.upi("up").ok();
    assert_joined(&env, workers);
    env
}

#[test]
#[ignore = "needs the lab with OVN"]
fn a_budget_holds_a_drain_until_it_is_loosened() {
    let env = installed(2);
    env.deploy();
    env.occupy("worker-1");
    env.await_pods();
    let containers = || {
        let pods = env.kube().list(PODS);
        Vec::from_iter(pods.iter().map(|pod| pod["status"]["containerStatuses"][0]["containerID"].text().to_owned()))
    };
    eventually("the moved pods to end", || containers().len() == REPLICAS);
    let before = containers();
    env.kube().call("PATCH", BUDGET, json!({"spec": {"minAvailable": REPLICAS}}));
    env.set(json!({"os_compute_nodes_number": 1}));
    env.upi("up --prune --yes --node-timeout 5s").exits(1).says("disruption budget web-budget");
    assert_eq!(containers(), before);

    env.kube().call("PATCH", BUDGET, json!({"spec": {"minAvailable": MIN_AVAILABLE}}));
    let lows = env.witness(|| drop(env.upi("up --prune --yes").ok()));
    assert!(lows.pods >= MIN_AVAILABLE, "{lows:?}");
    env.assert_settled(1, "rhcos");
    assert_parents(&env, 4);
}

#[test]
#[ignore = "needs the lab with OVN"]
fn a_new_worker_renews_its_certificates_and_returns_after_they_expired() {
    let env = installed(1);
    lab::run(&["sign-for", SHORT_LIFE_SECONDS]);
    env.set(json!({"os_compute_nodes_number": 2}));
    env.upi("up").ok();
    assert_joined(&env, 2);
    assert_parents(&env, 5);

    let (node, watch) = (env.name("worker-1"), env.spawn("up --watch"));
    let (serving, client) = (|| issued(&env, SERVING, &user(&node)), || issued(&env, CLIENT, &user(&node)));
    watch.until("both were renewed", || serving().len() >= 2 && !client().is_empty());
    assert!(serving().iter().all(|by_upi| *by_upi) && !client().contains(&true));

    env.power(&node, "os-stop");
    watch.until("the Node was missed", || !env.kube().ready_nodes().contains(&node));
    lab::run(&["sign-for"]);
    watch.until("both had expired", || both_have_expired(&env, &node));
    let (served, known) = (serving().len(), requests(&env, CLIENT, BOOTSTRAPPER));
    env.power(&node, "os-start");

    // Anyone with the bootstrapper's token could ask for this name, so it is left to a person.
    let new = || requests(&env, CLIENT, BOOTSTRAPPER).into_iter().find(|csr| !known.contains(csr));
    watch.until("the kubelet had asked again", || new().is_some());
    let name = new().unwrap()["metadata"]["name"].text().to_owned();
    watch.until_it_says(&format!("left the certificate request {name} pending"));
    assert_eq!(condition(&new().unwrap(), "Approved"), "");
    let approved = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}});
    env.kube().call("PATCH", &format!("{CSRS}/{name}/approval"), approved);
    watch.until("it served again", || serving().len() > served && env.kube().ready_nodes().contains(&node));
    assert!(serving().iter().all(|by_upi| *by_upi));
}

#[test]
#[ignore = "needs the lab with OVN"]
fn start_brings_back_a_kubelet_whose_certificates_have_expired() {
    let env = installed(1);
    lab::run(&["sign-for", SHORT_LIFE_SECONDS]);
    env.set(json!({"os_compute_nodes_number": 2}));
    env.upi("up").ok();
    env.upi("stop --yes").ok();
    lab::run(&["sign-for"]);
    let node = env.name("worker-1");
    eventually("both to expire", || both_have_expired(&env, &node));
    let known = issued(&env, CLIENT, BOOTSTRAPPER).len();
    env.upi("start").ok();
    assert_eq!(issued(&env, CLIENT, BOOTSTRAPPER).len(), known + 1);
    env.assert_settled(2, "rhcos");
}

fn both_have_expired(env: &Env, node: &str) -> bool {
    let disk = lab::state().join("kube/machines").join(&env.infra_id).join(env.api().server(node)["id"].text());
    ["client", "server"].iter().all(|kind| has_expired(&disk.join(format!("pki/kubelet-{kind}-current.pem"))))
}
