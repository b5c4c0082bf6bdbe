//! Asks for a secret on the terminal while the rest of the run goes on.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};

use super::screen::Stream;
use super::{Reporter, lock};
use crate::base::person::Person;

const GLANCE: Duration = Duration::from_millis(50);

#[async_trait]
impl Person for Reporter {
    fn keep_secret(&self, secret: &str) {
        self.hide_word(secret);
    }

    fn is_there(&self) -> bool {
        self.can_ask() && self.stop.reason().is_none()
    }

    fn tell(&self, text: &str) {
        let state = lock(&self.state);
        state.write_stderr(&state.redactor.printable(text));
    }

    async fn ask_secret(&self, question: &str) -> Option<String> {
        let _open = Question::open(self, question)?;
        while !has_input() {
            self.stop.sleep(GLANCE).await.ok()?;
        }
        let mut line = String::new();
        io::stdin().read_line(&mut line).ok()?;
        self.keep_secret(&line);
        Some(line.trim().to_owned()).filter(|_| !line.is_empty())
    }
}

/// A terminal has input once a whole line is typed, or it has ended.
fn has_input() -> bool {
    let stdin = io::stdin();
    poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// While it lasts, the terminal does not echo and the live view is off.
struct Question<'a> {
    reporter: &'a Reporter,
    usual: Termios,
    drawing: bool,
}

impl<'a> Question<'a> {
    fn open(reporter: &'a Reporter, question: &str) -> Option<Self> {
        let usual = tcgetattr(io::stdin()).ok()?;
        let mut silent = usual.clone();
        silent.local_modes.remove(LocalModes::ECHO);
        tcsetattr(io::stdin(), OptionalActions::Now, &silent).ok()?;
        let (screen, drawing) = {
            let mut state = lock(&reporter.state);
            (state.screen.clone(), std::mem::take(&mut state.drawing))
        };
        screen.settle(&reporter.stop);
        let mut state = lock(&reporter.state);
        let question = state.redactor.printable(question);
        screen.write(Stream::Stderr, question.clone());
        state.question = Some(question);
        Some(Self { reporter, usual, drawing })
    }
}

impl Drop for Question<'_> {
    fn drop(&mut self) {
        _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.usual);
        let mut state = lock(&self.reporter.state);
        (state.question, state.drawing) = (None, self.drawing && !state.ended);
        state.write_stderr("");
    }
}
