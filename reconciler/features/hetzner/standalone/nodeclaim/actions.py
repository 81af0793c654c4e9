"""Follows the actions of new servers, since a create can still fail after Hetzner accepts it."""

import asyncio
import math

import attrs

from reconciler.features.hetzner.cloud.client import Cloud
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ActionError, Created
from reconciler.kube.objects import Key
from reconciler.telemetry.logs import log

# With two actions each, this many fill Hetzner's smallest page.
_BATCH = 12


@attrs.define
class _Boot:
    running: set[int]
    interval: float
    due: float
    error: ActionError | None = None


class Actions:
    """In memory only: after a restart, the registration timeout catches the same failures."""

    def __init__(self, cloud: Cloud, first_poll: float) -> None:
        self._cloud = cloud
        self._first_poll = first_poll
        self._boots: dict[Key, _Boot] = {}

    def follow(self, claim: Key, created: Created) -> None:
        ids = {action.id for action in (created.action, *created.next_actions)}
        self._boots[claim] = _Boot(ids, self._first_poll, _clock() + self._first_poll)

    def forget(self, claim: Key) -> None:
        self._boots.pop(claim, None)

    def recheck(self, claim: Key) -> float:
        boot = self._boots.get(claim)
        return max(0.01, boot.due - _clock()) if boot and boot.running else math.inf

    async def failure(self, claim: Key) -> ActionError | None:
        boot = self._boots.get(claim)
        if boot and boot.running and not boot.error and _clock() >= boot.due:
            others = [each for each in self._boots.values() if each.running and each is not boot]
            await self._poll([boot, *others][:_BATCH])
        return boot.error if boot else None

    async def _poll(self, boots: list[_Boot]) -> None:
        for boot in boots:
            boot.interval = min(2 * boot.interval, 4 * self._first_poll)
            boot.due = _clock() + boot.interval
        try:
            actions = await self._cloud.actions({id for boot in boots for id in boot.running})
        except CloudError as error:
            log.warning("cannot see whether new servers have started; retrying", error=str(error))
            return
        for action in actions:
            for boot in boots:
                if action.id in boot.running and action.status == "error":
                    boot.error = action.error or ActionError("unknown")
                elif action.status == "success":
                    boot.running.discard(action.id)


def _clock() -> float:
    return asyncio.get_running_loop().time()
