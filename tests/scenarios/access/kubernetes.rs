//! How `upi` reads the cluster's API: the waits, the record of certificates, and the kubeconfig.

use axum::body::{Body, Bytes};
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::fake::kube::CSRS;
use crate::support::RUNTIME;
use crate::support::listener::Port;
use crate::support::pki::PKI;
use crate::support::prelude::*;

scenarios! {
    fake: [
        a_ready_node_is_not_done_until_it_is_served,
        a_silent_api_or_a_bad_kubeconfig_is_explained,
        an_endless_reply_or_list_is_refused_at_its_limit,
        another_kubeconfig_serves_if_it_leads_to_this_cluster,
        one_worker_is_too_few_for_the_routers,
    ],
}

const INFRASTRUCTURE: &str = "/apis/config.openshift.io/v1/infrastructures/cluster";

fn point_at(env: &Env, address: std::net::SocketAddr) {
    let ours = regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap();
    env.write("auth/kubeconfig", &*ours.replace(&env.read("auth/kubeconfig"), address.to_string()));
}

fn a_ready_node_is_not_done_until_it_is_served(tier: Tier) {
    let env = Env::of(tier, "4.14", 1);
    env.guests_with(GuestSettings { serving_delay: Duration::from_secs(3600), ..GuestSettings::default() });
    let lack = format!("no serving certificate: {}", env.name("worker-0"));
    env.spawn("up").until_it_says(&lack);
    env.settle();
    env.spawn("up approve-csrs").until_it_says(&lack);

    // An hour on, nothing is on record, and a kubelet without a certificate would be asking.
    for csr in env.kube().csrs() {
        env.kube().call("DELETE", &format!("{CSRS}/{}", csr["metadata"]["name"].text()), Value::Null);
    }
    let writes = env.kube().fake().writes;
    env.upi("up").ok();
    assert_eq!(env.kube().fake().writes, writes);
}

fn a_silent_api_or_a_bad_kubeconfig_is_explained(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    env.upi("up --until compute-nodes").ok();
    let _runtime = RUNTIME.enter();
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    point_at(&env, closed.local_addr().unwrap());
    env.spawn("up bootstrap-complete").until_it_says("refused the connection");
    env.upi("test").exits(3).says("FAIL  api");

    env.write("auth/kubeconfig", "users:\n- user: {client-key-data: [c2VjcmV0LWtleQ\n");
    env.upi("up").exits(2).blames("auth/kubeconfig:2: invalid YAML").never_says("c2VjcmV0LWtleQ").writes_nothing();
}

fn an_endless_reply_or_list_is_refused_at_its_limit(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    env.upi("up --until compute-nodes").ok();
    let spaces = Bytes::from(vec![b' '; 1 << 20]);
    let reply = async move || Body::from_stream(futures::stream::repeat_with(move || Ok::<_, String>(spaces.clone())));
    let page = async || json!({"items": [], "metadata": {"continue": fastrand::u64(..).to_string()}}).to_string();
    let (port, socket) = Port::open();
    let api = axum::Router::new().route(CSRS, get(page)).route(INFRASTRUCTURE, get(async || "{}")).fallback(reply);
    port.serve(socket, Some(PKI.cluster.acceptor()), api);
    point_at(&env, port.address);
    for (step, limit) in
        [("bootstrap-complete", "a reply of over 32 MiB"), ("approve-csrs", "a list of over 1000 pages")]
    {
        env.start(&mut env.capped(&format!("up {step} --timeout 1m"))).wait().exits(1).blames(limit);
    }
}

/// To `upi`, an API with a certificate of the user's is one that the authority in `auth/kubeconfig` has not signed.
pub fn use_a_custom_certificate(env: &Env) {
    let authority = regex::Regex::new(r"certificate-authority-data: \S+").unwrap();
    let stale = format!("certificate-authority-data: {}", BASE64_STANDARD.encode(&PKI.unrelated.pem));
    env.write("mine", env.read("auth/kubeconfig"));
    env.write("auth/kubeconfig", &*authority.replace(&env.read("mine"), stale));
    env.upi("test").exits(3).says("needs --kubeconfig");
    env.set(json!({"os_checks": [{"name": "handed", "run": r#"test "$KUBECONFIG" -ef mine"#}]}));
    env.upi("test --kubeconfig mine").ok();
}

fn another_kubeconfig_serves_if_it_leads_to_this_cluster(tier: Tier) {
    let (env, other) = (Env::installed(tier, 1, json!({})), Env::installed(tier, 1, json!({})));
    use_a_custom_certificate(&env);
    env.upi("upgrade --yes --kubeconfig mine -e os_image_rhcos=rhcos-next").ok();
    env.upi("gather --kubeconfig mine").ok().never_says("not gathered: kubernetes");

    let writes = other.kube().fake().writes;
    env.write("theirs", other.read("auth/kubeconfig"));
    env.write("auth/kubeconfig", other.read("auth/kubeconfig"));
    for command in ["up", "replace worker-0 --yes", "up --kubeconfig theirs", "down --yes --kubeconfig theirs"] {
        env.upi(command).exits(2).blames(&format!("leads to the cluster {:?}", other.infra_id)).writes_nothing();
    }
    other.kube().call("DELETE", INFRASTRUCTURE, Value::Null);
    env.upi("up --kubeconfig theirs").exits(2).blames("has no infra ID").writes_nothing();
    env.upi("up --kubeconfig absent").exits(2).blames("absent").writes_nothing();
    assert_eq!(other.kube().fake().writes, writes);
}

fn one_worker_is_too_few_for_the_routers(tier: Tier) {
    let (env, warning) = (Env::of(tier, "4.14", 1), "os_master_schedulable: ingress needs 2 untainted nodes");
    env.upi("check").ok().says(warning);
    env.upi("check -e os_master_schedulable=true").ok().never_says(warning);
    env.guests_with(GuestSettings { routers: Some(2), ..GuestSettings::default() });
    env.spawn("up").until_it_says("operator ingress is not available");
    env.settle();
    env.upi("up -e os_compute_nodes_number=2").ok().never_says(warning);
    env.upi("plan --prune").ok().says(warning);
    env.set(json!({"os_compute_pools": [{"name": "gpu", "count": 2, "taints": ["gpu:NoSchedule"]}]}));
    env.upi("check").ok().says(warning);
}
