//! OVN lets a node claim a VIP only if the VIP's `virtual-parents` has the node's port.

use std::collections::BTreeMap;

use super::cluster::{Vip, ovn};
use crate::support::prelude::*;

const BUILDS: usize = 20;
const WORKERS: usize = 30;

/// Each VIP whose parents are not exactly the nodes that may hold it.
pub fn wrong_parents(env: &Env) -> Vec<String> {
    let (hosts, listed) = (env.hosts(), ovn::<BTreeMap<String, Vec<String>>>(&["parents", &env.project], ""));
    let judge = |vip: Vip| {
        let mut wanted = Vec::from_iter(hosts.iter().filter(|it| vip.may_be_on(it.role)).map(|it| it.port.clone()));
        wanted.sort();
        let found = listed.get(env.vip_port(vip)["name"].text());
        (found != Some(&wanted)).then(|| format!("{vip:?} has the parents {found:?}, not {wanted:?}"))
    };
    Vip::BOTH.into_iter().filter_map(judge).collect()
}

#[track_caller]
pub fn assert_parents(env: &Env, nodes: usize) {
    assert_eq!((env.hosts().len(), wrong_parents(env)), (nodes, vec![]));
}

#[test]
#[ignore = "needs the lab with OVN"]
fn no_build_with_thirty_workers_loses_a_parent() {
    for build in 1..=BUILDS {
        let env = Env::on_ovn("4.21", WORKERS);
        // The parents are lost or kept while the ports are made, so the servers and the router are left out.
        env.faults(json!({"rules": [{"method": "POST", "path": "/servers$", "action": "refuse", "status": 403}]}));
        env.set(json!({
            "os_external_network": null, "os_api_fip": null, "os_ingress_fip": null, "os_bootstrap_fip": null,
        }));
        env.upi("up --until compute-nodes").exits(1);
        assert_parents(&env, 4 + WORKERS);
        println!("build {build}: every parent is listed");
    }
}
