"""Gathers each classified pod with what its node's class makes of it."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from reconciler.features.snapshot_cpu import classes
from reconciler.features.snapshot_cpu.metrics import REFUSALS
from reconciler.features.snapshot_cpu.pod import decisions
from reconciler.features.snapshot_cpu.pod.decisions import Snapshot
from reconciler.features.snapshot_cpu.stores import Stores
from reconciler.kube.objects import Key, now
from reconciler.loop.applier import Applied
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler


class _Report(NamedTuple):
    uid: str
    refusal: str
    reassert_at: float


class PodReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(self, stores: Stores, ctx: Context, reassert: float) -> None:
        super().__init__(ctx, "snapshot_cpu_pods", "Pod")
        self._stores = stores
        self._reassert = reassert
        self._reports: dict[Key, _Report] = {}
        watch, bound_to = self.controller.watch, stores.bound_to
        watch(stores.pods)
        watch(stores.nodes, lambda node: (pod.key for pod in bound_to[node.name]))
        watch(
            stores.class_maps,
            lambda found: (p.key for p in stores.pods if p.spec.node_name in found.data),
        )

    def keys(self) -> Iterable[Key]:
        return self._stores.pods.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        stores, refusal, reassert_in = self._stores, None, None
        if (pod := stores.pods.get(key)) is None:
            return None
        if name := pod.spec.node_name:
            node_class = stores.classes.of(name, stores.nodes.get(Key("", name)))
            refusal = classes.refusal(pod, name, node_class)
        if (last := self._reports.get(key)) and (last.uid, last.refusal) == (pod.uid, refusal):
            reassert_in = last.reassert_at - asyncio.get_running_loop().time()
        return Snapshot(pod=pod, refusal=refusal, reassert_in=reassert_in, now=now())

    def record(self, snapshot: Snapshot, plan: Plan, applied: Applied, /) -> None:
        if snapshot.refusal is None:
            self.forget(snapshot.pod.key)
        elif applied.done:
            due = asyncio.get_running_loop().time() + self._reassert
            self._reports[snapshot.pod.key] = _Report(snapshot.pod.uid, snapshot.refusal, due)
            if snapshot.reassert_in is None:
                REFUSALS["report"].inc()

    def forget(self, key: Key) -> None:
        self._reports.pop(key, None)
