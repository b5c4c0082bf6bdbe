//! The five DaemonSets of a pool of compute hosts.

use serde_json::{Value, json};

use super::pod::{Files, NOVA_ID, exec, field, probes, shell};
use super::{CELL, HOST_ACCOUNT, INSTANCE, NAME, POOL, RETIRED, Renderer, Stage, isolation, merge};
use crate::base::error::Result;
use crate::nova::conf::{self, CONFIG_DIR};
use crate::nova::keys::{self, CONSOLE_CA, MIGRATION_CA};
use crate::nova::settings::{Daemon, HostPool};

const SSH_PORT: u16 = 2022;
const KEYS_DIR: &str = "/etc/nova/migration";
/// QEMU reads its certificates itself, at each migration. A guest outlives the pod that started it, and then
/// sees only that pod's folders of the node.
const PKI_DIR: &str = "/var/lib/libvirt/pki";
const OTHER_CONSOLE_CA: &str = "other-console-ca.pem";

/// How a container sees a path of its node.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// Also sees what the node mounts there later.
    Follow,
    /// Its own mounts, such as NFS volumes, reach the node too.
    Share,
}
use Access::{Follow, Read, Share, Write};

const EVERY_POD: [(&str, Access); 2] = [("/etc/machine-id", Read), ("/etc/localtime", Read)];
const DEVICES: [(&str, Access); 3] = [("/dev", Write), ("/run", Follow), ("/lib/modules", Read)];
/// Paths that a fresh node does not have.
const MADE_HERE: [&str; 4] = ["/var/", "/etc/libvirt", "/etc/iscsi", "/run/libvirt"];

struct Set<'a> {
    program: &'static str,
    daemon: &'a Daemon,
    command: Value,
    test: Value,
    paths: Vec<(&'static str, Access)>,
    files: Files,
    /// Further parts of the container, and of the pod.
    container: Value,
    pod: Value,
}

pub fn render(out: &mut Renderer, pool: &HostPool) -> Result<()> {
    for set in [virtlogd(pool), iscsid(pool), libvirtd(out, pool), migration_target(pool)] {
        daemon_set(out, Stage::HostDaemons, pool, set);
    }
    let compute = compute(out, pool)?;
    daemon_set(out, Stage::Compute, pool, compute);
    Ok(())
}

fn plain(files: &[(&str, &str)]) -> Files {
    Files { plain: files.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect(), ..Files::default() }
}

/// Mounts one file of the pod's ConfigMap among those of the image.
fn file_at(path: &str) -> Value {
    json!({"name": "config", "mountPath": path, "subPath": path.rsplit('/').next(), "readOnly": true})
}

/// ssh refuses a private key that others can read, if it belongs to whoever runs ssh. These belong to root.
fn keys_volume(private: &str, mode: u32, public: &str) -> Value {
    let items = [(private, mode), (public, 0o444)].map(|(key, mode)| json!({"key": key, "path": key, "mode": mode}));
    json!({"name": "keys", "secret": {"secretName": keys::SECRET, "items": items}})
}

fn keys_mount() -> Value {
    json!({"name": "keys", "mountPath": KEYS_DIR, "readOnly": true})
}

fn ssh_config() -> String {
    format!(
        "User nova\nPort {SSH_PORT}\nBatchMode yes\nIdentityFile {KEYS_DIR}/identity\n\
         GlobalKnownHostsFile {KEYS_DIR}/known_hosts\nUserKnownHostsFile /dev/null\nStrictHostKeyChecking yes\n"
    )
}

