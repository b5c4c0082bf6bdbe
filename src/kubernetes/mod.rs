//! The cluster as its Kubernetes API shows it: CSRs, waits, drains and applied objects.
