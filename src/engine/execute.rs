//! Runs each action of a plan as soon as those that it needs are done.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use crate::base::error::{Error, Result};
use crate::base::events::{Event, Events, Progress, Task};
use crate::base::stop::Stop;
use crate::engine::plan::{Action, Plan};

pub enum Outcome {
    Done,
    Failed(Error),
    /// Something that it needs failed, or the run was stopped first.
    Skipped,
}

/// One outcome for each action, in the plan's order. A failure holds back only what depends on it.
///
/// There is no limit on actions at once: the cloud limits requests, so booting servers hold no slot.
pub async fn execute<O, F>(
    plan: Plan<O>,
    events: &Events,
    stop: &Stop,
    perform: impl Fn(Action<O>, Progress) -> F,
) -> Vec<Outcome>
where
    F: Future<Output = Result<()>>,
{
    let (count, first_id) = (plan.actions.len(), events.reserve(plan.actions.len()));
    let announced: Vec<bool> = plan.actions.iter().map(|action| action.parts.is_none()).collect();
    let task = |position: usize| {
        let task = &plan.actions[position].task;
        let needs = task.needs.iter().filter(|need| announced[**need]).map(|need| first_id + need).collect();
        Task { id: first_id + position, needs, ..task.clone() }
    };
    let tasks: Vec<Task> = (0..count).filter(|position| announced[*position]).map(task).collect();
    if !tasks.is_empty() {
        events.emit(Event::Planned { tasks });
    }
    let silent = Events::new(|_| {});
    let reader = |position: usize| if announced[position] { events } else { &silent };

    let mut waiting_for: Vec<usize> = plan.actions.iter().map(|action| action.task.needs.len()).collect();
    let mut followers = vec![Vec::new(); count];
    for (position, action) in plan.actions.iter().enumerate() {
        action.task.needs.iter().for_each(|&need| followers[need].push(position));
    }
    let mut actions: Vec<Option<Action<O>>> = plan.actions.into_iter().map(Some).collect();
    let mut outcomes: Vec<Outcome> = actions.iter().map(|_| Outcome::Skipped).collect();
    let mut ready: Vec<usize> = (0..count).filter(|&position| waiting_for[position] == 0).collect();
    let failed = &CancellationToken::new();
    let mut running = FuturesUnordered::new();
    loop {
        for position in ready.drain(..).filter(|_| stop.reason().is_none()) {
            let Some(action) = actions[position].take() else { continue };
            let (progress, beside) = (reader(position).start(first_id + position), action.beside);
            let work = perform(action, progress.clone());
            running.push(async move {
                let result = if beside { failed.run_until_cancelled(work).await } else { Some(work.await) };
                (position, progress.end(result.unwrap_or_else(|| Err(Error::stopped()))))
            });
        }
        let Some((position, result)) = running.next().await else { break };
        if result.is_err() {
            failed.cancel();
        }
        for &follower in followers[position].iter().filter(|_| result.is_ok()) {
            waiting_for[follower] -= 1;
            if waiting_for[follower] == 0 {
                ready.push(follower);
            }
        }
        outcomes[position] = result.map_or_else(Outcome::Failed, |()| Outcome::Done);
    }
    for position in (0..count).filter(|position| matches!(outcomes[*position], Outcome::Skipped)) {
        reader(position).emit(Event::Skipped { task: first_id + position });
    }
    outcomes
}
