"""Gathers each Node with its configured class and the classified pods that are bound to it."""

from collections.abc import Iterable

import attrs

from reconciler.features.snapshot_cpu.node import decisions
from reconciler.features.snapshot_cpu.node.decisions import Snapshot
from reconciler.features.snapshot_cpu.stores import Stores
from reconciler.features.snapshot_cpu.views import Pod
from reconciler.kube.objects import Key, now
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
        watch(stores.rule_maps, lambda _: self.keys())

    def keys(self) -> Iterable[Key]:
        return self._stores.nodes.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        stores, classes = self._stores, self._stores.classes
        if (node := stores.nodes.get(key)) is None:
            return None
        source = None
        if not classes.is_named(key.name):
            source = None if classes.configured(node) is None else stores.rule_map
        elif key.name not in classes.by_variable:
            source = stores.class_map
        bound = stores.bound_to[key.name]
        return Snapshot(node=node, classes=classes, source=source, bound=bound, now=now())

    async def confirm(self, snapshot: Snapshot, plan: Plan, /) -> Snapshot:
        """Read the pods live before a class is replaced: no hold can follow the label's move."""
        if plan.paused or not decisions.replaces_class(snapshot, plan):
            return snapshot
        bound = await self.ctx.api.list(Pod, fields=[Field("spec.nodeName", snapshot.node.name)])
        return attrs.evolve(snapshot, bound=bound)
