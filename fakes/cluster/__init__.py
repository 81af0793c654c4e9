"""What is real: the control plane, its audit log, the manifests, and the service as a process."""
