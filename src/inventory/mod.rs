//! YAML and Jinja in, one validated [`Cluster`] out.

mod cluster;

pub use cluster::*;
