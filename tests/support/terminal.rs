//! Runs `upi` on a pseudo-terminal, at which the test types while it runs.

use std::io::{PipeWriter, Write};
use std::process::Command;

use super::env::Env;
use super::eventually;
use super::run::{Run, Running, binary};

pub struct Terminal {
    pub upi: Running,
    keys: PipeWriter,
    /// How much of the output the answers so far were to.
    answered: usize,
}

impl Env {
    /// The arguments are a shell's. All that `upi` prints is the run's stdout.
    pub fn at_terminal(&self, arguments: &str) -> Terminal {
        let (usual, (input, keys)) = (self.command(""), std::io::pipe().unwrap());
        let mut script = Command::new("/usr/bin/script");
        script.args(["-qec", &format!("exec \"$UPI\" {arguments}"), "/dev/null"]).current_dir(&self.dir).env_clear();
        script.envs(usual.get_envs().filter_map(|(key, value)| Some((key, value?))));
        Terminal { upi: self.start(script.env("UPI", binary()).env("TERM", "xterm").stdin(input)), keys, answered: 0 }
    }
}

impl Terminal {
    /// Waits until `question` is asked anew, and then types the keys that `answer` gives.
    #[track_caller]
    pub fn answer(&mut self, question: &str, answer: impl FnOnce() -> String) {
        self.upi.until(&format!("it asked {question:?}"), || self.asks(question));
        self.answered = self.upi.output().rfind(question).unwrap() + question.len();
        self.keys.write_all(answer().as_bytes()).unwrap();
    }

    /// The same each time, until the run ends.
    #[track_caller]
    pub fn answer_to_the_end(mut self, question: &str, mut answer: impl FnMut() -> String) -> Run {
        loop {
            eventually("a question or the end", || self.asks(question) || !self.upi.is_running());
            if !self.asks(question) {
                return self.upi.wait();
            }
            self.answer(question, &mut answer);
        }
    }

    fn asks(&self, question: &str) -> bool {
        self.upi.output().get(self.answered..).is_some_and(|new| new.contains(question))
    }
}
