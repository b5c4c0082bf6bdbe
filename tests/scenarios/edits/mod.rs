//! A cluster that people have changed.

mod balancer_drift;
mod drift;
mod field_edits;
mod key_effects;
mod kinds;
mod losses;
mod network_damage;
mod renames;
mod restrictions;
