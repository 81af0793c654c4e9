"""Gathers each Node with its configured class and the classified pods that are bound to it."""

from collections.abc import Iterable

import attrs

from reconciler.features.snapshot_cpu.node import decisions
from reconciler.features.snapshot_cpu.node.decisions import LABEL_DIFFERS, Snapshot
from reconciler.features.snapshot_cpu.stores import Stores
from reconciler.features.snapshot_cpu.views import CLASS, Pod
from reconciler.kube.objects import Key
from reconciler.kube.selectors import Field
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler


class NodeReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(self, stores: Stores, ctx: Context) -> None:
        super().__init__(ctx, "snapshot_cpu_nodes", "Node")
        self._stores = stores
        watch = self.controller.watch
        watch(stores.nodes)
        watch(stores.pods, lambda pod: [Key("", pod.spec.node_name)] if pod.spec.node_name else [])
        watch(
            stores.class_maps, lambda found: (key for key in self.keys() if key.name in found.data)
        )

    def keys(self) -> Iterable[Key]:
        return self._stores.nodes.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        stores, classes = self._stores, self._stores.classes
        if (node := stores.nodes.get(key)) is None:
            return None
        listed = key.name in classes.by_config_map and key.name not in classes.by_variable
        return Snapshot(
            node=node,
            classes=classes,
            class_map=stores.class_map if listed else None,
            bound=stores.bound_to[key.name],
        )

    async def confirm(self, snapshot: Snapshot, plan: Plan, /) -> Snapshot:
        """The scheduler may just have bound a pod by the old label, and no hold can follow it."""
        relabels = not plan.paused and any(step.reason == LABEL_DIFFERS for step in plan.steps)
        if not (relabels and snapshot.node.labels.get(CLASS)):
            return snapshot
        bound = await self.ctx.api.list(Pod, fields=[Field("spec.nodeName", snapshot.node.name)])
        return attrs.evolve(snapshot, bound=bound)