/// It runs in nova-compute's image, which has `openssl` in every release.
fn init_container(name: &str, pool: &HostPool, rest: Value) -> Value {
    let mut container = json!({
        "name": name,
        "image": pool.compute.image,
        "securityContext": {"privileged": true, "runAsUser": 0},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    merge(&mut container, rest);
    container
}

/// The container that issues a node's certificates, and its volume. No other container gets the authorities' keys.
fn certificates(pool: &HostPool) -> (Value, Value) {
    let container = json!({
        "command": shell(include_str!("../scripts/certificates.sh"), &[PKI_DIR, &NOVA_ID.to_string()]),
        "env": [field("NODE_NAME", "spec.nodeName"), field("NODE_ADDRESS", "status.hostIP")],
        "volumeMounts": [
            mount("/var/lib/libvirt", Write),
            {"name": "authorities", "mountPath": "/etc/nova/authorities", "readOnly": true},
            file_at(&format!("/etc/nova/{OTHER_CONSOLE_CA}")),
        ],
    });
    let items: Value = MIGRATION_CA.iter().chain(&CONSOLE_CA).map(|key| json!({"key": key, "path": key})).collect();
    let secret = json!({"secretName": keys::SECRET, "items": items, "defaultMode": 0o400});
    (init_container("certificates", pool, container), json!({"name": "authorities", "secret": secret}))
}

fn compute<'a>(out: &Renderer, pool: &'a HostPool) -> Result<Set<'a>> {
    let mut files = out.nova_files(&conf::compute(out.settings, out.inputs, pool))?;
    files.plain.insert("ssh_config".into(), ssh_config());
    let own = [
        ("/var/lib/nova", Share),
        ("/var/lib/libvirt", Share),
        ("/sys/fs/cgroup", Read),
        // Debian's and Ubuntu's iscsiadm keep their records of targets here.
        ("/etc/iscsi", Write),
        ("/var/lib/iscsi", Write),
    ];
    let arguments = [NOVA_ID.to_string(), isolation::kernel_argument(pool).unwrap_or_default()];
    let command = shell(include_str!("../scripts/compute-init.sh"), &arguments.each_ref().map(String::as_str));
    let init =
        init_container("init", pool, json!({"command": command, "volumeMounts": [mount("/var/lib/nova", Write)]}));
    Ok(Set {
        program: "nova-compute",
        daemon: &pool.compute,
        command: json!(["nova-compute", "--config-dir", CONFIG_DIR]),
        test: out.on_the_bus("nova-compute", &pool.transport_url)?,
        paths: [&DEVICES[..], &own].concat(),
        files,
        container: json!({
            "securityContext": {"runAsUser": NOVA_ID},
            "env": [field("OS_DEFAULT__HOST", "spec.nodeName"), field("OS_DEFAULT__MY_IP", "status.hostIP")],
            "volumeMounts": [
                {"name": "config", "mountPath": CONFIG_DIR, "readOnly": true},
                file_at("/etc/ssh/ssh_config"),
                keys_mount(),
            ],
        }),
        pod: json!({
            "hostIPC": true,
            "securityContext": {"fsGroup": NOVA_ID},
            // Nova 33 takes up to 180 s to finish the work in hand.
            "terminationGracePeriodSeconds": 200,
            "initContainers": [init],
            "volumes": [keys_volume("identity", 0o440, "known_hosts")],
        }),
    })
}

