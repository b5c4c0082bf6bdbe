//! What `upi` renders for Nova, read by the lab's real programs. The cluster is the fake's, so these are cheap.
