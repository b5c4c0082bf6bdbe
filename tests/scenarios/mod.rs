//! What users do with `upi`, one topic a file.

mod demo;
mod fidelity;
mod install;
mod parity;
mod request_counts;
