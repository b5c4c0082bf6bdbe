//! The limit on open requests. It halves when the cloud pushes back, and creeps up again.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

/// One burst of refusals is one signal.
const BURST: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    InTurn,
    /// Passes the queue, which in a large build is minutes long. It still needs a slot.
    Urgent,
}

pub struct Throttle {
    slots: Semaphore,
    /// Holds back all requests but the next in turn, so that an urgent one has only that before it.
    queue: tokio::sync::Mutex<()>,
    most: usize,
    state: Mutex<State>,
}

struct State {
    limit: usize,
    /// Slots in use that are not to be handed on, because the limit has shrunk.
    owed: usize,
    successes: usize,
    shrunk: Option<Instant>,
}

pub struct Slot<'a> {
    throttle: &'a Throttle,
    permit: Option<SemaphorePermit<'a>>,
}

impl Throttle {
    pub fn new(most: usize) -> Self {
        let most = most.clamp(1, Semaphore::MAX_PERMITS);
        let state = Mutex::new(State { limit: most, owed: 0, successes: 0, shrunk: None });
        Self { slots: Semaphore::new(most), queue: tokio::sync::Mutex::default(), most, state }
    }

    pub async fn enter(&self, priority: Priority) -> Slot<'_> {
        let _turn = if priority == Priority::InTurn { Some(self.queue.lock().await) } else { None };
        Slot { throttle: self, permit: self.slots.acquire().await.ok() }
    }

    pub fn shrink(&self) {
        let mut state = self.state();
        if state.shrunk.is_none_or(|when| when.elapsed() >= BURST) {
            let cut = state.limit / 2;
            state.limit -= cut;
            state.owed += cut - self.slots.forget_permits(cut);
            state.successes = 0;
            state.shrunk = Some(Instant::now());
        }
    }

    /// A whole round of successes earns one more slot.
    pub fn recover(&self) {
        let mut state = self.state();
        state.successes += 1;
        if state.limit < self.most && state.successes >= state.limit {
            state.limit += 1;
            state.successes = 0;
            match state.owed {
                0 => self.slots.add_permits(1),
                _ => state.owed -= 1,
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = self.throttle.state();
        if let Some(permit) = self.permit.take().filter(|_| state.owed > 0) {
            state.owed -= 1;
            permit.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn halves_once_for_a_burst_and_recovers_to_its_limit() {
        let throttle = Throttle::new(8);
        let open = futures::future::join_all((0..6).map(|_| throttle.enter(Priority::InTurn))).await;
        throttle.shrink();
        throttle.shrink();
        drop(open);
        assert_eq!(throttle.slots.available_permits(), 4);
        (0..100).for_each(|_| throttle.recover());
        assert_eq!(throttle.slots.available_permits(), 8);
    }

    #[tokio::test]
    async fn an_urgent_request_passes_all_but_the_next_in_turn() {
        let (throttle, order) = (Throttle::new(1), Mutex::new(Vec::new()));
        let request = async |number: usize| {
            let _slot = throttle.enter(if number == 4 { Priority::Urgent } else { Priority::InTurn }).await;
            order.lock().unwrap().push(number);
            tokio::task::yield_now().await;
        };
        futures::future::join_all((0..5).map(request)).await;
        assert_eq!(*order.lock().unwrap(), [0, 1, 4, 2, 3]);
    }
}
