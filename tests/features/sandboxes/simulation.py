"""The real controllers and ledger in a world where chance decides what happens next.

A request can land late, never, or with its answer lost; watches lag without bound; any key may run
at any time, even before its own writes show; the process dies. Users edit, replace and
force-delete objects, evict pods and restore backups. Only versions, finalizers and owners are
modelled, since this is about interleavings: the wire is tested on the real API server.
"""

import asyncio
import copy
import itertools
import json
import random
from collections import deque
from contextlib import suppress

import msgspec

from fakes.kubelet.statuses import timestamp
from reconciler.kube import errors
from reconciler.kube.objects import Key
from tests.e2e.sandboxes import builders
from tests.e2e.sandboxes.builders import RELEASE, listed
from tests.features.sandboxes.monitor import TENANT, Monitor, going, mark
from tests.features.sandboxes.objects import wired

KINDS = ("Pool", "Pod", "BatchSandbox")
POOLS = {"a": "Delete", "b": "Noop"}
_OWNERS = [("Pool", name) for name in POOLS] + [("BatchSandbox", f"s{n}") for n in range(6)]
READY = {
    "phase": "Running",
    "podIP": "127.0.0.9",
    "conditions": [{"type": "Ready", "status": "True"}],
}


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    new = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in new.items() if value is not None}


