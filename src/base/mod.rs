//! What every other part uses: errors, steps, events, the request to stop, and the hiding of secrets.

pub mod error;
pub mod events;
pub mod person;
pub mod random;
pub mod redact;
pub mod step;
pub mod stop;
pub mod wait;
