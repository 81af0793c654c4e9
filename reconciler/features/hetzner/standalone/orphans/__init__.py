"""Reports the servers that have no NodeClaim and no Node, and deletes them if asked to."""
