"""Beside a live Karpenter: we find the drift, and it does the replacing."""
