"""What runs on the servers of a cluster."""
