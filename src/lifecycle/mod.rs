//! The cluster's life after the install: health, draining, replacement and repair.

pub mod hooks;
mod script;
