//! The cluster's life after the install: health, scaling, replacement, repair, backups, stops and starts.

mod arrivals;
mod backup;
mod cordons;
mod decide;
pub mod health;
pub mod hooks;
mod journal;
mod masters;
mod moves;
mod node_names;
mod node_plan;
pub mod phase;
pub mod power;
mod rollout;
mod running;
pub mod scale;
mod spec;
pub mod watch;
pub mod workload;

pub use decide::Limits;
pub use moves::Request;
pub use node_plan::NodePlan;
pub use rollout::{Rollout, Settings};
pub use running::{RunningCluster, SCRATCH_SPACE, is_operational, is_running};
