//! What an operator has in hand on the fake tier: the files of the lab's `project/`.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::api::Api;
use super::pki::PKI;
use crate::fake::http::Service::Network;
use crate::fake::http::merged;

fn inline(data: impl AsRef<[u8]>) -> Value {
    json!({"source": format!("data:text/plain;charset=utf-8;base64,{}", BASE64_STANDARD.encode(data))})
}

fn file(path: &str, data: impl AsRef<[u8]>, mode: u32) -> Value {
    json!({"overwrite": true, "path": path, "user": {"name": "root"}, "contents": inline(data), "mode": mode})
}

fn pointer_config(role: &str) -> Value {
    json!({"ignition": {
        "config": {"merge": [{"source": format!("https://10.0.0.5:22623/config/{role}")}]},
        "security": {"tls": {"certificateAuthorities": [inline(&PKI.cluster.pem)]}},
        "version": "3.2.0",
    }})
}

fn bootstrap_config(kubeconfig: &str, project: &str) -> Value {
    // Random, so that no compression fits the config into Nova's user data.
    let filler: Vec<u8> = (0..4000).flat_map(|_| fastrand::u128(..).to_le_bytes()).collect();
    let dns = format!("spec:\n  baseDomain: openshift.{project}.example\n");
    let unit = "[Service]\nExecStart=/usr/local/bin/bootkube.sh\n[Install]\nWantedBy=multi-user.target\n";
    json!({
        "ignition": {"version": "3.2.0"},
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["ssh-ed25519 AAAA lab"]}]},
        "storage": {"files": [
            {"overwrite": false, "path": "/etc/motd", "append": [inline("Lab bootstrap node\n")]},
            file("/usr/local/bin/bootkube.sh", "#!/bin/sh\nexit 0\n", 0o555),
            file("/opt/openshift/auth/kubeconfig", kubeconfig, 0o600),
            file("/opt/openshift/tls/root-ca.crt", &PKI.cluster.pem, 0o600),
            file("/opt/openshift/manifests/cluster-dns-02-config.yml", dns, 0o644),
            file("/opt/openshift/manifests/filler", filler, 0o600),
        ]},
        "systemd": {"units": [{"contents": unit, "enabled": true, "name": "bootkube.service"}]},
    })
}

fn kubeconfig(server: &str) -> String {
    let (certificate, key) = PKI.cluster.issue("system:admin");
    let authorities = BASE64_STANDARD.encode(format!("{}{}", PKI.unrelated.pem, PKI.cluster.pem));
    let (certificate, key) = (BASE64_STANDARD.encode(certificate.pem()), BASE64_STANDARD.encode(key.serialize_pem()));
    format!(
        "clusters:\n- cluster:\n    certificate-authority-data: {authorities}\n    server: {server}\n  name: openshift\n\
         contexts:\n- context:\n    cluster: openshift\n    user: admin\n  name: admin\n\
         current-context: admin\npreferences: {{}}\n\
         users:\n- name: admin\n  user:\n    client-certificate-data: {certificate}\n    client-key-data: {key}\n"
    )
}

/// Writes what `openshift-install create ignition-configs` leaves, and returns the infra ID.
pub fn write_installer_files(dir: &Path, cloud: &str, kubernetes: &str) -> String {
    let suffix: String = (0..5)
        .filter_map(|_| fastrand::choice("bcdfghjklmnpqrstvwxz2456789".as_bytes()))
        .map(|it| *it as char)
        .collect();
    let (infra_id, kubeconfig) = (format!("openshift-{suffix}"), kubeconfig(kubernetes));
    let metadata = json!({
        "clusterName": "openshift", "clusterID": "0b5f1c0e-7d0c-4f43-a1d5-3a6f6d1b2c4e", "infraID": infra_id,
        "openstack": {"cloud": cloud, "identifier": {"openshiftClusterID": infra_id}},
        "featureSet": "", "customFeatureSet": null,
    });
    fs::create_dir_all(dir.join("auth")).unwrap();
    for (name, text) in [
        ("metadata.json", metadata.to_string()),
        ("bootstrap.ign", bootstrap_config(&kubeconfig, cloud).to_string()),
        ("master.ign", pointer_config("master").to_string()),
        ("worker.ign", pointer_config("worker").to_string()),
        ("auth/kubeadmin-password", "Ab3de-Fg4hj-Km5np-Qr6st".into()),
        ("auth/kubeconfig", kubeconfig),
    ] {
        fs::write(dir.join(name), text).unwrap();
    }
    infra_id
}

/// The inventory's variables, with three new floating IPs.
pub fn variables(api: &Api, kind: &str, workers: usize) -> Value {
    let external = api.named(Network, "/v2.0/networks", "external");
    let floating = || {
        let asked = json!({"floatingip": {"floating_network_id": external["id"]}});
        api.create(Network, "/v2.0/floatingips", asked)["floating_ip_address"].take()
    };
    let common = json!({
        "ansible_connection": "local", "ansible_python_interpreter": "{{ansible_playbook_python}}",
        "os_subnet_range": "10.0.0.0/16", "os_flavor_master": "m1.xlarge", "os_flavor_worker": "m1.large",
        "os_image_rhcos": "rhcos", "os_cp_nodes_number": 3, "os_compute_nodes_number": workers,
        "os_external_dns": ["198.51.100.86", "198.51.100.87"], "os_external_network": "external",
        "os_api_fip": floating(), "os_ingress_fip": floating(), "os_bootstrap_fip": floating(),
        "os_apiVIP": "{{ os_subnet_range | ansible.utils.next_nth_usable(5) }}",
        "os_ingressVIP": "{{ os_subnet_range | ansible.utils.next_nth_usable(7) }}",
    });
    let kuryr = json!({
        "svc_subnet_range": "172.30.0.0/16", "os_svc_network_range": "172.30.0.0/15",
        "cluster_network_cidrs": "10.128.0.0/14", "host_prefix": "23",
    });
    let newer = json!({
        "os_master_schedulable": "{{ os_compute_nodes_number | int == 0 }}", "os_subnet6_address_mode": "slaac",
        "os_subnet6_router_advertisements_mode": "slaac", "os_apiVIP6": "", "os_ingressVIP6": "",
    });
    let ipv6 = json!({"os_subnet6_range": "fd2e:6f44:5dd8:c956::/64"});
    let named = json!({
        "os_network": "ocp-network", "os_subnet": "ocp-subnet-v4", "os_router": "ocp-external-router",
        "os_port_api": "ocp-api-port", "os_port_ingress": "ocp-ingress-port",
    });
    let additions = match kind {
        "4.14" => vec![kuryr, json!({"os_networking_type": "OpenshiftSDN"})],
        "4.14-kuryr" => vec![kuryr, json!({"os_networking_type": "Kuryr"})],
        "4.15" => vec![newer, named, ipv6],
        "4.21" => vec![newer],
        "4.21-compact" => vec![newer, json!({"os_compute_nodes_number": 0})],
        "4.21-dual-stack" => vec![newer, ipv6],
        _ => panic!("there is no kind of cluster called {kind}"),
    };
    additions.iter().fold(common, merged)
}
