"""Benchmarks of whole processes on the local control plane. Linux only."""
