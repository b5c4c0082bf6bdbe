//! While Neutron creates something it counts it twice against the quota, as reserved and as used. In a project with
//! just enough room, one of our calls can so be refused because of another.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::RwLock;

use super::error::ApiError;

#[derive(Default)]
pub struct Reservations {
    begun: AtomicUsize,
    ended: AtomicUsize,
    alone: RwLock<()>,
}

impl Reservations {
    /// A call that is refused for quota beside another is made once more, alone. That answer is final.
    pub async fn beside_others<T, F>(&self, create: impl Fn() -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let shared = self.alone.read().await;
        let ended_before = self.ended.load(SeqCst);
        self.begun.fetch_add(1, SeqCst);
        let outcome = Box::pin(create()).await;
        let had_company = self.begun.load(SeqCst) > ended_before + 1;
        self.ended.fetch_add(1, SeqCst);
        drop(shared);
        if had_company && outcome.as_ref().is_err_and(ApiError::is_quota) {
            let _alone = self.alone.write().await;
            return Box::pin(create()).await;
        }
        outcome
    }
}
