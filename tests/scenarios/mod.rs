//! What users do with `upi`, one topic a file.

mod checks;
mod cloud_access;
mod cloud_settings;
mod crashes;
mod demo;
mod dns;
mod drift;
mod faults;
mod fidelity;
mod field_failures;
mod image;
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
