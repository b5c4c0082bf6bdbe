//! The nodes' later life.

mod drains;
pub mod lifecycle;
mod lifecycle_kills;
mod lifecycle_watch;
mod node_marks;
mod openshift_habits;
mod skipping;
