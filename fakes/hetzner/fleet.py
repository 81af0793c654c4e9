"""A Hetzner project and the cluster objects that go with it, for tests and the demo.

async with Fleet(kube, kubelet) as fleet:
    await fleet.add_class(enablePublicIPv4=False)       # Any field of its spec.
    await fleet.add_pool(replicas=3)
    await fleet.add_inherited("a", ipv4=False)          # As Karpenter would have left it.
    await start_service("hetzner-standalone", env=fleet.env)
"""

import contextlib
from typing import Any, Self

from fakes.cluster.kube import Kube, Object
from fakes.hetzner.api import FakeHetzner
from fakes.hetzner.machines import Machines, capacity
from fakes.hetzner.resources import Image, Server
from fakes.kubelet import Kubelet
from fakes.kubelet.statuses import timestamp

CLUSTER = "prod"
CLASS_REF = {"group": "karpenter.hetzner.cloud", "kind": "HCloudNodeClass", "name": "default"}
HASH = "karpenter.sh/nodepool-hash"
STAMP = {HASH: "805005551177283196", f"{HASH}-version": "v3"}
"""What Karpenter stamps on a pool with the default template, and on its claims."""


def condition(kind: str, status: str = "True", generation: int = 1) -> Object:
    return {
        "type": kind,
        "status": status,
        "reason": kind,
        "message": "",
        "lastTransitionTime": timestamp(),
        "observedGeneration": generation,
    }


class Fleet:
    def __init__(self, kube: Kube, kubelet: Kubelet) -> None:
        self.kube = kube
        self.kubelet = kubelet
        self.api = FakeHetzner()
        self.project = self.api.project
        self.machines = Machines(self.project, kubelet)
        self.network = self.project.add_network()
        self.image = self.project.add_image("Talos v1.9.5")
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self._stack.enter_async_context(self.api)
        await self._stack.enter_async_context(self.machines)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @property
    def env(self) -> dict[str, str]:
        return {
            "HCLOUD_ENDPOINT": self.api.endpoint,
            "HCLOUD_TOKEN": self.api.token,
            "CLUSTER_NAME": CLUSTER,
            "RECONCILER_HETZNER_RIVAL_LEASE": "none",
        }

    def node_class(self, **spec: Any) -> Object:
        return {
            "apiVersion": "karpenter.hetzner.cloud/v1",
            "kind": "HCloudNodeClass",
            "metadata": {"name": "default"},
            "spec": {
                "locations": ["nbg1", "fsn1"],
                "networkID": self.network,
                "imageSelector": {"family": "talos", "version": "v1.9"},
                **spec,
            },
        }

    def node_pool(
        self, budgets: list[Object] | None = None, template: Object | None = None, **spec: Any
    ) -> Object:
        """`template` is laid over `spec.template.spec`."""
        claim = {"nodeClassRef": CLASS_REF, "requirements": [], **(template or {})}
        disruption = {"consolidateAfter": "Never", **({"budgets": budgets} if budgets else {})}
        return {
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodePool",
            "metadata": {"name": "workers"},
            "spec": {"template": {"spec": claim}, "disruption": disruption, **spec},
        }

    async def add_class(self, **spec: Any) -> Object:
        return await self.kube.create(self.node_class(**spec))

    async def add_pool(self, **spec: Any) -> Object:
        pool = self.node_pool(**spec)
        pool["metadata"]["annotations"] = STAMP
        return await self.kube.create(pool)

    async def edit_class(self, **spec: Any) -> Object:
        return await self.kube.patch("HCloudNodeClass", "default", {"spec": spec})

    async def edit_pool(self, **spec: Any) -> Object:
        return await self.kube.patch("NodePool", "workers", {"spec": spec})

    async def resolve(self, image: int) -> None:
        """Write the class's status as Karpenter's provider would, for its current spec."""
        node_class = await self.kube.get("HCloudNodeClass", "default") or {}
        status = {
            "conditions": [condition("Ready", generation=node_class["metadata"]["generation"])],
            "resolvedImages": [{"architecture": "amd64", "imageID": image}],
        }
        await self.kube.patch("HCloudNodeClass", "default", {"status": status}, None, "status")

    def publish(self, description: str, **fields: Any) -> Image:
        """A snapshot for both architectures, as one provider needs. Returns that for x86."""
        self.project.add_image(description, architecture="arm", **fields)
        return self.project.add_image(description, **fields)

    def runs_image(self, pod: Object, image: int) -> bool:
        """Whether the pod's node booted from it; with `hold_starts`, an image that breaks pods."""
        node = pod["spec"].get("nodeName")
        return any((s.name, s.image) == (node, image) for s in self.project.servers.values())

    async def add_inherited(self, name: str, *, node: bool = True, **fields: Any) -> Server:
        """An initialised claim with its server and Node. `fields` are the server's."""
        owner = {"karpenter.sh/cluster": CLUSTER, "karpenter.sh/nodeclaim": name}
        fields = {"image": self.image.id, "networks": [self.network], **fields}
        fields["labels"] = owner | fields.get("labels", {})
        server = self.project.add_server(f"karpenter-{name}", **fields)
        self.machines.nodes[server.id] = server.name
        labels = {
            "karpenter.sh/nodepool": "workers",
            "karpenter.hetzner.cloud/hcloudnodeclass": "default",
            "node.kubernetes.io/instance-type": server.type.name,
            "topology.kubernetes.io/zone": server.location,
            "kubernetes.io/arch": "arm64" if server.type.architecture == "arm" else "amd64",
        }
        finalized = {"finalizers": ["karpenter.sh/termination"]}
        provider_id = f"hcloud://{server.id}"
        if node:
            joined = {"karpenter.sh/registered": "true", "karpenter.sh/initialized": "true"}
            # The cloud controller manager and the CSI driver add these.
            places = ("topology.kubernetes.io/region", "csi.hetzner.cloud/location")
            await self.kubelet.add_node(
                server.name,
                labels=labels | joined | dict.fromkeys(places, server.location),
                provider_id=provider_id,
                capacity=capacity(server),
            )
            await self.kube.patch("Node", server.name, {"metadata": finalized})
        await self.kube.create(
            {
                "apiVersion": "karpenter.sh/v1",
                "kind": "NodeClaim",
                "metadata": {"name": name, "labels": labels, "annotations": STAMP, **finalized},
                "spec": {"nodeClassRef": CLASS_REF, "requirements": []},
            }
        )
        status = {
            "providerID": provider_id,
            "imageID": str(server.image),
            "nodeName": server.name,
            "capacity": capacity(server),
            "conditions": [*map(condition, ("Launched", "Registered", "Initialized", "Ready"))],
        }
        await self.kube.patch("NodeClaim", name, {"status": status}, None, "status")
        return server
