"""Keeps the status of each HCloudNodeClass: its four checks, and its resolved images."""
