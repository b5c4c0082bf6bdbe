//! An inventory and an observation in, a plan out. Nothing here makes a request.

pub mod desired;
pub mod teardown;
