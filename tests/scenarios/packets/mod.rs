//! What only packets and real kubelets can show. These need `scripts/lab up --ovn`, and fail on any other lab.

mod cluster;
mod failover;
mod inventories;
mod kubelets;
mod octavia;
mod port_tables;
mod probes;
mod vip_parents;
