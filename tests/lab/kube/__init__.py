"""The real Kubernetes control plane."""
