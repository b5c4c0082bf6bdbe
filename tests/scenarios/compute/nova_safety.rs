//! What `up nova` and `down nova` must not open or lose, with the fake's Nova.

use std::process::Command;

use crate::fake::managed_nova::Host;
use crate::scenarios::nodes::lifecycle::lose;
use crate::support::nova::NovaEnv;
use crate::support::prelude::*;
use crate::support::run::binary;

scenarios! {
    fake: [
        metadata_is_served_only_with_a_secret,
        a_nova_from_before_tls_keeps_its_keys_and_its_guests_consoles,
        a_stricter_namespace_is_refused_and_a_users_labels_stay,
        the_namespace_goes_only_when_it_holds_nothing_of_anyone_elses,
        the_hosts_of_a_cluster_with_a_like_name_stay_in_a_shared_nova,
        a_host_is_out_of_service_until_it_has_rebooted_for_its_dedicated_cpus,
        each_pools_hosts_have_its_role_alone,
        a_vanished_host_is_known_by_its_record_in_nova,
        a_config_that_is_too_large_or_undoes_tls_is_refused,
    ]
}

const NAMESPACE: &str = "/api/v1/namespaces/nova";
const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

fn running() -> NovaEnv {
    let env = NovaEnv::new();
    env.upi("up --yes").ok();
    env
}

fn exists(env: &Env, path: &str) -> bool {
    env.kube().attempt("GET", path, Value::Null).is_ok()
}

fn metadata_is_served_only_with_a_secret(_: Tier) {
    let env = NovaEnv::new();
    let run = env.upi("up --yes").ok();
    assert!(env.nova_files("nova-metadata")["nova.conf"].contains("service_metadata_proxy = true\n"));
    let secret = env.nova_files("nova-generated")["metadata_secret"].clone();
    run.says("secret/nova-generated --keys=metadata_secret").never_says(&secret);
    let uses = |secret: &str| {
        env.nova_files("nova-metadata")["secrets.conf"].contains(&format!("metadata_proxy_shared_secret = {secret}\n"))
    };
    assert!(secret.len() >= 32 && uses(&secret));
    let trusts_headers = |name| env.nova_files(name)["nova.conf"].contains("enable_proxy_headers_parsing = true");
    assert_eq!(["nova-api", "nova-metadata", "nova-cell1-novncproxy"].map(trusts_headers), [true, false, false]);

    env.write("shared", "the-users-own");
    env.set_nova("control_plane.metadata_secret", json!({"file": "shared"}));
    env.upi("up nova").ok().never_says("metadata agent");
    assert!(uses("the-users-own"));
}

fn a_nova_from_before_tls_keeps_its_keys_and_its_guests_consoles(_: Tier) {
    const FIRST_KEYS: [&str; 5] = ["identity", "authorized_keys", "host_key", "known_hosts", "salt"];
    let env = running();
    let schemes =
        |list: &str| env.nova_files("nova-cell1-novncproxy")["nova.conf"].contains(&format!("auth_schemes = {list}\n"));
    assert!(schemes("vencrypt"));
    let before = env.nova_files("nova-generated");
    let later: Value = before.keys().filter(|key| !FIRST_KEYS.contains(&key.as_str())).map(|key| (key, ())).collect();
    env.kube().call("PATCH", &format!("{NAMESPACE}/secrets/nova-generated"), json!({"data": later}));
    env.nova().hosts.get_mut(&env.name("worker-osp-0")).unwrap().guests.push("older".into());

    env.upi("up nova").ok();
    let after = env.nova_files("nova-generated");
    assert!(
        FIRST_KEYS.iter().all(|key| after[*key] == before[*key]) && before.keys().all(|key| after.contains_key(key))
    );
    assert!(schemes("vencrypt,none"));
    assert_eq!(env.nova().hosts[&env.name("worker-osp-0")].guests, ["older"]);
    env.upi("plan --check").ok();

    env.set_nova("control_plane.console_proxy.config.vnc.auth_schemes", json!("vencrypt"));
    env.upi("up nova").ok();
    assert!(schemes("vencrypt") && env.nova_files("nova-generated") == after);
}

