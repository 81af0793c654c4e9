"""Our taint and our pod condition, for `reconciler release`."""

import msgspec

from reconciler.features.snapshot_cpu.views import COMPATIBLE, TAINT, Node
from reconciler.kube.client import Client, Scope, decoder
from reconciler.kube.conditions import Conditions, find, without
from reconciler.kube.kinds import PODS
from reconciler.kube.objects import Object, View
from reconciler.kube.taints import has_taint, without_taint
from reconciler.loop.feature import Mark


class _Status(View, frozen=True):
    conditions: Conditions = ()


class _Pod(Object, frozen=True):
    resource = PODS
    status: _Status = _Status()


def _pod_mark(raw: msgspec.Raw) -> Mark | None:
    pod: _Pod = decoder(_Pod).decode(raw)
    if not find(pod.status.conditions, COMPATIBLE):
        return None
    undo = {"status": {"conditions": without(pod.status.conditions, COMPATIBLE)}}
    return Mark(pod, f"condition {COMPATIBLE}", undo, "status")


async def marks(api: Client) -> list[Mark]:
    on_nodes = [
        Mark(node, f"taint {TAINT['key']}", {"spec": {"taints": without_taint(taints, TAINT)}})
        for node in await api.list(Node)
        if has_taint(taints := node.spec.taints, TAINT)
    ]
    on_pods, _ = await api.scan(Scope(PODS), _pod_mark)
    return [*on_nodes, *on_pods]
