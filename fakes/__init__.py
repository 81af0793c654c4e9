"""What cannot be real in a test, and the local control plane that is."""
