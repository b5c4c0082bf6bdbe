//! The live view on a terminal: a row for each step, and under it the tasks that are running.

use std::time::Duration;

use console::{Term, style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::ledger::{Ledger, Running, Tally};
use super::{lines, summary, words};
use crate::base::redact::Redactor;
use crate::base::step::Step;

pub const FRAME: Duration = Duration::from_millis(100);
const MAX_HEIGHT: usize = 30;
const BAR_WIDTH: u64 = 20;
const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];

/// Clears itself when dropped.
pub struct Live {
    area: ProgressBar,
}

impl Live {
    pub fn on_terminal() -> Option<Self> {
        let area = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr())
            .with_style(ProgressStyle::with_template("{msg}").ok()?)
            .with_finish(ProgressFinish::AndClear);
        (!area.is_hidden()).then_some(Self { area })
    }

    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        if self.area.message().is_empty() { write() } else { self.area.suspend(write) }
    }

    pub fn show(&self, frame: &str) {
        if frame != self.area.message() {
            self.area.set_message(frame.to_owned());
        }
    }
}

/// The view as it fits the terminal now.
pub fn picture(ledger: &Ledger, redactor: &Redactor) -> String {
    let (height, width) = Term::stderr().size();
    let rows = frame(ledger, redactor, usize::from(height).saturating_sub(2).min(MAX_HEIGHT));
    let width = usize::from(width).saturating_sub(1).max(1);
    rows.iter().map(|row| console::truncate_str(row, width, "…")).collect::<Vec<_>>().join("\n")
}

fn frame(ledger: &Ledger, redactor: &Redactor, height: usize) -> Vec<String> {
    let turn = (ledger.began.elapsed().as_millis() / FRAME.as_millis()) as usize;
    let spinner = SPINNER[turn % SPINNER.len()];
    // While the cloud is only being read no task runs, and this row alone shows that the run is alive.
    let footer = (ledger.requests > 0 && height > 0).then(|| {
        let mark = if ledger.running.is_empty() { spinner } else { " " };
        format!("{} {}", style(mark).for_stderr().cyan(), style(summary::cost(ledger)).for_stderr().dim())
    });
    let height = height - usize::from(footer.is_some());
    let mut busy_steps = ledger.steps.values().filter(|tally| tally.running > 0).count();
    // On a short screen, finished steps give way to running work.
    let crowded = ledger.steps.len() + 2 * busy_steps > height;
    let steps: Vec<_> = ledger.steps.iter().filter(|(_, tally)| !(crowded && tally.is_over())).collect();
    let mut spare = height.saturating_sub(steps.len());
    let mut rows = Vec::new();
    for (step, tally) in steps {
        rows.push(step_row(*step, tally, spinner));
        if tally.running > 0 {
            let running = ledger.running.values().filter(|running| running.task.step == *step);
            let tasks = task_rows(running, tally.running, spare / busy_steps, redactor);
            (spare, busy_steps) = (spare - tasks.len(), busy_steps - 1);
            rows.extend(tasks);
        }
    }
    rows.truncate(height);
    rows.extend(footer);
    rows
}

fn step_row(step: Step, tally: &Tally, spinner: &str) -> String {
    let mark = match tally {
        _ if tally.running > 0 => style(spinner).cyan(),
        _ if !tally.failures.is_empty() => style("✗").red(),
        _ if tally.is_over() && tally.skipped == 0 && tally.nodes.is_none_or(|(done, total)| done == total) => {
            style("✓").green()
        }
        _ => style("·").dim(),
    };
    let (done, total) = tally.nodes.unwrap_or((tally.finished, tally.planned));
    let count = format!("{done}/{total}");
    let time = if tally.time().is_zero() { String::new() } else { words::duration(tally.time()) };
    let bar = bar(done as u64, total as u64);
    format!("{} {step:<18} {bar} {count:>9} {}", mark.for_stderr(), style(time).for_stderr().dim())
}

fn task_rows<'a>(
    running: impl Iterator<Item = &'a Running>,
    count: usize,
    room: usize,
    redactor: &Redactor,
) -> Vec<String> {
    let shown = if count > room { room.saturating_sub(1).max(room.min(1)) } else { count };
    let mut rows: Vec<String> = running.take(shown).map(|running| task_row(running, redactor)).collect();
    if count > shown && room > shown {
        rows.push(style(format!("          and {} more", count - shown)).for_stderr().dim().to_string());
    }
    rows
}

fn task_row(running: &Running, redactor: &Redactor) -> String {
    let state = match running.transferred {
        Some((bytes, Some(total))) => format!("{} {}", bar(bytes, total), lines::transferred(bytes, Some(total))),
        Some((bytes, None)) => lines::transferred(bytes, None),
        None => redactor.line(&running.message),
    };
    let doing = format!("{} {}", words::forms(running.task.verb).ongoing, words::subject(&running.task));
    let time = style(format!("{:>7}", words::duration(running.since.elapsed()))).for_stderr().dim();
    let separator = if state.is_empty() { "" } else { ": " };
    format!("  {time} {}{separator}{state}", redactor.line(&doing))
}

fn bar(done: u64, total: u64) -> String {
    let filled = (done.min(total).saturating_mul(BAR_WIDTH) / total.max(1)) as usize;
    let (filled, empty) = ("━".repeat(filled), "─".repeat(BAR_WIDTH as usize - filled));
    format!("{}{}", style(filled).for_stderr().green(), style(empty).for_stderr().dim())
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::base::events::Event;
    use crate::report::ledger::tests::task;

    #[test]
    fn a_replacements_bar_counts_nodes_however_many_tasks_have_ended() {
        let now = Instant::now();
        let mut ledger = Ledger::new(now);
        let planned = Event::Planned { tasks: vec![task(0, Step::ComputeNodes, "server", "n", &[])] };
        let rolling = Event::Rolling { done: 1, at_once: 1, total: 20, seconds_left: None };
        for event in [rolling, planned, Event::Started { task: 0 }, Event::Finished { task: 0 }] {
            ledger.record(&event, now);
        }
        let row = &frame(&ledger, &Redactor::default(), 10)[0];
        assert!(row.contains("1/20") && row.matches('━').count() == 1 && !row.contains('✓'), "{row}");
    }

    #[test]
    fn a_thousand_workers_fit_any_screen() {
        let now = Instant::now();
        let mut ledger = Ledger::new(now);
        for id in 0..1_003 {
            let step = if id < 3 { Step::ControlPlane } else { Step::ComputeNodes };
            ledger.record(&Event::Planned { tasks: vec![task(id, step, "server", &format!("n{id}"), &[])] }, now);
            ledger.record(&Event::Started { task: id }, now);
        }
        for height in 0..MAX_HEIGHT {
            assert!(frame(&ledger, &Redactor::default(), height).len() <= height);
        }
        let rows = frame(&ledger, &Redactor::default(), 10).join("\n");
        assert!(rows.contains("Creating server n2\n") && rows.contains("and 996 more"), "{rows}");
    }
}
