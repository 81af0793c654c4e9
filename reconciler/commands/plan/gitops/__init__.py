"""Reads a repository as Flux and Argo CD do, and judges what it cannot render."""
