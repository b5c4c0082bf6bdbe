//! Runs each action of a plan as soon as those that it needs are done.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::events::{Event, Events, Progress};
use super::plan::{Action, Plan};
use crate::error::{Error, Result};
use crate::stop::Stop;

pub enum Outcome {
    Done,
    Failed(Error),
    /// Something that it needs failed, or the run was stopped first.
    Skipped,
}

/// One outcome for each action, in the plan's order. A failure holds back only what depends on it.
///
/// There is no limit on actions at once: the cloud limits requests, so booting servers hold no slot.
pub async fn execute<'a, F>(
    plan: &'a Plan,
    events: &Events,
    stop: &Stop,
    perform: impl Fn(&'a Action, Progress) -> F,
) -> Vec<Outcome>
where
    F: Future<Output = Result<()>>,
{
    let actions = &plan.actions;
    let first_id = events.reserve(actions.len());
    events.emit(Event::Planned { tasks: plan.tasks(first_id) });

    let mut waiting_for: Vec<usize> = actions.iter().map(|action| action.needs.len()).collect();
    let mut followers = vec![Vec::new(); actions.len()];
    for (position, action) in actions.iter().enumerate() {
        action.needs.iter().for_each(|&need| followers[need].push(position));
    }
    let mut outcomes: Vec<Outcome> = actions.iter().map(|_| Outcome::Skipped).collect();
    let mut ready: Vec<usize> = (0..actions.len()).filter(|&position| waiting_for[position] == 0).collect();
    let mut running = FuturesUnordered::new();
    loop {
        for position in ready.drain(..).filter(|_| stop.reason().is_none()) {
            let progress = events.start(first_id + position);
            let work = perform(&actions[position], progress.clone());
            running.push(async move { (position, progress.end(work.await)) });
        }
        let Some((position, result)) = running.next().await else { break };
        if result.is_ok() {
            for &follower in &followers[position] {
                waiting_for[follower] -= 1;
                if waiting_for[follower] == 0 {
                    ready.push(follower);
                }
            }
        }
        outcomes[position] = result.map_or_else(Outcome::Failed, |()| Outcome::Done);
    }
    for (position, _) in outcomes.iter().enumerate().filter(|(_, outcome)| matches!(outcome, Outcome::Skipped)) {
        events.emit(Event::Skipped { task: first_id + position });
    }
    outcomes
}
