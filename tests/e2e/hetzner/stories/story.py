"""Plays one script: sets its fleet up, lets its events happen, and sees that the pool gets out."""

import asyncio
import contextlib
import random
import re
import time

from fakes.cluster.install import create_namespace
from fakes.cluster.kube import tolerating
from fakes.hetzner.api import Fault
from fakes.hetzner.fleet import CLASS_REF
from fakes.kubelet import statuses
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import condition, is_deleting, is_ready, is_tainted
from tests.e2e.hetzner.stories import advice, apps
from tests.e2e.hetzner.stories.monitor import Monitor
from tests.e2e.hetzner.stories.world import STORY, name_of, node_of

PATIENCE = 240
"""Seconds for a pool to get out, once the specs are good and Hetzner is healthy."""
_LOCATIONS = (["nbg1", "fsn1"], ["nbg1"], ["fsn1"], ["nbg1", "hel1"], ["nbg1", "fsn1", "hel1"])
_ALWAYS = {"nodes": "0", "schedule": "* * * * *", "duration": "1h"}


class Story:
    def __init__(self, world, script):
        self.world, self.kube, self.script = world, world.kube, script
        self.name = self.pool = f"s{script.seed}"
        self.dice = random.Random(script.seed)
        self.replicas, self.locations = script.replicas, _LOCATIONS[0]
        self.good = world.fleet.image.id, "v1.9"
        """The last image that works, and its version."""
        self.precious = set()
        """The nodes that hold what nobody has given up."""
        self.told = []
        self.advised = []
        self.monitor = Monitor(self)
        self._background = []
        world.on_change[self.name].append(self.monitor.look)

    def all(self, kind):
        return self.world.all(kind, self.name)

    def pods(self, app):
        return [pod for pod in self.all("Pod") if pod["metadata"]["labels"]["app"] == app]

    def spawn(self, work):
        self._background.append(asyncio.create_task(work))

    async def until(self, check):
        return await eventually(check, PATIENCE)

    async def play(self):
        """What went wrong; nothing if it passed."""
        try:
            await self.arrange()
            for event, pause in self.script.events:
                self.told.append(event)
                await getattr(self, event)()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.monitor.alarm.wait(), pause)
            await self.end()
        except AssertionError as error:
            self.monitor.broken.append(f"{error}\n{await self._scene()}")
        finally:
            for task in self._background:
                task.cancel()
        for outcome in await asyncio.gather(*self._background, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
        return self.monitor.broken

    async def arrange(self):
        node_class = self.world.fleet.node_class(labels={STORY: self.name})
        await create_namespace(self.kube, self.name)
        await self.kube.create(node_class | {"metadata": {"name": self.name}})
        await self._create_pool()
        await self._get_out()
        pods = sum([await apps.deploy(self, app) for app in self.script.apps])
        await self.until(lambda: sum(map(is_ready, self.all("Pod"))) == pods)

    async def end(self):
        await self.revert()
        await self._edit_pool(disruption={"budgets": [{"nodes": self.script.budget}]})
        await self.until(lambda: not self.world.troubles)
        await self._get_out()

    async def _get_out(self):
        """Wait for the pool to be at rest, and do only what the service advises."""
        began = asked = time.monotonic()
        stall, since = None, began
        while why := await self._unrest():
            if self.monitor.broken:
                return
            assert time.monotonic() - began < PATIENCE, f"stuck: {why}"
            await asyncio.sleep(0.5)
            if stall != (stall := await self.world.mode.stall(self)):
                since = time.monotonic()
            # One that has only just been read may be from before the last edit.
            texts = [stall] if time.monotonic() - since > 3 else []
            # A pool that is gone has no conditions.
            if not stall and time.monotonic() - asked > 8 and self._needs_status():
                asked, own = time.monotonic(), set(map(name_of, self.all("NodeClaim")))
                found = (f for f in await self.world.findings() if f["name"] in own)
                texts += (f"{f['message']} {f['advice']}" for f in found if f["state"] == "held")
            for text in filter(None, texts):
                if re.search(self.script.heeds, text) and await advice.follow(self, text):
                    self.advised.append(text)
                    await asyncio.sleep(1)

    def _needs_status(self):
        pools = {c["metadata"]["labels"]["karpenter.sh/nodepool"] for c in self.all("NodeClaim")}
        return bool(pools - {self.pool})

    async def _unrest(self):
        claims, nodes, servers = (
            self.all("NodeClaim"),
            self.all("Node"),
            self.world.servers(self.name),
        )
        if not await self.world.mode.has_rolled_out(self):
            return "the pool has not rolled out"
        if not len(claims) == len(nodes) == len(servers) == self.replicas:
            return f"leaked or missing: {len(claims)} claims, {len(servers)} servers"
        if any(s.image != self.good[0] or s.location not in self.locations for s in servers):
            return "a server differs from the class"
        if any(is_tainted(node) or node["spec"].get("unschedulable") for node in nodes):
            return "a node is left cordoned"
        if self.script.repairs and self.world.dead.intersection(map(name_of, nodes)):
            return "a dead node is not repaired"
        return None

    async def _scene(self):
        def gist(obj):
            stored = obj.get("status", {}).get("conditions", [])
            return [(c["type"], c["status"], c["reason"], c.get("message")) for c in stored]

        own = {self.name, *(name_of(o) for o in (*self.all("NodeClaim"), *self.all("NodePool")))}
        lines = [
            (name_of(p), gist(p), p["metadata"].get("annotations")) for p in self.all("NodePool")
        ]
        lines += [(name_of(p), node_of(p), is_ready(p), is_deleting(p)) for p in self.all("Pod")]
        lines += [
            (s.name, s.location, s.image, s.name in self.world.dead)
            for s in self.world.servers(self.name)
        ]
        lines += [
            (f["name"], f["state"], f["reason"], f["message"])
            for f in await self.world.findings()
            if f["name"] in own
        ]
        return "\n".join(map(str, [*lines, *dict.fromkeys(self.advised)]))

    async def _create_pool(self):
        template = {"nodeClassRef": CLASS_REF | {"name": self.name}}
        pool = self.world.fleet.node_pool(
            [{"nodes": self.script.budget}], template, replicas=self.replicas
        )
        repair = {"reconciler.internal/repair-after": "2s"} if self.script.repairs else {}
        pool["metadata"] = {"name": self.pool, "labels": {STORY: self.name}, "annotations": repair}
        pool["spec"]["template"]["metadata"] = {"labels": {STORY: self.name}}
        await self.kube.create(pool)

    async def _edit_class(self, **spec):
        await self.kube.patch("HCloudNodeClass", self.name, {"spec": spec})

    async def _edit_pool(self, **spec):
        await self.kube.patch("NodePool", self.pool, {"spec": spec})

    def _some_node(self):
        """One that is at work, and whose loss is nobody's fault."""
        working = [
            c for c in self.all("NodeClaim") if condition(c, "Initialized").get("status") == "True"
        ]
        names = {claim["status"]["nodeName"] for claim in working} - self.precious - self.world.dead
        return self.dice.choice(sorted(names)) if names else None

    def _for_a_while(self, mend):
        self.world.troubles += 1

        def end():
            mend()
            self.world.troubles -= 1

        asyncio.get_running_loop().call_later(self.dice.choice([3, 8]), end)

    # The events.

    async def good_image(self):
        self.good = self.world.publish()
        await self.revert()

    async def bad_image(self):
        await self._edit_class(imageSelector={"version": self.world.publish(breaks_pods=True)[1]})

    async def image_that_never_joins(self):
        await self._edit_class(imageSelector={"version": self.world.publish(joins=False)[1]})

    async def revert(self):
        await self._edit_class(imageSelector={"version": self.good[1]})

    async def scale_up(self):
        self.replicas += self.dice.randint(1, 2)
        await self._edit_pool(replicas=self.replicas)

    async def scale_down(self):
        self.replicas = max(2, self.replicas - self.dice.randint(1, 2))
        await self._edit_pool(replicas=self.replicas)

    async def move_locations(self):
        self.locations = self.dice.choice([each for each in _LOCATIONS if each != self.locations])
        await self._edit_class(locations=self.locations)

    async def rename(self):
        old, self.pool = self.pool, f"{self.pool}r"
        await self._create_pool()
        await self.kube.delete("NodePool", old)

    async def freeze(self):
        await self._edit_pool(disruption={"budgets": [{"nodes": self.script.budget}, _ALWAYS]})

    async def request(self):
        if node := self._some_node():
            notes = {"annotations": {"reconciler.internal/replace": "true"}}
            with tolerating(404):
                await self.kube.patch("Node", node, {"metadata": notes})

    async def node_dies(self):
        """Only while no other is down, since repair then rightly stops."""
        if self.world.dead.intersection(map(name_of, self.all("Node"))):
            return
        if node := self._some_node():
            self.world.dead.add(node)
            with tolerating(404):
                await self.world.fleet.kubelet.set_ready(node, False)
            for pod in self.all("Pod"):
                if node_of(pod) == node and is_ready(pod):
                    with tolerating(404):
                        patch = {"status": statuses.probed(pod, False)}
                        await self.kube.patch(
                            "Pod", name_of(pod), patch, self.name, "status", strategic=True
                        )

    async def server_vanishes(self):
        node = self._some_node()
        for server in self.world.servers(self.name):
            if server.name == node:
                self.world.dead.add(node)
                with tolerating(404):
                    await self.world.fleet.kubelet.set_ready(node, False)
                self.world.fleet.project.servers.pop(server.id, None)

    async def sell_out(self):
        place, types = self.dice.choice(self.locations), self.world.fleet.project.server_types
        for kind in types.values():
            kind.sold_out.add(place)
        self._for_a_while(lambda: [kind.sold_out.discard(place) for kind in types.values()])

    async def outage(self):
        calls = self.dice.choice(["^POST /servers", "^DELETE /servers", ""])
        self._for_a_while(self.world.fleet.api.inject(Fault(calls, "unavailable")).lift)

    async def kill(self):
        async with self.world.downtime:
            await self.world.service.restart()

    async def restore(self):
        """The claims come back from a backup, with new uids and no status."""
        async with self.world.downtime:
            self.world.service.kill()
            for claim in await self.kube.list("NodeClaim", labels={STORY: self.name}):
                if not is_deleting(claim):
                    await self._restore(claim)
            await self.world.service.restart()

    async def _restore(self, claim):
        with tolerating(404):
            node = f"karpenter-{name_of(claim)}"
            await self.kube.patch("Node", node, {"metadata": {"ownerReferences": None}})
        await self.kube.patch("NodeClaim", name_of(claim), {"metadata": {"finalizers": None}})
        await self.kube.delete("NodeClaim", name_of(claim))
        kept = ("name", "labels", "annotations", "finalizers", "ownerReferences")
        metadata = {key: claim["metadata"].get(key) for key in kept}
        await self.kube.create(claim | {"metadata": metadata, "status": None})


async def tell(world, scripts):
    """Play them side by side. Returns the stories, whose monitors have what went wrong."""
    stories = {story.name: story for story in (Story(world, each) for each in scripts)}
    owners, mark = {}, world.kube.plane.audit.mark()

    async def written(request):
        if request.method == "POST":
            owners.update((s.id, s) for s in world.fleet.project.servers.values())
        elif server := owners.get(int(request.path.split("/")[-1])):
            await stories[server.labels[STORY]].monitor.server_deleted(server.name)
        return False

    world.fleet.api.after_write = written
    await asyncio.gather(*(story.play() for story in stories.values()))
    writes = world.service.writes(mark)
    for story in stories.values():
        story.monitor.check_writes(writes)
    return list(stories.values())
