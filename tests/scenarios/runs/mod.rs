//! Runs that fail, are interrupted or meet each other, and what they report.

mod ci;
mod common_errors;
mod crashes;
mod driver;
mod faults;
mod gathering_by_ssh;
mod output;
mod promises;
mod signals;
mod whole_truth;
