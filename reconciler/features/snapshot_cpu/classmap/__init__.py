"""Reports the entries and the rules, of both ConfigMaps, that reach no node."""
