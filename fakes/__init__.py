"""What tests, the demo and the benchmarks run on.

`cluster/` is real: Kubernetes itself, and the service as a process. `kubelet/`, `hetzner/`,
`sandboxes/` and `collector.py` are fakes, and `proxy/` makes network faults.
"""
