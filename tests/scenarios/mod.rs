//! What users do with `upi`, one topic a file.

mod demo;
mod fidelity;
mod install;
mod lifecycle;
mod lifecycle_kills;
mod lifecycle_watch;
mod parity;
mod request_counts;
