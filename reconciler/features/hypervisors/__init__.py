"""Keeps one Hypervisor in step with each compute Node."""
