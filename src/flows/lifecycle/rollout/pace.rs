//! How far a replacement is, and how long the rest will take.

use std::time::Duration;

use crate::base::events::Event;
use crate::flows::lifecycle::journal::Journal;

/// The rounds so far in which machines were made. Each takes about as long, however many it has.
#[derive(Default)]
pub struct Pace {
    rounds: u32,
    spent: Duration,
}

impl Pace {
    pub fn count(&mut self, round: Duration) {
        (self.rounds, self.spent) = (self.rounds + 1, self.spent + round);
    }

    /// Before `at_once` machines are replaced.
    pub fn event(&self, journal: &Journal, at_once: usize) -> Event {
        let (total, done) = (journal.moves.len(), journal.moves.iter().filter(|it| it.done).count());
        let rounds_left = (at_once > 0).then(|| (total - done).div_ceil(at_once));
        let left =
            self.spent.checked_div(self.rounds).zip(rounds_left).map(|(each, rounds)| each.mul_f64(rounds as f64));
        Event::Rolling { done, at_once, total, seconds_left: left.map(|left| left.as_secs()) }
    }
}
