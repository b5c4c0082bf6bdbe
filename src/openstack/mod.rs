//! One file for each kind of cloud resource: its spec, its observed form, a pure comparison, and its requests.
//!
//! To add a kind, follow `trunk.rs`:
//!
//! 1. Write its `Spec`, its observed form, a `plan` that compares the two, and its requests. `Op::with(spec, create)`
//!    hands a request to the plan. For a kind of Neutron's, `neutron.rs` lists, tags and deletes it, and the quota
//!    check counts it, once `neutron::collection` has its path.
//! 2. Register it: a variant of `Kind`, and a list in `World` and in `Graph`.
//! 3. List it in `flows/observe/` and `flows/survey/`, and call its `plan` in `planning/desired/plan.rs`.
//! 4. Place its removal in `planning/teardown/`. Whether it is ours is decided there, in `owned.rs`, for all kinds.
//!
//! The sweeps over renames and fields fail until they know it.
//!
//! A key's way to its request, with `os_network_mtu`: `config/inventory/network.rs` reads it into `Cluster`,
//! `planning/desired/layout.rs` puts it into a `network::Spec`, `network.rs` compares that with the `World` and plans
//! an `Op`, and the driver runs that through `clients/cloud/`.

pub mod container;
mod context;
pub mod credential;
pub mod dns;
pub mod flavor;
pub mod floating_ip;
pub mod identity;
pub mod ignition;
pub mod image;
pub mod kind;
pub mod lease;
pub mod load_balancer;
pub mod naming;
pub mod network;
pub mod neutron;
mod op;
pub mod owner;
pub mod plan;
pub mod port;
pub mod record;
pub mod reference;
pub mod rename;
mod repair;
pub mod rhcos;
pub mod root_volume;
pub mod router;
pub mod rule;
pub mod security_group;
pub mod server;
pub mod server_group;
pub mod server_watch;
pub mod storage;
pub mod subnet;
pub mod subnet_pool;
pub mod token;
pub mod trunk;
mod world;

pub use context::{Context, IgnitionInputs};
pub use op::Op;
pub use world::World;
