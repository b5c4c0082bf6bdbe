//! A test's Kubernetes API and guests. `upi` reaches the API through a relay, which a test can take down.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use serde_json::Value;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::backend::Backend;
use super::env::{Env, Tier};
use super::listener::{Port, relay};
use super::pki::PKI;
use super::{RUNTIME, eventually, lab};
use crate::fake::http::Json;
use crate::fake::kube::guests::{Cluster, Settings};
use crate::fake::kube::{CSRS, Kube, NODES, Outcome, condition, server};

const LAB_API: &str = "127.0.0.1:16443";
const ROUND: Duration = Duration::from_millis(10);

/// The events of `machines.jsonl` that count against the provisioner.
const BLAME: [&str; 7] = [
    "boot-failed",
    "duplicate-name",
    "bootstrap-removed-early",
    "bootstrap-returned",
    "rebooted-in-service",
    "stray-approved",
    "stray-denied",
];

#[derive(Default)]
struct Gate {
    /// While the API is up, the token that ends its connections.
    open: Mutex<Option<CancellationToken>>,
    knocks: AtomicUsize,
}

impl Gate {
    fn set(&self, reachable: bool) {
        let mut open = self.open.lock().unwrap();
        match reachable {
            true => drop(open.get_or_insert_default()),
            false => open.take().iter().for_each(CancellationToken::cancel),
        }
    }
}

enum Guests {
    Lab(Child),
    Fake(tokio::task::JoinHandle<()>),
}

pub struct Kubernetes {
    gate: Arc<Gate>,
    port: Port,
    fake: Option<(Arc<Mutex<Kube>>, Port)>,
    guests: Mutex<Option<Guests>>,
    lab_lock: OnceLock<File>,
}

impl Kubernetes {
    pub(super) fn new(tier: Tier) -> Self {
        let fake = (tier == Tier::Fake).then(|| {
            let (kube, (port, socket)) = (Arc::<Mutex<Kube>>::default(), Port::open());
            port.serve(socket, Some(PKI.cluster.acceptor()), server::router(kube.clone()));
            (kube, port)
        });
        let api: SocketAddr = fake.as_ref().map_or(LAB_API.parse().unwrap(), |(_, port)| port.address);
        let (gate, (port, socket)) = (Arc::<Gate>::default(), Port::open());
        let keeper = gate.clone();
        port.spawn(async move {
            while let Ok((client, _)) = socket.accept().await {
                keeper.knocks.fetch_add(1, Ordering::Relaxed);
                let Some(open) = keeper.open.lock().unwrap().clone() else { continue };
                tokio::spawn(open.run_until_cancelled_owned(async move {
                    let server = TcpStream::connect(api).await.ok()?;
                    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
                    relay(client, server).await
                }));
            }
        });
        Self { gate, port, fake, guests: Mutex::default(), lab_lock: OnceLock::new() }
    }

    pub(super) fn url(&self) -> String {
        format!("https://{}", self.port.address)
    }

    /// Points a kubeconfig of the lab's at the relay.
    pub(super) fn redirect(&self, kubeconfig: &Path) {
        let text = fs::read_to_string(kubeconfig).unwrap();
        fs::write(kubeconfig, text.replace(LAB_API, &self.port.address.to_string())).unwrap();
    }

    /// The API is down until the guests bring it up. Taking it down cuts every connection, as a restart does.
    pub fn set_reachable(&self, reachable: bool) {
        self.gate.set(reachable);
    }

    /// How many connections have been tried, with the API up or down.
    pub fn connections(&self) -> usize {
        self.gate.knocks.load(Ordering::Relaxed)
    }

    /// The fake's own store. Drop the guard before the next request.
    pub fn fake(&self) -> MutexGuard<'_, Kube> {
        self.fake.as_ref().expect("only the fake tier can do this").0.lock().unwrap()
    }

    /// A request as the cluster's administrator. A PATCH is a merge patch.
    pub fn attempt(&self, method: &str, target: &str, body: Value) -> Outcome {
        static LAB: LazyLock<reqwest::Client> = LazyLock::new(|| {
            let read = |name| fs::read(lab::state().join("kube/pki").join(name)).unwrap();
            let authority = reqwest::Certificate::from_pem(&read("serving-ca.crt")).unwrap();
            let builder =
                reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).add_root_certificate(authority);
            builder.identity(reqwest::Identity::from_pem(&read("admin.pem")).unwrap()).build().unwrap()
        });
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        if self.fake.is_some() {
            return self.fake().handle(method, target, content_type, body);
        }
        let request = LAB.request(method.parse().unwrap(), format!("https://{LAB_API}{target}"));
        let request =
            if body.is_null() { request } else { request.header("content-type", content_type).body(body.to_string()) };
        RUNTIME.block_on(async {
            let reply = request.send().await.unwrap();
            let (succeeded, body) = (reply.status().is_success(), reply.json().await.unwrap_or_default());
            if succeeded { Ok(body) } else { Err(body) }
        })
    }

    /// A request that must succeed.
    #[track_caller]
    pub fn call(&self, method: &str, target: &str, body: Value) -> Value {
        let outcome = self.attempt(method, target, body);
        assert!(outcome.is_ok(), "{method} {target}: {outcome:?}");
        outcome.unwrap_or_default()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null)
    }

    #[track_caller]
    pub fn list(&self, target: &str) -> Vec<Value> {
        self.get(target)["items"].items().to_vec()
    }

    /// Their names, sorted.
    pub fn ready_nodes(&self) -> Vec<String> {
        let nodes = self.list(NODES).into_iter().filter(|node| condition(node, "Ready") == "True");
        nodes.map(|node| node["metadata"]["name"].text().into()).collect()
    }

    pub fn csrs(&self) -> Vec<Value> {
        self.list(CSRS)
    }

    pub(super) fn stop_guests(&self) {
        match self.guests.lock().unwrap().take() {
            Some(Guests::Fake(task)) => {
                task.abort();
                RUNTIME.block_on(task).ok();
            }
            // SIGTERM, so that they judge the strays a last time.
            Some(Guests::Lab(mut child)) => {
                Command::new("/bin/sh")
                    .args(["-c", &format!("kill {}", child.id())])
                    .status()
                    .and_then(|_| child.wait())
                    .ok();
            }
            None => {}
        }
    }
}

