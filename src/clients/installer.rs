//! Runs `openshift-install`.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

use crate::base::error::{Error, Result};
use crate::base::events::Events;
use crate::base::stop::Stop;
use crate::clients::script::Script;
use crate::config::files::folder_of;
use crate::config::install::credential::Credential;

pub const INSTALLER: &str = "openshift-install";
/// It only validates against the cloud and writes files.
const CREATE_LIMIT: Duration = Duration::from_secs(30 * 60);
const PRINT_LIMIT: Duration = Duration::from_secs(60);
/// Stream metadata has under 0.1 MiB, and `create` prints a dozen lines.
const MAX_OUTPUT_MIB: u64 = 1;

pub fn is_on_path() -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(INSTALLER).is_file())
}

pub fn login_variables() -> impl Iterator<Item = String> {
    std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(|name| name.starts_with("OS_"))
}

fn too_much() -> String {
    format!("it printed more than the limit of {MAX_OUTPUT_MIB} MiB")
}

/// `openshift-install create TARGET`, with each line that it prints as a note.
pub async fn create(target: &str, dir: &Path, events: &Events, stop: &Stop) -> Result<()> {
    events.note(format!("Running {INSTALLER} create {target}"));
    let (mut dir, mut start, mut environment) = (dir.to_owned(), PathBuf::from("."), Vec::new());
    // With the cluster's own credential, it must find nothing of the user's login to add to it.
    if Credential::load(&dir).is_some() {
        dir = dir.canonicalize().map_err(|error| Error::failed(format!("{}: {error}", dir.display())))?;
        let file = Credential::file(&dir);
        environment.extend(login_variables().map(|name| (name, String::new())));
        environment.push(("OS_CLIENT_CONFIG_FILE".to_owned(), file.display().to_string()));
        start = folder_of(&file).to_owned();
    }
    let command = [INSTALLER, "create", target, "--dir", &dir.to_string_lossy()].map(str::to_owned);
    let script = Script { command: &command, timeout: CREATE_LIMIT, dir: &start, environment };
    let (printed, flooded) = (AtomicU64::new(0), CancellationToken::new());
    let say = |line: &str| {
        if printed.fetch_add(line.len() as u64 + 1, Ordering::Relaxed) < MAX_OUTPUT_MIB << 20 {
            events.note(line);
        } else {
            flooded.cancel();
        }
    };
    let ran = flooded.run_until_cancelled(script.run(stop, &say)).await;
    ran.unwrap_or_else(|| Err(Error::failed(format!("{INSTALLER} was ended: {}", too_much()))))
}

/// The metadata of the release's CoreOS images.
pub async fn stream_metadata() -> Result<String> {
    let printed = tokio::time::timeout(PRINT_LIMIT, print_stream()).await;
    printed.unwrap_or_else(|_| Err(std::io::Error::other("it did not end"))).map_err(|why| {
        Error::refused(format!("`{INSTALLER} coreos print-stream-json` failed: {why}")).hint(
            "Put the installer on PATH, or save that command's output and name the file in os_image_source.stream",
        )
    })
}

async fn print_stream() -> std::io::Result<String> {
    let mut command = tokio::process::Command::new(INSTALLER);
    command.args(["coreos", "print-stream-json"]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    let (output, complaint) = tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
    match child.wait().await? {
        status if status.success() => Ok(output),
        status => {
            Err(std::io::Error::other(complaint.lines().last().map_or_else(|| status.to_string(), str::to_owned)))
        }
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> std::io::Result<String> {
    let (limit, mut bytes) = (MAX_OUTPUT_MIB << 20, Vec::new());
    if let Some(pipe) = pipe
        && pipe.take(limit + 1).read_to_end(&mut bytes).await? as u64 > limit
    {
        return Err(std::io::Error::other(too_much()));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
