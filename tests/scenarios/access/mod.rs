//! Reaching the cloud and the cluster, and keeping secrets.

mod canaries;
mod cloud_access;
mod cluster_credential;
mod compatibility;
mod endpoints;
mod fidelity;
pub mod kubernetes;
mod login_faults;
mod logins;
mod proxies;
mod replies;
pub mod routes;
pub mod secrets;
mod shim_access;
mod unused_services;
mod wrong_project;
