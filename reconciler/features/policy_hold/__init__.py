"""Keeps a deleted NetworkPolicy's rules in force until the pods that need them have stopped."""
