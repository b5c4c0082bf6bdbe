//! The cluster's life after the install: health, scaling, replacement and repair.

mod arrivals;
mod decide;
mod fleet;
pub mod health;
pub mod hooks;
mod journal;
mod master;
mod moves;
mod node_plan;
pub mod phase;
mod rollout;
pub mod scale;
mod spec;
pub mod tenant;
pub mod watch;

pub use decide::Limits;
pub use fleet::{Fleet, SCRATCH_SPACE, is_operational, is_running};
pub use moves::Request;
pub use node_plan::NodePlan;
pub use rollout::{Rollout, Settings};
