"""What a scenario is, and what it plays in.

A scenario is a feature's main story at its smallest. It never touches the service, which may be
killed at any moment: it edits the cluster and waits with `world.until`.
"""

import asyncio
import contextlib
import inspect

import aiohttp

from fakes.cluster.kube import KubeError
from fakes.waiting import eventually


class Scenario:
    """A module of scenarios/ lists its subclasses in `SCENARIOS`. Each run gets a new instance."""

    name = ""
    components = ()
    crds = ()
    kinds = ()
    """What a saved mid-change state holds, owners before what they own."""
    mutants = ()
    """(name, Python that breaks the service before it starts, fault or None): each is caught."""

    def __init__(self, world):
        self.world, self.kube, self.kubelet = world, world.kube, world.kubelet
        self.env = {}

    async def equip(self):
        """Start fakes with `world.keep`, monitors with `world.monitor`, and fill `self.env`."""

    async def arrange(self):
        """Create the objects that exist before the service starts."""

    async def begin(self):
        """With the service running, bring about the state before the change."""

    async def change(self):
        """The user's edit, and whatever else must be done before `finish` can just wait."""

    async def finish(self):
        """Wait for the end. It also runs alone, on a restored mid-change state."""

    async def end_state(self):
        """Plain data that is the same after every run: no generated name, uid or time."""
        raise NotImplementedError

    def is_midpoint(self, site):
        """Whether to save the mid-change state after this write of the change."""
        return True

    def save(self):
        """What the fakes hold, as JSON, for `load`."""

    async def load(self, saved):
        """Called after `equip`, before the saved objects are restored."""

    async def resume(self):
        """Called once they are, before the service starts: add what a saved state lacks."""


class World:
    def __init__(self, kube, kubelet, proxy, stack):
        self.kube, self.kubelet, self.proxy = kube, kubelet, proxy
        self.violations = []
        self.waiting = asyncio.Event()
        """Set while the scenario is in `until`, where it can bear the API server going away."""
        self.server_is_up = asyncio.Lock()
        self.on_cloud_write = None
        self._stack = stack
        self._tasks = []

    async def keep(self, fake):
        return await self._stack.enter_async_context(fake)

    def monitor(self, coroutine):
        """Run something that watches an invariant, and reports with `require`."""
        self._tasks.append(asyncio.create_task(coroutine))

    def require(self, holds, what):
        if not holds:
            self.violations.append(what)

    async def cloud_write(self, site):
        """For a fake cloud to await between a write and its answer. True: lose the answer."""
        return await self.on_cloud_write(f"cloud {site}")

    async def until(self, check, timeout=120):
        async def tolerantly():
            if self.violations:
                raise RuntimeError(f"an invariant broke: {self.violations}")
            async with self.server_is_up:
                with contextlib.suppress(aiohttp.ClientError, KubeError):
                    result = check()
                    return await result if inspect.isawaitable(result) else result

        self.waiting.set()
        try:
            return await eventually(tolerantly, timeout)
        finally:
            self.waiting.clear()

    async def close(self):
        for task in self._tasks:
            task.cancel()
        for outcome in await asyncio.gather(*self._tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                self.violations.append(f"a monitor or fault failed: {outcome!r}")
