//! One file for each command: its arguments and its wiring.

mod app;
pub mod backup;
pub mod check;
pub mod cli;
pub mod config;
pub mod credentials;
#[cfg(test)]
mod docs;
mod down;
mod down_on_failure;
pub mod examples;
mod forecast;
pub mod gather;
pub mod init;
pub mod list;
pub mod manual;
pub mod outputs;
pub mod plan;
pub mod power;
pub mod prepare;
pub mod reap;
pub mod render;
pub mod replace;
pub mod status;
pub mod test;
pub mod up;
mod up_modes;

pub use app::App;

/// How a command ends when nothing went wrong with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// `plan --check` found work to do, or `test` found a fault.
    Found = 3,
}
