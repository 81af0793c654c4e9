"""Keeps the `Drifted` condition of each NodeClaim, and its hash fit for comparing."""
