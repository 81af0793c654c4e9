"""A Hetzner Cloud project that speaks the public HTTP API on loopback."""

from fakes.hetzner.api import FakeHetzner, Fault, Request
from fakes.hetzner.project import Project
from fakes.hetzner.resources import Image, Server

__all__ = ["FakeHetzner", "Fault", "Image", "Project", "Request", "Server"]
