//! Runs a command of the user's. Our values reach it through its environment, never through its text.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use jiff::SignedDuration;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;

use crate::base::error::{Error, Result};
use crate::base::stop::Stop;

const LONGEST_LINE: u64 = 2000;
/// A daemon that the command started may hold its output open for ever.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct Script<'a> {
    pub command: &'a [String],
    pub timeout: Duration,
    pub dir: &'a Path,
    pub environment: Vec<(String, String)>,
}

impl Script<'_> {
    /// Hands each line of output to `say`. A failure quotes the last one.
    pub async fn run(self, stop: &Stop, say: &(dyn Fn(&str) + Sync)) -> Result<()> {
        stop.check()?;
        let (program, arguments) = self.command.split_first().ok_or_else(|| Error::failed("its command is empty"))?;
        let mut child = Command::new(program)
            .args(arguments)
            .envs(self.environment)
            .current_dir(self.dir)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|error| Error::failed(format!("cannot start {program}: {error}")))?;
        let mut group = Group(child.id());
        let (mut last_output, mut last_error) = (None, None);
        let status = {
            let output = relay(child.stdout.take(), say, &mut last_output);
            let errors = relay(child.stderr.take(), say, &mut last_error);
            let mut relaying = std::pin::pin!(futures::future::maybe_done(futures::future::join(output, errors)));
            let running = async {
                tokio::select! {
                    status = child.wait() => status,
                    () = &mut relaying => child.wait().await,
                }
            };
            let status = stop.or_abandon(tokio::time::timeout(self.timeout, running)).await?;
            tokio::time::timeout(LAST_WORDS, relaying).await.ok();
            status
        };
        if status.is_ok() {
            group.0 = None;
        }
        let failure = match status {
            Ok(Ok(status)) if status.success() => return Ok(()),
            Ok(Ok(status)) => format!("ended with {status}"),
            Ok(Err(error)) => format!("was lost: {error}"),
            Err(_) => format!("did not finish within {:#}", SignedDuration::try_from(self.timeout).unwrap_or_default()),
        };
        let said = last_error.or(last_output).map(|line| format!(": {line}")).unwrap_or_default();
        Err(Error::failed(format!("{program} {failure}{said}")))
    }
}

async fn relay(stream: Option<impl AsyncRead + Unpin>, say: &(dyn Fn(&str) + Sync), last: &mut Option<String>) {
    let Some(mut reader) = stream.map(BufReader::new) else { return };
    let mut line = Vec::new();
    loop {
        let length = (&mut reader).take(LONGEST_LINE).read_until(b'\n', &mut line).await.unwrap_or(0);
        // An overlong line is cut between words, since half a secret would not be recognised.
        let cut = line.iter().rposition(u8::is_ascii_whitespace).filter(|_| length as u64 == LONGEST_LINE);
        let rest = line.split_off(cut.map_or(line.len(), |at| at + 1));
        let text = console::strip_ansi_codes(&String::from_utf8_lossy(&line)).trim().replace(char::is_control, " ");
        if !text.is_empty() {
            say(&text);
            *last = Some(text);
        }
        if length == 0 {
            return;
        }
        line = rest;
    }
}

/// Ends an unfinished command with all that it started.
struct Group(Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}
