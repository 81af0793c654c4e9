"""Reports a bound pod that its node's class refuses, and an unbound one whose class no node has."""
