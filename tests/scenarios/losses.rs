//! What `up` must not lose, take or bring back unasked.
