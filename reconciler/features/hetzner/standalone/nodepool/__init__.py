"""Keeps each NodePool at its size, and replaces its drifted and expired nodes."""
