"""The Hetzner Cloud API. Nothing of its SDK leaves this package."""
