"""The demo: the real service on the local control plane, one scene for each feature."""
