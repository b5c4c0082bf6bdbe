//! Readers of the event stream, and the one door through which anything reaches the user.

mod json;
mod junit;
mod ledger;
mod lines;
mod live;
mod log;
mod plan;
mod prompt;
mod redact;
mod summary;
mod words;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

use serde_json::Value;

pub use self::log::logged_events;
pub use self::plan::{mermaid, plan_text};
pub use self::words::{duration, table};
use self::{ledger::Ledger, lines::Lines, live::Live, log::Log, redact::Redactor};
use crate::engine::events::{Event, Events};
use crate::error::{Error, Problem};

#[derive(clap::ValueEnum, Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub format: Format,
    /// -1 is quiet, and 1 or more is verbose.
    pub verbosity: i8,
    pub junit: Option<PathBuf>,
    /// The command changes things, so its JSON is one event a line rather than one document.
    pub streams: bool,
    pub command: &'static str,
}

#[derive(Clone)]
pub struct Reporter {
    state: Arc<Mutex<State>>,
    events: Events,
}

impl Reporter {
    pub fn new(options: Options) -> Self {
        let wants_live = options.verbosity == 0 && !(options.streams && options.format == Format::Json);
        let live = wants_live.then(Live::on_terminal).flatten();
        let animated = live.is_some();
        let state = Arc::new(Mutex::new(State {
            lines: Lines::new(options.verbosity, animated),
            options,
            live,
            ledger: Ledger::new(Instant::now()),
            redactor: Redactor::default(),
            log: None,
            printed: false,
            lost_output: None,
        }));
        if animated {
            let state = Arc::downgrade(&state);
            thread::spawn(move || {
                while state.upgrade().map(|state| lock(&state).draw()).is_some() {
                    thread::sleep(live::FRAME);
                }
            });
        }
        let reader = Arc::clone(&state);
        Self { state, events: Events::new(move |event| lock(&reader).read(&event)) }
    }

    pub fn events(&self) -> Events {
        self.events.clone()
    }

    /// Also keeps the events from now on in `folder/.upi/`, if that can be written.
    pub fn log_to(&self, folder: &Path) {
        lock(&self.state).log = Log::open(folder).ok();
    }

    /// Keeps `secret` out of everything that is printed or logged from now on.
    pub fn hide(&self, secret: &str) {
        lock(&self.state).redactor.hide(secret);
    }

    /// For a file that may be passed on: without secrets or terminal escapes.
    pub fn safe_text(&self, text: &str) -> String {
        lock(&self.state).redactor.printable(text)
    }

    pub fn safe_json(&self, value: Value) -> String {
        json::pretty(value, &lock(&self.state).redactor) + "\n"
    }

    /// The steps are reported as they stand now, though a removal that follows uses the same names.
    pub fn keep_step_results(&self) {
        lock(&self.state).ledger.keep_step_results(Instant::now());
    }

    pub fn is_json(&self) -> bool {
        lock(&self.state).options.format == Format::Json
    }

    /// A result for stdout. In a stream of JSON it becomes an `output` event.
    pub fn print(&self, text: &str) {
        let mut state = lock(&self.state);
        if state.streams_json() {
            state.read(&Event::Output { name: "text", value: text.to_owned() });
        } else {
            let text = state.redactor.printable(text);
            state.write_stdout(&text);
        }
    }

    /// The command's one JSON document. In a stream of JSON it becomes a `result` event.
    pub fn document(&self, document: &Value) {
        let mut state = lock(&self.state);
        if state.streams_json() {
            state.publish(json::result(document), true);
        } else {
            let text = json::document(document.clone(), &state.redactor);
            state.write_stdout(&text);
        }
    }

    /// Shows the plan and asks. `None` means that there is no terminal to ask on.
    pub fn confirm(&self, plan_text: &str, question: &str) -> Option<bool> {
        let text = format!("{}\n\n{question} [y/N] ", plan_text.trim_end());
        // Anything but a typed yes is a no.
        self.can_ask()
            .then(|| self.ask(&text).is_some_and(|answer| matches!(answer.to_lowercase().as_str(), "y" | "yes")))
    }

    pub fn can_ask(&self) -> bool {
        prompt::possible()
    }

