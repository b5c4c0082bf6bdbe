//! Readers of the event stream, and the one way by which anything reaches the user.

mod json;
mod junit;
mod ledger;
mod lines;
mod live;
mod log;
mod person;
mod plan;
mod prompt;
mod screen;
mod summary;
mod words;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

use serde_json::Value;

pub use self::log::logged_events;
pub use self::plan::{markdown, mermaid, plan_text};
use self::screen::{Screen, Stream};
pub use self::words::{duration, table, titled_table};
use self::{ledger::Ledger, lines::Lines, live::Live, log::Log};
use crate::base::error::{Error, Problem};
use crate::base::events::{Event, Events};
use crate::base::redact::Redactor;
use crate::base::stop::Stop;

#[derive(clap::ValueEnum, Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Format {
    #[default]
    Text,
    Json,
    /// Only for `plan`
    Markdown,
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
    stop: Stop,
}

impl Reporter {
    pub fn new(options: Options, stop: Stop) -> Self {
        let wants_live = options.verbosity == 0 && !(options.streams && options.format == Format::Json);
        let animated = wants_live && Live::on_terminal().is_some();
        let state = Arc::new(Mutex::new(State {
            lines: Lines::new(options.verbosity, animated),
            options,
            screen: Screen::open(),
            drawing: animated,
            ledger: Ledger::new(Instant::now()),
            redactor: Redactor::default(),
            question: None,
            log: None,
            printed: false,
            ended: false,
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
        Self { state, events: Events::new(move |event| lock(&reader).read(&event)), stop }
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

    pub fn hide_word(&self, secret: &str) {
        lock(&self.state).redactor.hide_word(secret);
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
        let (screen, drawing, text) = {
            let mut state = lock(&self.state);
            (state.screen.clone(), std::mem::take(&mut state.drawing), state.redactor.printable(text))
        };
        let asked = Instant::now();
        let answer = prompt::ask(text, &screen, &self.stop);
        let mut state = lock(&self.state);
        state.drawing = drawing;
        state.ledger.began += asked.elapsed();
        answer
    }

    /// Closes every reader. Returns `exit_code`, or a failure's in place of 0 if a result could not be written.
    pub fn finish(&self, error: Option<&Error>, exit_code: u8) -> u8 {
        let (mut problems, mut exit_code) = lock(&self.state).write_results(error, exit_code);
        let mut screen = lock(&self.state).screen.clone();
        let mut loss = None;
        if !screen.settle(&self.stop) {
            // Stderr may have another reader, who can still be told.
            (screen, loss) = (Screen::open(), Some("its reader has stopped reading"));
        }
        if let Some(cause) = loss.or(screen.loss()) {
            problems.push(Problem::new(format!("cannot write to standard output: {cause}")));
            if exit_code == 0 {
                exit_code = self.stop.reason().map_or(1, |reason| reason.exit_code());
            }
        }
        screen.write(Stream::Stderr, lock(&self.state).closing_words(&problems, error.is_none()));
        screen.settle(&self.stop);
        exit_code
    }
}

fn as_line(text: &str) -> String {
    format!("{}\n", text.trim_end_matches('\n'))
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
    screen: Screen,
    /// The live view is shown.
    drawing: bool,
    /// What is being asked while other work goes on.
    question: Option<String>,
    log: Option<Log>,
    printed: bool,
    /// The closing event is out, and none may follow it.
    ended: bool,
}

impl State {
    fn streams_json(&self) -> bool {
        self.options.streams && self.options.format == Format::Json
    }

    fn read(&mut self, event: &Event) {
        let Some(seen) = self.ledger.record(event, Instant::now()).filter(|_| !self.ended) else { return };
        if self.streams_json() || self.log.is_some() {
            let shown = self.options.verbosity > 0 || !matches!(event, Event::Request { .. });
            self.publish(json::event(event, &seen), shown);
        }
        match event {
            _ if self.streams_json() => {}
            Event::Output { name, value } => {
                let text = self.redactor.printable(&lines::output(name, value));
                match self.options.format {
                    Format::Text | Format::Markdown => self.write_stdout(&text),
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
        if self.drawing {
            self.screen.draw(live::picture(&self.ledger, &self.redactor));
        }
    }

    fn write_stdout(&mut self, text: &str) {
        self.printed = true;
        self.screen.write(Stream::Stdout, as_line(text));
    }

    fn write_stderr(&self, text: &str) {
        let line = as_line(text);
        // An open question stays the last thing on the screen.
        let text = self.question.as_ref().map(|question| format!("\n{line}{question}"));
        self.screen.write(Stream::Stderr, text.unwrap_or(line));
    }

    /// JUnit and the closing JSON. Returns the run's problems and exit status, with any that this adds.
    fn write_results(&mut self, error: Option<&Error>, mut exit_code: u8) -> (Vec<Problem>, u8) {
        (self.drawing, self.ended) = (false, true);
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
        (problems, exit_code)
    }

    fn closing_words(&self, problems: &[Problem], succeeded: bool) -> String {
        let summary = summary::text(&self.options, &self.ledger, succeeded)
            .filter(|_| self.options.verbosity >= 0 && !self.streams_json())
            .map(|text| self.redactor.printable(&text));
        let errors = (!problems.is_empty()).then(|| lines::errors(problems, &self.redactor));
        summary.iter().chain(&errors).map(|text| as_line(text)).collect()
    }
}
