//! The lab's commands and state folder.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    Train,
    V2024_2,
    V2026_2,
}

impl Release {
    pub fn of_the_lab() -> Self {
        let mode = std::fs::read(state().join("mode.json")).expect("`scripts/lab up` has not run");
        match serde_json::from_slice::<serde_json::Value>(&mode).unwrap()["release"].as_str().unwrap() {
            "train" => Self::Train,
            "2024.2" => Self::V2024_2,
            "2026.2" => Self::V2026_2,
            other => panic!("nothing is known of release {other}"),
        }
    }

    pub fn microversion(self) -> &'static str {
        match self {
            Self::Train => "2.79",
            Self::V2024_2 => "2.96",
            Self::V2026_2 => "2.104",
        }
    }
}

pub fn state() -> PathBuf {
    std::env::var_os("UPI_LAB_DIR").map_or_else(|| std::env::temp_dir().join("upi-lab"), PathBuf::from)
}

pub fn command() -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/lab"))
}

/// Runs `scripts/lab` and returns what it prints.
#[track_caller]
pub fn run(arguments: &[&str]) -> String {
    run_with_input(arguments, "")
}

#[track_caller]
pub fn run_with_input(arguments: &[&str], input: &str) -> String {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let output = command().args(arguments).stdin(file).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "`scripts/lab {}` failed. Has `scripts/lab up` run?\n{errors}",
        arguments.join(" ")
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Whether the lab was started with `--ovn`.
pub fn has_ovn() -> bool {
    let mode = std::fs::read(state().join("mode.json")).unwrap_or_default();
    serde_json::from_slice::<serde_json::Value>(&mode).is_ok_and(|mode| mode["ovn"] == true)
}

/// Waits for sole use, among all processes, of something that the lab has once. It lasts until the file is dropped.
pub fn lock(what: &str) -> File {
    let file = File::create(state().join(format!("{what}.lock"))).unwrap();
    file.lock().unwrap();
    file
}
