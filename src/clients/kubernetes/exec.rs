//! Runs a command in a container, as `oc exec` does.

use futures::StreamExt;
use http::Request;
use serde_json::Value;

use super::client::{Attempt, Kube, KubeError, REQUEST_DEADLINE, TOO_LARGE, diagnose, escape};
use super::objects::text;

// The first byte of each message names its channel.
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const MAX_TEXT: usize = 1 << 20;

pub(super) struct Container<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
    pub name: &'a str,
}

/// Why a command failed, if it did.
pub(super) type Failure = Option<String>;

impl Kube {
    /// For a command that prints little.
    pub(super) async fn output_of(&self, at: &Container<'_>, command: &[&str]) -> Attempt<(Vec<u8>, Failure)> {
        let mut output = Vec::new();
        let keep = |bytes: &[u8]| {
            output.extend(bytes);
            if output.len() > MAX_TEXT { Err(std::io::Error::other("it is over 1 MiB")) } else { Ok(()) }
        };
        self.exec(at, command, keep).await.map(|failure| (output, failure))
    }

    /// The command may not be silent for longer than a request may take.
    pub(super) async fn exec(
        &self,
        at: &Container<'_>,
        command: &[&str],
        mut stdout: impl FnMut(&[u8]) -> std::io::Result<()>,
    ) -> Attempt<Failure> {
        self.identify().await?;
        let Container { namespace, pod, name } = at;
        let words: String = command.iter().map(|word| format!("&command={}", escape(word))).collect();
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/exec?container={name}&stdout=true&stderr=true");
        let request = Request::get(path + &words).body(Vec::new());
        let request = request.map_err(|error| self.no_answer(&format!("cannot be asked for {pod}: {error}")))?;
        let too_slow = |_| self.too_slow(REQUEST_DEADLINE);
        let connection =
            tokio::time::timeout(REQUEST_DEADLINE, self.client.connect(request)).await.map_err(too_slow)?;
        let connection = connection.map_err(|error| match error {
            kube::Error::Api(status) => KubeError {
                status: Some(status.code),
                message: format!("no command can be run in {namespace}/{pod}: {}", status.message),
            },
            other => self.no_answer(&diagnose(&other)),
        })?;
        let (mut messages, mut complaint) = (connection.into_stream(), String::new());
        while let Some(message) = tokio::time::timeout(REQUEST_DEADLINE, messages.next()).await.map_err(too_slow)? {
            let message = message.map_err(|error| self.no_answer(&diagnose(&error)))?;
            let data = if message.is_binary() { message.into_data() } else { continue };
            match data.split_first() {
                Some((&STDOUT, bytes)) => stdout(bytes).map_err(|error| KubeError {
                    status: Some(TOO_LARGE),
                    message: format!("cannot keep the output of {namespace}/{pod}: {error}"),
                })?,
                Some((&STDERR, bytes)) if complaint.len() < MAX_TEXT => complaint += &String::from_utf8_lossy(bytes),
                Some((&STATUS, bytes)) if !bytes.is_empty() => {
                    let status: Value = self.parse(bytes)?;
                    let why = last_line(&complaint).or(text(&status, "/message")).unwrap_or("it failed");
                    return Ok((status["status"] != "Success").then(|| why.to_owned()));
                }
                _ => {}
            }
        }
        Err(self.no_answer(&format!("closed the connection to {pod} before its command had ended")))
    }
}

pub(super) fn last_line(output: &str) -> Option<&str> {
    output.lines().map(str::trim).rfind(|line| !line.is_empty())
}
