"""Makes changes to a running Kubernetes fleet land safely."""

__version__ = "0.3.0"
