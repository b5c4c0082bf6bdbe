//! One login to the jump host, which every connection through it shares, and which is made again when it drops.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio_util::either::Either;

use super::{Stream, UNRESOLVED, ssh};
use crate::base::error::{Error, Result};
use crate::base::events::Events;
use crate::config::inventory::JumpHost;

/// What `ssh -v -W` says once the far end has accepted. Without `-v` it is silent.
const CONNECTED: &str = "master session id";

pub struct Tunnel {
    jump_host: JumpHost,
    events: Events,
    /// Of the last login: its control socket and its log. Only this user can enter it.
    folder: Mutex<Option<TempDir>>,
}

impl Tunnel {
    pub fn new(jump_host: JumpHost, events: Events) -> Self {
        Self { jump_host, events, folder: Mutex::default() }
    }

    pub fn name(&self) -> &JumpHost {
        &self.jump_host
    }

    /// Returns the folder of a live login.
    pub async fn open(&self) -> Result<PathBuf> {
        let mut slot = self.folder.lock().await;
        if let Some(folder) = slot.as_ref().map(TempDir::path) {
            if UnixStream::connect(folder.join("socket")).await.is_ok() {
                return Ok(folder.to_owned());
            }
            self.events.note(format!("Connecting to the jump host {} again", self.jump_host));
            *slot = None;
        }
        let folder = tempfile::Builder::new().prefix("upi-").tempdir();
        let folder = folder.map_err(|error| Error::failed(format!("cannot make a folder for ssh: {error}")))?;
        let log = folder.path().join("log");
        let mut login = ssh::command();
        // It goes into the background once it is in, and ends by itself soon after a upi that was killed.
        login.args(["-N", "-f"]).arg("-E").arg(&log).stderr(Stdio::null()).kill_on_drop(true);
        let options = ["ControlMaster=yes", "ControlPersist=120", "StrictHostKeyChecking=yes", "LogLevel=INFO"];
        login.args(ssh::options(&options));
        match self.aimed(login, folder.path()).status().await.map_err(ssh::cannot_start)?.success() {
            true => Ok(slot.insert(folder).path().to_owned()),
            false => Err(self.explain(&read(&log))),
        }
    }

    /// An error of the login itself is wrapped in the one that is returned.
    pub async fn dial(&self, host: &str, port: u16) -> io::Result<Stream> {
        let folder = self.open().await.map_err(io::Error::other)?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut forward = self.over_login(&folder, &["-v", "-W", &format!("[{host}]:{port}")]);
        forward.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let mut child = forward.spawn()?;
        drop(forward);
        let mut said = BufReader::new(child.stderr.take().ok_or(ErrorKind::BrokenPipe)?).lines();
        while let Some(line) = said.next_line().await? {
            if line.contains(CONNECTED) {
                // It ends with the stream.
                tokio::spawn(async move { while let Ok(Some(_)) = said.next_line().await {} });
                ours.set_nonblocking(true)?;
                return UnixStream::from_std(ours).map(Either::Right);
            }
        }
        Err(self.refusal(&read(&folder.join("log"))))
    }

    /// For another `ssh` to use as its `ProxyCommand`.
    pub async fn hop(&self) -> Result<Command> {
        Ok(self.over_login(&self.open().await?, &["-W", "[%h]:%p"]))
    }

    /// If the login has dropped, this fails instead of making one of its own.
    fn over_login(&self, folder: &Path, flags: &[&str]) -> Command {
        let mut ssh = ssh::command();
        ssh.args(ssh::options(&["ControlMaster=no", "ProxyCommand=false"])).args(flags);
        self.aimed(ssh, folder)
    }

    fn aimed(&self, mut ssh: Command, folder: &Path) -> Command {
        let JumpHost { user, host, port } = &self.jump_host;
        ssh.args(["-S", &ssh::literal(&folder.join("socket"))]).args(ssh::files_under_home());
        ssh.args(user.iter().flat_map(|user| ["-l", user]));
        ssh.args(port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()])).args(["--", host]);
        ssh
    }

    fn explain(&self, log: &str) -> Error {
        let (name, has) = (&self.jump_host, |words: &str| log.contains(words));
        if has("HAS CHANGED") || has("REVOKED") {
            Error::refused(format!("the jump host {name} shows a host key that has changed or was revoked"))
                .hint("Someone may be in between. If the host was rebuilt, correct known_hosts; `ssh` to it says how")
        } else if has("Host key verification failed") {
            Error::refused(format!("the host key of the jump host {name} is not in known_hosts"))
                .hint("Connect once with `ssh`, and compare the fingerprint that it shows")
        } else if has("Permission denied") || has("Too many authentication failures") {
            Error::refused(format!("the jump host {name} accepts none of your keys: {}", ssh::last_line(log)))
                .hint("upi asks for no passphrase. Load the key with `ssh-add`, or name it in ~/.ssh/config")
        } else {
            Error::failed(format!("the jump host {name} cannot be reached: {}", ssh::last_line(log)))
        }
    }

    /// Only the login's log has the reason, in the words of the jump host's C library.
    fn refusal(&self, log: &str) -> io::Error {
        let reason = log.lines().rev().find_map(|line| line.split_once("open failed: ")).map(|(_, it)| it.trim());
        let Some(reason) = reason else {
            return io::Error::other(format!("the connection to the jump host {} was lost", self.jump_host));
        };
        let kinds = [
            ("refused", ErrorKind::ConnectionRefused),
            ("timed out", ErrorKind::TimedOut),
            ("route", ErrorKind::HostUnreachable),
            ("unreachable", ErrorKind::HostUnreachable),
        ];
        // A jump host that permits only certain addresses refuses a name too, so that counts as unresolved.
        let kind = kinds.into_iter().find(|(words, _)| reason.contains(words)).map_or(UNRESOLVED, |(_, kind)| kind);
        io::Error::new(kind, Error::failed(format!("the jump host {} says: {reason}", self.jump_host)))
    }
}

fn read(log: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into_owned()
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        if let Some(folder) = self.folder.get_mut().take() {
            _ = self.over_login(folder.path(), &["-O", "exit"]).as_std_mut().stderr(Stdio::null()).status();
        }
    }
}
