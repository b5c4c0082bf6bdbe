//! Compute hosts whose every pod runs, with libvirt, QEMU and a guest that counts in its memory.

use std::time::{Duration, Instant};

use super::nova_lab::{known, nova, set_hosts};
use crate::support::PATIENCE;
use crate::support::lab::{command as lab_command, run as lab_run};
use crate::support::prelude::*;
use crate::support::run::Run;

/// A tier of their own, since they need root and take both cores.
mod hypervisors {
    crate::scenarios!(@test a_guest_boots_and_moves Lab "needs the lab, and root");
    crate::scenarios!(@test guests_outlive_pods_hosts_and_failed_migrations Lab "needs the lab, and root");
    crate::scenarios!(@test openshifts_reboots_wait_for_the_guests Lab "needs the lab, and root");
}

const PODS: &str = "/api/v1/namespaces/nova/pods";

fn hypervisors(arguments: &[&str]) -> String {
    lab_run(&[&["hypervisors"], arguments].concat())
}

/// A cluster with two hosts, and the guest `counter` on the second.
struct Hosts {
    env: Env,
    count: std::cell::Cell<u64>,
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.env.stop_guests();
        lab_command().args(["hypervisors", "clear"]).status().ok();
    }
}

impl Hosts {
    fn up(tier: Tier, configure: impl Fn(&Env)) -> Self {
        let hosts = Self { env: Env::of(tier, "4.21", 1), count: 0.into() };
        let env = &hosts.env;
        env.kube();
        hypervisors(&["prepare", env.dir.to_str().unwrap()]);
        configure(env);
        env.guests();
        hosts.upi("up --until install-complete").ok();
        hosts.upi("up").ok();
        hypervisors(&["boot", "counter", &env.name("worker-osp-1")]);
        hosts.counts_on("worker-osp-1");
        hosts
    }

    /// With more patience than other scenarios have: a run here may start two dozen programs, and move a guest twice.
    fn upi(&self, arguments: &str) -> Run {
        let (run, began) = (self.env.spawn(arguments), Instant::now());
        while run.is_running() && began.elapsed() < *PATIENCE * 2 {
            std::thread::sleep(Duration::from_millis(200));
        }
        run.wait()
    }

    /// The guest has booted once, has gone on counting, and is on this host.
    #[track_caller]
    fn counts_on(&self, host: &str) {
        let count = || {
            let answer = hypervisors(&["ask", "counter", "count"]);
            answer.strip_prefix("boot 1 count ").unwrap_or_else(|| panic!("{answer}")).trim().parse::<u64>().unwrap()
        };
        let before = self.count.get();
        assert!(count() >= before);
        eventually("the guest counts on", || count() > before);
        self.count.set(count());
        let known = known(&self.env);
        assert!(known.contains(&format!("guest counter ACTIVE {host}")), "{known:?}");
    }

    /// Whether the command succeeded in the container, and all that it wrote.
    fn exec(&self, host: &str, container: &str, command: &[&str]) -> (bool, String) {
        let mut exec = lab_command();
        let output =
            exec.args(["hypervisors", "exec", &self.env.name(host), container]).args(command).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    }

    /// Deletes the program's pods, and waits until their successors are ready.
    fn restart(&self, program: &str) {
        let pods = || self.env.kube().list(&format!("{PODS}?labelSelector=app.kubernetes.io/name%3D{program}"));
        let old = Vec::from_iter(pods().iter().map(|pod| pod["metadata"]["name"].text().to_owned()));
        old.iter().for_each(|name| drop(self.env.kube().call("DELETE", &format!("{PODS}/{name}"), json!({}))));
        let is_new = |pod: &&Value| old.iter().all(|name| pod["metadata"]["name"] != **name);
        eventually("the new pods are ready", || {
            pods().iter().filter(is_new).filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true).count()
                == old.len()
        });
        self.await_service();
    }

    /// Nova disables a host whose libvirt has gone, and enables it when it next connects.
    fn await_service(&self) {
        eventually("the hosts are in service", || known(&self.env).iter().all(|line| !line.contains("disabled")));
    }

    fn of_the_guest(&self) -> String {
        known(&self.env)[0].rsplit(' ').next().unwrap().to_owned()
    }

    fn replace(&self, host: &str, options: &str) -> Run {
        self.upi(&format!("replace {} --yes --no-surge --max-unavailable 1 {options}", self.env.name(host)))
    }

    #[track_caller]
    fn all_are_in_service(&self) {
        let known = known(&self.env);
        assert!(known.iter().all(|line| line.starts_with("guest") || line.ends_with("up enabled")), "{known:?}");
    }
}

