//! The nodes' later life.

mod backups;
mod drains;
pub mod lifecycle;
mod lifecycle_kills;
mod lifecycle_watch;
mod masters;
mod node_marks;
mod openshift_habits;
mod power;
mod skipping;
mod surges;
