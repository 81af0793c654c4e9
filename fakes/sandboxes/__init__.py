"""What the sandboxes feature talks to beyond the API server: executors, exec and Jobs."""
