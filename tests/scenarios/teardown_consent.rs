//! What `down`, `reap` and pruning ask before they start, and what they refuse even after a yes.
