//! The lab's commands and state folder.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn state() -> PathBuf {
    std::env::var_os("UPI_LAB_DIR").map_or_else(|| std::env::temp_dir().join("upi-lab"), PathBuf::from)
}

pub fn command() -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/lab"))
}

/// Runs `scripts/lab` and returns what it prints.
#[track_caller]
pub fn run(arguments: &[&str]) -> String {
    let output = command().args(arguments).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "`scripts/lab {}` failed. Has `scripts/lab up` run?\n{errors}",
        arguments.join(" ")
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Waits for sole use, among all processes, of something that the lab has once. It lasts until the file is dropped.
pub fn lock(what: &str) -> File {
    let file = File::create(state().join(format!("{what}.lock"))).unwrap();
    file.lock().unwrap();
    file
}
