"""Keeps a deleted NetworkPolicy in force until the pods that it selects have stopped."""
