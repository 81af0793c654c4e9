"""What stories that are told side by side share: the cluster, Hetzner and the service.

Each has a class, a pool and a namespace of its own. An outage or a kill in one hits them all.
"""

import asyncio
import contextlib
import time
from collections import defaultdict

from fakes.cluster.kube import tolerating
from fakes.kubelet import statuses
from tests.e2e.hetzner.builders import is_deleting

STORY = "example.com/story"
_WATCHED = ("Pod", "Node", "NodeClaim", "NodePool")


def name_of(obj):
    return obj["metadata"]["name"]


def node_of(pod):
    return pod["spec"].get("nodeName")


def story_of(obj):
    return obj["metadata"].get("namespace") or obj["metadata"].get("labels", {}).get(STORY)


class World:
    def __init__(self, fleet, mode):
        self.fleet, self.kube, self.mode = fleet, fleet.kube, mode
        self.service = None
        self.downtime = asyncio.Lock()
        """Held while the service is down."""
        self.dead = set()
        """The names of the nodes whose kubelet has stopped."""
        self.bad_images = set()
        self.on_change = defaultdict(list)
        """By story: what is called with each object before and after a change."""
        self._objects = defaultdict(dict)
        self._versions = iter(range(100, 10_000))
        self._status = -float("inf"), []
        self._asking = asyncio.Lock()
        self.troubles = 0
        """How many outages and sell-outs are going on."""

    @contextlib.asynccontextmanager
    async def running(self, start):
        kubelet = self.fleet.kubelet
        kubelet.hold_starts(lambda pod: node_of(pod) in self.dead or self.breaks(pod))
        kubelet.hold_stops(lambda pod: node_of(pod) in self.dead)
        self.service = await self.mode.start(self, start)
        async with asyncio.TaskGroup() as tasks:
            watches = [tasks.create_task(self._watch(kind)) for kind in _WATCHED]
            yield self
            for task in watches:
                task.cancel()

    def all(self, kind, story):
        return list(self._objects[kind, story].values())

    def servers(self, story):
        servers = self.fleet.project.servers.values()
        return [each for each in servers if each.labels.get(STORY) == story]

    def publish(self, *, breaks_pods=False, joins=True):
        """A new image, and the version that selects it."""
        version = f"v2.{next(self._versions)}"
        image = self.fleet.project.add_image(f"Talos {version}", joins=joins)
        self.bad_images |= {image.id} if breaks_pods else set()
        return image.id, version

    def breaks(self, pod):
        return any(self.fleet.runs_image(pod, image) for image in self.bad_images)

    async def findings(self):
        """What `status` says. One process answers all the stories that ask within some seconds."""
        async with self._asking:
            if time.monotonic() - self._status[0] > 5:
                result = await self.service.cli("status", "-o", "json")
                assert result.code == 0, result.stderr
                self._status = time.monotonic(), result.json()["features"][0]["findings"]
        return self._status[1]

    async def _watch(self, kind):
        async for change, obj in self.kube.watch(kind):
            uid, story = obj["metadata"]["uid"], story_of(obj)
            before = self._objects[kind, story].pop(uid, None)
            after = None if change == "DELETED" else obj
            if after:
                self._objects[kind, story][uid] = after
            for look in self.on_change[story]:
                look(kind, before, after)
            if kind == "Pod" and after and obj["status"]["phase"] == "Pending" and self.breaks(obj):
                await self._run_unready(obj)

    async def _run_unready(self, pod):
        """A PodDisruptionBudget lets a Pending pod go, but not one that fails its probe."""
        if is_deleting(pod):
            return
        status = statuses.running(pod, "127.0.0.1")
        status |= statuses.probed(pod | {"status": status}, ready=False)
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        with tolerating(404, 409, 422):
            await self.kube.patch(
                "Pod", name_of(pod), patch, story_of(pod), "status", strategic=True
            )
