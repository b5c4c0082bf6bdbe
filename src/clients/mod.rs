//! The ways out: to OpenStack, to Kubernetes, to the installer and to the user's commands.

pub mod cloud;
pub mod installer;
pub mod kubernetes;
pub mod route;
pub mod script;
