"""Gathers the policy's parameter with the class of every node."""

from collections.abc import Iterable

from reconciler.features.snapshot_cpu.params import decisions
from reconciler.features.snapshot_cpu.params.decisions import Snapshot
from reconciler.features.snapshot_cpu.stores import Stores
from reconciler.features.snapshot_cpu.views import Params
from reconciler.kube.objects import Key
from reconciler.kube.selectors import named
from reconciler.loop.context import Context
from reconciler.loop.reconciler import Reconciler
from reconciler.turns import in_turns


class ParamsReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(self, stores: Stores, ctx: Context, name: str) -> None:
        super().__init__(ctx, "snapshot_cpu_params", "ServiceAccount")
        self._stores = stores
        self._key = Key(ctx.namespace, name)
        self._params = ctx.watch(Params, namespaces=[ctx.namespace], fields=[named(name)])
        watch = self.controller.watch
        watch(self._params)
        watch(stores.class_maps, lambda _: self.keys())
        watch(stores.nodes, lambda _: self.keys(), when=lambda a, b: a.cpu_class != b.cpu_class)

    @property
    def params(self) -> Params | None:
        return self._params.get(self._key)

    def keys(self) -> Iterable[Key]:
        return [self._key]

    async def observe(self, key: Key) -> Snapshot | None:
        if (params := self.params) is None:
            return None
        classes, nodes = self._stores.classes, {node.name: node for node in self._stores.nodes}
        names = nodes.keys() | classes.by_config_map.keys() | classes.by_variable.keys()
        current = {
            name: cpu_class
            async for name in in_turns(names)
            if (cpu_class := classes.current(name, nodes.get(name)))
        }
        return Snapshot(params=params, classes=current)
