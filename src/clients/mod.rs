//! The ways out: to OpenStack, to Kubernetes, and to the user's commands.

pub mod cloud;
pub mod kubernetes;
pub mod proxy;
pub mod script;
