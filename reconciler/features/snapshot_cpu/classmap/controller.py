"""Gathers the class ConfigMap with the names of the Nodes, and the rules ConfigMap."""

from collections.abc import Iterable

from reconciler.features.snapshot_cpu.classmap import decisions
from reconciler.features.snapshot_cpu.classmap.decisions import Snapshot
from reconciler.features.snapshot_cpu.stores import Stores
from reconciler.features.snapshot_cpu.views import Node
from reconciler.kube.objects import Key
from reconciler.kube.views import ConfigMap
from reconciler.loop.context import Context
from reconciler.loop.reconciler import Reconciler


class ClassMapReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(self, stores: Stores, ctx: Context) -> None:
        super().__init__(ctx, "snapshot_cpu_classes", "ConfigMap")
        self._stores = stores
        self.controller.watch(stores.class_maps)
        # An entry that names no Node is a finding, so a Node matters only as it comes or goes.
        self.controller.watch(stores.nodes, self._if_named, when=lambda _old, _new: False)

    def _if_named(self, node: Node) -> Iterable[Key]:
        return self.keys() if self._stores.classes.is_named(node.name) else ()

    def keys(self) -> Iterable[Key]:
        return [self._stores.class_map_key]

    async def observe(self, key: Key) -> Snapshot:
        stores = self._stores
        nodes = {each.name for each in stores.nodes.stored_keys()}
        return Snapshot(class_map=stores.class_map, classes=stores.classes, nodes=nodes)


class RuleMapReconciler(Reconciler[ConfigMap]):
    decide = staticmethod(decisions.decide_rules)

    def __init__(self, stores: Stores, ctx: Context) -> None:
        super().__init__(ctx, "snapshot_cpu_rules", "ConfigMap")
        self._rule_maps = stores.rule_maps
        self.controller.watch(stores.rule_maps)

    def keys(self) -> Iterable[Key]:
        return self._rule_maps.stored_keys()

    async def observe(self, key: Key) -> ConfigMap | None:
        return self._rule_maps.get(key)
