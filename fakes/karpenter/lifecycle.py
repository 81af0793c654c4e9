"""A NodeClaim from its launch to its termination, one step in each round."""

import attrs

from fakes.cluster.kube import Kube, Object, tolerating
from fakes.hetzner.machines import UNREGISTERED, capacity
from fakes.hetzner.project import Project
from fakes.hetzner.resources import Server
from fakes.karpenter import objects, providers
from fakes.karpenter.objects import (
    DISRUPTED,
    FINALIZER,
    HASH,
    HASH_VERSION,
    annotations,
    has,
    is_deleting,
    labels,
    name,
)
from fakes.karpenter.providers import Provider
from fakes.karpenter.state import State, is_protected, moves


@attrs.frozen
class Lifecycle:
    kube: Kube
    project: Project
    provider: Provider
    cluster: str

    async def advance(self, claim: Object, state: State) -> None:
        node, server = state.node_of(claim), self._server(claim)
        if is_deleting(claim):
            await self._terminate(claim, node, server, state)
        elif not has(claim, "Launched"):
            await self._launch(claim, server, state.class_of(claim["spec"]))
        elif (node and is_deleting(node)) or self._is_garbage(claim, node, server):
            await self.kube.delete("NodeClaim", name(claim))
        elif node and not has(claim, "Registered"):
            await self._register(claim, node)
        elif node and not has(claim, "Initialized") and has(node, "Ready"):
            await self.patch(node, {"metadata": {"labels": {"karpenter.sh/initialized": "true"}}})
            await self.set(claim, Initialized="Initialized", Ready="Ready")
        elif (pool := state.pool_of(claim)) and (node_class := state.class_of(claim["spec"])):
            await self.set(claim, Drifted=self._drift(claim, pool, node_class, server))

    async def patch(self, obj: Object, changes: Object, subresource: str | None = None) -> Object:
        version = {"resourceVersion": obj["metadata"]["resourceVersion"]}
        changes = changes | {"metadata": changes.get("metadata", {}) | version}
        return await self.kube.patch(obj["kind"], name(obj), changes, None, subresource)

    async def set(
        self, obj: Object, status: Object | None = None, **wanted: str | tuple[str, str] | None
    ) -> None:
        """Write the conditions and the other fields of the status, if any of them differs."""
        status = {"conditions": objects.with_conditions(obj, **wanted), **(status or {})}
        if any(obj.get("status", {}).get(key) != value for key, value in status.items()):
            await self.patch(obj, {"status": status}, "status")

    async def taint(self, node: Object, tainted: bool) -> None:
        taints = node["spec"].get("taints", [])
        if (DISRUPTED in taints) != tainted:
            others = [each for each in taints if each != DISRUPTED]
            await self.patch(node, {"spec": {"taints": others + [DISRUPTED] * tainted}})

    def _server(self, claim: Object) -> Server | None:
        servers = self.project.servers.values()
        return next(
            (s for s in servers if s.labels.get("karpenter.sh/nodeclaim") == name(claim)), None
        )

    def _is_garbage(self, claim: Object, node: Object | None, server: Server | None) -> bool:
        unlisted = not self.provider.lists(server, self.cluster)
        return has(claim, "Registered") and unlisted and not has(node, "Ready")

    async def _launch(self, claim: Object, server: Server | None, used: Object | None) -> None:
        if server is None and used and has(used, "Ready"):
            cpu = int(claim["spec"].get("resources", {}).get("requests", {}).get("cpu", 0))
            server = self.provider.launch(self.project, self.cluster, claim, used["spec"], cpu)
        if server is None:
            await self.kube.delete("NodeClaim", name(claim))
            return
        tags = providers.facts(server.type, server.location) | labels(claim)
        status = {
            "providerID": f"hcloud://{server.id}",
            "imageID": str(server.image),
            "capacity": capacity(server),
        }
        labelled = await self.patch(claim, {"metadata": {"labels": tags}})
        await self.set(labelled, status, Launched="Launched")

    async def _register(self, claim: Object, node: Object) -> None:
        """The claim's labels win, even over the zone that the cloud controller manager gave."""
        wanted = claim["spec"].get("taints", [])
        taints = [t for t in node["spec"].get("taints", ()) if t not in (UNREGISTERED, *wanted)]
        metadata = {
            "labels": labels(claim) | {"karpenter.sh/registered": "true"},
            "annotations": annotations(claim),
            "finalizers": [FINALIZER],
        }
        await self.patch(node, {"metadata": metadata, "spec": {"taints": taints + wanted}})
        await self.set(claim, {"nodeName": name(node)}, Registered="Registered")

    def _drift(
        self, claim: Object, pool: Object, node_class: Object, server: Server | None
    ) -> str | None:
        own, wanted = annotations(claim), annotations(pool)
        comparable = HASH in own and own.get(HASH_VERSION) == wanted.get(HASH_VERSION, "")
        if comparable and own[HASH] != wanted[HASH]:
            return "NodePoolDrifted"
        terms = pool["spec"]["template"]["spec"]["requirements"]
        if not objects.meets(terms, labels(claim), self.provider.aliases):
            return "RequirementsDrifted"
        return server and providers.drift(claim, server, node_class["spec"])

    async def _terminate(
        self, claim: Object, node: Object | None, server: Server | None, state: State
    ) -> None:
        if node and server and has(claim, "Registered"):
            if DISRUPTED not in node["spec"].get("taints", ()):
                await self.taint(node, True)
                return
            if pods := list(filter(moves, state.pods_on(node))):
                for pod in (p for p in pods if not (is_deleting(p) or is_protected(p))):
                    await self._evict(pod)
                return
        if server:
            self.project.delete_server(server)
        for each in filter(None, (node, claim)):
            await self.patch(each, {"metadata": {"finalizers": None}})

    async def _evict(self, pod: Object) -> None:
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{name(pod)}/eviction"
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}}
        with tolerating(404, 429, 500):
            await self.kube.request("POST", path, body)
