"""Gathers each classified pod with what its node's class makes of it."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from reconciler.features.snapshot_cpu import classes
from reconciler.features.snapshot_cpu.metrics import REFUSALS
from reconciler.features.snapshot_cpu.pod import decisions
from reconciler.features.snapshot_cpu.pod.decisions import Snapshot
from reconciler.features.snapshot_cpu.stores import Stores
from reconciler.features.snapshot_cpu.views import TAINT, Pod
from reconciler.kube.objects import Key, now
from reconciler.kube.taints import has_taint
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
        self._of_class = stores.nodes.index(lambda node: [node.cpu_class])
        self._changing = stores.nodes.index(lambda n: [n.name] * has_taint(n.spec.taints, TAINT))
        unbound = stores.pods.index(lambda pod: [] if pod.spec.node_name else [pod.cpu_class])
        watch(stores.pods, self._affected)
        watch(
            stores.nodes,
            lambda node: (p.key for p in bound_to[node.name] + unbound[node.cpu_class]),
        )
        watch(
            stores.class_maps,
            lambda found: (p.key for p in stores.pods if p.spec.node_name in found.data),
        )
        watch(stores.rule_maps, lambda _: self.keys())

    def _affected(self, pod: Pod) -> Iterable[Key]:
        """Itself, and while its node's class is changing, the pods that it may hold up."""
        name = pod.spec.node_name
        others = self._stores.bound_to[name] if self._changing[name] else ()
        return [pod.key, *(each.key for each in others if each.cpu_class != pod.cpu_class)]

    def keys(self) -> Iterable[Key]:
        return self._stores.pods.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        if (pod := self._stores.pods.get(key)) is None:
            return None
        refusal, reassert_in = self._refusal(pod), None
        if (last := self._reports.get(key)) and (last.uid, last.refusal) == (pod.uid, refusal):
            reassert_in = last.reassert_at - asyncio.get_running_loop().time()
        return Snapshot(
            pod=pod,
            refusal=refusal,
            has_nowhere_to_go=not (pod.spec.node_name or self._of_class[pod.cpu_class]),
            reassert_in=reassert_in,
            now=now(),
        )

    def _refusal(self, pod: Pod) -> str | None:
        stores, name = self._stores, pod.spec.node_name
        if not name:
            return None
        if (node := stores.nodes.get(Key("", name))) is None:
            return classes.refusal(pod, name, stores.classes.current(name, None))
        return classes.complaint(pod, node, stores.classes.eventual(node), stores.bound_to[name])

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