    /// The line typed after `text`, if one comes.
    pub fn ask(&self, text: &str) -> Option<String> {
        let (live, text) = {
            let mut state = lock(&self.state);
            (state.live.take(), state.redactor.printable(text))
        };
        let asked = Instant::now();
        let answer = live.as_ref().map_or_else(|| prompt::ask(&text), |live| live.suspend(|| prompt::ask(&text)));
        let mut state = lock(&self.state);
        state.live = live;
        state.ledger.began += asked.elapsed();
        answer
    }

    /// Closes every reader. Returns `exit_code`, or 1 in place of 0 if a result could not be written.
    pub fn finish(&self, error: Option<&Error>, exit_code: u8) -> u8 {
        lock(&self.state).finish(error, exit_code)
    }
}

/// A reader that panicked must not take the run's other output with it.
fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

struct State {
    options: Options,
    ledger: Ledger,
    redactor: Redactor,
    lines: Lines,
    live: Option<Live>,
    log: Option<Log>,
    printed: bool,
    lost_output: Option<io::Error>,
}

impl State {
    fn streams_json(&self) -> bool {
        self.options.streams && self.options.format == Format::Json
    }

    fn read(&mut self, event: &Event) {
        let Some(seen) = self.ledger.record(event, Instant::now()) else { return };
        if self.streams_json() || self.log.is_some() {
            let shown = self.options.verbosity > 0 || !matches!(event, Event::Request { .. });
            self.publish(json::event(event, &seen), shown);
        }
        match event {
            _ if self.streams_json() => {}
            Event::Output { name, value } => {
                let text = self.redactor.printable(&lines::output(name, value));
                match self.options.format {
                    Format::Text => self.write_stdout(&text),
                    Format::Json => self.write_stderr(&text),
                }
            }
            _ => {
                if let Some(line) = self.lines.line(event, &seen, &self.redactor) {
                    self.write_stderr(&line);
                }
            }
        }
    }

    fn publish(&mut self, event: Value, shown: bool) {
        let line = json::line(event, &self.redactor);
        self.log.take_if(|log| log.append(&line).is_err());
        if shown && self.streams_json() {
            self.write_stdout(&line);
        }
    }

    fn draw(&self) {
        if let Some(live) = &self.live {
            live.draw(&self.ledger, &self.redactor);
        }
    }

    /// A reader that went away is no fault, and never a reason to leave work half done.
    fn write_stdout(&mut self, text: &str) {
        self.printed = true;
        if let Err(error) = self.write(io::stdout(), text)
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            self.lost_output = Some(error);
        }
    }

    fn write_stderr(&self, text: &str) {
        self.write(io::stderr(), text).ok();
    }

    fn write(&self, mut stream: impl Write, text: &str) -> io::Result<()> {
        let line = format!("{}\n", text.trim_end_matches('\n'));
        let mut write = || stream.write_all(line.as_bytes()).and_then(|()| stream.flush());
        match &self.live {
            Some(live) => live.suspend(write),
            None => write(),
        }
    }

    fn finish(&mut self, error: Option<&Error>, mut exit_code: u8) -> u8 {
        self.live = None;
        self.ledger.conclude(Instant::now());
        let command = self.options.command;
        let mut problems = error.map(|error| error.problems.clone()).unwrap_or_default();
        if let Some(path) = &self.options.junit
            && let Err(cause) = junit::write(path, command, &self.ledger, &problems, exit_code, &self.redactor)
        {
            let problem = Problem::new(format!("cannot write the JUnit report {}: {cause}", path.display()));
            problems.push(problem.hint("give --junit a file in a folder that you can write"));
            exit_code = exit_code.max(1);
        }
        self.publish(json::done(command, &self.ledger, &problems, exit_code), true);
        if self.options.format == Format::Json && !self.printed && !problems.is_empty() {
            self.write_stdout(&json::document(json::failure(&problems, exit_code), &self.redactor));
        }
        if let Some(cause) = self.lost_output.take() {
            problems.push(Problem::new(format!("cannot write to standard output: {cause}")));
            exit_code = exit_code.max(1);
        }
        if self.options.verbosity >= 0
            && !self.streams_json()
            && let Some(text) = summary::text(&self.options, &self.ledger, error.is_none())
        {
            self.write_stderr(&self.redactor.printable(&text));
        }
        if !problems.is_empty() {
            self.write_stderr(&lines::errors(&problems, &self.redactor));
        }
        exit_code
    }
}
