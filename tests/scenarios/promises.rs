//! What a release stored.
