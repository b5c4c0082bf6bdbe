//! Taking a cluster away.

mod shared_project;
mod teardown_consent;
mod teardown_obstacles;
mod teardown_outages;
