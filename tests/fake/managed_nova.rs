//! The Nova that `upi` runs on the cluster, with its Keystone, and the controllers that its objects wait for.
