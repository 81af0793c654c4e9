"""For `plan`: the classes that an edit leaves with no node."""

from collections.abc import Iterator

from reconciler.features.snapshot_cpu.stores import Stores
from reconciler.kube.objects import V
from reconciler.loop.context import Context
from reconciler.loop.findings import Finding, State
from reconciler.loop.store import Store
from reconciler.words import some


def lost_classes(stores: Stores, ctx: Context) -> Iterator[Finding]:
    """Warn of each. A snapshot can be kept with no pod, and then nothing holds the change."""
    if not ctx.edited:
        return
    class_map, rule_map = (
        next((each for each in _unedited(store, ctx) if each.key == key), None)
        for store, key in (
            (stores.class_maps, stores.class_map_key),
            (stores.rule_maps, stores.rule_map_key),
        )
    )
    before, after = stores.classes_by(class_map, rule_map), stores.classes
    kept = {after.eventual(node) for node in stores.nodes}
    lost: dict[str, list[str]] = {}
    for node in _unedited(stores.nodes, ctx):
        if (cpu_class := before.eventual(node)) and cpu_class not in kept:
            lost.setdefault(cpu_class, []).append(node.name)
    for cpu_class, names in sorted(lost.items()):
        yield Finding(
            None,
            State.WARNING,
            "LastNodeOfClass",
            f'no node is left with the class "{cpu_class}" ({some(sorted(names))} had it),'
            " so a snapshot of that class cannot wake anywhere",
            advice="keep one such node until no hibernated VM needs it",
        )


def _unedited(store: Store[V], ctx: Context) -> list[V]:
    """The store's objects as the cluster has them."""
    former = (each for each in ctx.unedited.values() if isinstance(each, store.view))
    return [*(each for each in store if each.ref not in ctx.edited), *former]
