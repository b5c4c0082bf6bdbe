//! Real etcd processes, one for each master's server, each on a loopback address of its own.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fake::http::Json;
use crate::support::{RUNTIME, lab};

static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| lab::run(&["etcd-tools"]).trim().into());

/// Through etcd's JSON gateway. A null body makes it a GET.
pub fn ask(host: &str, path: &str, body: Value) -> Option<Value> {
    static HTTP: LazyLock<reqwest::Client> =
        LazyLock::new(|| reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(3)).build().unwrap());
    let url = format!("http://{host}:2379{path}");
    let request = if body.is_null() { HTTP.get(url) } else { HTTP.post(url).json(&body) };
    RUNTIME.block_on(async { request.send().await.ok()?.error_for_status().ok()?.json().await.ok() })
}

fn peer_url(host: &str) -> String {
    format!("http://{host}:2380")
}

fn unused_host() -> String {
    format!("127.{}.{}.{}", fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255))
}

struct Process(Child);

impl Process {
    /// `peers` counts only while `data` is empty.
    fn start(name: &str, host: &str, data: &Path, peers: &str, state: &str) -> Self {
        let (peer, client) = (peer_url(host), format!("http://{host}:2379"));
        let mut etcd = Command::new(TOOLS.join("etcd"));
        etcd.args(["--name", name, "--initial-cluster", peers, "--initial-cluster-state", state])
            .arg("--data-dir")
            .arg(data);
        etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
        Self(etcd.stderr(File::create(data.with_extension("log")).unwrap()).spawn().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// What etcd has on one server.
pub struct Disk {
    pub name: String,
    pub host: String,
    /// `None` while the server is off or gone.
    process: Option<Process>,
    peers: String,
    data: PathBuf,
}

pub struct Member {
    pub id: u64,
    /// The server that it was added for.
    pub server: String,
    pub name: String,
    pub host: String,
    pub learner: bool,
    pub healthy: bool,
    pub powered: bool,
}

pub struct Members {
    /// By the server's ID.
    pub disks: BTreeMap<String, Disk>,
    /// At the last look.
    pub list: Vec<Member>,
    folder: TempDir,
}

impl Members {
    /// Takes the ID and name of each server.
    pub fn found(servers: &[(&str, &str)]) -> Self {
        let mut members = Self { disks: BTreeMap::new(), list: Vec::new(), folder: tempfile::tempdir().unwrap() };
        let hosts = Vec::from_iter(servers.iter().map(|_| unused_host()));
        let peers = servers.iter().zip(&hosts).map(|((_, name), host)| format!("{name}={}", peer_url(host)));
        let peers = Vec::from_iter(peers).join(",");
        servers.iter().zip(hosts).for_each(|((server, name), host)| members.launch(server, name, host, &peers, "new"));
        members
    }

    fn launch(&mut self, server: &str, name: &str, host: String, peers: &str, state: &str) {
        let data = self.data_of(&host);
        let process = Some(Process::start(name, &host, &data, peers, state));
        self.disks.insert(server.into(), Disk { name: name.into(), host, process, peers: peers.into(), data });
    }

    /// As `cluster-restore.sh` does, with the other members gone for good.
    pub fn restore(&mut self, snapshot: &Path, server: &str, name: &str) {
        let host = unused_host();
        let (peer, data) = (peer_url(&host), self.data_of(&host));
        let peers = format!("{name}={peer}");
        let mut restore = Self::etcdctl(std::slice::from_ref(&host));
        restore.args(["snapshot", "restore"]).arg(snapshot).arg("--data-dir").arg(data);
        restore.args(["--name", name, "--initial-cluster", &peers, "--initial-advertise-peer-urls", &peer]);
        let output = restore.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        (self.disks, self.list) = Default::default();
        self.launch(server, name, host, &peers, "new");
    }

    fn data_of(&self, host: &str) -> PathBuf {
        self.folder.path().join(host.replace('.', "-"))
    }

    pub fn power(&mut self, runs: impl Fn(&str) -> bool) {
        for (server, disk) in &mut self.disks {
            let is_member = self.list.is_empty() || self.list.iter().any(|member| member.server == *server);
            // As a static pod is restarted.
            disk.process.take_if(|process| !runs(server) || process.0.try_wait().is_ok_and(|end| end.is_some()));
            if disk.process.is_none() && runs(server) && is_member {
                disk.process = Some(Process::start(&disk.name, &disk.host, &disk.data, &disk.peers, "existing"));
            }
        }
    }

    pub fn hosts(&self) -> Vec<String> {
        self.disks.values().filter(|disk| disk.process.is_some()).map(|disk| disk.host.clone()).collect()
    }

    /// Without a quorum the list stays as it was, with no member healthy.
    pub fn look(&mut self, runs: impl Fn(&str) -> bool) {
        let mut healthy = self.hosts();
        healthy.retain(|host| ask(host, "/health", Value::Null).is_some_and(|it| it["health"] == "true"));
        let member = |it: &Value| {
            let (server, disk) = self.disks.iter().find(|(_, disk)| it["peerURLs"][0] == peer_url(&disk.host))?;
            let (id, learner) = (it["ID"].text().parse().ok()?, it["isLearner"] == true);
            let (server, name, host) = (server.clone(), disk.name.clone(), disk.host.clone());
            Some(Member { id, server, name, host, learner, healthy: false, powered: false })
        };
        if let Some(listed) = healthy.iter().find_map(|host| ask(host, "/v3/cluster/member/list", json!({}))) {
            self.list = listed["members"].items().iter().filter_map(member).collect();
        }
        for member in &mut self.list {
            (member.healthy, member.powered) = (healthy.contains(&member.host), runs(&member.server));
        }
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.list.iter().filter(|member| !member.learner)
    }

    fn change(&self, verb: &str, body: Value) -> Option<Value> {
        ask(&self.voters().find(|it| it.healthy)?.host, &format!("/v3/cluster/member/{verb}"), body)
    }

    /// etcd refuses for some seconds after any change. The next round asks again.
    pub fn add_learner(&mut self, server: &str, name: &str) {
        let host = unused_host();
        if self.change("add", json!({"peerURLs": [peer_url(&host)], "isLearner": true})).is_some() {
            let peers = self.list.iter().map(|it| (&*it.name, &*it.host)).chain([(name, &*host)]);
            let peers = Vec::from_iter(peers.map(|(name, host)| format!("{name}={}", peer_url(host)))).join(",");
            self.launch(server, name, host, &peers, "existing");
        }
    }

    pub fn promote_learners(&self) {
        for learner in self.list.iter().filter(|member| member.learner) {
            self.change("promote", json!({"ID": learner.id.to_string()}));
        }
    }

    /// `etcdctl` as it is set up in a member's pod.
    pub fn etcdctl(hosts: &[String]) -> Command {
        let endpoints = Vec::from_iter(hosts.iter().map(|host| format!("http://{host}:2379"))).join(",");
        let mut etcdctl = Command::new(TOOLS.join("etcdctl"));
        etcdctl.env_clear().envs([("ETCDCTL_ENDPOINTS", &*endpoints), ("ETCDCTL_COMMAND_TIMEOUT", "2s")]);
        etcdctl
    }
}
