//! What the events add up to. It forgets each task as it ends, so a run may last for months.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::words;
use crate::base::error::Problem;
use crate::base::events::{Event, Task, TaskId, Verb};
use crate::base::step::Step;

/// The kind of a task that JUnit reports as a case of its own.
const CHECK: &str = "check";
const MAX_TASKS: usize = 50_000;
const MAX_FAILURES: usize = 100;
const MAX_POSTPONED: usize = 5_000;
const MAX_CHECKS: usize = 5_000;
const MAX_PATH: usize = 40;
const TRANSFER_INTERVAL: Duration = Duration::from_secs(5);

pub struct Running {
    pub task: Arc<Task>,
    pub since: Instant,
    pub message: String,
    pub transferred: Option<(u64, Option<u64>)>,
    transfer_shown: Instant,
    after: Option<Arc<Link>>,
}

/// A finished task, and the one that it had to wait for longest.
pub struct Link {
    pub label: String,
    pub took: Duration,
    ended: Instant,
    depth: usize,
    after: Option<Arc<Link>>,
}

/// How a step or a check has gone.
#[derive(Default)]
pub struct Tally {
    pub planned: usize,
    pub running: usize,
    pub finished: usize,
    pub skipped: usize,
    pub failed: usize,
    /// By task, until a later attempt at the same task succeeds.
    pub failures: BTreeMap<String, Vec<Problem>>,
    /// In a replacement, the nodes that are done and all of them. Its tasks are planned as it goes, and say less.
    pub nodes: Option<(usize, usize)>,
    /// The labels of skipped tasks, until a later pass plans them again.
    postponed: Vec<String>,
    busy: Duration,
    busy_since: Option<Instant>,
}

impl Tally {
    /// The time during which at least one of its tasks ran.
    pub fn time(&self) -> Duration {
        self.busy + self.busy_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn is_over(&self) -> bool {
        self.finished + self.skipped + self.failed >= self.planned
    }

    fn plan(&mut self, task: &Task) {
        let label = words::label(task);
        match self.postponed.iter().position(|other| *other == label) {
            Some(at) => {
                self.postponed.swap_remove(at);
                self.skipped -= 1;
            }
            None => self.planned += 1,
        }
    }

    fn start(&mut self, now: Instant) {
        self.running += 1;
        self.busy_since.get_or_insert(now);
    }

    fn end(&mut self, task: &Task, event: &Event, ran: bool, now: Instant) {
        self.running = self.running.saturating_sub(usize::from(ran));
        if let Some(since) = self.busy_since.take_if(|_| self.running == 0) {
            self.busy += now - since;
        }
        match event {
            Event::Finished { .. } => {
                self.finished += 1;
                self.failures.remove(&words::label(task));
            }
            Event::Failed { problems, .. } => {
                self.failed += 1;
                if self.failures.len() < MAX_FAILURES {
                    self.failures.insert(words::label(task), problems.clone());
                }
            }
            _ => {
                self.skipped += 1;
                if self.postponed.len() < MAX_POSTPONED {
                    self.postponed.push(words::label(task));
                }
            }
        }
    }
}

/// What the ledger knows about an event, for readers whose every line must stand alone.
#[derive(Default)]
pub struct Seen {
    pub task: Option<Arc<Task>>,
    pub took: Option<Duration>,
}

pub struct Ledger {
    pub began: Instant,
    pub running: BTreeMap<TaskId, Running>,
    pub steps: BTreeMap<Step, Tally>,
    pub checks: BTreeMap<String, Tally>,
    /// Finished tasks by verb and kind, in the order first seen.
    pub counts: Vec<(Verb, &'static str, usize)>,
    pub requests: usize,
    pub retries: usize,
    waiting: BTreeMap<TaskId, Arc<Task>>,
    /// Kept only while a waiting task may need one.
    finished: BTreeMap<TaskId, Arc<Link>>,
    last: Option<Arc<Link>>,
    kept_steps: Option<BTreeMap<Step, Tally>>,
}

impl Ledger {
    pub fn new(began: Instant) -> Self {
        Self {
            began,
            running: BTreeMap::new(),
            steps: BTreeMap::new(),
            checks: BTreeMap::new(),
            counts: Vec::new(),
            requests: 0,
            retries: 0,
            waiting: BTreeMap::new(),
            finished: BTreeMap::new(),
            last: None,
            kept_steps: None,
        }
    }

