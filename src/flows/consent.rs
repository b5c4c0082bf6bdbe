//! The user's consent to what cannot be undone. It holds for the losses that were shown, and for no other.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use super::goal::Pass;
use crate::base::error::{Error, Problem, Result};
use crate::base::events::{Task, Verb};
use crate::base::stop::Stop;
use crate::engine::plan::Outline;
use crate::openstack::lease::Purpose;
use crate::openstack::plan::Note;
use crate::report::{Reporter, plan_text};

/// A task without its place in a plan, which differs from one pass to the next.
type Loss = (&'static str, String, String);

#[derive(Clone)]
pub struct Consent {
    yes: bool,
    reporter: Reporter,
    given: Arc<Mutex<HashSet<Loss>>>,
}

impl Consent {
    pub fn new(reporter: Reporter, yes: bool) -> Self {
        Self { yes, reporter, given: Arc::default() }
    }

    /// For work that a question of the command's own has covered.
    pub fn given(self) -> Self {
        Self { yes: true, ..self }
    }

    /// Asks if the pass has a destructive action that has not been agreed to in this run.
    pub fn ask(&self, pass: &Pass<'_>, stop: &Stop) -> Result<()> {
        if self.yes {
            pass.wording.iter().for_each(|(preview, _)| self.reporter.print(preview));
            return Ok(());
        }
        let (outline, mut given) = (pass.plan.outline(), self.given.lock().unwrap_or_else(PoisonError::into_inner));
        let destructive = outline.actions.iter().filter(|action| action.destructive).map(|action| &action.task);
        let losses: Vec<&Task> = destructive.filter(|task| !given.contains(&loss(task))).collect();
        if losses.is_empty() {
            return Ok(());
        }
        let whole = preview(&outline, &pass.notes, &pass.warnings);
        let (text, question) = pass.wording.clone().unwrap_or_else(|| match pass.purpose {
            Purpose::Change => (format!("{whole}\nCannot be undone: {}.", listed(&losses)), "Go ahead?"),
            Purpose::Remove | Purpose::Destroy => (whole, "Delete these?"),
        });
        self.confirm(&text, question, &listed(&losses))?;
        given.extend(losses.into_iter().map(loss));
        stop.check()
    }

    pub fn confirm(&self, preview: &str, question: &str, losses: &str) -> Result<()> {
        match tokio::task::block_in_place(|| self.reporter.confirm(preview, question)) {
            Some(true) => Ok(()),
            Some(false) => Err(Error::refused("declined; none of that plan was carried out")),
            None => {
                self.reporter.print(preview);
                let message = format!("there is no terminal to ask on, and this cannot be undone: {losses}");
                Err(Error::refused(message).hint("Pass --yes to go ahead"))
            }
        }
    }
}

/// All that someone must know who is asked about a plan. The warnings come last, next to the question.
pub fn preview(outline: &Outline, notes: &[Note], warnings: &[Problem]) -> String {
    let notes = notes.iter().map(|note| format!("note: {} {}", note.name, note.message));
    let warnings = warnings.iter().map(|problem| format!("warning: {}", problem.message));
    notes.chain([plan_text(&outline.tasks(0))]).chain(warnings).collect::<Vec<_>>().join("\n")
}

fn loss(task: &Task) -> Loss {
    (task.kind, task.name.clone(), if task.verb == Verb::Delete { String::new() } else { task.detail.clone() })
}

fn listed(losses: &[&Task]) -> String {
    const MOST: usize = 10;
    let line = |task: &&Task| {
        let doing = if task.verb == Verb::Delete { "deleting" } else { "changing" };
        format!("{doing} {} {}", task.kind, task.name)
    };
    // The cloud lists things in any order.
    let mut ordered = losses.to_vec();
    ordered.sort_by_cached_key(|task| (losses.iter().position(|first| first.kind == task.kind), task.name.clone()));
    let rest = (losses.len() > MOST).then(|| format!("and {} more", losses.len() - MOST));
    ordered.iter().take(MOST).map(line).chain(rest).collect::<Vec<_>>().join(", ")
}
