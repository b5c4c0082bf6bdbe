//! Runs the user's own `ssh`, so that their agent, keys, certificates and `~/.ssh/config` all count.

use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::Route;
use crate::base::error::{Error, Result};

/// `ssh`'s own exit status, as opposed to its command's.
const SSH_FAILED: i32 = 255;
const LONGEST_COMPLAINT: u64 = 64 << 10;
const KEY_FILES: [&str; 5] = ["id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"];

/// It never asks, ends when its peer falls silent, and lends or opens nothing that the user's configuration would.
pub(super) fn command() -> Command {
    let mut ssh = Command::new("ssh");
    ssh.args(options(&[
        "BatchMode=yes",
        "ConnectTimeout=8",
        "ServerAliveInterval=5",
        "ServerAliveCountMax=3",
        "ForwardAgent=no",
        "ForwardX11=no",
        "ClearAllForwardings=yes",
        "PermitLocalCommand=no",
        "RemoteCommand=none",
        "RequestTTY=no",
    ]));
    // A Ctrl-C is for upi, which lets open requests return.
    ssh.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
    ssh
}

pub(super) fn options<'a>(settings: &'a [&'a str]) -> impl Iterator<Item = &'a str> {
    settings.iter().flat_map(|setting| ["-o", setting])
}

/// `ssh` looks in the account's home, but a CI job sets `HOME` and keeps its files there. These come last, since
/// the first value of an option is the one that counts.
pub(super) fn files_under_home() -> Vec<OsString> {
    let account = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten();
    let home = std::env::home_dir().filter(|home| account.is_none_or(|account| account.dir != *home));
    let Some(folder) = home.map(|home| home.join(".ssh")) else { return Vec::new() };
    let present = |name: &str| Some(folder.join(name)).filter(|file| file.exists());
    let known_hosts = present("known_hosts").map(|file| format!("UserKnownHostsFile=\"{}\"", literal(&file)));
    let keys = KEY_FILES.into_iter().filter_map(present).map(|file| ("-i", file));
    let files = present("config").map(|file| ("-F", file)).into_iter().chain(keys);
    let flags = files.chain(known_hosts.map(|option| ("-o", PathBuf::from(option))));
    flags.flat_map(|(flag, value)| [flag.into(), value.into()]).collect()
}

/// A path in which `ssh` finds no token to expand.
pub(super) fn literal(path: &Path) -> String {
    path.display().to_string().replace('%', "%%")
}

pub(super) fn cannot_start(error: io::Error) -> Error {
    Error::refused(format!("cannot start ssh: {error}")).hint("Install OpenSSH's client")
}

pub(super) fn last_line(text: &str) -> &str {
    text.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or("ssh gave no reason")
}

/// Commands on one of the cluster's machines, as `core`.
#[derive(Clone)]
pub struct Shell {
    route: Route,
    address: IpAddr,
    /// The machine that it is reached through.
    via: Option<IpAddr>,
}

impl Shell {
    pub fn new(route: &Route, address: IpAddr) -> Self {
        Self { route: route.clone(), address, via: None }
    }

    /// The machine at `address`, as this one reaches it.
    pub fn onward(&self, address: IpAddr) -> Self {
        Self { route: self.route.clone(), address, via: Some(self.address) }
    }

    /// What `script` prints, whatever its status. More than `limit` bytes are an error.
    pub async fn output(&self, script: &str, limit: u64) -> Result<Vec<u8>> {
        let mut hop = match &self.route.tunnel {
            Some(tunnel) => Some(tunnel.hop().await?),
            None => None,
        };
        if let Some(via) = self.via {
            hop = Some(to_machine(via, hop.as_ref(), &["-W", "[%h]:%p"])?);
        }
        let mut ssh = to_machine(self.address, hop.as_ref(), &[])?;
        let mut child = ssh.arg(script).stdout(Stdio::piped()).kill_on_drop(true).spawn().map_err(cannot_start)?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let output = async {
            let output = read_at_most(stdout, limit + 1).await;
            let too_much = || Error::failed(format!("{} sent over {} MiB", self.address, limit >> 20));
            if output.len() as u64 > limit { Err(too_much()) } else { Ok(output) }
        };
        let (output, complaints) =
            tokio::try_join!(output, async { Ok(read_at_most(stderr, LONGEST_COMPLAINT).await) })?;
        match child.wait().await.map_err(cannot_start)?.code() {
            Some(code) if code == 0 || code != SSH_FAILED && !output.is_empty() => Ok(output),
            _ => {
                let complaints = String::from_utf8_lossy(&complaints);
                Err(Error::failed(format!("SSH to core@{} failed: {}", self.address, last_line(&complaints))))
            }
        }
    }
}

/// A machine makes its host key at its first boot, so nobody can know it. It is told nothing and lent no agent.
fn to_machine(address: IpAddr, hop: Option<&Command>, flags: &[&str]) -> Result<Command> {
    let mut ssh = command();
    ssh.args(options(&[
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
        "GlobalKnownHostsFile=/dev/null",
        "PreferredAuthentications=publickey",
        "GSSAPIDelegateCredentials=no",
        "ControlPath=none",
        "LogLevel=ERROR",
    ]));
    if let Some(hop) = hop.map(Command::as_std) {
        let words = std::iter::once(hop.get_program()).chain(hop.get_args()).map(|word| word.to_string_lossy());
        // Only the last hop's own destination is for this `ssh` to fill in.
        let words: Vec<String> =
            words.map(|word| if word == "[%h]:%p" { word.into_owned() } else { word.replace('%', "%%") }).collect();
        let line = shlex::try_join(words.iter().map(String::as_str)).map_err(|it| Error::failed(it.to_string()))?;
        ssh.arg("-o").arg(format!("ProxyCommand={line}"));
    }
    ssh.args(files_under_home()).args(flags).args(["-l", "core", "--", &address.to_string()]);
    Ok(ssh)
}

async fn read_at_most(stream: Option<impl AsyncRead + Unpin>, limit: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        _ = stream.take(limit).read_to_end(&mut bytes).await;
    }
    bytes
}
