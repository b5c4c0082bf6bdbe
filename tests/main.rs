//! The one test binary. `support/mod.rs` says how to write a scenario.

mod fake;
mod layers;
mod scenarios;
mod support;
