//! A question on the terminal.

use std::io::{self, IsTerminal, Write};
use std::thread;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

pub fn possible() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// The typed line. `None` at the end of input, or after a signal.
pub fn ask(text: &str) -> Option<String> {
    let answer = io::stderr().write_all(text.as_bytes()).ok().and_then(|()| thread::spawn(line).join().ok()?);
    if !answer.as_ref().is_some_and(|answer| answer.ends_with('\n')) {
        writeln!(io::stderr()).ok();
    }
    answer.filter(|answer| !answer.is_empty()).map(|answer| answer.trim().to_owned())
}

/// The run handles signals itself, so they would not end a plain read and Ctrl-C would seem to hang.
fn line() -> Option<String> {
    let (sender, typed) = oneshot::channel();
    thread::spawn(move || {
        let mut line = String::new();
        sender.send(io::stdin().read_line(&mut line).ok().map(|_| line))
    });
    tokio::runtime::Builder::new_current_thread().enable_io().build().ok()?.block_on(async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt()).ok()?, signal(SignalKind::terminate()).ok()?);
        tokio::select! {
            line = typed => line.ok()?,
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
        }
    })
}
