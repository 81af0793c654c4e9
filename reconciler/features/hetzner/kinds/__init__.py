"""HCloudNodeClass, NodePool, NodeClaim and Node: what they hold, and how to read it."""