fn a_guest_boots_and_moves(tier: Tier) {
    let hosts = Hosts::up(tier, |_| ());
    assert!(hypervisors(&["console", "counter"]).contains("the guest has booted: 1"));
    set_hosts(&hosts.env, 1);
    hosts.upi("up --prune --yes").ok();
    hosts.counts_on("worker-osp-0");
    hosts.env.assert_blameless();
}

fn guests_outlive_pods_hosts_and_failed_migrations(tier: Tier) {
    let hosts = Hosts::up(tier, |_| ());
    each_host_has_an_initiator_of_its_own(&hosts);
    the_migration_key_does_nothing_else(&hosts);
    pods_come_and_go_under_the_guest(&hosts);
    a_failed_migration_leaves_all_as_it_was(&hosts);
    one_that_never_converges_is_aborted(&hosts);
    a_replacement_moves_guests_live_and_cold(&hosts);
    an_upgrade_moves_the_guest(&hosts);
    a_forgotten_mount_shows(&hosts);
    hosts.env.assert_blameless();
}

fn each_host_has_an_initiator_of_its_own(hosts: &Hosts) {
    let of = |host| hosts.exec(host, "nova-compute", &["cat", "/etc/iscsi/initiatorname.iscsi"]).1;
    let before = ["worker-osp-0", "worker-osp-1"].map(of);
    assert!(before[0] != before[1] && before.iter().all(|it| it.starts_with("InitiatorName=iqn.")), "{before:?}");
    hosts.restart("iscsid");
    assert_eq!(["worker-osp-0", "worker-osp-1"].map(of), before);

    // Nova's own library, with its own way to root, as far as this kernel goes: it records a target.
    let script = "from nova import config; config.parse_args(['', '--config-dir', '/etc/nova/nova.conf.d'], configure_db=False, init_rpc=False)\n\
        from nova import utils; from os_brick.initiator import connector; from oslo_privsep import priv_context\n\
        priv_context.init(root_helper=utils.get_root_helper().split())\n\
        iscsi = connector.InitiatorConnector.factory('ISCSI', utils.get_root_helper())\n\
        iscsi._run_iscsiadm({'target_iqn': 'iqn.2000-01.example:disk', 'target_portal': '127.0.0.1:3260'}, ('--op', 'new'))\n\
        print('InitiatorName=' + iscsi.get_initiator())";
    let (worked, said) = hosts.exec("worker-osp-0", "nova-compute", &["python", "-c", script]);
    assert!(worked && said.contains(&before[0]), "{said}");
}

