"""Moves Hive between namespaces: workloads stop first, and what they rely on goes last."""
