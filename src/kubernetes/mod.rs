//! The cluster's own API: the installer's waits, certificate requests, nodes and their draining.

mod approve;
mod client;
mod csr;
mod drain;
mod kubeconfig;
mod nodes;
mod objects;
mod operators;
mod waits;

pub use approve::{Approver, Roster};
pub use client::{Kube, Trouble};
pub use csr::{Member, Window};
pub use nodes::{Hold, Node, NodeState};
pub use objects::some_of;
pub use operators::Operator;
