"""What the servers themselves and Hetzner's cloud controller manager do to a cluster."""

import asyncio
import contextlib
from typing import Self

import aiohttp

from fakes.cluster.kube import tolerating
from fakes.cluster.nodes.kubelets import Kubelets
from fakes.hetzner.project import Project
from fakes.hetzner.resources import DATACENTERS, Server
from fakes.kubelet import Kubelet

UNREGISTERED = {"key": "karpenter.sh/unregistered", "effect": "NoExecute"}


class Machines:
    """Boots a Node for each running server, and deletes it once the server is gone.

    Given `Kubelets`, each is a real node.
    """

    def __init__(self, project: Project, kubelet: Kubelet | Kubelets) -> None:
        self.nodes: dict[int, str] = {}
        """By server. Adding an entry says that the server's Node exists already."""
        self.boot_ready = True
        self.deletes_nodes = True
        self._project = project
        self._kubelet = kubelet

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._task

    async def _run(self) -> None:
        while True:
            # A test may take the API server away; the next round tries again.
            with contextlib.suppress(aiohttp.ClientError), tolerating(429, 500, 503, 504):
                await self._follow_servers()
            await asyncio.sleep(0.05)

    async def _follow_servers(self) -> None:
        project = self._project
        project.advance()
        for server in list(project.servers.values()):
            image = project.images.get(server.image)
            if server.id not in self.nodes and server.status == "running" and image and image.joins:
                await self._boot(server)
                self.nodes[server.id] = server.name
        for number in self.nodes.keys() - project.servers.keys() if self.deletes_nodes else ():
            await self._kubelet.remove_node(self.nodes[number])
            del self.nodes[number]

    async def _boot(self, server: Server) -> None:
        with tolerating(404, 409):
            await self._kubelet.add_node(
                server.name,
                labels={
                    "topology.kubernetes.io/zone": DATACENTERS[server.location],
                    "topology.kubernetes.io/region": server.location,
                    "csi.hetzner.cloud/location": server.location,
                    "node.kubernetes.io/instance-type": server.type.name,
                },
                provider_id=f"hcloud://{server.id}",
                taints=[UNREGISTERED],
                capacity=capacity(server),
                ready=self.boot_ready,
            )


def capacity(server: Server) -> dict[str, str]:
    return {"cpu": str(server.type.cores), "memory": f"{server.type.memory:g}Gi", "pods": "110"}