fn the_migration_key_does_nothing_else(hosts: &Hosts) {
    let on_second = |container, command: &str| hosts.exec("worker-osp-1", container, &["sh", "-c", command]).1;
    let address = on_second("nova-compute", "ip -4 -o address show eth0 | grep -o '[0-9.]*/' | tr -d '/\n'");
    let guest = on_second("nova-compute", "dirname /var/lib/nova/instances/*/console.log | tr -d '\n'");
    let arriving = "/var/lib/nova/instances/00000000-0000-0000-0000-000000000000";
    let from_first = |container, command: &str| hosts.exec("worker-osp-0", container, &["sh", "-c", command]);
    for protocol in ["", "-O"] {
        let copy =
            format!("ssh {address} mkdir -p {arriving} && scp {protocol} -r /etc/passwd {address}:{arriving}/disk");
        let (worked, said) = from_first("nova-compute", &format!("{copy} && ssh {address} rm -rf {arriving}"));
        assert!(worked, "{said}");
    }
    for (container, command) in [
        ("nova-compute", format!("ssh {address} id")),
        ("nova-compute", format!("ssh {address} </dev/null")),
        ("nova-compute", format!("ssh {address} rm -rf {guest}")),
        ("nova-compute", format!("ssh {address} rm -rf {arriving}/../_base")),
        ("nova-compute", format!("ssh {address} rm /var/lib/nova/compute_id")),
        ("nova-compute", format!("ssh {address} rsync --server . /var/lib/nova/")),
        ("nova-compute", format!("scp {address}:{guest}/disk /tmp/")),
        ("nova-compute", format!("scp -O {address}:{guest}/disk /tmp/")),
        ("nova-compute", format!("scp /etc/passwd {address}:{guest}/disk")),
        ("nova-compute", format!("scp /etc/passwd {address}:/var/lib/nova/.bashrc")),
        ("libvirtd", format!("virsh -c qemu+ssh://{address}/system list")),
        ("libvirtd", format!("virsh -c qemu+ssh://{address}/system destroy 1")),
    ] {
        let (worked, said) = from_first(container, &command);
        // Not every client passes on why it was cut off.
        let signs = ["not a part of a migration", "scp: Connection closed", "system due to end of file"];
        let refused = signs.iter().any(|sign| said.contains(sign));
        assert!(!worked && refused, "{command}: {said}");
    }
    let (worked, said) = from_first("nova-compute", &format!("ssh -W 127.0.0.1:6640 {address} </dev/null"));
    assert!(!worked && said.contains("administratively prohibited"), "{said}");
    hosts.counts_on("worker-osp-1");
}

fn pods_come_and_go_under_the_guest(hosts: &Hosts) {
    hosts.restart("libvirtd");
    hosts.counts_on("worker-osp-1");
    hosts.env.set_nova("compute.libvirtd.image", json!("registry.example/kolla/nova-libvirt:next"));
    hosts.env.set_nova("compute.reserved_memory_mb", json!(600));
    hosts.upi("up nova").ok().says("libvirtd-worker-osp").says("nova-compute-worker-osp");
    hosts.await_service();
    hosts.counts_on("worker-osp-1");
    assert!(hypervisors(&["console", "counter"]).contains("the guest has booted: 1"));
}

/// Memory travels only over TLS, so a host that cannot prove its name gets none.
fn a_failed_migration_leaves_all_as_it_was(hosts: &Hosts) {
    let spoil = "cd /var/lib/libvirt/pki && cp console/server-cert.pem console/server-key.pem migration/";
    assert!(hosts.exec("worker-osp-0", "libvirtd", &["sh", "-c", spoil]).0);
    hosts.replace("worker-osp-1", "").exits(1).says("could not move counter (").says("certificate");
    hosts.counts_on("worker-osp-1");
    hosts.all_are_in_service();
    hosts.restart("libvirtd");
}

fn one_that_never_converges_is_aborted(hosts: &Hosts) {
    let host = hosts.env.name("worker-osp-1");
    hypervisors(&["ask", "counter", "cgi-bin/busy?on"]);
    hypervisors(&["throttle", &host, "8mbit"]);
    hosts.replace("worker-osp-1", "--node-timeout 45s").exits(1).says("did not converge, and was aborted");
    hypervisors(&["throttle", &host, "none"]);
    hypervisors(&["ask", "counter", "cgi-bin/busy?off"]);
    hosts.counts_on("worker-osp-1");
    hosts.all_are_in_service();
}

