//! The cluster's own API: the installer's waits, certificate requests, nodes and their draining.

mod access;
mod apply;
mod approve;
mod client;
mod csr;
mod drain;
mod kubeconfig;
mod local_data;
mod marks;
mod nodes;
mod objects;
mod operators;
mod pods;
mod waits;

pub use access::Access;
pub use apply::{Effect, Object};
pub use approve::{Approver, ExpectedNodes, Joining};
pub use client::{Kube, KubeError};
pub use csr::{Member, Window};
pub use nodes::{Hold, NODES, Node, NodeState};
pub use objects::{Conditions, some_of, text};
pub use operators::Operator;
