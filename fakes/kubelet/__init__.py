"""A fake kubelet: it reports statuses, and runs no container."""

from fakes.kubelet.kubelet import Kubelet

__all__ = ["Kubelet"]
