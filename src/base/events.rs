//! The one stream through which all work reports. Bars, lines, JSON and JUnit are its readers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;

use crate::base::error::{Class, Problem, Result};
use crate::base::step::Step;

/// Unique within a run.
pub type TaskId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Create,
    Update,
    Delete,
    Wait,
    Run,
}

/// A piece of work that a reader can show.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Task {
    pub id: TaskId,
    pub step: Step,
    pub verb: Verb,
    /// A singular noun in kebab case, such as `server` or `security-group`.
    pub kind: &'static str,
    pub name: String,
    /// Empty, or what changes and why.
    pub detail: String,
    /// How many things it acts on: more than one in a bulk call.
    pub count: usize,
    pub needs: Vec<TaskId>,
}

impl Task {
    pub fn new(step: Step, verb: Verb, kind: &'static str, name: impl Into<String>) -> Self {
        Self { id: 0, step, verb, kind, name: name.into(), detail: String::new(), count: 1, needs: Vec::new() }
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// Where the changes will be made. Comes before the first of them.
    Target {
        cloud: String,
        region: Option<String>,
        project: String,
        project_id: String,
        infra_id: Option<String>,
    },
    /// Work that is about to be done. A run may plan several times.
    Planned {
        tasks: Vec<Task>,
    },
    Started {
        task: TaskId,
    },
    /// What a running task is doing or waiting for.
    Progress {
        task: TaskId,
        message: String,
    },
    Transferred {
        task: TaskId,
        bytes: u64,
        total: Option<u64>,
    },
    Finished {
        task: TaskId,
    },
    Failed {
        task: TaskId,
        problems: Vec<Problem>,
    },
    /// Not done, because something that it needs failed or the run was stopped.
    Skipped {
        task: TaskId,
    },
    /// How far a rolling replacement is: `at_once` nodes are in hand, after `done` of `total`.
    Rolling {
        done: usize,
        at_once: usize,
        total: usize,
        seconds_left: Option<u64>,
    },
    /// One HTTP exchange with the cloud. Holds no header and no body.
    Request {
        service: &'static str,
        method: String,
        path: String,
        status: Option<u16>,
        seconds: f64,
        request_id: Option<String>,
    },
    Retry {
        what: String,
        attempt: u32,
        reason: String,
        wait_seconds: f64,
    },
    Note {
        message: String,
    },
    Warning(Problem),
    /// Something that the user came for, such as the console's URL. As text it goes to stdout.
    Output {
        name: &'static str,
        value: String,
    },
}

/// A cheap handle to the stream.
#[derive(Clone)]
pub struct Events {
    reader: Arc<dyn Fn(Event) + Send + Sync>,
    next_id: Arc<AtomicUsize>,
}

impl Events {
    pub fn new(reader: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { reader: Arc::new(reader), next_id: Arc::default() }
    }

    pub fn emit(&self, event: Event) {
        (self.reader)(event);
    }

    pub fn note(&self, message: impl Into<String>) {
        self.emit(Event::Note { message: message.into() });
    }

    pub fn warn(&self, problem: Problem) {
        self.emit(Event::Warning(problem));
    }

    pub fn output(&self, name: &'static str, value: impl Into<String>) {
        self.emit(Event::Output { name, value: value.into() });
    }

    /// The first of `count` unused task IDs.
    pub fn reserve(&self, count: usize) -> TaskId {
        self.next_id.fetch_add(count, Ordering::Relaxed)
    }

    /// Plans and starts a task that is no part of a graph. End it with [`Progress::end`].
    pub fn begin(&self, step: Step, verb: Verb, kind: &'static str, name: impl Into<String>) -> Progress {
        self.begin_task(Task::new(step, verb, kind, name))
    }

    pub fn begin_task(&self, task: Task) -> Progress {
        let id = self.reserve(1);
        self.emit(Event::Planned { tasks: vec![Task { id, ..task }] });
        self.start(id)
    }

    pub fn start(&self, task: TaskId) -> Progress {
        self.emit(Event::Started { task });
        Progress { events: self.clone(), task }
    }
}

/// A running task's line to the stream.
#[derive(Clone)]
pub struct Progress {
    events: Events,
    task: TaskId,
}

impl Progress {
    /// Readers drop a message that repeats the task's last one, so a loop may say it every round.
    pub fn say(&self, message: impl Into<String>) {
        self.events.emit(Event::Progress { task: self.task, message: message.into() });
    }

    pub fn transferred(&self, bytes: u64, total: Option<u64>) {
        self.events.emit(Event::Transferred { task: self.task, bytes, total });
    }

    /// Reports the outcome and hands it back.
    pub fn end<T>(&self, outcome: Result<T>) -> Result<T> {
        let task = self.task;
        self.events.emit(match &outcome {
            Ok(_) => Event::Finished { task },
            Err(error) if error.class == Class::Stopped => Event::Skipped { task },
            Err(error) => Event::Failed { task, problems: error.problems.clone() },
        });
        outcome
    }
}
