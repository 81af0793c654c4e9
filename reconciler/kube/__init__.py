"""The Kubernetes API: the client, and the shapes that all kinds share."""
