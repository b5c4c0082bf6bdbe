//! The effect of each key on an installed cluster.
