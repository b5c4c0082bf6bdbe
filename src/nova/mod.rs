//! Nova's services on the cluster.