impl Env {
    /// The cluster's API. On the lab, the first call waits until no other test uses it, and empties it.
    pub fn kube(&self) -> &Kubernetes {
        if self.tier == Tier::Lab {
            self.kubernetes.lab_lock.get_or_init(|| {
                let lock = lab::lock("kube");
                lab::run(&["reset-kube"]);
                lock
            });
        }
        &self.kubernetes
    }

    /// How often `upi` has tried to reach Kubernetes. Unlike `kube`, this takes no lock.
    pub fn kube_connections(&self) -> usize {
        self.kubernetes.connections()
    }

    /// Starts the guests, which boot each server of the cluster from now on.
    pub fn guests(&self) {
        self.guests_with(Settings::default());
    }

    pub fn guests_with(&self, settings: Settings) {
        let kubernetes = self.kube();
        let guests = match (&self.site.front.backend, &kubernetes.fake) {
            (Backend::Fake(cloud), Some((kube, _))) => {
                let (cloud, kube, gate, mut had_api) = (cloud.clone(), kube.clone(), kubernetes.gate.clone(), false);
                let mut cluster = Cluster::new(&self.dir, &self.infra_id, settings);
                Guests::Fake(RUNTIME.spawn(async move {
                    loop {
                        cluster.round(&mut cloud.lock().unwrap(), &mut kube.lock().unwrap());
                        if std::mem::replace(&mut had_api, cluster.has_api()) != had_api {
                            gate.set(had_api);
                        }
                        tokio::time::sleep(ROUND).await;
                    }
                }))
            }
            _ => {
                let mut command = lab::command();
                command.arg("guests").arg(&self.dir).args(settings.strays.then_some("--strays")).stdin(Stdio::null());
                command.arg(format!("--masters={}", settings.masters));
                command.arg(format!("--boot-delay={}", settings.boot_delay.as_secs_f64()));
                command.arg(format!("--patience={}", settings.patience.as_secs_f64()));
                command.args(settings.expiring.then_some("--expiring"));
                command.args(settings.node_domain.map(|domain| format!("--node-domain={domain}")));
                command.args(settings.routers.map(|routers| format!("--routers={routers}")));
                kubernetes.set_reachable(true);
                Guests::Lab(command.spawn().unwrap())
            }
        };
        assert!(kubernetes.guests.lock().unwrap().replace(guests).is_none(), "the guests were running already");
        eventually("the guests to start", || self.guest_events("started") > 0);
    }

    /// SIGKILL for each running `upi`, once the fake has acted on a write to Kubernetes that was not fatal before.
    pub fn kill_at_new_kube_write(&self) {
        let front = self.site.front.clone();
        let kill = move || front.books.lock().unwrap().processes.iter().for_each(super::run::Process::kill);
        self.kubernetes.fake().trap = Some(Box::new(kill));
    }

    pub fn stop_guests(&self) {
        self.kubernetes.stop_guests();
    }

    /// The lines of `machines.jsonl`, each with `machine`, `event` and `detail`.
    pub fn journal(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.dir.join("machines.jsonl")).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// How often the guests have logged this event.
    pub fn guest_events(&self, event: &str) -> usize {
        self.journal().iter().filter(|line| line["event"] == event).count()
    }

    #[track_caller]
    pub fn assert_blameless(&self) {
        let journal = self.journal();
        assert!(journal.iter().any(|line| line["event"] == "booted"), "no guest has booted: {journal:#?}");
        let blame: Vec<_> = journal.iter().filter(|line| BLAME.contains(&line["event"].text())).collect();
        assert!(blame.is_empty(), "the guests blame upi: {blame:#?}");
    }
}
