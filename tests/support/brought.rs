//! The user's own network, for the nodes to be put on.
