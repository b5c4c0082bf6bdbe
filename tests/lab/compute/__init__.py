"""What Nova on the cluster needs and runs on."""
