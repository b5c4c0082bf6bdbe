//! Writes to stdout and stderr on a thread of its own, so that a reader that has stopped reading holds up no work.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use super::live::Live;
use crate::base::stop::Stop;

/// What may wait for a slow reader. More is dropped, and the run fails if any of it was for stdout.
const MOST_WAITING: usize = 32 << 20;
/// How long a reader still gets once the run was asked to stop.
const LAST_CHANCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

enum Job {
    Write(Stream, String),
    Draw(String),
    /// Clears the live view, and answers.
    Settle(Sender<()>),
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    /// Why something for stdout did not get there.
    loss: OnceLock<String>,
}

#[derive(Clone)]
pub struct Screen {
    jobs: Sender<Job>,
    backlog: Arc<Backlog>,
}

impl Screen {
    pub fn open() -> Self {
        let ((jobs, queue), backlog) = (mpsc::channel(), Arc::<Backlog>::default());
        let shared = Arc::clone(&backlog);
        thread::spawn(move || serve(queue, &shared));
        Self { jobs, backlog }
    }

    pub fn write(&self, stream: Stream, text: String) {
        if self.backlog.bytes.load(Ordering::Relaxed) <= MOST_WAITING {
            self.send(text.len(), Job::Write(stream, text));
        } else if stream == Stream::Stdout {
            self.backlog.loss.get_or_init(|| format!("its reader fell more than {} MiB behind", MOST_WAITING >> 20));
        }
    }

    /// Shows a frame of the live view, unless the terminal is still busy with something earlier.
    pub fn draw(&self, frame: String) {
        if self.backlog.bytes.load(Ordering::Relaxed) == 0 {
            self.send(frame.len(), Job::Draw(frame));
        }
    }

    /// Waits until all is written and the live view is cleared. False if the run was stopped and the reader is stuck.
    pub fn settle(&self, stop: &Stop) -> bool {
        let (answer, settled) = mpsc::channel();
        self.send(0, Job::Settle(answer));
        stop.receive(&settled).is_some() || settled.recv_timeout(LAST_CHANCE).is_ok()
    }

    pub fn loss(&self) -> Option<&str> {
        self.backlog.loss.get().map(String::as_str)
    }

    fn send(&self, bytes: usize, job: Job) {
        self.backlog.bytes.fetch_add(bytes, Ordering::Relaxed);
        self.jobs.send(job).ok();
    }
}

fn serve(queue: Receiver<Job>, backlog: &Backlog) {
    let mut live: Option<Live> = None;
    for job in queue {
        let text = match job {
            Job::Write(stream, text) => {
                let write = || write(stream, &text, backlog);
                live.as_ref().map_or_else(write, |live| live.suspend(write));
                text
            }
            Job::Draw(frame) => {
                live = live.or_else(Live::on_terminal).inspect(|live| live.show(&frame));
                frame
            }
            Job::Settle(answer) => {
                live = None;
                answer.send(()).ok();
                continue;
            }
        };
        backlog.bytes.fetch_sub(text.len(), Ordering::Relaxed);
    }
}

/// A reader that went away is no fault, and never a reason to leave work half done.
fn write(stream: Stream, text: &str, backlog: &Backlog) {
    if stream == Stream::Stderr {
        io::stderr().write_all(text.as_bytes()).ok();
    } else if let Err(error) = io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        backlog.loss.get_or_init(|| error.to_string());
    }
}
