//! Everything that speaks to OpenStack: settings, login, and one request path with retries and paging.

mod catalog;
mod client;
mod error;
mod guest;
mod keystone;
mod login;
mod message;
mod paging;
mod request;
mod reservations;
mod retry;
mod service;
mod settings;
mod success;
mod throttle;
mod time;
mod transport;
mod trust;

pub use client::Cloud;
pub use error::{ApiError, Tolerant};
pub use login::{Named, Token};
pub use request::Request;
pub use service::Service;
pub use settings::{Network, Settings};
pub use time::timestamp;
