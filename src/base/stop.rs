//! The request to stop, which a signal or `--timeout` raises and every wait listens to.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::base::error::{Error, Origin, Result};
use crate::base::events::Events;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Hangup,
    Interrupt,
    Terminate,
    Timeout,
    /// By a run elsewhere, which waits for this one to let go.
    Removed,
}

impl Reason {
    pub fn exit_code(self) -> u8 {
        match self {
            Reason::Hangup => 129,
            Reason::Interrupt => 130,
            Reason::Terminate => 143,
            Reason::Timeout | Reason::Removed => 1,
        }
    }

    pub fn error(self) -> Error {
        let message = match self {
            Reason::Timeout => "the time that --timeout allows has run out",
            Reason::Removed => "another upi has begun to remove this cluster",
            Reason::Hangup | Reason::Interrupt | Reason::Terminate => "interrupted",
        };
        Error::failed(message).of(Origin::Stop)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Stop {
    token: CancellationToken,
    reason: Arc<OnceLock<Reason>>,
}

impl Stop {
    /// A first signal lets open requests return. A second ends the process at once, which is as safe as any crash.
    pub fn listen(&self, timeout: Option<Duration>, events: &Events) {
        if let (Ok(mut interrupt), Ok(mut terminate)) =
            (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
        {
            let (stop, events) = (self.clone(), events.clone());
            tokio::spawn(async move {
                for last in [false, true] {
                    let reason = tokio::select! {
                        _ = interrupt.recv() => Reason::Interrupt,
                        _ = terminate.recv() => Reason::Terminate,
                    };
                    if last {
                        std::process::exit(reason.exit_code().into());
                    }
                    stop.request(reason);
                    events.note("Stopping once the open requests have returned; a second signal ends the run at once");
                }
            });
        }
        // Both the terminal and the shell send this one, so it never counts as a second signal.
        if let Some(mut hangup) = hangup_is_fatal().then(|| signal(SignalKind::hangup()).ok()).flatten() {
            let stop = self.clone();
            tokio::spawn(async move {
                hangup.recv().await;
                stop.request(Reason::Hangup);
            });
        }
        if let Some(timeout) = timeout {
            let stop = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(timeout).await;
                stop.request(Reason::Timeout);
            });
        }
    }

    /// The first reason given is the one that counts.
    pub fn request(&self, reason: Reason) {
        self.reason.get_or_init(|| reason);
        self.token.cancel();
    }

    pub fn reason(&self) -> Option<Reason> {
        self.reason.get().copied()
    }

    pub fn check(&self) -> Result<()> {
        if self.token.is_cancelled() { Err(Error::stopped()) } else { Ok(()) }
    }

    /// Abandons `work` on a stop, so it suits reads and waits but never a write.
    pub async fn or_abandon<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.token.run_until_cancelled(work).await.ok_or_else(Error::stopped)
    }

    pub async fn sleep(&self, duration: Duration) -> Result<()> {
        self.or_abandon(tokio::time::sleep(duration)).await
    }

    /// Blocks until another thread sends something, or the run is stopped.
    pub fn receive<T>(&self, receiver: &Receiver<T>) -> Option<T> {
        loop {
            match receiver.recv_timeout(Duration::from_millis(50)) {
                Err(RecvTimeoutError::Timeout) if self.reason().is_none() => {}
                received => return received.ok(),
            }
        }
    }
}

/// Not under `nohup`, whose promise a handler would undo. Only Linux tells which signals are ignored without unsafe code.
fn hangup_is_fatal() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals & 1 == 0)
}
