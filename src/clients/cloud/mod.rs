//! Everything that speaks to OpenStack: settings, login, and one request path with retries and paging.
//!
//! rust-openstack only holds our HTTP client and joins URLs. The rest is ours, for these reasons:
//!
//! - Its typed calls have no security groups, address pairs, tags, scheduler hints or image upload.
//! - Its loader of `clouds.yaml` ignores `verify`, `cert`, `key` and `user_domain_id`, and refuses `v3password`.
//! - Its login does not react to a 401, fails on an endpoint without a region, and knows no service aliases.
//! - Its version discovery believes a service's `self` link, which loses a proxy's prefix. We ask only Nova, since the
//!   other APIs have had one major version since before Train.
//! - Its errors drop the status, `Retry-After`, the request ID and whether the request was sent.
//! - Its status enums are closed, so one new value fails a whole listing.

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
mod sharing;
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
