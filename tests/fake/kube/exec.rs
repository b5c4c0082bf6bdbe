//! A kubelet's side of `exec`: a real process, whose output goes over a WebSocket.

use std::process::Stdio;
use std::sync::Arc;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

/// Turns a pod, a container and a command into a process, or says why there is none.
pub type Runner = Arc<dyn Fn(&str, &str, &[&str]) -> Result<Command, String> + Send + Sync>;

/// `ended` runs once the process has, before the client hears of it.
pub fn serve(
    upgrade: WebSocketUpgrade,
    command: Result<Command, String>,
    ended: impl FnOnce() + Send + 'static,
) -> Response {
    match command {
        Err(why) => (StatusCode::INTERNAL_SERVER_ERROR, why).into_response(),
        Ok(command) => upgrade.protocols(["v4.channel.k8s.io"]).on_upgrade(async |socket| {
            stream(socket, command, ended).await;
        }),
    }
}

async fn stream(mut socket: WebSocket, mut command: Command, ended: impl FnOnce()) -> Option<()> {
    let frame = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().ok()?;
    let (mut stdout, mut buffer) = (child.stdout.take()?, vec![0; 4096]);
    // A kubelet opens with an empty message.
    socket.send(frame(1, &[])).await.ok()?;
    loop {
        let read = tokio::select! {
            read = stdout.read(&mut buffer) => read.ok()?,
            _ = socket.recv() => return None,
        };
        if read == 0 {
            break;
        }
        socket.send(frame(1, &buffer[..read])).await.ok()?;
    }
    let output = child.wait_with_output().await.ok()?;
    ended();
    socket.send(frame(2, &output.stderr)).await.ok()?;
    let status = match output.status.success() {
        true => json!({"metadata": {}, "status": "Success"}),
        false => {
            json!({"status": "Failure", "reason": "NonZeroExitCode", "message": "command terminated with non-zero exit code"})
        }
    };
    socket.send(frame(3, status.to_string().as_bytes())).await.ok()?;
    socket.send(Message::Close(None)).await.ok()
}
