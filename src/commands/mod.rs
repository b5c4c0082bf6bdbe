//! One file for each command: its arguments and its wiring.

mod app;
pub mod config;
pub mod down;
pub mod plan;
pub mod status;
pub mod up;

pub use app::App;

/// How a command ends when nothing went wrong with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// `plan --check` found work to do, or `test` found a fault.
    Found = 3,
}
