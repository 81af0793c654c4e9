"""Hetzner's answers, shared by all controllers for one poll."""
