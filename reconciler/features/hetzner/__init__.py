"""Keeps Hetzner Cloud nodes in step with their HCloudNodeClass and NodePool."""