fn libvirtd<'a>(out: &Renderer, pool: &'a HostPool) -> Set<'a> {
    let libvirtd = "listen_tcp = 0\nlisten_tls = 0\nunix_sock_group = \"nova\"\nunix_sock_ro_perms = \"0770\"\n\
                    unix_sock_rw_perms = \"0770\"\nauth_unix_ro = \"none\"\nauth_unix_rw = \"none\"\n\
                    log_outputs = \"3:stderr\"\n";
    let qemu = format!(
        "user = \"nova\"\ngroup = \"nova\"\nstdio_handler = \"logd\"\nmax_files = 32768\n\
         max_processes = 131072\nmigration_port_min = 61152\nmigration_port_max = 61215\n\
         migrate_tls_x509_cert_dir = \"{PKI_DIR}/migration\"\nmigrate_tls_x509_verify = 1\nmigrate_tls_force = 1\n\
         vnc_tls = 1\nvnc_tls_x509_cert_dir = \"{PKI_DIR}/console\"\nvnc_tls_x509_verify = 1\n"
    );
    let (init, authorities) = certificates(pool);
    let own = [
        ("/var/lib/nova", Share),
        ("/var/lib/libvirt", Share),
        ("/sys/fs/cgroup", Write),
        ("/etc/libvirt/qemu", Write),
        ("/etc/libvirt/secrets", Write),
        ("/var/log/libvirt", Write),
        ("/var/lib/vhost_sockets", Write),
    ];
    let files = ["/etc/libvirt/libvirtd.conf", "/etc/libvirt/qemu.conf", "/etc/ssh/ssh_config"].map(file_at);
    Set {
        program: "libvirtd",
        daemon: &pool.libvirtd,
        command: shell(include_str!("../scripts/libvirtd.sh"), &[&pool.virt_type]),
        test: exec(&["virsh", "version", "--daemon"]),
        paths: [&DEVICES[..], &own].concat(),
        files: plain(&[
            ("libvirtd.conf", libvirtd),
            ("qemu.conf", &qemu),
            ("ssh_config", &ssh_config()),
            (OTHER_CONSOLE_CA, &out.inputs.other_console_ca),
        ]),
        container: json!({
            "volumeMounts": files.into_iter().chain([keys_mount()]).collect::<Value>(),
            // In its scope the runtime's signal may not reach it.
            "lifecycle": {"preStop": exec(&["pkill", "--pidfile", "/run/libvirtd.pid"])},
        }),
        pod: json!({
            "hostIPC": true,
            "initContainers": [init],
            "volumes": [keys_volume("identity", 0o400, "known_hosts"), authorities],
        }),
    }
}

fn virtlogd(pool: &HostPool) -> Set<'_> {
    Set {
        program: "virtlogd",
        daemon: &pool.virtlogd,
        command: json!(["virtlogd", "--config", "/etc/libvirt/virtlogd.conf"]),
        test: exec(&["grep", "-q", "/run/libvirt/virtlogd-sock", "/proc/net/unix"]),
        paths: vec![
            ("/run", Follow),
            ("/var/lib/nova", Follow),
            ("/var/lib/libvirt", Follow),
            ("/var/log/libvirt", Write),
        ],
        files: plain(&[("virtlogd.conf", "log_outputs = \"3:stderr\"\n")]),
        container: json!({"volumeMounts": [file_at("/etc/libvirt/virtlogd.conf")]}),
        pod: json!({}),
    }
}

fn iscsid(pool: &HostPool) -> Set<'_> {
    Set {
        program: "iscsid",
        daemon: &pool.iscsid,
        command: shell(include_str!("../scripts/iscsid.sh"), &[]),
        test: exec(&["grep", "-q", "@ISCSIADM_ABSTRACT_NAMESPACE", "/proc/net/unix"]),
        paths: [&DEVICES[..], &[("/sys", Write), ("/etc/iscsi", Write), ("/var/lib/iscsi", Write)]].concat(),
        files: Files::default(),
        container: json!({}),
        pod: json!({}),
    }
}

fn migration_target(pool: &HostPool) -> Set<'_> {
    // The keys' folder is writable by all in its mode, though mounted read-only, which StrictModes would refuse.
    let sshd = format!(
        "Port {SSH_PORT}\nHostKey {KEYS_DIR}/host_key\nAuthorizedKeysFile {KEYS_DIR}/authorized_keys\nStrictModes no\n\
         AllowUsers nova\nAuthenticationMethods publickey\nUsePAM yes\nDisableForwarding yes\nPermitTTY no\nPidFile none\n\
         PermitUserRC no\nSubsystem sftp sftp\nForceCommand /usr/bin/python3 -I /etc/ssh/migration-command\n"
    );
    Set {
        program: "nova-migration-target",
        daemon: &pool.migration_target,
        command: json!(["/usr/sbin/sshd", "-D", "-e", "-f", "/etc/ssh/sshd_config"]),
        test: json!({"tcpSocket": {"port": SSH_PORT}}),
        paths: vec![("/var/lib/nova", Follow), ("/run/libvirt", Read)],
        files: plain(&[("sshd_config", &sshd), ("migration-command", include_str!("../scripts/migration-command.py"))]),
        container: json!({"volumeMounts": [file_at("/etc/ssh/sshd_config"), file_at("/etc/ssh/migration-command"), keys_mount()]}),
        pod: json!({"hostPID": false, "volumes": [keys_volume("host_key", 0o400, "authorized_keys")]}),
    }
}

