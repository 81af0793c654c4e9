"""Lets a deleted Node go whose NodeClaim went without us."""
