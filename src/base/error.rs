//! What a command can end with, and the exit status of each.

use std::fmt;

use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Ordered so that merging two errors keeps the class that must win.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Bad input or a failed check. Nothing was changed.
    Refused,
    /// Failed while working, or a service could not be reached.
    Failed,
    /// A signal or `--timeout` asked the run to stop.
    Stopped,
}

/// What code may ask of a problem, since its wording is for people.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The cloud answered with a 4xx.
    Rejection,
    /// It says why the run was stopped.
    Stop,
    Other,
}

/// One thing that is wrong, and what to do about it.
#[derive(Debug, Clone, Eq, Serialize)]
pub struct Problem {
    pub message: String,
    pub hint: Option<String>,
    #[serde(skip)]
    pub origin: Origin,
    /// The same in its copies, whatever context they gain.
    #[serde(skip)]
    pub serial: u64,
}

impl PartialEq for Problem {
    fn eq(&self, other: &Self) -> bool {
        (&self.message, &self.hint) == (&other.message, &other.hint)
    }
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, origin: Origin::Other, serial: fastrand::u64(..) }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

/// Every problem that a piece of work found, so that one run reports them all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub class: Class,
    pub problems: Vec<Problem>,
}

impl Error {
    pub fn refused(message: impl Into<String>) -> Self {
        Self { class: Class::Refused, problems: vec![Problem::new(message)] }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self { class: Class::Failed, problems: vec![Problem::new(message)] }
    }

    pub fn stopped() -> Self {
        Self { class: Class::Stopped, problems: Vec::new() }
    }

    /// Refuses unless `problems` is empty.
    pub fn refuse_any(problems: Vec<Problem>) -> Result<()> {
        if problems.is_empty() { Ok(()) } else { Err(Self { class: Class::Refused, problems }) }
    }

    /// Gives the hint to each problem that has none of its own.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        let hint = hint.into();
        for problem in &mut self.problems {
            problem.hint.get_or_insert_with(|| hint.clone());
        }
        self
    }

    pub fn of(mut self, origin: Origin) -> Self {
        self.problems.iter_mut().for_each(|problem| problem.origin = origin);
        self
    }

    pub fn has(&self, origin: Origin) -> bool {
        self.problems.iter().any(|problem| problem.origin == origin)
    }

    /// Says what was being done, in front of each message.
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        for problem in &mut self.problems {
            problem.message = format!("{doing}: {}", problem.message);
        }
        self
    }

    /// For an error met after the first change, when "nothing was changed" would be untrue.
    pub fn after_changes(mut self) -> Self {
        self.class = self.class.max(Class::Failed);
        self
    }

    /// With the problems of `earlier` in front of its own.
    pub fn following(self, earlier: impl IntoIterator<Item = Error>) -> Self {
        Self::all(earlier.into_iter().chain([self.clone()])).err().unwrap_or(self)
    }

    /// Fails with the problems of all `errors`, if there are any.
    pub fn all(errors: impl IntoIterator<Item = Error>) -> Result<()> {
        let merged = errors.into_iter().reduce(|mut merged, next| {
            merged.class = merged.class.max(next.class);
            for problem in next.problems {
                if !merged.problems.contains(&problem) {
                    merged.problems.push(problem);
                }
            }
            merged
        });
        merged.map_or(Ok(()), Err)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages: Vec<&str> = self.problems.iter().map(|problem| problem.message.as_str()).collect();
        f.write_str(&if messages.is_empty() { "stopped".to_owned() } else { messages.join("; ") })
    }
}

impl std::error::Error for Error {}

type Foreign = dyn std::error::Error + 'static;

/// A library's error, and all that led to it. An I/O error does not give the one that it wraps as its source.
pub fn causes(error: &Foreign) -> impl Iterator<Item = &Foreign> {
    std::iter::successors(Some(error), |error| match error.downcast_ref().and_then(std::io::Error::get_ref) {
        Some(wrapped) => Some(wrapped as &Foreign),
        None => error.source(),
    })
}
