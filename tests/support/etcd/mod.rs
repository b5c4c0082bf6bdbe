//! A real etcd cluster that follows the masters' servers, and a witness that writes to it throughout.
//!
//! Kubernetes keeps its own store, so this etcd holds the witness's keys alone.

mod members;
mod operator;
mod pods;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{self, WebSocketUpgrade};
use axum::http::Uri;
use base64::prelude::{BASE64_STANDARD, Engine};

use self::members::{Members, ask};
use self::operator::Operator;
use self::pods::Pods;
use super::listener::Port;
use super::pki::PKI;
use super::prelude::*;
use crate::fake::http::Query;
use crate::fake::kube::exec::{self, Runner};

pub const NAMESPACE: &str = "/api/v1/namespaces/openshift-etcd";
pub const OPERATOR: &str = "/apis/operator.openshift.io/v1";
const ROUND: Duration = Duration::from_millis(200);

pub struct Etcd<'a> {
    env: &'a Env,
    state: Mutex<(Members, Operator)>,
    pods: Arc<Mutex<Pods>>,
    acknowledged: Mutex<BTreeSet<String>>,
    /// The fewest running voters, beyond those of a quorum, that there ever were.
    spare: AtomicI64,
    rounds: AtomicUsize,
    kubelets: Port,
}

fn keys_at(host: &str) -> BTreeSet<String> {
    let (everything, mut reply) = (json!({"key": "AA==", "range_end": "AA==", "keys_only": true}), None);
    eventually("a member to answer", || {
        reply = ask(host, "/v3/kv/range", everything.clone());
        reply.is_some()
    });
    reply.unwrap()["kvs"].items().iter().map(|it| it["key"].text().into()).collect()
}

impl Env {
    /// Their servers, under their Nodes' names.
    fn masters(&self) -> Vec<Value> {
        let nodes = self.kube().list(crate::fake::kube::NODES);
        let mut servers = self.api().list(Compute, &format!("/servers/detail?name={}-master", self.infra_id));
        for server in &mut servers {
            if let Some(node) = nodes.iter().find(|node| node["status"]["nodeInfo"]["systemUUID"] == server["id"]) {
                server["name"] = node["metadata"]["name"].clone();
            }
        }
        servers
    }

    /// Runs `work` on an installed cluster. Afterwards no acknowledged write may be missing, and no quorum have been lost.
    pub fn with_etcd(&self, work: impl FnOnce(&Etcd)) {
        let (etcd, over) = (Etcd::start(self), AtomicBool::new(false));
        let repeat = |step: &dyn Fn(), pause| {
            while !over.load(Ordering::Relaxed) {
                step();
                std::thread::sleep(pause);
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| repeat(&|| etcd.round(), if self.tier == Tier::Lab { ROUND * 4 } else { ROUND }));
            scope.spawn(|| repeat(&|| etcd.write(), ROUND / 2));
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                eventually("etcd to take writes", || etcd.acknowledged().len() > 3);
                etcd.await_rounds(6);
                work(&etcd);
                etcd.assert_whole();
            }));
            over.store(true, Ordering::Relaxed);
            outcome.unwrap_or_else(|panic| resume_unwind(panic));
        });
    }
}

impl<'a> Etcd<'a> {
    fn start(env: &'a Env) -> Self {
        let (pods, (kubelets, socket)) = (Arc::<Mutex<Pods>>::default(), Port::open());
        let inside = pods.clone();
        let runner: Runner = Arc::new(move |pod, container, words| {
            inside.lock().unwrap().command(pod, container, words).map(Into::into)
        });
        if env.tier == Tier::Fake {
            env.kube().fake().runner = Some(runner);
        } else {
            let run = async move |at: extract::Path<[String; 3]>, uri: Uri, upgrade: WebSocketUpgrade| {
                let query = Query::parse(uri.query().unwrap_or_default());
                exec::serve(upgrade, runner(&at[1], &at[2], &query.all("command")), || ())
            };
            let router = axum::Router::new().route("/exec/{namespace}/{pod}/{container}", axum::routing::get(run));
            kubelets.serve(socket, Some(PKI.cluster.acceptor()), router);
        }
        let masters = env.masters();
        let members = Members::found(&Vec::from_iter(masters.iter().map(|it| (it["id"].text(), it["name"].text()))));
        let state = Mutex::new((members, Operator::default()));
        Self { env, state, pods, acknowledged: Mutex::default(), spare: i64::MAX.into(), rounds: 0.into(), kubelets }
    }

