"""The `Restart` strategy. Keyed by pod, so that a slow exec holds up no Pool."""

import asyncio
from collections.abc import Sequence

from reconciler.features.sandboxes import metrics, recycling
from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.recycling import Action
from reconciler.features.sandboxes.stock import Place
from reconciler.features.sandboxes.views import RESTART_RECORD, Pod
from reconciler.kube import errors
from reconciler.kube.objects import Key, now
from reconciler.telemetry.logs import log

_PROTOCOL = "v4.channel.k8s.io"
_EXEC_SECONDS = 10


class RestartController:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    async def reconcile(self, key: Key) -> float | None:
        ledger, ctx = self._cluster.ledger, self._cluster.ctx
        pod = self._cluster.pods.get(key)
        if pod is None or ledger.place(key) is not Place.RETURNED:
            return None
        if (pool := ledger.pool_of(pod)) is None:
            return None
        verdict = recycling.judge(ledger, pod, now())
        if verdict.action is Action.DELETE:
            ledger.on_change(pool.key)
        if verdict.action is not Action.RESTART:
            return verdict.seconds
        with ledger.restarting(pod):
            try:
                annotations = {RESTART_RECORD: verdict.record}
                await ctx.api.patch(pod, {"metadata": {"annotations": annotations}})
                for container in verdict.containers:
                    await self._exec(pod, container, verdict.command)
            except errors.Forbidden:
                message = (
                    "Restart may not exec into or annotate pods, so released pods are deleted;"
                    " the component sandboxes-exec grants that"
                )
                ctx.events.warning(pool, "FailedRecyclePod", message, once=True)
                ledger.doom(pod)
                ledger.on_change(pool.key)
                return None
        metrics.PODS.labels("restarted").inc()
        ctx.events.normal(pool, "PodRecycled", f"Restarting the containers of {pod.name}")
        return verdict.seconds

    async def _exec(self, pod: Pod, container: str, command: Sequence[str]) -> None:
        query = [("container", container), ("stdout", "true"), ("stderr", "true")]
        query += [("command", word) for word in command]
        try:
            async with (
                asyncio.timeout(_EXEC_SECONDS),
                self._cluster.ctx.api.websocket(pod, "exec", query, _PROTOCOL) as socket,
            ):
                async for _ in socket:
                    pass
        except (errors.Forbidden, errors.WriteRefused):
            raise
        except (errors.Failure, TimeoutError) as error:
            # A command that works ends its own session, so only the container's new id counts.
            log.debug("exec failed", container=container, error=str(error))
