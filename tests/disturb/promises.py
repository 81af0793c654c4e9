"""Runs `status` ahead of each of the service's writes, and compares the two."""

import asyncio
import contextvars
import fnmatch
import time

from fakes.waiting import eventually
from reconciler.commands.session import open_session
from reconciler.loop.findings import State
from tests.disturb.run import Fault, site_of

# Only the leader can reach a pod's task executor, so `status` cannot know that one has answered.
# It must then show the sandbox's write as waiting for just that.
_AWAITING_AN_EXECUTOR = ("TaskNotAccepted", "TaskStarting", "Deleting")
_IS_THE_USER = contextvars.ContextVar("is_the_user", default=False)


def _target(request):
    name = request.name or request.json["metadata"].get("name")
    name = name or request.json["metadata"]["generateName"] + "*"
    return request.resource, request.namespace or "", name


def _named(finding):
    resource, key = finding.object
    return resource.plural, key.namespace, key.name


def _covering(promises, target):
    """A name that is yet to be generated ends in `*`."""
    return {p for p in promises if p[:2] == target[:2] and fnmatch.fnmatchcase(target[2], p[2])}


class Promises(Fault):
    """Each write that lands must have been `pending`, and each that was `pending` must be sent."""

    def __init__(self):
        self.owed = set()
        self.landed = []
        self.last_write = time.monotonic()
        self._foretold = set()
        self.between_writes = asyncio.Lock()

    def follow(self, run):
        self._run = run
        self._kubeconfig = str(run.world.kube.plane.kubeconfig())
        writes = run.proxy.on(lambda request: site_of(request) and "dryRun" not in request.query)
        writes.before_write(self._before_write, times=None)
        self._send, run.world.kube.request = run.world.kube.request, self._request

    def act_as_the_user(self):
        """Have this task's edits land between the service's writes. The fakes share its client."""
        _IS_THE_USER.set(True)

    async def _request(self, method, *arguments, **options):
        if method == "GET" or not _IS_THE_USER.get():
            return await self._send(method, *arguments, **options)
        async with self.between_writes:
            # A write may be decided and on its way, and `status` would not show it after the edit.
            owed = set(self.owed)
            await self.ask_status()
            self.owed = owed  # The edit may rightly call it off.
            return await self._send(method, *arguments, **options)

    async def ask_status(self):
        """Returns what is `pending` now."""
        env = self._run.replicas[0].env | {"KUBECONFIG": self._kubeconfig}
        async with open_session(env, None) as session:
            await session.load()
            (found,) = (await session.findings()).values()
        failed = [each for each in found if each.reason == "CannotExplain"]
        self._run.world.require(not failed, f"status failed: {failed}")
        pending = {_named(each) for each in found if each.state is State.PENDING}
        self.owed |= pending
        self._foretold |= pending | {
            _named(each)
            for each in found
            if each.effect
            and each.reason in _AWAITING_AN_EXECUTOR
            and each.object.resource.kind == "BatchSandbox"
        }
        return pending

    async def _before_write(self, request):
        # Held until the write has landed, or the next look would promise it a second time.
        await self.between_writes.acquire()
        try:
            await self.ask_status()
        finally:
            self._run.world.monitor(self._after_write(request))

    async def _after_write(self, request):
        try:
            await eventually(lambda: request.status)
            target = _target(request)
            self.owed -= _covering(self.owed, target)
            if request.status < 300:
                foretold = _covering(self._foretold, target)
                self._run.world.require(foretold, f"{site_of(request)} {target} was not pending")
                self._foretold -= foretold
                self.landed.append(target)
        finally:
            self.last_write = time.monotonic()
            self.between_writes.release()

    async def after_write(self, run, site):
        """A request to Hetzner is a step on its NodeClaim, which is written to afterwards."""
        if site.startswith("cloud "):
            async with self.between_writes:
                await self.ask_status()
            foretold = {resource for resource, _, _ in self._foretold}
            run.world.require("nodeclaims" in foretold, f"{site} was not pending")
            self.last_write = time.monotonic()
