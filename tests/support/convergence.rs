//! An assertion of every scenario: after any `up` that exits 0, the same command's plan is empty.

use std::ffi::OsStr;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::front::Front;
use super::run::Run;

/// Flags that say how to run or report, and not what to do.
const SWITCHES: [&str; 5] = ["--down-on-failure", "-v", "-vv", "-q", "--quiet"];
const WITH_VALUE: [&str; 4] = ["--junit", "--output", "-o", "--timeout"];

/// The `plan` that corresponds to `command`, if that is an `up` which ends by itself.
pub fn plan_for(command: &Command) -> Option<Command> {
    let is = |names: &[&str], argument: &OsStr| names.iter().any(|name| argument == *name);
    let mut arguments = command.get_args();
    if arguments.next()? != "up" || command.get_args().any(|argument| is(&["--watch", "--help", "-h"], argument)) {
        return None;
    }
    let mut plan = Command::new(command.get_program());
    plan.args(["plan", "--output", "json", "--timeout", "4m"]).current_dir(command.get_current_dir()?);
    plan.stdin(Stdio::null()).env_clear().envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
    while let Some(argument) = arguments.next() {
        if is(&WITH_VALUE, argument) {
            arguments.next();
        } else if !is(&SWITCHES, argument) {
            plan.arg(argument);
        }
    }
    Some(plan)
}

/// The plan's requests stay out of the log and use up no fault. Beside another run it would show that run's work.
#[track_caller]
pub fn assert_converged(mut plan: Command, front: &Front, up: &Run) {
    {
        let mut books = front.books.lock().unwrap();
        if books.processes.iter().any(|process| process.status().is_none()) {
            return;
        }
        books.off_the_record = true;
    }
    let output = plan.output().unwrap();
    front.books.lock().unwrap().off_the_record = false;
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let is_empty = serde_json::from_str::<Value>(&stdout).is_ok_and(|plan| plan["actions"] == Value::Array(Vec::new()));
    assert!(is_empty, "the plan is not empty after a successful `up`:\n{stdout}{stderr}\n{up}");
}
