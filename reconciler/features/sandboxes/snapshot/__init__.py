"""The controller `sandbox-snapshots`: takes a SandboxSnapshot through its commit Job."""
