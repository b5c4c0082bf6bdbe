//! Installs OpenShift on OpenStack with user-provisioned infrastructure.

mod cloud;
mod commands;
mod engine;
mod error;
mod files;
mod install;
mod inventory;
mod kubernetes;
mod lifecycle;
mod nova;
mod preflight;
mod report;
mod stop;

fn main() {}
