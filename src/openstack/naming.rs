//! What follows from a machine alone: its step, and the names of its further ports.

use crate::base::step::Step;
use crate::config::inventory::{Machine, Role};

pub fn step_of(role: Role) -> Step {
    match role {
        Role::Bootstrap => Step::Bootstrap,
        Role::Master => Step::ControlPlane,
        Role::Worker => Step::ComputeNodes,
    }
}

/// Red Hat's name for a machine's ports on a network, less their index.
pub fn extra_port_prefix(machine: &Machine, network_id: &str) -> String {
    format!("{}-{}", machine.name, network_id.chars().take(8).collect::<String>())
}
