//! Nova's services on the cluster.

mod nova;
mod nova_drains;
mod nova_guests;
mod nova_lab;
mod nova_plane;
mod nova_programs;
mod nova_safety;
