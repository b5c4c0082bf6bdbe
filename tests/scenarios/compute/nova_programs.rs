//! What `upi` renders for Nova, read by the lab's real programs. The cluster is the fake's, so these are cheap.

use std::collections::BTreeMap;

use crate::support::lab::run as lab_run;
use crate::support::nova::NovaEnv;
use crate::support::prelude::*;

scenarios! {
    lab: [
        every_option_that_nova_marks_secret_stays_out_of_the_inventory_and_arrives_whole,
        qemu_admits_only_the_console_proxy_and_migrates_only_over_tls,
    ]
}

/// Writes a workload's files into a folder of its name, and returns that.
fn lay_out(env: &Env, name: &str) -> String {
    env.nova_files(name).iter().for_each(|(file, text)| env.write(&format!("rendered/{name}/{file}"), text));
    env.dir.join("rendered").join(name).to_str().unwrap().to_owned()
}

fn every_option_that_nova_marks_secret_stays_out_of_the_inventory_and_arrives_whole(_: Tier) {
    let marked: BTreeMap<String, Vec<String>> = serde_json::from_str(&lab_run(&["nova-options", "secret"])).unwrap();
    assert!(marked["key_manager"].contains(&"fixed_key".into()) && marked.len() > 10, "{marked:?}");
    let all_set_to = |value: Value| -> Value {
        let section = |options: &Vec<String>| options.iter().map(|option| (option, value.clone())).collect::<Value>();
        marked.iter().map(|(name, options)| (name, section(options))).collect()
    };
    let env = NovaEnv::new();
    env.set_nova("control_plane.api.config", all_set_to(json!("written-out-7")));
    env.upi("config").ok().never_says("written-out-7");
    let run = env.upi("render").never_says("written-out-7").exits(2);
    for (section, option) in marked.iter().flat_map(|(name, options)| options.iter().map(move |it| (name, it))) {
        assert!(run.stderr.contains(&format!("{section}.{option} is a secret")), "{section}.{option}: {run}");
    }

    let awkward = [r#" "a\$host $$ ${host} \\$ #; = %s' "#, r"'\$'"];
    awkward.iter().enumerate().for_each(|(number, text)| env.write(&format!("awkward-{number}"), text));
    let sources = json!([{"file": "awkward-0"}, {"file": "awkward-1"}]);
    env.set_nova("control_plane.api.config", json!({"cache": {"backend_argument": sources}}));
    env.upi("up --yes").ok();
    let read = lab_run(&["nova-options", "read", &lay_out(&env, "nova-api"), "cache", "backend_argument"]);
    assert_eq!(serde_json::from_str::<Value>(&read).unwrap(), json!(awkward));
}

fn qemu_admits_only_the_console_proxy_and_migrates_only_over_tls(_: Tier) {
    // Another cluster, whose proxy this one's hosts are told to trust.
    let (env, other) = (NovaEnv::new(), NovaEnv::new());
    other.upi("up --yes").ok();
    env.upi("up --yes").ok();
    let [ours, theirs] =
        [&env, &other].map(|env| env.nova_files("nova-generated").remove("console_ca").unwrap_or_default());
    for (env, authority) in [(&env, theirs), (&other, ours)].into_iter().filter(|(_, pem)| !pem.is_empty()) {
        env.write("other.pem", authority);
        env.set_nova("console_ca_file", json!("other.pem"));
        env.upi("up nova").ok();
    }
    let compute = lay_out(&env, "nova-compute-worker-osp");
    assert_eq!(lab_run(&["nova-options", "read", &compute, "libvirt", "live_migration_with_native_tls"]), "true\n");

    lay_out(&env, "nova-generated");
    let set = env.kube().get("/apis/apps/v1/namespaces/nova/daemonsets/libvirtd-worker-osp");
    env.write("rendered/pod.json", set["spec"]["template"]["spec"].to_string());
    let proxies = [&env, &other].map(|env| lay_out(env, "nova-cell1-novncproxy"));
    let seen = lab_run(&["qemu-hosts", &lay_out(&env, "libvirtd-worker-osp"), &proxies[0], &proxies[1]]);
    let expected = [
        "the console of a guest from before TLS: open to anyone",
        "a migration in clear: refused",
        "a migration to an address that the certificate lacks: refused",
        "a migration over TLS, with its disk: done",
        "its console afterwards: needs TLS",
        "the console proxy: admitted",
        "the other cluster's proxy: admitted",
        "a client without a certificate: refused",
        "a client with a migration's certificate: refused",
        "a migration back, after the certificates were issued again: done",
    ];
    assert_eq!(Vec::from_iter(seen.lines()), expected);
}