fn volume_name(path: &str) -> String {
    format!("host{}", path.replace(['/', '_'], "-"))
}

pub fn mount(path: &str, access: Access) -> Value {
    let mut mount = json!({"name": volume_name(path), "mountPath": path});
    let manner = match access {
        Read => json!({"readOnly": true}),
        Write => json!({}),
        Follow => json!({"mountPropagation": "HostToContainer"}),
        Share => json!({"mountPropagation": "Bidirectional"}),
    };
    merge(&mut mount, manner);
    mount
}

pub fn host_volume(path: &str) -> Value {
    let kind = if MADE_HERE.iter().any(|prefix| path.starts_with(prefix)) { "DirectoryOrCreate" } else { "" };
    json!({"name": volume_name(path), "hostPath": {"path": path, "type": kind}})
}

/// The affinity to the nodes that `term` selects, less those that have been emptied.
pub fn in_service(mut term: Value) -> Value {
    merge(&mut term, json!({"matchExpressions": [{"key": RETIRED, "operator": "DoesNotExist"}]}));
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}})
}

fn daemon_set(out: &mut Renderer, stage: Stage, pool: &HostPool, set: Set) {
    let name = format!("{}-{}", set.program, pool.name);
    let mut labels = json!({NAME: set.program, POOL: pool.name});
    if let Some(cell) = &pool.cell {
        merge(&mut labels, json!({CELL: cell}));
    }
    let (config, mut fingerprint) = out.add_files(stage, &name, &labels, &set.files);
    let paths = || EVERY_POD.iter().chain(&set.paths);
    let mut container = json!({
        "name": set.program,
        "image": set.daemon.image,
        "command": set.command,
        "resources": set.daemon.resources,
        "securityContext": {"privileged": true, "runAsUser": 0},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": paths().map(|(path, access)| mount(path, *access)).collect::<Value>(),
    });
    merge(&mut container, probes(&set.test));
    merge(&mut container, set.container);
    let config = (!set.files.plain.is_empty()).then_some(config);
    let mut pod = json!({
        "serviceAccountName": HOST_ACCOUNT,
        "priorityClassName": "system-node-critical",
        "hostNetwork": true,
        "hostPID": true,
        "dnsPolicy": "ClusterFirstWithHostNet",
        "nodeSelector": {format!("node-role.kubernetes.io/{}", pool.name): ""},
        "affinity": in_service(json!({})),
        // Beside the pool's own taint, any that the inventory or an operator adds: guests need these pods.
        "tolerations": [{"key": "dedicated", "operator": "Equal", "value": pool.name, "effect": "NoSchedule"}, {"operator": "Exists"}],
        "containers": [container],
        "volumes": paths().map(|(path, _)| host_volume(path)).chain(config).collect::<Value>(),
    });
    if set.pod.get("volumes").is_some() {
        fingerprint = out.generated.fingerprint(&json!([fingerprint, out.generated.0]).to_string());
    }
    merge(&mut pod, set.pod);
    // virtlogd holds the other end of each guest's console, so it is renewed only with its host.
    let strategy = if set.program == "virtlogd" { "OnDelete" } else { "RollingUpdate" };
    let spec = json!({
        "selector": {"matchLabels": {INSTANCE: name}},
        "updateStrategy": {"type": strategy},
        "template": out.template(set.program, &name, &fingerprint, pod),
    });
    out.add(stage, "apps/v1", "DaemonSet", &name, json!({"metadata": {"labels": labels}, "spec": spec}));
}