class Simulation:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.objects = {kind: {} for kind in KINDS}
        self.events = {kind: deque() for kind in KINDS}
        self.requests = []
        self.running = {}
        self.allocations = 0
        self.monitor = Monitor(self.objects)
        self._restoring = []
        self._numbers = itertools.count(1)
        for name in POOLS:
            self.add_pool(name)
        self.start()

    # The API server.

    def store(self, kind, obj):
        obj, number = copy.deepcopy(obj), next(self._numbers)
        meta = obj["metadata"] = _merged({}, obj["metadata"]) | {"resourceVersion": str(number)}
        meta.setdefault("uid", f"uid-{number}")
        meta.setdefault("creationTimestamp", f"{2000 + number // 50}-01-01T00:00:00Z")
        self.objects[kind][meta["name"]] = obj
        if kind == "BatchSandbox" and going(obj) and not meta.get("finalizers"):
            self.remove(kind, meta["name"])
        else:
            self.events[kind].append((meta["name"], obj))
        self.monitor.check()
        return obj

    def edit(self, kind, name, patch):
        return self.store(kind, _merged(self.objects[kind][name], patch))

    def remove(self, kind, name):
        del self.objects[kind][name]
        self.events[kind].append((name, None))

    def terminate(self, kind, name):
        self.edit(kind, name, {"metadata": {"deletionTimestamp": timestamp()}})

    def add_pool(self, name):
        self.store("Pool", builders.pool(name, buffer=(1, 3), size=(0, 8), strategy=POOLS[name]))

    def collect_garbage(self, name):
        if (pod := self.objects["Pod"].get(name)) is None or going(pod):
            return
        uids = {o["metadata"]["uid"] for kind in KINDS for o in self.objects[kind].values()}
        owners = pod["metadata"].get("ownerReferences", [])
        if owners and not (solid := [each for each in owners if each["uid"] in uids]):
            # A mark protects a pod only once it has landed for the sandbox that now has it.
            if mark(pod) not in uids:
                self.monitor.excused.add(name)
            self.terminate("Pod", name)
        elif owners and solid != owners:
            self.edit("Pod", name, {"metadata": {"ownerReferences": solid}})

    # The client that the controllers get.

    async def _call(self, effect):
        answer = asyncio.get_running_loop().create_future()
        self.requests.append((effect, answer))
        return await answer

    async def create(self, view, body):
        def effect():
            if body["metadata"]["name"] in self.objects["Pod"]:
                raise errors.AlreadyExists("create", 409, "")
            return self.store("Pod", body)

        return msgspec.convert(await self._call(effect), view)

    async def list(self, view, _namespace):
        found = await self._call(lambda: list(self.objects[view.resource.kind].values()))
        return [msgspec.convert(each, view) for each in found]

    async def patch(self, obj, changes, **_):
        kind = obj.resource.kind

        def effect():
            current = self.objects[kind].get(obj.name)
            if (
                not current
                or current["metadata"]["resourceVersion"] != obj.metadata.resource_version
            ):
                raise errors.Conflict("patch", 409, "")
            self.allocations += bool(
                changes.get("metadata", {}).get("annotations", {}).get(builders.STATUS)
            )
            return self.edit(kind, obj.name, changes)

        return msgspec.convert(await self._call(effect), type(obj))

    async def patch_status(self, obj, status):
        return await self.patch(obj, {"status": status})

    async def delete(self, obj, **_):
        def effect():
            if (pod := self.objects["Pod"].get(obj.name)) and pod["metadata"]["uid"] == obj.uid:
                self.terminate("Pod", obj.name)

        await self._call(effect)

    # The process.

    def start(self):
        stores, self.controllers = wired(self)
        self.cluster = stores
        self.stores = dict(zip(KINDS, stores.ledger_stores, strict=True))
        for kind in self.chance.sample(KINDS, 3):
            self.events[kind] = deque(self.objects[kind].items())
            self.deliver(kind, len(self.events[kind]))

    async def kill(self):
        for task in self.running.values():
            task.cancel()
        await asyncio.gather(*self.running.values(), return_exceptions=True)
        self.running.clear()

    async def die(self):
        await self.kill()
        while self.requests:  # Its Lease outlasts its requests.
            self.answer(0, self.chance.choice(["lands", "never lands"]))

    def deliver(self, kind, count):
        store, events = self.stores[kind], self.events[kind]
        for _ in range(min(count, len(events))):
            name, obj = events.popleft()
            store.put(Key("default", name), obj and store.admit(store.decode(json.dumps(obj))))

    def reconcile(self, kind, name):
        async def attempt():
            with suppress(errors.Failure):
                await self.controllers[kind].controller.reconcile(Key("default", name))

        if (kind, name) not in self.running:
            self.running[kind, name] = asyncio.create_task(attempt())

    def answer(self, index, fate="lands"):
        effect, answer = self.requests.pop(index)
        outcome = errors.Unreachable("no answer")
        if fate == "lands late":
            self.requests.append((effect, answer))
        elif fate != "never lands":
            try:
                stored = effect()
                outcome = stored if fate == "lands" else outcome
            except errors.Stale as conflict:
                outcome = conflict
        if not answer.done():
            (answer.set_exception if isinstance(outcome, Exception) else answer.set_result)(outcome)

    async def breathe(self):
        for _ in range(4):
            await asyncio.sleep(0)
        for key, task in list(self.running.items()):
            if task.done():
                self.running.pop(key).result()

    # What can happen next.

    def pick(self, kind):
        return self.chance.choice([*self.objects[kind], None])

    def user_acts(self):
        chance, name = self.chance, f"s{self.chance.randrange(6)}"
        if (sandbox := self.objects["BatchSandbox"].get(name)) is None:
            body = builders.sandbox(name, pool=chance.choice("ab"), replicas=chance.randint(1, 3))
            body["metadata"]["labels"] = {TENANT: str(next(self._numbers))}
            body["spec"] |= chance.choice([{}, {"template": builders.template()}])
            self.store("BatchSandbox", body)
            return
        pods = listed(sandbox)
        release = json.dumps({"pods": [*listed(sandbox, RELEASE), *pods[:1]]})
        edits = [
            {"metadata": {"deletionTimestamp": timestamp()}},
            {"metadata": {"deletionTimestamp": timestamp()}},
            {"metadata": {"labels": {"poke": str(chance.random())}}},
            {"metadata": {"annotations": {RELEASE: release}}},
            {"spec": {"replicas": chance.randint(1, 4)}},
            *[{"spec": {"poolRef": chance.choice(["a", "b", "*", ""])}}] * 3,
        ]
        self.edit("BatchSandbox", name, chance.choice(edits))

    async def accident(self):
        chance, sandboxes = self.chance, self.objects["BatchSandbox"]
        what = chance.choice(["force", "force", "replace", "replace", "evict", "pool", "restore"])
        if down := chance.random() < 0.5 or what == "restore":
            await self.die()
        if what == "restore":
            self._begin_restore()
        elif what == "evict" and (pod := self.pick("Pod")):
            self.monitor.excused.add(pod)
            self.terminate("Pod", pod)
        elif what == "pool" and (pool := self.pick("Pool")):
            self.remove("Pool", pool)
        elif what in ("force", "replace") and (name := self.pick("BatchSandbox")):
            self.monitor.excuse_unmarked(sandboxes[name])
            if what == "force" or going(sandboxes[name]):
                self.remove("BatchSandbox", name)
            else:
                erased = {"annotations": None, "finalizers": None}
                self.edit("BatchSandbox", name, {"metadata": erased})
        if down:
            self.start()

    def _begin_restore(self):
        """Into an empty cluster, one kind after another, beside the running service."""
        for sandbox in self.objects["BatchSandbox"].values():
            self.monitor.excuse_unmarked(sandbox)
        for kind in self.chance.sample(KINDS, 3):
            living = (each for each in self.objects[kind].values() if not going(each))
            self._restoring += [(kind, builders.backed_up(each)) for each in living]
            self.objects[kind].clear()
        self.monitor.restoring = True

    def restore_next(self):
        self.monitor.restoring = len(self._restoring) > 1
        self.store(*self._restoring.pop(0))

    def admin_acts(self):
        chance, low = self.chance, self.chance.randint(0, 2)
        if chance.random() < 0.3 and (pod := self.pick("Pod")):
            self.edit("Pod", pod, {"metadata": {"labels": {builders.EVICT: ""}}})
            return
        edits = [
            {"template": builders.template(f"shell:{chance.randrange(9)}")},
            {"capacitySpec": {"bufferMin": low, "bufferMax": low + chance.randint(0, 2)}},
        ]
        if (name := chance.choice("ab")) in self.objects["Pool"]:
            self.edit("Pool", name, {"spec": chance.choice(edits)})
        else:
            self.add_pool(name)

    def kubelet_acts(self, name):
        self.collect_garbage(name)
        if pod := self.objects["Pod"].get(name):
            if going(pod):
                self.remove("Pod", name)
            elif "status" not in pod:
                self.edit("Pod", name, {"status": READY})

    async def step(self):
        chance = self.chance
        weights = {
            "user": 4,
            "admin": 2,
            "kubelet": 15,
            "watch": 20,
            "run": 40,
            "answer": 30,
            "die": 0.3,
            "accident": 0.6,
        }
        match chance.choices(list(weights), list(weights.values()))[0]:
            case "user" | "admin" | "accident" if self._restoring:
                self.restore_next()
            case "accident":
                await self.accident()
            case "user":
                self.user_acts()
            case "admin":
                self.admin_acts()
            case "kubelet":
                self.kubelet_acts(self.pick("Pod"))
            case "watch":
                self.deliver(chance.choice(KINDS), chance.randint(1, 6))
            case "run":
                self.reconcile(*chance.choice(chance.choice([_OWNERS, _OWNERS, self._keys()])))
            case "answer" if self.requests:
                fates = ["lands"] * 7 + ["lands unanswered", "lands late", "never lands"]
                self.answer(chance.randrange(len(self.requests)), chance.choice(fates))
            case "die":
                await self.die()
                self.start()
        await self.breathe()

    def _keys(self):
        return _OWNERS + [("Pod", name) for name in self.objects["Pod"]]

    async def _drain(self):
        while self.requests or self.running:
            while self.requests:
                self.answer(0)
            await self.breathe()
        for kind in KINDS:
            self.deliver(kind, len(self.events[kind]))

    async def calm_down(self):
        """With no more faults, until a whole round changes nothing."""
        roomy = {"capacitySpec": {"poolMax": 100}, "template": builders.template()}
        while self._restoring:
            self.restore_next()
        for name in POOLS:
            if name not in self.objects["Pool"]:
                self.add_pool(name)
            self.edit("Pool", name, {"spec": roomy})
        for _ in range(100):
            before = copy.deepcopy([self.objects["Pod"], self.objects["BatchSandbox"]])
            for key in self._keys():
                await self._drain()
                self.reconcile(*key)
            await self._drain()
            for name in list(self.objects["Pod"]):
                self.kubelet_acts(name)
            if before == [self.objects["Pod"], self.objects["BatchSandbox"]]:
                return
        raise AssertionError("it never comes to rest")
