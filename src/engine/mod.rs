//! Steps, plans, their execution and its events. Nothing here knows HTTP.

pub mod actions;
pub mod events;
pub mod execute;
pub mod graph;
pub mod plan;
pub mod step;
