//! Events as lines of text.

use std::collections::VecDeque;
use std::time::Duration;

use console::style;
use indicatif::HumanBytes;

use super::ledger::Seen;
use super::words::{self, forms};
use crate::base::error::Problem;
use crate::base::events::{Event, Task, Verb};
use crate::base::redact::Redactor;

const REMEMBERED_WARNINGS: usize = 200;

pub struct Lines {
    verbosity: i8,
    /// The live view shows the tasks, so only what must outlast it becomes a line.
    beside_live: bool,
    /// A loop meets the same fault in every round.
    warned: VecDeque<Problem>,
}

impl Lines {
    pub fn new(verbosity: i8, beside_live: bool) -> Self {
        Self { verbosity, beside_live, warned: VecDeque::new() }
    }

    pub fn line(&mut self, event: &Event, seen: &Seen, redactor: &Redactor) -> Option<String> {
        if self.verbosity < 0 {
            return None;
        }
        let text = match (event, &seen.task) {
            (Event::Warning(problem), _) => self.warning(problem, redactor)?,
            (Event::Note { message }, _) => indented(&redactor.printable(message)),
            (_, Some(task)) => redactor.line(&format!("[{}] {}", task.step, self.about_task(event, task, seen)?)),
            (_, None) => redactor.line(&self.about_run(event)?),
        };
        if self.beside_live {
            return Some(text);
        }
        Some(format!("{} {text}", style(jiff::Zoned::now().strftime("%H:%M:%S")).for_stderr().dim()))
    }

    fn warning(&mut self, problem: &Problem, redactor: &Redactor) -> Option<String> {
        if self.warned.contains(problem) {
            return None;
        }
        self.warned.truncate(REMEMBERED_WARNINGS);
        self.warned.push_front(problem.clone());
        let label = style("warning:").for_stderr().yellow().bold();
        let message = indented(&redactor.printable(&problem.message));
        Some(format!("{label} {message}{}", hint(problem, redactor)))
    }

    fn about_task(&self, event: &Event, task: &Task, seen: &Seen) -> Option<String> {
        let (verbose, subject) = (self.verbosity > 0, words::subject(task));
        let detail = if task.detail.is_empty() { String::new() } else { format!(" ({})", task.detail) };
        let is_slow = matches!(task.verb, Verb::Wait | Verb::Run) || task.kind == "server";
        Some(match event {
            Event::Failed { problems, .. } => {
                let messages: Vec<&str> = problems.iter().map(|problem| problem.message.as_str()).collect();
                format!("Failed to {}: {}", words::label(task), messages.join("; "))
            }
            _ if self.beside_live => return None,
            Event::Started { .. } if verbose || is_slow => format!("{} {subject}", forms(task.verb).ongoing),
            Event::Progress { message, .. } => format!("{subject}: {message}"),
            Event::Transferred { bytes, total, .. } => format!("{subject}: {}", transferred(*bytes, *total)),
            Event::Finished { .. } => {
                let took = words::duration(seen.took.unwrap_or_default());
                format!("{} {subject}{detail} in {took}", forms(task.verb).past)
            }
            Event::Skipped { .. } if verbose => format!("Did not {}", words::label(task)),
            _ => return None,
        })
    }

    fn about_run(&self, event: &Event) -> Option<String> {
        Some(match event {
            Event::Target { cloud, region, project, project_id, infra_id } => {
                let region = region.as_ref().map(|region| format!(", region {region}")).unwrap_or_default();
                let cluster = infra_id.as_ref().map(|id| format!(", cluster {id}")).unwrap_or_default();
                format!("Cloud {cloud}{region}, project {project} ({project_id}){cluster}")
            }
            Event::Request { service, method, path, status, seconds, request_id } if self.verbosity > 0 => {
                let status = status.map_or("no reply".to_owned(), |status| status.to_string());
                let id = request_id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
                format!("{service} {method} {path}: {status} in {seconds:.2}s{id}")
            }
            Event::Rolling { done, at_once: at_once @ 1.., total, seconds_left } => {
                let (first, last) = (done + 1, done + at_once);
                let nodes = if first == last { format!("node {first}") } else { format!("nodes {first} to {last}") };
                let left = seconds_left.map(|left| words::duration(Duration::from_secs(left)));
                format!(
                    "Replacing {nodes} of {total}{}",
                    left.map(|left| format!(", about {left} to go")).unwrap_or_default()
                )
            }
            Event::Retry { what, attempt, reason, wait_seconds } if !self.beside_live || *attempt > 2 => {
                format!("Retrying {what} in {wait_seconds:.1}s (attempt {attempt}): {reason}")
            }
            _ => return None,
        })
    }
}

pub fn transferred(bytes: u64, total: Option<u64>) -> String {
    match total {
        Some(total) => format!("{} of {}", HumanBytes(bytes), HumanBytes(total)),
        None => HumanBytes(bytes).to_string(),
    }
}

pub fn output(name: &str, value: &str) -> String {
    format!("{}: {value}", words::noun(&name.replace('_', "-")))
}

/// A hint that neighbours share is given once, after the last of them.
pub fn errors(problems: &[Problem], redactor: &Redactor) -> String {
    let label = style("error:").for_stderr().red().bold();
    let lines = problems.iter().enumerate().map(|(index, problem)| {
        let shared = problems.get(index + 1).is_some_and(|next| next.hint == problem.hint);
        let hint = if shared { String::new() } else { hint(problem, redactor) };
        format!("{label} {}{hint}", indented(&redactor.printable(&problem.message)))
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn hint(problem: &Problem, redactor: &Redactor) -> String {
    let label = style("hint:").for_stderr().cyan().bold();
    let line = |hint: &String| format!("\n  {label} {}", indented(&redactor.printable(hint)));
    problem.hint.as_ref().map(line).unwrap_or_default()
}

/// So that a service's message cannot pass for a line of ours.
fn indented(text: &str) -> String {
    text.trim_end().replace('\n', "\n    ")
}
