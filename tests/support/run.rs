//! Runs the real binary, with an empty `PATH` and nothing of the caller's environment.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::convergence::{assert_converged, plan_for};
use super::env::Env;
use super::front::{Front, Logged};
use super::{PATIENCE, patiently};

/// `UPI_TEST_BINARY` points the scenarios at an installed `upi`.
pub fn binary() -> OsString {
    std::env::var_os("UPI_TEST_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_upi").into())
}

#[derive(Clone)]
pub struct Process(Arc<Mutex<Child>>);

impl Process {
    pub fn kill(&self) {
        let mut child = self.0.lock().unwrap();
        child.kill().and_then(|()| child.wait()).ok();
    }

    pub(super) fn status(&self) -> Option<ExitStatus> {
        self.0.lock().unwrap().try_wait().unwrap()
    }
}

impl Env {
    /// Runs `upi` to its end. The arguments are split at spaces.
    #[track_caller]
    pub fn upi(&self, arguments: &str) -> Run {
        self.spawn(arguments).wait()
    }

    pub fn spawn(&self, arguments: &str) -> Running {
        self.start(&mut self.command(arguments))
    }

    /// The command that `spawn` would start, for more arguments or another environment.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(binary());
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", "");
        command
            .env("HOME", self.home.path())
            .env("OS_CLIENT_CONFIG_FILE", self.clouds_yaml())
            .env("OS_CLOUD", &self.project);
        command
    }

    /// As `command`, with 256 MiB of memory and a minute of CPU.
    pub fn capped(&self, arguments: &str) -> Command {
        let (upi, mut capped) = (self.command(arguments), Command::new("/bin/sh"));
        capped.args(["-c", r#"ulimit -d 262144 && ulimit -t 60 && exec "$0" "$@""#]).arg(binary()).args(upi.get_args());
        capped.current_dir(&self.dir).stdin(Stdio::null()).env_clear();
        capped.envs(upi.get_envs().filter_map(|(name, value)| Some((name, value?))));
        capped
    }

    pub fn start(&self, command: &mut Command) -> Running {
        self.start_writing_to(command, None)
    }

    /// With `other_stdout`, the run's own stdout is not kept.
    pub fn start_writing_to(&self, command: &mut Command, other_stdout: Option<Stdio>) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(other_stdout.unwrap_or(stdout.reopen().unwrap().into())).stderr(stderr.reopen().unwrap());
        let front = self.site.front.clone();
        let mut books = front.books.lock().unwrap();
        let (first_request, process) = (books.log.len(), Process(Arc::new(Mutex::new(command.spawn().unwrap()))));
        books.processes.push(process.clone());
        drop(books);
        let arguments = command.get_args().map(|argument| argument.to_string_lossy()).collect::<Vec<_>>().join(" ");
        Running { arguments, process, stdout, stderr, front, first_request, plan: plan_for(command) }
    }
}

/// It is killed when dropped.
pub struct Running {
    arguments: String,
    process: Process,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    front: Arc<Front>,
    first_request: usize,
    plan: Option<Command>,
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

impl Running {
    pub fn id(&self) -> u32 {
        self.process.0.lock().unwrap().id()
    }

    pub fn is_running(&self) -> bool {
        self.process.status().is_none()
    }

    /// What it has printed so far: stdout, then stderr.
    pub fn output(&self) -> String {
        read(&self.stdout) + &read(&self.stderr)
    }

    /// The requests that have reached the proxy since it started.
    pub fn requests(&self) -> Vec<Logged> {
        self.front.books.lock().unwrap().log[self.first_request..].to_vec()
    }

    /// Waits until `done` holds, and fails at once if `upi` ends before that.
    #[track_caller]
    pub fn until(&self, what: &str, mut done: impl FnMut() -> bool) {
        let mut reached = false;
        let in_time = patiently(|| {
            let ended = !self.is_running();
            reached = done();
            reached || ended
        });
        let how = if in_time { "ended before" } else { "ran on, and the test gave up waiting until" };
        assert!(reached, "`upi {}` {how} {what}:\n{}", self.arguments, self.output());
    }

    #[track_caller]
    pub fn until_it_says(&self, text: &str) {
        self.until(&format!("it said {text:?}"), || self.output().contains(text));
    }

    /// `HUP`, `INT`, `TERM` or `KILL`.
    pub fn signal(&self, name: &str) {
        assert!(self.is_running(), "`upi {}` has ended:\n{}", self.arguments, self.output());
        assert!(
            Command::new("/bin/sh").args(["-c", &format!("kill -{name} {}", self.id())]).status().unwrap().success()
        );
    }

    #[track_caller]
    pub fn wait(mut self) -> Run {
        let began = Instant::now();
        let status = loop {
            match self.process.status() {
                Some(status) => break status,
                None => assert!(began.elapsed() < *PATIENCE, "`upi {}` hangs:\n{}", self.arguments, self.output()),
            }
            std::thread::sleep(Duration::from_millis(3));
        };
        let run = Run {
            arguments: self.arguments.clone(),
            code: status.code().unwrap_or_else(|| -status.signal().unwrap_or_default()),
            stdout: read(&self.stdout),
            stderr: read(&self.stderr),
            requests: self.requests(),
        };
        assert!(!run.stderr.contains("panicked at"), "{run}");
        if let Some(plan) = self.plan.take().filter(|_| run.code == 0) {
            assert_converged(plan, &self.front, &run);
        }
        run
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.kill();
    }
}

pub struct Run {
    arguments: String,
    /// The exit status, or minus the signal that ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    /// Every request that reached the proxy while it ran.
    pub requests: Vec<Logged>,
}

impl std::fmt::Display for Run {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { arguments, code, stdout, stderr, requests } = self;
        let last = &requests[requests.len().saturating_sub(25)..];
        write!(
            out,
            "`upi {arguments}` ended with {code}\n--- stdout\n{stdout}--- stderr\n{stderr}--- last requests\n{last:#?}"
        )
    }
}

impl Run {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit status {code}, but {self}");
        self
    }

    /// Asserts that stdout or stderr has this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?}, but {self}");
        self
    }

    /// Asserts that the error which ended it has this text. A progress line or a warning does not count.
    #[track_caller]
    pub fn blames(self, text: &str) -> Self {
        assert!(self.error().contains(text), "expected the error {text:?}, but {self}");
        self
    }

    pub fn error(&self) -> &str {
        let starts = self.stderr.match_indices("error:").map(|(at, _)| at);
        starts.into_iter().find(|at| *at == 0 || self.stderr[..*at].ends_with('\n')).map_or("", |at| &self.stderr[at..])
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "did not expect {text:?}, but {self}");
        self
    }

    #[track_caller]
    pub fn writes_nothing(self) -> Self {
        let writes: Vec<_> = self.requests.iter().filter(|request| request.is_write()).collect();
        assert!(writes.is_empty(), "expected no write, but saw {writes:#?}\n{self}");
        self
    }

    /// For a run whose work is all on the cluster.
    #[track_caller]
    pub fn writes_only_its_lease(self) -> Self {
        let mut writes = self.requests.iter().filter(|request| request.is_write());
        assert!(writes.all(|write| write.path.contains("/tags/upi-lease=")), "expected no write, but {self}");
        self
    }

    pub fn writes(&self) -> usize {
        self.requests.iter().filter(|request| request.is_write()).count()
    }

    pub fn logins(&self) -> usize {
        self.requests.iter().filter(|request| request.is_login()).count()
    }

    /// Stdout as one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// Stdout as one JSON event a line.
    pub fn events(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {self}")))
            .collect()
    }
}
