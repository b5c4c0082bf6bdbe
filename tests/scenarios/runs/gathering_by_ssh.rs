//! Evidence from inside the machines, over a real `sshd`. What runs on them is stood in for by `tests/hosts/bin/`.

use std::collections::BTreeMap;
use std::fs;

use super::ci::unpack;
use crate::fake::PASSWORD;
use crate::scenarios::access::routes::{Desk, JUMP};
use crate::support::hosts::Host;
use crate::support::prelude::*;

scenarios! {
    lab: [the_bundle_comes_by_the_floating_ip_or_a_jump_host, a_failed_bootstrap_names_its_first_failed_service],
    slow: [the_bundle_comes_by_the_floating_ip_or_a_jump_host, a_failed_bootstrap_names_its_first_failed_service],
}

const DIAGNOSIS: &str = "bootkube.service failed at the stage etcd-bootstrap: no such image";

fn machine(desk: &Desk, name: &str) -> Host {
    let host = Host::new();
    host.admit(&desk.env.home.path().join(".ssh/id_ed25519"));
    host.append("log/journal", &format!("{name} logs in with {PASSWORD}"));
    let done = json!([{"phase": "service start"}, {"phase": "service end", "result": "success"}]);
    let failed = json!([{"phase": "stage end", "stage": "etcd-bootstrap", "result": "failure", "errorMessage": "no such image"}]);
    host.append("log/openshift/release-image.json", &done.to_string());
    host.append("log/openshift/bootkube.json", &failed.to_string());
    host
}

fn fixed(env: &Env, machine: &str) -> String {
    let id = env.api().server(&env.name(machine))["id"].text().to_owned();
    format!(
        "{}:22",
        env.api().list(Network, &format!("/v2.0/ports?device_id={id}"))[0]["fixed_ips"][0]["ip_address"].text()
    )
}

fn floating(env: &Env) -> String {
    format!("{}:22", env.variables()["os_bootstrap_fip"].text())
}

#[track_caller]
fn assert_bundle(files: &BTreeMap<String, String>) {
    assert!(files["log-bundle/bootstrap/journals/journal.log"].starts_with("bootstrap logs in with"));
    assert!(files["log-bundle/bootstrap/services/bootkube.json"].contains("etcd-bootstrap"));
    assert!(files["about.json"].contains(DIAGNOSIS));
    for (name, text) in files {
        assert!(!text.contains(PASSWORD) && !text.contains("pull secret") && !name.ends_with("link"), "{name}");
    }
}

fn the_bundle_comes_by_the_floating_ip_or_a_jump_host(tier: Tier) {
    let desk = Desk::new(tier);
    let (env, (jump, _way)) = (&desk.env, desk.jump_host());
    desk.upi("up --until compute-nodes").ok();
    let (bootstrap, master) = (machine(&desk, "bootstrap"), machine(&desk, "master"));
    let gather = |flags: &str| {
        let result = desk.upi(&format!("gather -o json {flags}")).ok().writes_nothing().json();
        (unpack(&env.dir.join(result["archive"].text())), result)
    };
    let journal = format!("masters/{}/journal.log", env.name("master-1"));

    let ways =
        [desk.host.reaches_sshd(&floating(env), &bootstrap), bootstrap.reaches_sshd(&fixed(env, "master-1"), &master)];
    gather("");
    assert_eq!(ways[0].connections(), 0);
    let (files, result) = gather("--ssh");
    assert_bundle(&files);
    assert!(files[&journal].starts_with("master logs in"));
    assert!(result["diagnosis"].text().contains(DIAGNOSIS));
    assert!(result["missing"].to_string().contains(&format!("masters/{}/: SSH to core@", env.name("master-0"))));
    assert_eq!(fs::read_dir(bootstrap.path("home")).unwrap().count(), 0, "the bundle is left on the machine");

    // Three hops to the master, then two once bootstrap is gone.
    let [by_floating_ip, _onward] = ways;
    drop(by_floating_ip);
    let _inside = jump.reaches_sshd(&fixed(env, "bootstrap"), &bootstrap);
    let (files, _) = gather(&format!("--ssh --jump-host {JUMP} --infra-id {}", env.infra_id));
    assert_bundle(&files);
    assert!(files.contains_key(&journal));
    desk.upi("down bootstrap --yes").ok();
    let _direct = jump.reaches_sshd(&fixed(env, "master-1"), &master);
    let (files, result) = gather(&format!("--ssh --jump-host {JUMP}"));
    assert!(files.contains_key(&journal) && result["diagnosis"].is_null());
    assert!(gather("--ssh").1["missing"].to_string().contains("there is no way to it"));
}

fn a_failed_bootstrap_names_its_first_failed_service(tier: Tier) {
    let desk = Desk::new(tier);
    let env = &desk.env;
    env.ssh_key("id_ed25519");
    let bootstrap = machine(&desk, "bootstrap");
    let way = desk.host.reaches_sshd(&floating(env), &bootstrap);
    desk.upi("up --until compute-nodes -e os_disposable=true").ok();
    // Long enough to reach the wait for bootstrap.
    let limit = if tier == Tier::Lab { "45s" } else { "5s" };
    desk.upi(&format!("up -e os_disposable=true --timeout {limit}")).exits(1).says("bootstrap").never_says(DIAGNOSIS);
    assert_eq!(way.connections(), 0, "SSH was tried although no rule lets it in");

    env.set(json!({"os_ssh_sources": ["192.0.2.0/24"], "os_disposable": true}));
    desk.upi("up security-groups").ok();
    let run = desk.upi(&format!("up --timeout {limit} --down-on-failure -o json")).exits(1).blames(DIAGNOSIS);
    let archive = run.events().into_iter().find(|event| event["name"] == "archive").unwrap();
    assert_bundle(&unpack(&env.dir.join(archive["value"].text())));
    assert_eq!(env.api().list(Compute, "/servers"), [] as [Value; 0]);
}
