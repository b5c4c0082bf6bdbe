//! What users do with `upi`, one topic a file.

mod crashes;
mod demo;
mod drift;
mod faults;
mod fidelity;
mod field_failures;
mod install;
mod inventories;
mod lifecycle;
mod lifecycle_kills;
mod lifecycle_watch;
mod nova;
mod nova_lab;
mod parity;
mod planner;
mod prepare;
mod request_counts;
mod secrets;
mod shared_project;
mod signals;
mod topologies;
