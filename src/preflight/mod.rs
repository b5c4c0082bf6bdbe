//! Faults that can be known before anything changes.
