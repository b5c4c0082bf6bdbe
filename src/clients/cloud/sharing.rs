//! Lets callers that want the same listing at the same time share one, as the clusters of a `reap` do.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::OnceCell;

use super::error::ApiError;

type Outcome<T> = Result<Arc<T>, ApiError>;

pub struct Sharing<T>(Mutex<HashMap<String, Weak<Lane<T>>>>);

struct Lane<T> {
    /// Held while a listing is under way.
    turn: tokio::sync::Mutex<()>,
    /// The one that has yet to begin. Only that may be joined, since an earlier one may lack the caller's own changes.
    next: Mutex<Arc<OnceCell<Outcome<T>>>>,
}

impl<T> Default for Sharing<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Sharing<T> {
    /// The outcome of `listing`, or of another with this key that began after this call did.
    pub async fn share(&self, key: String, listing: impl Future<Output = Result<T, ApiError>>) -> Outcome<T> {
        let lane = self.lane(key);
        let next = || lane.next.lock().unwrap_or_else(PoisonError::into_inner);
        let joined = Arc::clone(&next());
        let lead = async || {
            let _turn = lane.turn.lock().await;
            // Those who start together get to join.
            tokio::task::yield_now().await;
            *next() = Arc::default();
            match listing.await {
                // The others may work under another stop.
                Err(error) if error.is_stopped() => Err(error),
                outcome => Ok(outcome.map(Arc::new)),
            }
        };
        joined.get_or_try_init(lead).await?.clone()
    }

    fn lane(&self, key: String) -> Arc<Lane<T>> {
        let mut lanes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        lanes.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lane = Arc::new(Lane { turn: tokio::sync::Mutex::default(), next: Mutex::default() });
            lanes.retain(|_, lane| lane.strong_count() > 0);
            lanes.insert(key, Arc::downgrade(&lane));
            lane
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::Notify;

    use super::*;

    #[tokio::test]
    async fn a_listing_is_shared_only_with_those_who_asked_before_it_began() {
        let (sharing, begun, asked) = (Sharing::default(), Notify::new(), Notify::new());
        let ask = async |key: &str, own: u8| *sharing.share(key.into(), async { Ok(own) }).await.unwrap();
        let slow = sharing.share("a".into(), async {
            begun.notify_one();
            asked.notified().await;
            Ok(1)
        });
        let late = async {
            begun.notified().await;
            tokio::join!(biased; ask("a", 4), ask("a", 5), async { asked.notify_one() })
        };
        let (first, early, other, late) = tokio::join!(biased; slow, ask("a", 2), ask("b", 3), late);
        assert_eq!((*first.unwrap(), early, other, late), (1, 1, 3, (4, 4, ())));
    }

    #[tokio::test]
    async fn one_callers_stop_is_not_anothers() {
        let sharing = Sharing::default();
        let (stopped, other) = tokio::join!(
            biased;
            sharing.share("a".into(), async { Err(ApiError::stopped()) }),
            sharing.share("a".into(), async { Ok(2) })
        );
        assert_eq!((stopped.is_err(), *other.unwrap()), (true, 2));
    }
}
