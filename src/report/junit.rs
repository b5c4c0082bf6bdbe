//! The run as a JUnit report: a case for each step and each check.

use std::path::Path;
use std::{fs, io};

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::ledger::{Ledger, Tally};
use crate::base::error::Problem;
use crate::base::redact::Redactor;

pub fn write(
    path: &Path,
    command: &str,
    ledger: &Ledger,
    problems: &[Problem],
    exit_code: u8,
    redactor: &Redactor,
) -> io::Result<()> {
    let steps = ledger.steps.iter().map(|(step, tally)| (step.name(), tally));
    let checks = ledger.checks.iter().map(|(name, tally)| (name.as_str(), tally));
    let title = format!("upi {command}");
    let mut suite = TestSuite::new(&title);
    let mut add = |name: &str, status, time| {
        let mut case = TestCase::new(redactor.line(name), status);
        case.set_classname(format!("upi.{command}")).set_time(time);
        suite.add_test_case(case);
    };
    let mut reported: Vec<&Problem> = Vec::new();
    for (name, tally) in steps.chain(checks) {
        // A run that ended well has overcome whatever failed on its way.
        let failures: Vec<&Problem> = tally.failures.values().flatten().filter(|_| exit_code != 0).collect();
        add(name, status(tally, &failures, redactor), tally.time());
        reported.extend(failures);
    }

    // The command's own case holds what belongs to no step, so that a failed run never reads as green.
    let is_new = |problem: &&Problem| !reported.iter().any(|known| known.serial == problem.serial);
    let mut rest: Vec<&Problem> = problems.iter().filter(is_new).collect();
    let unexplained = Problem::new(format!("{title} exited with status {exit_code}"));
    if exit_code != 0 && reported.is_empty() && rest.is_empty() {
        rest.push(&unexplained);
    }
    if !rest.is_empty() || (ledger.steps.is_empty() && ledger.checks.is_empty()) {
        add(&title, status(&Tally::default(), &rest, redactor), ledger.began.elapsed());
    }

    suite.set_time(ledger.began.elapsed());
    let mut report = Report::new("upi");
    report.set_time(ledger.began.elapsed()).add_test_suite(suite);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, report.to_string().map_err(io::Error::other)?)
}

fn status(tally: &Tally, failures: &[&Problem], redactor: &Redactor) -> TestCaseStatus {
    let Some(first) = failures.first() else {
        return if tally.skipped > 0 { TestCaseStatus::skipped() } else { TestCaseStatus::success() };
    };
    let described = failures.iter().map(|problem| match &problem.hint {
        Some(hint) => format!("{}\nhint: {hint}", problem.message),
        None => problem.message.clone(),
    });
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
    status.set_message(redactor.line(&first.message));
    status.set_description(redactor.printable(&described.collect::<Vec<_>>().join("\n")));
    status
}
