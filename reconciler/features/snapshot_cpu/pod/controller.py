"""Reports a bound pod that its node's class refuses.

A condition and an Event are all that we may use. Deleting the pod destroys its VM, a failed phase
makes the operator delete it, and any label or annotation makes the kubelet retry a pending wake.
"""

import asyncio
from typing import NamedTuple

from reconciler.features.snapshot_cpu import decisions
from reconciler.features.snapshot_cpu.fleet import Fleet
from reconciler.features.snapshot_cpu.metrics import REFUSALS
from reconciler.features.snapshot_cpu.views import COMPATIBLE, MISMATCH, Pod
from reconciler.kube.client import Patch
from reconciler.kube.objects import JSON, Key, now, timestamp
from reconciler.loop.context import Context
from reconciler.telemetry.logs import log


class _Report(NamedTuple):
    uid: str
    message: str
    at: float


class PodReconciler:
    def __init__(self, fleet: Fleet, ctx: Context, reassert: float) -> None:
        self._fleet = fleet
        self._ctx = ctx
        self._reassert = reassert
        self._reports: dict[Key, _Report] = {}
        controller = ctx.controller("snapshot_cpu_pods", "Pod", self._reconcile)
        controller.watch(fleet.pods)
        controller.watch(fleet.nodes, lambda node: (pod.key for pod in fleet.bound_to[node.name]))
        controller.watch(
            fleet.class_maps,
            lambda found: (pod.key for name in found.data for pod in fleet.bound_to[name]),
        )

    async def _reconcile(self, key: Key) -> float | None:
        pod = self._fleet.pods.get(key)
        message = self._fleet.refusal(pod) if pod else None
        if message is None:
            self._reports.pop(key, None)
        if pod is None or pod.paused or decisions.is_reported(pod, message):
            return None
        if message is None:
            await self._write(pod, {"$patch": "delete"})
            return None

        clock = asyncio.get_running_loop().time
        last = self._reports.get(key)
        if last and (last.uid, last.message) != (pod.uid, message):
            last = None
        # The virtual kubelet overwrites the whole status, and would race us for ever.
        if last and (wait := last.at + self._reassert - clock()) > 0:
            return wait
        condition = {"status": "False", "reason": MISMATCH, "message": message}
        if not (pod.condition and pod.condition.status == "False"):
            condition["lastTransitionTime"] = timestamp(now())
        await self._write(pod, condition)
        self._reports[key] = _Report(pod.uid, message, clock())
        if last is None:
            REFUSALS["report"].inc()
            log.warning("a pod is on a node of another class", why=message)
            self._ctx.events.warning(pod, MISMATCH, message, once=True)
        return None

    async def _write(self, pod: Pod, condition: JSON) -> None:
        patch = {"status": {"conditions": [{"type": COMPATIBLE, **condition}]}}
        await self._ctx.api.patch(
            pod, patch, subresource="status", unchanged=False, kind=Patch.STRATEGIC
        )
