//! The cluster's own API: the installer's waits, certificate requests, nodes and their draining.

mod approve;
mod client;
mod csr;
mod kubeconfig;
mod nodes;
mod objects;
mod operators;
mod waits;

pub use approve::Roster;
pub use client::{Kube, Trouble};
pub use csr::Member;
pub use nodes::NodeState;
