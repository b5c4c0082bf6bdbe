//! The last words of a run: what it did, and where the time went.

use super::Options;
use super::ledger::Ledger;
use super::words::{self, counted, duration, forms, table};
use crate::base::events::Verb;

pub fn text(options: &Options, ledger: &Ledger, succeeded: bool) -> Option<String> {
    let converges = matches!(options.command, "up" | "down");
    if !options.streams || (ledger.steps.is_empty() && !(succeeded && converges)) {
        return None;
    }
    let mut lines = changes(ledger);
    let unchanged = lines.is_empty();
    if options.command == "up" && !ledger.steps.is_empty() {
        lines.push(step_times(ledger));
    }
    let path = ledger.critical_path();
    if options.verbosity > 0 && !path.is_empty() {
        let rows = path.iter().map(|link| vec![format!("  {:>7}", duration(link.took)), link.label.clone()]);
        lines.push(format!("Critical path:\n{}", table(&rows.collect::<Vec<_>>())));
    }
    let outcome = match (succeeded, unchanged && converges) {
        (true, true) => "Nothing to change; checked in",
        (true, false) => "Done in",
        (false, _) => "Ended after",
    };
    lines.push(format!("{outcome} {}", cost(ledger)));
    Some(lines.join("\n"))
}

/// `9.3s, 62 requests, 1 retry`
pub fn cost(ledger: &Ledger) -> String {
    let counts = [(ledger.requests, "request"), (ledger.retries, "retry")].into_iter().filter(|(count, _)| *count > 0);
    let counts: String = counts.map(|(count, kind)| format!(", {}", counted(count, kind))).collect();
    duration(ledger.began.elapsed()) + &counts
}

fn changes(ledger: &Ledger) -> Vec<String> {
    let line = |verb: Verb| {
        let counts = ledger.counts.iter().filter(|(done, ..)| *done == verb);
        let counts: Vec<String> = counts.map(|(_, kind, count)| counted(*count, kind)).collect();
        (!counts.is_empty()).then(|| format!("{} {}", forms(verb).past, words::listed(&counts)))
    };
    [Verb::Create, Verb::Update, Verb::Delete].into_iter().filter_map(line).collect()
}

fn step_times(ledger: &Ledger) -> String {
    let rows = ledger.steps.iter().map(|(step, tally)| {
        let shortfalls = [(tally.failures.len(), "failed"), (tally.skipped, "not done")];
        let shortfalls = shortfalls.iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!("{count} {how}"));
        vec![format!("  {step}"), format!("{:>7}", duration(tally.time())), shortfalls.collect::<Vec<_>>().join(", ")]
    });
    table(&rows.collect::<Vec<_>>())
}
