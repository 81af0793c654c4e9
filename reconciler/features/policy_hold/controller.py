"""Gathers each NetworkPolicy with its namespace and, once it is deleted, the pods that hold it."""

import asyncio
from collections.abc import Iterable

import attrs

from reconciler.features.policy_hold import decisions, evidence, holders, views
from reconciler.features.policy_hold.decisions import Snapshot
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import Pod, Policy
from reconciler.kube import errors
from reconciler.kube.objects import Key, now
from reconciler.kube.views import Namespace
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler

# At the cap we still ask who holds, to name them, but do not wait long for the answer.
_LAST_LOOK_SECONDS = 2


class PolicyReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(self, limits: HoldSettings, ctx: Context) -> None:
        super().__init__(ctx, "policy_hold", "NetworkPolicy")
        self._limits = limits
        self.policies = ctx.watch(Policy, trim=views.trim)
        self._namespaces = ctx.watch(Namespace, trim=views.trim)
        # Every pod's labels would be too much to keep; running pods are read when it matters.
        stopping = ctx.watch(Pod, keep=lambda pod: pod.deleting, trim=views.trim_pod)
        self._stopping = stopping.index(lambda pod: [pod.namespace])
        inside = self.policies.index(lambda policy: [policy.namespace])
        deleted = self.policies.index(lambda policy: [policy.namespace] if policy.deleting else [])

        watch = self.controller.watch
        watch(self.policies)
        watch(self._namespaces, lambda found: (each.key for each in inside[found.name]))
        watch(stopping, lambda pod: (each.key for each in deleted[pod.namespace]))

    def keys(self) -> Iterable[Key]:
        return self.policies.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        if (policy := self.policies.get(key)) is None:
            return None
        snapshot = Snapshot(
            policy=policy,
            namespace=self._namespaces.get(Key("", key.namespace)),
            own_namespace=self.ctx.namespace,
            limits=self._limits,
            now=now(),
        )
        return await self._with_holders(snapshot) if snapshot.wants_finalizer else snapshot

    async def confirm(self, snapshot: Snapshot, plan: Plan, /) -> Snapshot:
        """A release cannot be undone, and the store may lack the namespace's label."""
        opted_out = plan.steps and not snapshot.wants_finalizer
        return await self._with_holders(snapshot, read_namespace=True) if opted_out else snapshot

    async def _with_holders(self, snapshot: Snapshot, *, read_namespace: bool = False) -> Snapshot:
        api, policy, limits = self.ctx.api, snapshot.policy, self._limits
        if (deleted_at := policy.metadata.deletion_timestamp) is None:
            return snapshot
        left = holders.seconds_to_cap(deleted_at, now(), limits)
        try:
            async with asyncio.timeout(max(left, _LAST_LOOK_SECONDS)):
                if read_namespace:
                    namespace = await api.get(Namespace, Key("", policy.namespace))
                    if not (
                        snapshot := attrs.evolve(snapshot, namespace=namespace)
                    ).wants_finalizer:
                        return snapshot
                # The store can show that a hold goes on, but only live reads that it has ended.
                stopping = holders.candidates(policy, self._stopping[policy.namespace])
                found = list(holders.holders(stopping, deleted_at, now(), limits))
                found = found or await evidence.live_holders(api, policy, deleted_at, limits)
        except (errors.Failure, TimeoutError) as error:
            unread = f"its pods cannot be read: {str(error) or 'no answer in time'}"
            return attrs.evolve(snapshot, unread=unread, now=now())
        return attrs.evolve(snapshot, holders=found, now=now())