fn a_stricter_namespace_is_refused_and_a_users_labels_stay(_: Tier) {
    let env = NovaEnv::new();
    let audit = "pod-security.kubernetes.io/audit";
    let metadata = json!({"name": "nova", "labels": {ENFORCE: "baseline", audit: "restricted"}});
    env.kube().call("POST", "/api/v1/namespaces", json!({"kind": "Namespace", "metadata": metadata}));
    let labels = || env.kube().get(NAMESPACE)["metadata"]["labels"].take();
    env.upi("plan").exits(2).blames("nova.namespace").says("enforce=baseline").says("oc label");
    assert_ne!(env.upi("up nova").says("enforce=baseline").code, 0);
    assert_eq!(labels(), metadata["labels"]);
    assert!(env.nova_files("nova-generated").is_empty());

    env.kube().call("PATCH", NAMESPACE, json!({"metadata": {"labels": {ENFORCE: null}}}));
    env.upi("up --yes").ok();
    assert_eq!([&labels()[ENFORCE], &labels()[audit]], ["privileged", "restricted"]);
    env.upi("down nova --yes").ok().says("upi did not make it");
    assert_eq!(labels(), json!({audit: "restricted"}));
}

fn the_namespace_goes_only_when_it_holds_nothing_of_anyone_elses(_: Tier) {
    let env = running();
    let add = |root: &str, resource: &str, kind: &str, name: &str, rest: Value| {
        let object = crate::fake::http::merged(rest, &json!({"kind": kind, "metadata": {"name": name}}));
        env.kube().call("POST", &format!("{root}/namespaces/nova/{resource}"), object);
        format!("{root}/namespaces/nova/{resource}/{name}")
    };
    let pull_secret = || json!({"type": "kubernetes.io/dockercfg"});
    add("/api/v1", "serviceaccounts", "ServiceAccount", "builder", json!({}));
    add("/api/v1", "secrets", "Secret", "builder-dockercfg-x7k2p", pull_secret());
    add("/api/v1", "events", "Event", "nova-api.17", json!({}));
    add("/apis/rbac.authorization.k8s.io/v1", "rolebindings", "RoleBinding", "system:image-pullers", json!({}));
    let theirs = [
        add("/apis/k8s.mariadb.com/v1alpha1", "backups", "Backup", "nightly", json!({})),
        add("/api/v1", "secrets", "Secret", "registry", pull_secret()),
        add("/api/v1", "serviceaccounts", "ServiceAccount", "backup", json!({})),
    ];
    let names = "serviceaccounts/backup";
    env.upi("plan --down nova").ok().says("stays, since it holds").says(names);
    env.upi("down nova --yes").ok().says("backups/nightly").says("secrets/registry").says(names);
    assert!(exists(&env, NAMESPACE) && env.nova_files("nova-generated").is_empty());

    for path in theirs.iter().map(String::as_str).chain([NAMESPACE]) {
        env.kube().call("DELETE", path, json!({}));
    }
    env.upi("up nova").ok();
    // An API that does not answer may hold anything.
    let (services, away) = ("/apis/apiregistration.k8s.io/v1/apiservices", "v1.route.openshift.io");
    let elsewhere = json!({"kind": "Route", "metadata": {"name": "web"}});
    env.kube().call("POST", "/apis/route.openshift.io/v1/namespaces/default/routes", elsewhere);
    env.kube().call("POST", services, json!({"kind": "APIService", "metadata": {"name": away}}));
    env.upi("down nova --yes").exits(1).blames("cannot tell whether").says("route.openshift.io");
    assert!(exists(&env, NAMESPACE));
    env.kube().call("DELETE", &format!("{services}/{away}"), json!({}));
    env.upi("down nova --yes").ok();
    assert!(!exists(&env, NAMESPACE));
}

fn the_hosts_of_a_cluster_with_a_like_name_stay_in_a_shared_nova(_: Tier) {
    let env = running();
    // In a path, the second would name a Node of ours.
    let others =
        ["2-worker-osp-0", "worker-0?dryRun=All#", "worker-osp-0-worker-osp-0", "worker-osp-00", "worker-osp-x"]
            .map(|name| env.name(name));
    env.nova().hosts.extend(others.clone().map(|name| (name, Host { mapped: true, ..Host::default() })));
    env.nova().hosts.insert(env.name("worker-osp-7"), Host::default());
    env.upi("down nova --yes").ok();
    let nova = env.nova();
    assert!(nova.hosts.keys().eq(&others) && nova.hosts.values().all(Host::in_service), "{:?}", nova.hosts.keys());
}