    /// `None` means that the event says nothing new, and readers should drop it.
    pub fn record(&mut self, event: &Event, now: Instant) -> Option<Seen> {
        match event {
            Event::Planned { tasks } if tasks.is_empty() => return None,
            Event::Planned { tasks } => tasks.iter().for_each(|task| self.plan(task)),
            Event::Started { task } => return self.start(*task, now),
            Event::Progress { task, message } => {
                let running = self.running.get_mut(task).filter(|running| running.message != *message)?;
                running.message.clone_from(message);
                return Some(Seen { task: Some(Arc::clone(&running.task)), took: None });
            }
            Event::Transferred { task, bytes, total } => {
                let running = self.running.get_mut(task)?;
                running.transferred = Some((*bytes, *total));
                if now - running.transfer_shown < TRANSFER_INTERVAL && Some(*bytes) != *total {
                    return None;
                }
                running.transfer_shown = now;
                return Some(Seen { task: Some(Arc::clone(&running.task)), took: None });
            }
            Event::Finished { task } | Event::Failed { task, .. } | Event::Skipped { task } => {
                return self.end(*task, event, now);
            }
            Event::Rolling { done, total, .. } => {
                self.steps.entry(Step::ComputeNodes).or_default().nodes = Some((*done, *total));
            }
            Event::Request { .. } => self.requests += 1,
            Event::Retry { .. } => self.retries += 1,
            Event::Target { .. } | Event::Note { .. } | Event::Warning(_) | Event::Output { .. } => {}
        }
        Some(Seen::default())
    }

    pub fn keep_step_results(&mut self, now: Instant) {
        self.close(now);
        self.kept_steps = Some(std::mem::take(&mut self.steps));
    }

    pub fn conclude(&mut self, now: Instant) {
        self.close(now);
        if let Some(steps) = self.kept_steps.take() {
            self.steps = steps;
        }
    }

    /// Counts whatever was left open as skipped.
    fn close(&mut self, now: Instant) {
        let open: Vec<TaskId> = self.waiting.keys().chain(self.running.keys()).copied().collect();
        for task in open {
            self.end(task, &Event::Skipped { task }, now);
        }
    }

    /// The chain of tasks that ended last, each having waited for the one before it.
    pub fn critical_path(&self) -> Vec<&Link> {
        let mut path: Vec<&Link> = std::iter::successors(self.last.as_deref(), |link| link.after.as_deref()).collect();
        path.reverse();
        path
    }

    fn tally(&mut self, task: &Task) -> &mut Tally {
        if task.kind == CHECK && (self.checks.len() < MAX_CHECKS || self.checks.contains_key(&task.name)) {
            self.checks.entry(task.name.clone()).or_default()
        } else {
            self.steps.entry(task.step).or_default()
        }
    }

    fn plan(&mut self, task: &Task) {
        self.tally(task).plan(task);
        self.waiting.insert(task.id, Arc::new(task.clone()));
        if self.waiting.len() > MAX_TASKS {
            self.waiting.pop_first();
        }
    }

    fn start(&mut self, id: TaskId, now: Instant) -> Option<Seen> {
        let task = self.waiting.remove(&id)?;
        self.tally(&task).start(now);
        let needed = task.needs.iter().filter_map(|need| self.finished.get(need)).max_by_key(|link| link.ended);
        // A task that names no need was planned once the work before it had ended.
        let after = needed.or(self.last.as_ref()).filter(|link| link.depth < MAX_PATH).cloned();
        let seen = Seen { task: Some(Arc::clone(&task)), took: None };
        let message = String::new();
        self.running.insert(id, Running { task, since: now, message, transferred: None, transfer_shown: now, after });
        Some(seen)
    }

