//! What `up nova` and `down nova` must not open or lose, with the fake's Nova.
