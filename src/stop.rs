//! The request to stop, which a signal or `--timeout` raises and every wait listens to.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Interrupt,
    Terminate,
    Timeout,
}

#[derive(Debug, Clone, Default)]
pub struct Stop {
    token: CancellationToken,
    reason: Arc<OnceLock<Reason>>,
}

impl Stop {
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
}
