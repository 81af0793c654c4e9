"""The control plane of real nodes: every default controller, at an address that pods can reach.

There is no kube-proxy, so the API server listens on the address of the Service `kubernetes`
itself, and calls a webhook at one of its Service's endpoints.
"""

import contextlib
import subprocess

from fakes.cluster.control_plane import ControlPlane
from fakes.cluster.nodes import namespaces

HOST = "10.96.0.1"
"""Pods reach whatever the tests serve here, such as the fake Hetzner."""


def ip(commands: str, netns: str = "") -> None:
    """Run lines of ip(8), in the tests' network namespace or in a node's."""
    namespaces.require_inside()
    enter = ["nsenter", f"--net=/run/netns/{netns}"] if netns else []
    subprocess.run([*enter, "ip", "-batch", "-"], input=commands, text=True, check=True)


class NodesPlane(ControlPlane):
    host = HOST
    service_network = "10.96.0.0/24"

    def __init__(self) -> None:
        ip(f"link set lo up\naddress replace {HOST}/32 dev lo")
        super().__init__(apiserver_flags=["--enable-aggregator-routing"])

    def _choose_port(self, stack: contextlib.ExitStack) -> int:
        return 443

    def _controller_flags(self) -> list[str]:
        return [
            f"--root-ca-file={self.ca_file}",
            f"--service-account-private-key-file={self.key_file}",
        ]
