//! What users do with `upi`, one topic a file.

mod demo;
mod fidelity;
mod install;
mod inventories;
mod lifecycle;
mod lifecycle_kills;
mod lifecycle_watch;
mod nova;
mod nova_lab;
mod parity;
mod prepare;
mod request_counts;
mod topologies;
