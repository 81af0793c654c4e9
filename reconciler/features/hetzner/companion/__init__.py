"""Beside a live Karpenter: it scales, launches and drains, and we say which node is next.

Karpenter removes a `Drifted` condition that it did not compute. But it compares each claim's hash
annotation with its pool's, so we mark a claim by spoiling its hash.
"""