    fn end(&mut self, id: TaskId, event: &Event, now: Instant) -> Option<Seen> {
        let (task, took, after) = match self.running.remove(&id) {
            Some(running) => (running.task, Some(now - running.since), running.after),
            None => (self.waiting.remove(&id)?, None, None),
        };
        self.tally(&task).end(&task, event, took.is_some(), now);
        if matches!(event, Event::Finished { .. }) {
            match self.counts.iter_mut().find(|(verb, kind, _)| (*verb, *kind) == (task.verb, task.kind)) {
                Some((_, _, count)) => *count += task.count,
                None => self.counts.push((task.verb, task.kind, task.count)),
            }
            let depth = after.as_ref().map_or(1, |link| link.depth + 1);
            let label = words::label(&task);
            let link = Arc::new(Link { label, took: took.unwrap_or_default(), ended: now, depth, after });
            self.finished.insert(id, Arc::clone(&link));
            self.last = Some(link);
        }
        if self.waiting.is_empty() || self.finished.len() > MAX_TASKS {
            self.finished.clear();
        }
        Some(Seen { task: Some(task), took })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn task(id: TaskId, step: Step, kind: &'static str, name: &str, needs: &[TaskId]) -> Task {
        Task {
            id,
            step,
            verb: Verb::Create,
            kind,
            name: name.into(),
            detail: String::new(),
            count: 1,
            needs: needs.to_vec(),
        }
    }

    #[test]
    fn the_critical_path_follows_the_need_that_ended_last() {
        let began = Instant::now();
        let mut ledger = Ledger::new(began);
        let tasks = vec![
            task(0, Step::Network, "network", "quick", &[]),
            task(1, Step::Network, "router", "slow", &[]),
            task(2, Step::Bootstrap, "server", "last", &[0, 1]),
        ];
        let history = [
            (0, Event::Planned { tasks }),
            (0, Event::Started { task: 0 }),
            (0, Event::Started { task: 1 }),
            (1, Event::Finished { task: 0 }),
            (5, Event::Finished { task: 1 }),
            (5, Event::Started { task: 2 }),
            (7, Event::Finished { task: 2 }),
        ];
        for (second, event) in history {
            ledger.record(&event, began + Duration::from_secs(second));
        }
        let path: Vec<_> = ledger.critical_path().iter().map(|link| (&*link.label, link.took.as_secs())).collect();
        assert_eq!(path, [("create router slow", 5), ("create server last", 2)]);
        assert_eq!(ledger.steps[&Step::Network].time(), Duration::from_secs(5));
    }

    #[test]
    fn thousands_of_rounds_leave_nothing_behind() {
        let now = Instant::now();
        let mut ledger = Ledger::new(now);
        for id in 0..10_000 {
            let tasks = vec![task(id, Step::ApproveCsrs, "csr", &format!("csr-{id}"), &[])];
            ledger.record(&Event::Planned { tasks }, now);
            ledger.record(&Event::Started { task: id }, now);
            let failure = Event::Failed { task: id, problems: vec![Problem::new("no")] };
            ledger.record(&if id % 2 == 0 { Event::Finished { task: id } } else { failure }, now);
        }
        assert!(ledger.waiting.is_empty() && ledger.running.is_empty() && ledger.finished.is_empty());
        assert!(ledger.critical_path().len() <= MAX_PATH);
        assert_eq!(ledger.steps[&Step::ApproveCsrs].failures.len(), MAX_FAILURES);
        assert_eq!(ledger.counts, [(Verb::Create, "csr", 5_000)]);
    }

    #[test]
    fn a_task_that_a_later_pass_does_is_not_left_undone() {
        let now = Instant::now();
        let mut ledger = Ledger::new(now);
        let planned = |id, name| Event::Planned { tasks: vec![task(id, Step::Network, "router", name, &[])] };
        let first = [planned(0, "again"), planned(1, "never"), Event::Skipped { task: 0 }, Event::Skipped { task: 1 }];
        for event in
            first.into_iter().chain([planned(2, "again"), Event::Started { task: 2 }, Event::Finished { task: 2 }])
        {
            ledger.record(&event, now);
        }
        let tally = &ledger.steps[&Step::Network];
        assert_eq!((tally.planned, tally.finished, tally.skipped), (2, 1, 1));
    }

    #[test]
    fn a_repeated_message_is_dropped() {
        let now = Instant::now();
        let mut ledger = Ledger::new(now);
        ledger.record(&Event::Planned { tasks: vec![task(0, Step::Bootstrap, "server", "b", &[])] }, now);
        ledger.record(&Event::Started { task: 0 }, now);
        let shown = ["BUILD", "BUILD", "ACTIVE"]
            .map(|message| ledger.record(&Event::Progress { task: 0, message: message.into() }, now).is_some());
        assert_eq!(shown, [true, false, true]);
    }
}
