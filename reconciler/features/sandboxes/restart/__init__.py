"""The controller `sandbox-restarts`. It is keyed by pod, so that a slow exec holds up no Pool."""
