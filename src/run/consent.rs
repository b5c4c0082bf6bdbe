//! The user's consent to what `up` cannot undo. It holds for the losses that were shown, and for no other.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use super::Run;
use crate::engine::events::{Task, Verb};
use crate::engine::plan::Plan;
use crate::error::{Error, Result};
use crate::report::{Reporter, plan_text};

/// A task without its place in a plan, which differs from one pass to the next.
type Loss = (&'static str, String, String);

/// The default has nobody to ask, and refuses every loss.
#[derive(Clone, Default)]
pub struct Consent {
    yes: bool,
    reporter: Option<Reporter>,
    given: Arc<Mutex<HashSet<Loss>>>,
}

impl Consent {
    pub fn new(reporter: Reporter, yes: bool) -> Self {
        Self { yes, reporter: Some(reporter), given: Arc::default() }
    }

    fn is_given(&self, task: &Task) -> bool {
        self.yes || self.given.lock().unwrap_or_else(PoisonError::into_inner).contains(&loss(task))
    }

    fn ask(&self, preview: &str, losses: &[Task]) -> Result<()> {
        let reporter = self.reporter.as_ref();
        let answer = reporter.and_then(|it| tokio::task::block_in_place(|| it.confirm(preview, "Go ahead?")));
        match answer {
            Some(true) => {
                self.given.lock().unwrap_or_else(PoisonError::into_inner).extend(losses.iter().map(loss));
                Ok(())
            }
            Some(false) => Err(Error::refused("declined; none of that plan was carried out")),
            None => {
                reporter.inspect(|reporter| reporter.print(preview));
                let message = format!("there is no terminal to ask on, and this cannot be undone: {}", listed(losses));
                Err(Error::refused(message).hint("Pass --yes to go ahead"))
            }
        }
    }
}

impl Run {
    /// Asks if `plan` has a destructive action, or `more` a task, that has not been agreed to in this run.
    ///
    /// `more` are losses that are no part of a plan, such as a drain.
    pub fn agree(&self, plan: &Plan, more: &[Task]) -> Result<()> {
        self.agree_among(plan, more, more)
    }

    /// The same, where `more` are only some of the `others` that will be done beside the plan.
    pub fn agree_among(&self, plan: &Plan, others: &[Task], more: &[Task]) -> Result<()> {
        let tasks = plan.tasks(0);
        let destructive = tasks.iter().zip(&plan.actions).filter(|(_, action)| action.destructive);
        let losses = destructive.map(|(task, _)| task).chain(more);
        let losses: Vec<Task> = losses.filter(|task| !self.consent.is_given(task)).cloned().collect();
        if losses.is_empty() {
            return Ok(());
        }
        let notes: String = plan.notes.iter().map(|note| format!("note: {} {}\n", note.name, note.message)).collect();
        let whole = plan_text(&[tasks.as_slice(), others].concat());
        self.consent.ask(&format!("{notes}{whole}\nCannot be undone: {}.", listed(&losses)), &losses)?;
        self.site.stop.check()
    }
}

fn loss(task: &Task) -> Loss {
    (task.kind, task.name.clone(), task.detail.clone())
}

fn listed(losses: &[Task]) -> String {
    const MOST: usize = 10;
    let line = |task: &Task| {
        let doing = if task.verb == Verb::Delete { "deleting" } else { "changing" };
        format!("{doing} {} {}", task.kind, task.name)
    };
    let rest = (losses.len() > MOST).then(|| format!("and {} more", losses.len() - MOST));
    losses.iter().take(MOST).map(line).chain(rest).collect::<Vec<_>>().join(", ")
}
