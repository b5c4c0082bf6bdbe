//! How `upi` reads the cluster's API: the waits, the record of certificates, and the kubeconfig.

use crate::fake::kube::CSRS;
use crate::support::RUNTIME;
use crate::support::prelude::*;

scenarios! { fake: [a_ready_node_is_not_done_until_it_is_served, a_silent_api_or_a_bad_kubeconfig_is_explained] }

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
    let ours = regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap();
    env.write(
        "auth/kubeconfig",
        &*ours.replace(&env.read("auth/kubeconfig"), closed.local_addr().unwrap().to_string()),
    );
    env.spawn("up bootstrap-complete").until_it_says("refused the connection");
    env.upi("test").exits(3).says("FAIL  api");

    env.write("auth/kubeconfig", "users:\n- user: {client-key-data: [c2VjcmV0LWtleQ\n");
    env.upi("up").exits(2).says("auth/kubeconfig cannot be used").never_says("c2VjcmV0LWtleQ").writes_nothing();
}
