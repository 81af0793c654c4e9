"""Takes each NodeClaim from its launch to a working Node, and ends a deleted one."""
