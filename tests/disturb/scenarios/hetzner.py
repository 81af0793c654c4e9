import json
import re
from collections import Counter

import attrs

from fakes.hetzner import Image, Server
from fakes.hetzner.fleet import HASH, Fleet
from fakes.hetzner.machines import capacity
from fakes.karpenter import PAPERCLIP, Karpenter
from tests.disturb.world import Scenario
from tests.e2e.hetzner.builders import (
    QUICK,
    at_rest,
    condition,
    deployment,
    disrupted,
    every_state,
    filling,
    is_deleting,
    is_ready,
    pod,
)

_MARKS = "reconciler.internal/marks"
_NEXT = {"version": "v1.10"}

_NOT_STICKY = """
from reconciler.features.hetzner.drift import images
resolve = images.resolve
images.resolve = lambda matching, recorded, running: resolve(matching, None)
"""

_NO_HEALTH_GATE = """
from reconciler.features.hetzner.removal import health
health.shortfalls = lambda gate, snapshot: iter(())
"""


REMOVALS = "reconciler.internal/removals"


class Hetzner(Scenario):
    crds = ("hetzner",)

    async def equip(self):
        self.fleet = fleet = await self.world.keep(Fleet(self.kube, self.kubelet))
        self.new = fleet.project.add_image("Talos v1.10.0")
        fleet.api.rate_limit = fleet.api.remaining = 1_000_000
        fleet.api.after_write = self._written
        self.env = fleet.env | {f"RECONCILER_HETZNER_{name}": v for name, v in QUICK.items()}

    async def _written(self, request):
        return await self.world.cloud_write(
            f"{request.method} {re.sub('/[0-9]+', '', request.path)}"
        )

    def save(self):
        project = self.fleet.project
        return {
            "images": [attrs.asdict(image) for image in project.images.values()],
            "servers": [attrs.asdict(s) | {"type": s.type.name} for s in project.servers.values()],
            "groups": list(project.placement_groups.values()),
        }

    async def load(self, saved):
        project = self.fleet.project
        project.images = {image["id"]: Image(**image) for image in saved["images"]}
        project.placement_groups = {group["id"]: group for group in saved["groups"]}
        for fields in saved["servers"]:
            kind = project.server_types[fields["type"]]
            project.servers[fields["id"]] = Server(**fields | {"type": kind, "status": "running"})
            self.fleet.machines.nodes[fields["id"]] = fields["name"]
        project.skip_ids_to(max([*project.servers, *project.images, *project.placement_groups]))


