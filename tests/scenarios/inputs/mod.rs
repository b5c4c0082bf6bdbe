//! The user's files, and the checks before a change.

mod ansible_files;
mod checks;
mod cloud_settings;
mod forecast;
mod hook_values;
mod inventories;
mod network_checks;
pub mod prepare;
mod profiles;
mod security_keys;
