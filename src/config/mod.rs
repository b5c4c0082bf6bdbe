//! The user's files in, validated values out.

pub mod files;
pub mod install;
pub mod inventory;
pub mod vault;
