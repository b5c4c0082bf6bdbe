//! The cluster's life after the install: health, scaling, replacement and repair.

mod decide;
mod fleet;
pub mod health;
pub mod hooks;
mod journal;
mod master;
mod moves;
pub mod phase;
mod rollout;
pub mod scale;
pub mod script;
mod spec;
pub mod tenant;
pub mod watch;

pub use decide::Limits;
pub use fleet::{Fleet, is_operational, is_running};
pub use moves::Request;
pub use rollout::{Rollout, Settings};
