//! The cluster's own API: the installer's waits, certificate requests, nodes and their draining.

mod access;
mod apply;
mod approve;
mod backup;
mod client;
mod cloud_secret;
mod connector;
mod csr;
mod drain;
mod etcd;
mod exec;
mod hibernation;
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
pub use backup::BackupFile;
pub use client::{Kube, KubeError};
pub use cloud_secret::CLOUD_SECRET;
pub use csr::{Member, Window};
pub use etcd::EtcdMember;
pub use nodes::{Hold, NODES, Node, NodeState, machine_of};
pub use objects::{Conditions, some_of, text};
pub use operators::Operator;
