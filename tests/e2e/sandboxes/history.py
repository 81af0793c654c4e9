"""Replays all that happened to a namespace's pods and sandboxes, to see what was ever true."""

import asyncio
from collections import Counter
from contextlib import suppress

from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import RELEASE, RELEASED, listed, name_of, template


class History:
    def __init__(self, site):
        self._site = site
        self._changes = []

    async def __aenter__(self):
        self._tasks = [asyncio.create_task(self._follow(k)) for k in ("Pod", "BatchSandbox")]
        await self._catch_up()
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def _follow(self, kind):
        async for change, obj in self._site.kube.watch(kind, self._site.namespace):
            self._changes.append((int(obj["metadata"]["resourceVersion"]), kind, change, obj))

    async def _catch_up(self):
        site, name = self._site, f"marker-{len(self._changes)}"
        await site.add(name, replicas=0)
        metadata = {"name": name, "namespace": site.namespace}
        spec = template(schedulerName="none")["spec"]
        await site.kube.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        )
        await eventually(lambda: len({c[1] for c in self._changes if name_of(c[3]) == name}) == 2)
        await site.delete(name, "Pod")
        await site.delete(name)

    async def violations(self):
        """Both kinds are in one etcd, so their versions put all changes in one order."""
        await self._catch_up()
        held, used, deleted, found = {}, {}, set(), []
        for _, kind, change, obj in sorted(self._changes, key=lambda each: each[0]):
            name = name_of(obj)
            going = change == "DELETED" or "deletionTimestamp" in obj["metadata"]
            if kind == "Pod":
                deleted |= {name} if going else set()
            else:
                held[name] = (
                    set() if change == "DELETED" else {*listed(obj)} - {*listed(obj, RELEASED)}
                )
                used[name] = set() if going else held[name] - {*listed(obj, RELEASE)}
                counts = Counter(pod for pods in held.values() for pod in pods)
                found += [f"{pod} is held twice" for pod, count in counts.items() if count > 1]
            found += [f"{p} is deleted while {s} uses it" for s in used for p in used[s] & deleted]
        return sorted(set(found))
