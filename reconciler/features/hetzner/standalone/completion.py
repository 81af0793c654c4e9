"""Whether the service has seen each pool's present specs and user data, and has finished."""

import asyncio

from reconciler.features.hetzner.drift import digests
from reconciler.features.hetzner.fleet import Fleet
from reconciler.features.hetzner.kinds.views import ROLLED_OUT, STALLED, NodeClass, Pool
from reconciler.features.hetzner.standalone import progress
from reconciler.features.hetzner.standalone.nodepool.controller import NodePoolReconciler
from reconciler.kube import conditions
from reconciler.loop.findings import RolloutState

# For the pass that follows a poll.
_SLACK_SECONDS = 10


class Completion:
    def __init__(self, fleet: Fleet, pools: NodePoolReconciler) -> None:
        self._fleet, self._pools = fleet, pools
        self._first_asked: float | None = None

    async def states(self) -> list[RolloutState]:
        """Of each pool, and once more under the name of its class."""
        found = []
        for pool in list(self._fleet.pools):
            node_class = self._fleet.classes.peek(pool.class_key)
            node_class = node_class if isinstance(node_class, NodeClass) else None
            found.append(state := await self._of(pool, node_class))
            if node_class:
                found.append(RolloutState(node_class.ref, state.state, state.message))
        return found

    async def _of(self, pool: Pool, node_class: NodeClass | None) -> RolloutState:
        def going(why: str) -> RolloutState:
            return RolloutState(pool.ref, "going", f"{pool.ref}: {why}")

        stored = pool.status.conditions
        if node_class and not node_class.paused:
            if node_class.readiness in (None, "Stale"):
                return going(f"the service has yet to see {node_class.ref}")
            if not await self._has_seen_user_data(node_class):
                return going("the service has yet to read the user data again")
        rolled_out = node_class is not None and self._pools.has_rolled_out(pool, node_class)
        if pool.paused or (node_class and node_class.paused and not rolled_out):
            return RolloutState(pool.ref, "stalled", f"{pool.ref}, or its class, is paused")
        if rolled_out:
            return RolloutState(pool.ref, "done")
        if not progress.is_current(pool):
            return going("the service has yet to see it")
        if (stall := conditions.read(stored, STALLED)) and stall.holds:
            return RolloutState(pool.ref, "stalled", f"{pool.ref}: {stall}")
        roll = conditions.read(stored, ROLLED_OUT)
        return going(str(roll) if roll and not roll.holds else "its roll has yet to begin")

    async def _has_seen_user_data(self, node_class: NodeClass) -> bool:
        """An edit of a Secret changes no generation, and the service reads it once in a poll."""
        if not (node_class.spec.user_data_secret_ref and digests.is_opted_in(node_class)):
            return True
        read, text = await self._fleet.user_data(node_class)
        if read.holds and (recorded := digests.of_class(node_class)):
            return recorded == await self._fleet.digest(node_class, digests.fingerprint(text.value))
        # With no right to the Secret, only time can tell.
        now = asyncio.get_running_loop().time()
        self._first_asked = self._first_asked or now
        return now - self._first_asked > self._fleet.settings.poll + _SLACK_SECONDS
