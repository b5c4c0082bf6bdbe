//! The cluster's own API: the installer's waits, certificate requests, nodes and their draining.

mod apply;
mod approve;
mod client;
mod csr;
mod drain;
mod kubeconfig;
mod nodes;
mod objects;
mod operators;
mod waits;

pub use apply::{Effect, Object};
pub use approve::{Approver, Roster};
pub use client::{Kube, Trouble};
pub use csr::{Member, Window};
pub use nodes::{Hold, NODES, Node, NodeState};
pub use objects::{Conditions, some_of, text};
pub use operators::Operator;
