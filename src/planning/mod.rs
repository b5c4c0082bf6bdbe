//! An inventory and an observation in, a plan out; or from an observation back to an inventory. Nothing here makes a request.

pub mod desired;
pub mod recover;
pub mod teardown;
