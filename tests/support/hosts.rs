//! Hosts that reach nothing but what a test offers them, with a real `sshd`. Each is a pair of namespaces, so they need root.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use nix::sched::{CloneFlags, setns};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::RUNTIME;
use super::env::Env;
use super::listener::relay;
use super::run::binary;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hosts");

pub struct Host {
    disk: TempDir,
    holder: Child,
}

/// An address that a host can connect to, until this is dropped.
pub struct Offer {
    connections: Arc<AtomicUsize>,
    lines: Arc<Mutex<CancellationToken>>,
    _closes: DropGuard,
}

impl Offer {
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    pub fn cut(&self) {
        std::mem::take(&mut *self.lines.lock().unwrap()).cancel();
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        self.cut();
    }
}

fn on(holder: u32, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(format!("{SCRIPTS}/on"));
    command.env("HOST", holder.to_string()).env("PROGRAM", program);
    command
}

impl Host {
    pub fn new() -> Self {
        let (disk, script) = (tempfile::tempdir().unwrap(), format!("{SCRIPTS}/host.sh"));
        assert!(Command::new(&script).arg(disk.path()).arg("install").status().unwrap().success());
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--mount", &script]).arg(disk.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = unshare.spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "no host could be made; that takes root, with the right to make namespaces");
        Self { disk, holder }
    }

    /// `hosts`, `sshd_config`, `authorized_keys`, `host_key.pub`, `home/` or `log/`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.disk.path().join(name)
    }

    pub fn append(&self, name: &str, line: &str) {
        fs::write(self.path(name), fs::read_to_string(self.path(name)).unwrap_or_default() + line + "\n").unwrap();
    }

    pub fn admit(&self, key: &Path) {
        fs::copy(key.with_extension("pub"), self.path("authorized_keys")).unwrap();
    }

    /// As `Env::command`, on this host and with `ssh` at hand.
    pub fn command(&self, env: &Env, arguments: &str) -> Command {
        let (upi, mut command) = (env.command(arguments), Command::new(format!("{SCRIPTS}/on")));
        command.args(upi.get_args()).current_dir(&env.dir).stdin(Stdio::null()).env_clear();
        command.envs(upi.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("PATH", "/usr/bin").env("HOST", self.holder.id().to_string()).env("PROGRAM", binary());
        command
    }

    /// At `address`, this host reaches a server of the test's.
    pub fn reaches(&self, address: &str, server: SocketAddr) -> Offer {
        self.offer(address, move |client| async move { relay(client, TcpStream::connect(server).await.ok()?).await })
    }

    /// At `address`, this host reaches the `sshd` of `other`.
    pub fn reaches_sshd(&self, address: &str, other: &Host) -> Offer {
        let (holder, config) = (other.holder.id(), other.path("sshd_config"));
        self.offer(address, move |client| {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
            let libraries = format!("/run/programs/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
            let mut sshd = tokio::process::Command::from(on(holder, "/run/programs/usr/sbin/sshd"));
            sshd.args(["-i", "-f"]).arg(&config).env("LD_LIBRARY_PATH", libraries);
            sshd.stdin(OwnedFd::from(theirs.try_clone().unwrap())).stdout(OwnedFd::from(theirs)).spawn().unwrap();
            ours.set_nonblocking(true).unwrap();
            relay(client, UnixStream::from_std(ours).unwrap())
        })
    }

    fn offer<F>(&self, address: &str, serve: impl Fn(TcpStream) -> F + Send + 'static) -> Offer
    where
        F: Future<Output = Option<()>> + Send + 'static,
    {
        let (address, holder) = (address.parse::<SocketAddr>().unwrap(), self.holder.id());
        if !address.ip().is_loopback() {
            let added = on(holder, "ip").args(["address", "replace", &address.ip().to_string(), "dev", "lo"]).status();
            assert!(added.unwrap().success());
        }
        let bind = move || {
            setns(File::open(format!("/proc/{holder}/ns/net")).unwrap(), CloneFlags::CLONE_NEWNET).unwrap();
            std::net::TcpListener::bind(address).unwrap()
        };
        let socket = std::thread::spawn(bind).join().unwrap();
        socket.set_nonblocking(true).unwrap();
        let closed = CancellationToken::new();
        let offer = Offer { connections: Arc::default(), lines: Arc::default(), _closes: closed.clone().drop_guard() };
        let (connections, lines) = (offer.connections.clone(), offer.lines.clone());
        RUNTIME.spawn(closed.run_until_cancelled_owned(async move {
            let socket = TcpListener::from_std(socket).unwrap();
            while let Ok((client, _)) = socket.accept().await {
                connections.fetch_add(1, Ordering::SeqCst);
                client.set_nodelay(true).ok();
                tokio::spawn(lines.lock().unwrap().clone().run_until_cancelled_owned(serve(client)));
            }
        }));
        offer
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.holder.wait().ok();
    }
}

impl Env {
    /// Makes `~/.ssh/<name>`.
    pub fn ssh_key(&self, name: &str) -> PathBuf {
        let key = self.home.path().join(".ssh").join(name);
        fs::create_dir_all(key.parent().unwrap()).unwrap();
        assert!(
            Command::new("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(&key)
                .status()
                .unwrap()
                .success()
        );
        key
    }

    /// Makes `host` the only one in `~/.ssh/known_hosts`.
    pub fn know_host(&self, name: &str, host: &Host) {
        let key = fs::read_to_string(host.path("host_key.pub")).unwrap();
        fs::write(self.home.path().join(".ssh/known_hosts"), format!("{name} {key}")).unwrap();
    }
}
