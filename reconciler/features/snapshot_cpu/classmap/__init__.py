"""Reports the entries of the class ConfigMap that reach no node."""
