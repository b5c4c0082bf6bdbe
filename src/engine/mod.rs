//! Orders and executes any plan. It knows no cloud.

pub mod execute;
pub mod plan;
