"""Publishes each configured node's class as its label, or holds the change."""

from reconciler.features.snapshot_cpu import explain
from reconciler.features.snapshot_cpu.fleet import Fleet
from reconciler.kube.objects import Key
from reconciler.loop.context import Context
from reconciler.telemetry.logs import log


class NodeReconciler:
    def __init__(self, fleet: Fleet, ctx: Context) -> None:
        self._fleet = fleet
        self._ctx = ctx
        controller = ctx.controller("snapshot_cpu_nodes", "Node", self._reconcile)
        controller.watch(fleet.nodes)
        controller.watch(
            fleet.pods, lambda pod: [Key("", pod.spec.node_name)] if pod.spec.node_name else []
        )
        controller.watch(fleet.class_maps, lambda found: (Key("", name) for name in found.data))

    async def _reconcile(self, key: Key) -> None:
        fleet, events = self._fleet, self._ctx.events
        class_map = fleet.class_map
        if class_map and not class_map.paused and fleet.classes.is_invalid(key.name):
            message = explain.invalid_entry(class_map, key.name)
            events.warning(class_map, explain.INVALID_CLASS, message, once=True)
        if (node := fleet.nodes.get(key)) is None or fleet.paused_by(node):
            return
        step = await fleet.confirmed_step(node)
        if not step.patch:
            return
        message = explain.node_change(node, fleet.classes, step)
        await self._ctx.api.patch(node, step.patch)
        if step.holders:
            log.warning("holding a class change", why=message)
            events.warning(node, explain.CHANGE_HELD, message)
        else:
            log.info("updated a node", change=message)
