"""OpenSandbox's Pools, BatchSandboxes and SandboxSnapshots, in place of its own controllers.

Each object has one writer. A sandbox's reconcile makes every write to that sandbox, allocation
included, so delivering one waits for no watch and meets no conflict of our own making. A Pool's
reconcile creates and deletes pool pods. The two meet in the ledger, which never suspends.
"""
