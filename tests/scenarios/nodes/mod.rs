//! The nodes' later life.

mod backups;
mod drains;
mod masters;
mod power;
mod surges;
pub mod lifecycle;
mod lifecycle_kills;
mod lifecycle_watch;
mod node_marks;
mod openshift_habits;
mod skipping;
