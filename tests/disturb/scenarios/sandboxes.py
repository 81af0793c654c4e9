from fakes.sandboxes.executor import Executor, TaskExecutors
from tests.disturb.world import Scenario
from tests.e2e.sandboxes.builders import Site, conditions, listed, name_of, task, template
from tests.e2e.sandboxes.history import History

# What upstream does: a Pool takes back the pods of a sandbox that no longer names it.
_NO_GUARD = """
from reconciler.features.sandboxes.allocation import binding
guarded = binding.holds
def holds(sandbox, record):
    moved = sandbox.spec.pool_ref != record.pool
    return {name: back or moved for name, back in guarded(sandbox, record).items()}
binding.holds = holds
"""


class Sandboxes(Scenario):
    """Beside a sandbox that stays, another gets a pod and a task, has its poolRef edited, grows,
    and is deleted."""

    name = "sandboxes"
    components = ("sandboxes",)
    crds = ("opensandbox",)
    kinds = ("Pool", "Pod", "BatchSandbox")
    mutants = (("no-guard", _NO_GUARD, None),)

    async def equip(self):
        self.env["RECONCILER_SANDBOXES_TASK_POLL"] = "500ms"
        self.site = Site(self.kube, "default")
        await self.kubelet.add_node("a")
        self.executors = await self.world.keep(TaskExecutors(self.kubelet))
        self.history = await self.world.keep(History(self.site))

    async def arrange(self):
        await self.site.add_pool("a", buffer=(1, 1), template=template(nodeName="a"))
        await self.site.add("stays", "a", taskTemplate=task())

    async def begin(self):
        await self.finish()

    async def change(self):
        async def grew_in_its_own_pool():
            sandbox = await self.site.get("s")
            return len(listed(sandbox)) == 2 and "PoolRefUpdateRejected" in conditions(sandbox)

        await self.site.add("s", "a", taskTemplate=task())
        await self.world.until(lambda: self._runs("s"))
        await self.site.edit("s", poolRef="b", replicas=2)
        await self.world.until(grew_in_its_own_pool)
        await self.site.delete("s")

    def is_midpoint(self, site):
        return "+alloc-release," in site

    async def _runs(self, name):
        return (await self.site.get(name))["status"]["taskRunning"]

    async def finish(self):
        async def done():
            status = (await self.site.get("a", "Pool"))["status"]
            counts = [status[field] for field in ("total", "allocated", "available")]
            pods = await self.kube.list("Pod", "default")
            at_rest = counts == [2, 1, 1] and len(pods) == 2
            return at_rest and await self._runs("stays") and not await self.site.get("s")

        await self.world.until(done)

    def save(self):
        return {
            name: [e.ip, e.tasks, e.started] for (_, name), e in self.executors.living().items()
        }

    async def load(self, saved):
        # These come back Running, at the addresses that they had.
        self.kubelet.hold_starts(lambda pod: name_of(pod) in saved)
        for name, state in saved.items():
            await self.executors.serve(("default", name), Executor(*state))

    async def end_state(self):
        stays = await self.site.get("stays")
        tasks = [self.executors["default", name].started for name in await self.site.pods()]
        for violation in await self.history.violations():
            self.world.require(False, violation)
        return {
            "pool": (await self.site.get("a", "Pool"))["status"],
            "stays": stays["status"] | {"conditions": sorted(conditions(stays))},
            "finalizers": sorted(stays["metadata"]["finalizers"]),
            "tasks": sorted(tasks),
        }


SCENARIOS = [Sandboxes]