class Companion(Hetzner):
    """A mark is set and taken back. Then an image edit has Karpenter replace two full nodes.

    The budget allows both at once, but the first is the canary. Its pod starts again only once its
    gate is on record as waiting for it.
    """

    name = "hetzner_companion"
    components = ("hetzner-companion",)
    kinds = ("HCloudNodeClass", "NodePool", "NodeClaim", "ConfigMap")
    mutants = (("companion-without-health-gate", _NO_HEALTH_GATE, None),)

    async def equip(self):
        await super().equip()
        self.karpenter = Karpenter(self.kube, self.fleet.project, PAPERCLIP)
        self.hold = None
        self.world.monitor(every_state(self.kube, "NodePool", self._check_gates))

    def _check_gates(self, pools):
        for pool in pools if self.hold and not self.hold.released else ():
            record = json.loads(pool["metadata"]["annotations"].get(_MARKS, "{}"))
            phases = [each["gate"]["phase"] for each in record.get("removals", ())]
            self.world.require(len(phases) <= 1, "a second node was marked beside the canary")
            self.world.require(phases or not self.karpenter.replaced, "a gate passed too soon")
            if phases == ["Recovering"]:
                self.hold.release()

    async def arrange(self):
        fleet = self.fleet
        await fleet.add_class(imageSelector={"family": "talos"})
        await fleet.resolve(fleet.image.id)
        await fleet.add_pool(budgets=[{"nodes": "100%"}])
        for name in "ab":
            await fleet.add_inherited(name)
        self.server = await fleet.add_inherited("c", image=self.new.id, ipv4=False)
        await self._start_application()

    async def _start_application(self):
        await self.kube.create(filling("default", 3))
        await self.world.until(self._application_is_up)

    async def _application_is_up(self):
        pods = await self.kube.list("Pod")
        return len(pods) == sum(map(is_ready, pods)) == 3

    async def begin(self):
        await self._until_marked({"c": "PublicIPv4Drift"})
        self.server.ipv4 = True
        await self._until_marked({})
        await self.world.until(self._has_no_gate)

    async def change(self):
        self.hold = self.kubelet.hold_starts()
        await self.fleet.edit_class(imageSelector=_NEXT)
        await self.world.keep(self.karpenter)

    async def resume(self):
        for server in self.fleet.project.servers.values():  # The saved states have no Nodes.
            provider_id = f"hcloud://{server.id}"
            await self.kubelet.add_node(
                server.name, provider_id=provider_id, capacity=capacity(server)
            )
        await self._start_application()
        await self.world.keep(self.karpenter)

    async def finish(self):
        fleet = self.fleet
        await self.world.until(lambda: at_rest(fleet, 3, lambda s: s.image == self.new.id))
        await self.world.until(self._application_is_up)
        await self.world.until(self._has_no_gate)

    async def _has_no_gate(self):
        pool = await self.kube.get("NodePool", "workers")
        return "removals" not in json.loads(pool["metadata"]["annotations"][_MARKS])

    async def _until_marked(self, expected):
        async def are_marked():
            metadata = [claim["metadata"] for claim in await self.kube.list("NodeClaim")]
            marks = {m["name"]: m["annotations"].get("reconciler.internal/drift") for m in metadata}
            return {name: mark for name, mark in marks.items() if mark} == expected

        await self.world.until(are_marked)

    async def end_state(self):
        claims = await self.kube.list("NodeClaim")
        baselines = await self.kube.get("ConfigMap", "reconciler-hetzner", "reconciler-system")
        return {
            "hashes": [claim["metadata"]["annotations"][HASH] for claim in claims],
            "replaced": sorted(set(self.karpenter.replaced)),
            "baselines": [key.split(".", 2)[2] for key in baselines["data"]],
            "methods": sorted({request.method for request in self.fleet.api.requests}),
        }


