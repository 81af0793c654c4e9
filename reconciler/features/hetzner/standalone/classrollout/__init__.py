"""Sums up on each HCloudNodeClass how far the rolls of its pools have come."""
