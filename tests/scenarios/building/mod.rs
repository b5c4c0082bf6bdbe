//! Making a cluster.

mod adoption;
mod console;
mod dns;
pub mod field_failures;
pub mod image;
mod image_kinds;
mod install;
mod octavia;
mod outputs;
mod parity;
mod planner;
mod platform_none;
mod request_counts;
mod scale;
mod take_over;
mod topologies;
mod vips;
