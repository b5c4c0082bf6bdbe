//! A question on the terminal.

use std::io::{self, IsTerminal};
use std::sync::mpsc;
use std::thread;

use super::screen::{Screen, Stream};
use crate::base::stop::Stop;

pub fn possible() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// The typed line. `None` at the end of input, or once the run is stopped.
pub fn ask(text: String, screen: &Screen, stop: &Stop) -> Option<String> {
    screen.settle(stop);
    screen.write(Stream::Stderr, text);
    // The run handles signals itself, so they would not end a plain read and Ctrl-C would seem to hang.
    let (sender, typed) = mpsc::channel();
    thread::spawn(move || {
        let mut line = String::new();
        sender.send(io::stdin().read_line(&mut line).ok().map(|_| line))
    });
    let answer = stop.receive(&typed).flatten();
    if !answer.as_ref().is_some_and(|answer| answer.ends_with('\n')) {
        screen.write(Stream::Stderr, "\n".to_owned());
    }
    answer.filter(|answer| !answer.is_empty()).map(|answer| answer.trim().to_owned())
}
