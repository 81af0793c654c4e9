"""Reports a bound pod that its node's class refuses."""
