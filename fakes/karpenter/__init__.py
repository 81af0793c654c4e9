"""A stand-in for Karpenter with either Hetzner provider. It works on a fake project directly.

async with Karpenter(kube, fleet.project, PAPERCLIP) as karpenter:
    karpenter.disrupts = False      # It still finds drift, but starts no replacement.
"""

from fakes.karpenter.controller import Karpenter
from fakes.karpenter.providers import ECHOHELLO, PAPERCLIP, Provider

__all__ = ["ECHOHELLO", "PAPERCLIP", "Karpenter", "Provider"]