class Standalone(Hetzner):
    """A scale-down takes the one node that has no bare pod. Then, with those pods given up,
    an image edit replaces the other two, while a newer snapshot is published.

    The budget allows both at once, but the first is the canary. An evicted pod starts again only
    once its gate is on record as waiting for it.
    """

    name = "hetzner_standalone"
    components = ("hetzner-standalone",)
    kinds = ("HCloudNodeClass", "NodePool", "NodeClaim", "Node", "Pod")
    mutants = (
        ("no-sticky-rule", _NOT_STICKY, None),
        ("standalone-without-health-gate", _NO_HEALTH_GATE, None),
    )

    async def equip(self):
        await super().equip()
        self.servers_seen, self.most_ready = set(), 0
        self.hold, self.awaited, self.phases = None, set(), {}
        self.world.monitor(every_state(self.kube, "NodeClaim", self._check_budget))
        self.world.monitor(every_state(self.kube, "NodeClaim", self._check_gates))
        self.world.monitor(every_state(self.kube, "Node", self._check_ready))

    def _check_budget(self, claims):
        self.world.require(disrupted(claims) <= 1, "two nodes were disrupted at once")

    def _check_gates(self, claims):
        require, gates = self.world.require, {}
        for meta in (claim["metadata"] for claim in claims):
            if old := meta["annotations"].get("reconciler.internal/replaces"):
                gates[old] = json.loads(meta["annotations"].get("reconciler.internal/gate", "{}"))
        for meta in (claim["metadata"] for claim in filter(is_deleting, claims)):
            own = meta["annotations"].get("reconciler.internal/removal")
            require(own or gates.get(meta["uid"]), "a drain began without a gate")
        unpassed = [gate for gate in gates.values() if gate.get("phase") != "Passed"]
        require(len(unpassed) <= 1, "a replacement began before the canary had passed")
        for old, gate in gates.items():
            if gate.get("phase") == self.phases.get(old):
                continue
            self.phases[old] = phase = gate["phase"]
            if gate.get("workloads"):
                self.awaited.add(old)
            if phase == "Recovering":
                self.hold.release()
            elif phase == "Passed" and old in self.awaited:
                require(self.hold.released, "a gate passed while its pods were down")
                self.hold = self.kubelet.hold_starts()

    async def _start_application(self):
        await self.kube.create(deployment("default", 2))
        await self.world.until(self._application_is_up)
        self.hold = self.kubelet.hold_starts()

    async def _application_is_up(self):
        pods = await self.kube.list("Pod", labels={"app": "web"})
        return len(pods) == sum(map(is_ready, pods)) == 2

    def _check_ready(self, nodes):
        ready = sum(is_ready(node) and not is_deleting(node) for node in nodes)
        self.most_ready = max(self.most_ready, ready)
        self.world.require(ready >= min(2, self.most_ready), "fewer than two nodes were Ready")

    async def _written(self, request):
        servers = self.fleet.project.servers
        claims = Counter(server.labels["karpenter.sh/nodeclaim"] for server in servers.values())
        self.world.require(max(claims.values()) == 1, f"a claim has two servers: {claims}")
        self.world.require(len(servers) >= 2, "a server went before its successor came")
        self.servers_seen |= servers.keys()
        return await super()._written(request)

    async def arrange(self):
        await self.fleet.add_class()
        await self.fleet.add_pool(replicas=2, budgets=[{"nodes": "2"}])
        await self.fleet.add_inherited("surplus")
        await self.kube.create(deployment("default", 2))
        await self.world.until(self._application_is_up)
        for name in "ab":
            node = (await self.fleet.add_inherited(name)).name
            await self.kube.create(pod("default", name, node, terminationGracePeriodSeconds=0))

    async def begin(self):
        await self._until_resolved(self.fleet.image)
        await self.world.until(lambda: at_rest(self.fleet, 2))
        self.world.require(
            await self._application_is_up(), "a claim went before its pods were back"
        )
        self.hold = self.kubelet.hold_starts()

    async def change(self):
        await self._give_up_bare_pods()
        await self.fleet.edit_class(imageSelector=_NEXT)
        await self._until_resolved(self.new)
        self.fleet.project.add_image("Talos v1.10.1")

    async def _give_up_bare_pods(self):
        evictable = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}
        for name in "ab":
            await self.kube.patch("Pod", name, {"metadata": evictable}, "default")

    async def _until_resolved(self, image):
        async def is_resolved():
            status = (await self.kube.get("HCloudNodeClass", "default"))["status"]
            return status["resolvedImages"][0]["imageID"] == image.id

        await self.world.until(is_resolved)

    def is_midpoint(self, site):
        return site == "cloud POST /servers"

    async def load(self, saved):
        await super().load(saved)
        self.servers_seen |= self.fleet.project.servers.keys()

    async def resume(self):
        nodes = {node["metadata"]["name"] for node in await self.kube.list("Node")}
        for name in nodes:
            self.kubelet.serve_node(name)

        async def ownerless_pods_are_gone():  # Their Deployment was not saved.
            return not await self.kube.list("Pod", labels={"app": "web"})

        await self.world.until(ownerless_pods_are_gone)
        await self._start_application()
        await self._give_up_bare_pods()  # As the changelog says.
        # A server whose Node was not among the saved objects has yet to boot.
        machines = self.fleet.machines
        machines.nodes = {id: name for id, name in machines.nodes.items() if name in nodes}

    async def finish(self):
        fleet = self.fleet
        await self.world.until(lambda: at_rest(fleet, 2, lambda s: s.image != fleet.image.id))

        async def is_rolled_out():
            node_class = await self.kube.get("HCloudNodeClass", "default")
            return condition(node_class, "RolledOut").get("status") == "True"

        await self.world.until(is_rolled_out)
        self.world.require(self.awaited, "no gate waited for the application")

    async def end_state(self):
        project, pool = self.fleet.project, await self.kube.get("NodePool", "workers")
        node_class = await self.kube.get("HCloudNodeClass", "default")
        return {
            "servers ever": len(self.servers_seen),
            "images": [project.images[s.image].description for s in project.servers.values()],
            "resolved": node_class["status"]["resolvedImages"],
            "groups": len(project.placement_groups),
            "pool": (
                pool["metadata"]["annotations"] | {REMOVALS: "with times"},
                pool["status"]["nodes"],
            ),
            "ready": condition(pool, "Ready")["status"],
            "rolled out": [condition(each, "RolledOut")["status"] for each in (pool, node_class)],
            "gates": list(self.phases.values()),
            "nodes": [
                (
                    sorted(node["metadata"]["labels"]),
                    node["metadata"]["finalizers"],
                    node["spec"].get("taints"),
                )
                for node in await self.kube.list("Node")
            ],
            "pods": len(await self.kube.list("Pod")),
        }


SCENARIOS = [Companion, Standalone]
