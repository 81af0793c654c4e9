"""Gathers the class ConfigMap with the names of the Nodes."""

from collections.abc import Iterable

from reconciler.features.snapshot_cpu.classmap import decisions
from reconciler.features.snapshot_cpu.classmap.decisions import Snapshot
from reconciler.features.snapshot_cpu.stores import Stores
from reconciler.kube.objects import Key
from reconciler.loop.context import Context
from reconciler.loop.reconciler import Reconciler


class ClassMapReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(self, stores: Stores, ctx: Context) -> None:
        super().__init__(ctx, "snapshot_cpu_classes", "ConfigMap")
        self._stores = stores
        self.controller.watch(stores.class_maps)
        self.controller.needs(stores.nodes)

    def keys(self) -> Iterable[Key]:
        return [self._stores.class_map_key]

    async def observe(self, key: Key) -> Snapshot:
        stores = self._stores
        nodes = {each.name for each in stores.nodes.stored_keys()}
        return Snapshot(class_map=stores.class_map, classes=stores.classes, nodes=nodes)
