"""Gathers each NetworkPolicy with its namespace and, once it is deleted, the pods that hold it."""

import asyncio
from collections.abc import Iterable

import attrs

from reconciler.features.policy_hold import decisions, evidence, holders, stand_ins, views
from reconciler.features.policy_hold.decisions import Snapshot
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import Pod, Policy
from reconciler.kube import errors
from reconciler.kube.objects import Key, now
from reconciler.kube.views import Namespace
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler

# Before a hand-over, and at the cap, we ask who holds but do not wait long for the answer.
_BRIEF_LOOK_SECONDS = 2


class PolicyReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(self, settings: HoldSettings, ctx: Context) -> None:
        super().__init__(ctx, "policy_hold", "NetworkPolicy")
        self._settings = settings
        self.policies = ctx.watch(Policy, trim=views.trim_policy)
        self._namespaces = ctx.watch(Namespace, trim=views.trim_namespace)
        # Every pod's labels would be too much to keep; running pods are read when it matters.
        stopping = ctx.watch(Pod, keep=lambda pod: pod.deleting, trim=views.trim_pod)
        self._stopping = stopping.index(lambda pod: [pod.namespace])
        inside = self.policies.index(lambda policy: [policy.namespace])
        held = self.policies.index(lambda p: [p.namespace] if stand_ins.held_since(p) else [])
        standing_in = self.policies.index(lambda p: filter(None, [stand_ins.original_of(p)]))

        watch = self.controller.watch
        watch(self.policies, lambda p: [p.key, *(each.key for each in standing_in[p.key])])
        watch(self._namespaces, lambda found: (each.key for each in inside[found.name]))
        watch(stopping, lambda pod: (each.key for each in held[pod.namespace]))

    def keys(self) -> Iterable[Key]:
        return self.policies.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        if (policy := self.policies.get(key)) is None:
            return None
        snapshot = Snapshot(
            policy=policy,
            counterpart=self.policies.get(
                stand_ins.original_of(policy) or stand_ins.key_for(policy)
            ),
            namespace=self._namespaces.get(Key("", key.namespace)),
            own_namespace=self.ctx.namespace,
            settings=self._settings,
            now=now(),
        )
        if snapshot.called_off or snapshot.original_is_back:
            return snapshot
        return await self._with_holders(snapshot)

    async def confirm(self, snapshot: Snapshot, plan: Plan, /) -> Snapshot:
        """Read the namespace before a hold is called off: the store may lack its last change."""
        if plan.steps and snapshot.called_off:
            return await self._with_holders(snapshot, read_namespace=True)
        return snapshot

    async def _with_holders(self, snapshot: Snapshot, *, read_namespace: bool = False) -> Snapshot:
        api, policy, settings = self.ctx.api, snapshot.policy, self._settings
        if (deleted_at := stand_ins.held_since(policy)) is None:
            return snapshot
        left = 0 if snapshot.can_hand_over else holders.seconds_to_cap(deleted_at, now(), settings)
        try:
            async with asyncio.timeout(max(left, _BRIEF_LOOK_SECONDS)):
                if read_namespace:
                    namespace = await api.get(Namespace, Key("", policy.namespace))
                    if (snapshot := attrs.evolve(snapshot, namespace=namespace)).called_off:
                        return snapshot
                # The store can show that a hold goes on, but only live reads that it has ended.
                labels = snapshot.namespace.labels if snapshot.namespace else {}
                needing = holders.selectors(policy, labels)
                stopping = holders.candidates(needing, self._stopping[policy.namespace])
                found = list(holders.holders(stopping, deleted_at, now(), settings))
                found = found or await evidence.live_holders(api, policy, deleted_at, settings)
        except (errors.Failure, TimeoutError) as error:
            unread = f"its pods cannot be read: {str(error) or 'no answer in time'}"
            return attrs.evolve(snapshot, unread=unread, now=now())
        return attrs.evolve(snapshot, holders=found, now=now())
