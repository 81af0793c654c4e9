"""The commands that look at a cluster from outside the service."""
