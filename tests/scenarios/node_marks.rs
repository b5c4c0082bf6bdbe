//! A pool's labels and taints on a running cluster.
