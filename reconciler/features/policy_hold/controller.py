"""Keeps the finalizer on opted-in policies, and takes it off a deleted one in good time."""

import asyncio
from datetime import datetime

from reconciler.features.policy_hold import decisions, evidence, views
from reconciler.features.policy_hold.decisions import Holder
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import FINALIZER, Pod, Policy
from reconciler.kube import errors
from reconciler.kube.objects import Key, now
from reconciler.kube.views import Namespace
from reconciler.loop.context import Context
from reconciler.telemetry.logs import log
from reconciler.words import some

# For what no store shows: a running pod, its controller, or the end of a failure.
_POLL_SECONDS = 5
# At the cap we still ask who holds, to name them, but do not wait long for the answer.
_LAST_LOOK_SECONDS = 2

HELD = "PolicyHeld"


def held_by(holders: list[Holder]) -> str:
    return f"deleted, but kept for {some(map(str, holders))}"


class Hold:
    def __init__(self, limits: HoldSettings, ctx: Context) -> None:
        self._limits = limits
        self._ctx = ctx
        self._said: dict[Key, set[tuple[str, str]]] = {}
        self.policies = ctx.watch(Policy, trim=views.trim)
        self._namespaces = ctx.watch(Namespace, trim=views.trim)
        # Every pod's labels would be too much to keep; running pods are read when it matters.
        stopping = ctx.watch(Pod, keep=lambda pod: pod.deleting, trim=views.trim_pod)
        self._stopping = stopping.index(lambda pod: [pod.namespace])
        inside = self.policies.index(lambda policy: [policy.namespace])
        deleted = self.policies.index(lambda policy: [policy.namespace] if policy.deleting else [])

        controller = ctx.controller("policy_hold", "NetworkPolicy", self._reconcile)
        controller.watch(self.policies)
        controller.watch(self._namespaces, lambda found: (each.key for each in inside[found.name]))
        controller.watch(stopping, lambda pod: (each.key for each in deleted[pod.namespace]))

    def namespace_of(self, policy: Policy) -> Namespace | None:
        return self._namespaces.get(Key("", policy.namespace))

    def wants_finalizer(self, policy: Policy) -> bool:
        return decisions.wants_finalizer(policy, self.namespace_of(policy), self._ctx.namespace)

    async def holders(self, policy: Policy, deleted_at: datetime) -> list[Holder]:
        """The store can show that a hold goes on, but only live reads that it has ended."""
        stopping = decisions.candidates(policy, self._stopping[policy.namespace])
        stored = list(decisions.holders(stopping, deleted_at, now(), self._limits))
        return stored or await evidence.live_holders(
            self._ctx.api, policy, deleted_at, self._limits
        )

    async def _reconcile(self, key: Key) -> float | None:
        api = self._ctx.api
        policy = self.policies.get(key)
        if policy is None or not policy.deleting:
            self._said.pop(key, None)
        if policy is None or policy.paused:
            return None
        if (deleted_at := policy.metadata.deletion_timestamp) is None:
            keep = api.add_finalizer if self.wants_finalizer(policy) else api.remove_finalizer
            await keep(policy, FINALIZER)
            return None
        return await self._hold(policy, deleted_at) if policy.has_finalizer else None

    async def _hold(self, policy: Policy, deleted_at: datetime) -> float | None:
        def left() -> float:
            return decisions.seconds_to_cap(deleted_at, now(), self._limits)

        holders: list[Holder] = []
        unread = ""
        try:
            async with asyncio.timeout(max(left(), _LAST_LOOK_SECONDS)):
                opted_out = await self._has_opted_out(policy)
                if not opted_out:
                    holders = await self.holders(policy, deleted_at)
        except (errors.Failure, TimeoutError) as error:
            # Not raised, since the queue's backoff knows nothing of the cap.
            unread = f"its pods cannot be read: {str(error) or 'no answer in time'}"

        if not holders and not unread:
            why = "it is no longer opted in" if opted_out else "no pod holds it"
            await self._ctx.api.remove_finalizer(policy, FINALIZER)
            self._say(policy, "PolicyReleased", f"released: {why}")
            return None
        if left() <= 0:
            why = unread or f"these pods still held it: {some(map(str, holders))}"
            await self._ctx.api.remove_finalizer(policy, FINALIZER)
            self._say(policy, "PolicyHoldExpired", f"released at the cap; {why}", warning=True)
            return None
        if unread:
            self._say(policy, "PolicyHoldUnverified", f"kept, since {unread}", warning=True)
        else:
            self._say(policy, HELD, held_by(holders))
        deadlines = ((each.until - now()).total_seconds() for each in holders if each.until)
        return max(0, min(_POLL_SECONDS, left(), *deadlines))

    async def _has_opted_out(self, policy: Policy) -> bool:
        if self.wants_finalizer(policy):
            return False
        # A release cannot be undone, and the store may lack the namespace's label.
        namespace = await self._ctx.api.get(Namespace, Key("", policy.namespace))
        return not decisions.wants_finalizer(policy, namespace, self._ctx.namespace)

    def _say(self, policy: Policy, reason: str, message: str, *, warning: bool = False) -> None:
        """Once per hold and reason. Also logged, as a terminating namespace takes no Event."""
        said = self._said.setdefault(policy.key, set())
        if (policy.uid, reason) not in said:
            said.add((policy.uid, reason))
            events = self._ctx.events
            (log.warning if warning else log.info)("policy hold", reason=reason, why=message)
            (events.warning if warning else events.normal)(policy, reason, message, once=True)
