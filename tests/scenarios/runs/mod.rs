//! Runs that fail, are interrupted or meet each other, and what they report.

mod ci;
mod crashes;
mod driver;
mod faults;
mod output;
mod promises;
mod signals;