    fn round(&self) {
        let (servers, kube) = (self.env.masters(), self.env.kube());
        let runs = |id: &str| servers.iter().any(|it| it["id"] == id && it["status"] == "ACTIVE");
        let (members, operator) = &mut *self.state.lock().unwrap();
        members.power(runs);
        members.look(runs);
        let (voters, running) =
            (members.voters().count() as i64, members.voters().filter(|it| it.powered).count() as i64);
        if voters == 0 {
            return;
        }
        self.spare.fetch_min(running - (voters / 2 + 1), Ordering::Relaxed);
        operator.round(kube, members, self.kubelets.address.port());
        let mut pods = self.pods();
        let reachable = members.disks.iter().filter(|(server, _)| runs(server));
        pods.reachable = reachable.map(|(_, disk)| (disk.name.clone(), disk.host.clone())).collect();
        pods.endpoints = members.voters().map(|member| member.host.clone()).collect();
        pods.run_backups(kube);
        self.rounds.fetch_add(1, Ordering::Relaxed);
    }

    /// Until the operator has seen whatever happened before.
    pub fn await_rounds(&self, count: usize) {
        let until = self.rounds.load(Ordering::Relaxed) + count;
        eventually("etcd's operator", || self.rounds.load(Ordering::Relaxed) > until);
    }

    fn write(&self) {
        let Some(host) = fastrand::choice(self.pods().endpoints.clone()) else { return };
        let key = BASE64_STANDARD.encode(format!("witness/{}", fastrand::u64(..)));
        if ask(&host, "/v3/kv/put", json!({"key": key, "value": key})).is_some() {
            self.acknowledged.lock().unwrap().insert(key);
        }
    }

    pub fn pods(&self) -> MutexGuard<'_, Pods> {
        self.pods.lock().unwrap()
    }

    pub fn acknowledged(&self) -> BTreeSet<String> {
        self.acknowledged.lock().unwrap().clone()
    }

    pub fn fewest_to_spare(&self) -> i64 {
        self.spare.load(Ordering::Relaxed)
    }

    pub fn guard_was_lifted(&self) -> bool {
        self.state.lock().unwrap().1.guard_was_lifted
    }

    /// As an operator would by hand.
    pub fn remove_member(&self, name: &str) {
        let id = self.state.lock().unwrap().0.list.iter().find(|member| member.name == name).unwrap().id;
        eventually("etcd to remove the member", || {
            let mut etcdctl = Members::etcdctl(&self.pods().endpoints);
            etcdctl.args(["member", "remove", &format!("{id:x}")]).output().unwrap().status.success()
        });
        self.await_rounds(1);
    }

    /// The witness starts afresh, from what the snapshot holds.
    pub fn restore(&self, snapshot: &Path, master: &str) {
        let mut state = self.state.lock().unwrap();
        state.0.restore(snapshot, self.env.api().server(master)["id"].text(), master);
        *self.acknowledged.lock().unwrap() = keys_at(&state.0.hosts()[0]);
        self.spare.store(i64::MAX, Ordering::Relaxed);
        drop(state);
        self.await_rounds(1);
    }

    fn assert_whole(&self) {
        assert_eq!(self.state.lock().unwrap().1.blame, [""; 0]);
        assert!(self.fewest_to_spare() >= 0, "the quorum was lost");
        let (acknowledged, hosts) = (self.acknowledged(), self.state.lock().unwrap().0.hosts());
        let voters = self.pods().endpoints.clone();
        for host in hosts.iter().filter(|host| voters.contains(host)) {
            assert_eq!(acknowledged.difference(&keys_at(host)).count(), 0, "acknowledged writes are lost");
        }
        println!("all {} acknowledged writes are there", acknowledged.len());
    }

    /// Three healthy voters on the inventory's masters, each with certificates of its own, and the guard on.
    #[track_caller]
    pub fn assert_three(&self) {
        self.await_rounds(1);
        let (masters, kube) = (self.env.masters(), self.env.kube());
        let servers =
            BTreeSet::from_iter(masters.iter().map(|it| (it["name"].text().to_owned(), it["id"].text().to_owned())));
        assert!(
            servers
                .iter()
                .map(|it| it.0.split('.').next().unwrap())
                .eq((0..3).map(|n| self.env.name(&format!("master-{n}")))),
            "{servers:?}"
        );
        let state = self.state.lock().unwrap();
        assert_eq!(BTreeSet::from_iter(state.0.list.iter().map(|it| (it.name.clone(), it.server.clone()))), servers);
        assert_eq!(state.0.voters().count(), 3);
        drop(state);
        let secrets = kube.list(&format!("{NAMESPACE}/secrets"));
        let is_current = |it: &Value| servers.iter().any(|(_, id)| it["metadata"]["labels"]["server"] == *id);
        assert!(secrets.len() == 9 && secrets.iter().all(is_current), "{secrets:#?}");
        let etcd = kube.get(&format!("{OPERATOR}/etcds/cluster"));
        assert!(!format!("{}{}", etcd["spec"], etcd["metadata"]["annotations"]).contains("true"), "{etcd}");
    }
}

/// The keys of a new etcd that is restored from this snapshot.
pub fn restored_keys(snapshot: &Path) -> BTreeSet<String> {
    let mut members = Members::found(&[]);
    members.restore(snapshot, "elsewhere", "restored");
    keys_at(&members.hosts()[0])
}
