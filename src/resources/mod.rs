//! One file for each kind of cloud resource: its spec, its observed form, a pure comparison, and its requests.

pub mod container;
mod context;
pub mod dns;
pub mod flavor;
pub mod floating_ip;
pub mod identity;
pub mod ignition;
pub mod image;
pub mod lease;
pub mod load_balancer;
pub mod network;
pub mod neutron;
mod op;
pub mod owner;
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

pub use context::{Context, Guest};
pub use op::Op;
pub use world::World;