fn a_replacement_moves_guests_live_and_cold(hosts: &Hosts) {
    hypervisors(&["boot", "stopped", &hosts.env.name("worker-osp-1")]);
    assert!(hypervisors(&["ask", "stopped", "count"]).starts_with("boot 1 "));
    nova(&["stop", "stopped"]);
    hosts.replace("worker-osp-1", "").ok();
    hosts.counts_on("worker-osp-0");
    assert_eq!(
        hypervisors(&["screen", "counter"]),
        "through the proxy: QEMU (instance)\ndirectly: needs a certificate\n"
    );
    assert!(known(&hosts.env).contains(&"guest stopped SHUTOFF worker-osp-0".into()));
    // Its first boot is on the disk that came with it.
    hypervisors(&["start", "stopped"]);
    assert!(hypervisors(&["ask", "stopped", "count"]).starts_with("boot 2 "));
    nova(&["delete", "stopped"]);
}

fn an_upgrade_moves_the_guest(hosts: &Hosts) {
    let pool = json!({"name": "worker-osp", "count": 2, "role": "nova-compute", "flavor": "m1.xlarge"});
    hosts.env.set(json!({"os_compute_pools": [pool]}));
    hosts.upi("upgrade --yes --no-surge --max-unavailable 1").ok();
    hosts.counts_on(&hosts.of_the_guest());
    hosts.all_are_in_service();
}

/// The proof that these scenarios can fail: without libvirt's socket, the target takes no guest.
fn a_forgotten_mount_shows(hosts: &Hosts) {
    let (kube, path) = (hosts.env.kube(), "/apis/apps/v1/namespaces/nova/daemonsets/nova-migration-target-worker-osp");
    let mut containers = kube.get(path)["spec"]["template"]["spec"]["containers"].take();
    containers[0]["volumeMounts"].as_array_mut().unwrap().retain(|mount| mount["mountPath"] != "/run/libvirt");
    kube.call("PATCH", path, json!({"spec": {"template": {"spec": {"containers": containers}}}}));
    eventually("its pods have rolled", || {
        let set = kube.get(path);
        let counts = ["updatedNumberScheduled", "numberReady"].map(|count| &set["status"][count]);
        set["status"]["observedGeneration"] == set["metadata"]["generation"] && counts == [2, 2]
    });
    let host = hosts.of_the_guest();
    // The test that follows the undoing cannot pass either, and is tried for that long.
    hosts.replace(&host, "--node-timeout 2m").exits(1).says("could not move counter (");
    hosts.counts_on(&host);
    hosts.upi("up nova").ok().says("nova-migration-target-worker-osp");
}

fn openshifts_reboots_wait_for_the_guests(tier: Tier) {
    let hosts = Hosts::up(tier, |env| {
        env.set_nova("compute.cpu_shared_set", json!("0"));
        env.set_nova("compute.cpu_dedicated_set", json!("1"));
    });
    let env = &hosts.env;
    let metadata = json!({"name": "50-update", "labels": {"machineconfiguration.openshift.io/role": "worker-osp"}});
    let update = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig",
        "metadata": metadata, "spec": {"kernelArguments": ["updated"]},
    });
    const CONFIGS: &str = "/apis/machineconfiguration.openshift.io/v1/machineconfigs";
    let reboots = env.guest_events("rebooted");
    env.kube().call("POST", CONFIGS, update);

    // The empty host goes without anyone's help.
    eventually("the drain is held", || env.guest_events("drain-held") > 0);
    assert_eq!(env.guest_events("rebooted"), reboots + 1);
    env.upi("test").exits(3).says("worker-osp-1 is cordoned, and its drain waits for the guests counter");
    hosts.counts_on("worker-osp-1");

    let watch = env.spawn("up --watch --interval 2s");
    watch.until("the second host has rebooted", || env.guest_events("rebooted") == reboots + 2);
    watch.until("it is back in service", || known(env).contains(&"host worker-osp-1 up enabled".into()));
    watch.signal("TERM");
    watch.wait();
    hosts.counts_on("worker-osp-0");
    env.upi("test").ok();
    env.assert_blameless();
}
