"""Publishes each configured node's class as its label, or holds the change."""