fn a_host_is_out_of_service_until_it_has_rebooted_for_its_dedicated_cpus(_: Tier) {
    let env = running();
    let with_a_late_reboot = |command: &str, host: &str| {
        env.nova().reboots_wait = true;
        let (run, host) = (env.spawn(command), env.name(host));
        let has_guest = || env.nova().hosts.get(&host).is_some_and(|host| !host.guests.is_empty());
        run.until("it waits for the reboot", || run.output().contains("reboot") || has_guest());
        assert!(!env.nova().hosts.get(&host).is_some_and(Host::in_service), "{}", run.output());
        env.nova().reboots_wait = false;
        run.wait().ok();
    };
    env.set_nova("compute.cpu_dedicated_set", json!("4-7"));
    env.upi("plan").ok().says("disabled until it has rebooted");
    with_a_late_reboot("up nova", "worker-osp-0");
    assert!(env.nova().hosts[&env.name("worker-osp-0")].in_service());

    env.nova().hosts.get_mut(&env.name("worker-osp-0")).unwrap().guests.push("guest".into());
    env.set(json!({"os_compute_pools": [{"name": "worker-osp", "count": 1, "role": "nova-compute", "flavor": "m1.xlarge"}]}));
    with_a_late_reboot("upgrade --yes", "worker-osp-1");
    assert_eq!(env.nova().hosts[&env.name("worker-osp-0")].guests, ["guest"]);
    assert_eq!(env.nova().rebooted_in_service, [""; 0]);
}

fn each_pools_hosts_have_its_role_alone(_: Tier) {
    let env = NovaEnv::new();
    let set_hosts = |count: usize| {
        let pool = |name, count| json!({"name": name, "count": count, "role": "nova-compute"});
        env.set(json!({"os_compute_pools": [pool("worker-osp", 1), pool("far", count)]}));
    };
    let node = format!("/api/v1/nodes/{}", env.name("far-0"));
    let [own, shared] = ["far", "worker-osp"].map(|role| format!("node-role.kubernetes.io/{role}"));
    let roles = || [&own, &shared].map(|role| env.kube().get(&node)["metadata"]["labels"][role].is_string());
    set_hosts(1);
    env.upi("up --yes").ok();
    assert_eq!(roles(), [true, false]);

    // As format 1 left it.
    let metadata = json!({"labels": {&own: null, &shared: ""}, "annotations": {"upi/marks": null}});
    env.kube().call("PATCH", &node, json!({"metadata": metadata}));
    env.nova().hosts.get_mut(&env.name("far-0")).unwrap().guests.push("guest".into());
    env.upi("up --yes").exits(2).blames("pool far has hosts with the role worker-osp");
    assert_eq!(roles(), [false, true]);
    set_hosts(0);
    env.upi("up --prune --yes").ok();
    assert_eq!(env.nova().hosts[&env.name("worker-osp-0")].guests, ["guest"]);
}

fn a_vanished_host_is_known_by_its_record_in_nova(_: Tier) {
    let env = running();
    let host = env.name("worker-osp-0");
    env.nova().hosts.get_mut(&host).unwrap().guests.push("stranded".into());
    lose(&env, "worker-osp-0");
    let node = format!("/api/v1/nodes/{host}");
    env.kube().attempt("DELETE", &node, json!({})).ok();
    for port in env.api().list(Network, &format!("/v2.0/ports?name={}", env.name("worker-osp-port-0"))) {
        env.api().delete(Network, &format!("/v2.0/ports/{}", port["id"].text()));
    }
    // A new server under its name would lack the old one's identity, and its guest's disk.
    let run = env.upi("up --yes").says("stranded");
    assert!(run.code != 0 && !exists(&env, &node), "{run}");

    env.nova().hosts.get_mut(&host).unwrap().guests.clear();
    env.upi("up --yes").ok().says(&format!("compute host {host}"));
    assert!(env.nova().hosts[&host].in_service());
}

fn a_config_that_is_too_large_or_undoes_tls_is_refused(tier: Tier) {
    let env = Env::of(tier, "4.21", 2);
    env.write("inventory.yaml", include_str!("../../../inventory/nova.yaml"));
    env.set_nova("config.libvirt", json!({"live_migration_tunnelled": true, "live_migration_with_native_tls": "no"}));
    env.set_nova("config.libvirt.remote_filesystem_transport", json!("rsync"));
    env.set_nova("config.profiler.connection_string", json!("redis://:of-nova@cache.example"));
    (env.upi("render").exits(2).never_says("of-nova"))
        .says("live_migration_tunnelled conflicts")
        .says("live_migration_with_native_tls conflicts")
        .says("remote_filesystem_transport is not one")
        .says("connection_string is a secret");

    let many: Value = (0..40_000).map(|number| (format!("option_{number}"), number)).collect();
    for config in [json!({"DEFAULT": many}), json!({"pci": {"alias": "x".repeat(200_000)}})] {
        env.set_nova("config", config);
        let mut capped = Command::new("/bin/sh");
        capped.args(["-c", "ulimit -d 262144 && ulimit -t 20 && exec \"$0\" render"]).arg(binary());
        let run = env.start(capped.current_dir(&env.dir).env_clear()).wait();
        run.exits(2).blames("nova.config is larger than the limit of 1000 options and 128 KiB");
    }
}
