"""Deletes a sandbox at its `expireTime`. On its own, so that no backoff elsewhere delays it."""

from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.views import InvalidSpec
from reconciler.kube.objects import Key, now


class ExpiryController:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    async def reconcile(self, key: Key) -> float | None:
        sandbox = self._cluster.sandboxes.get(key)
        if sandbox is None or sandbox.deleting or sandbox.paused:
            return None
        try:
            expiry = sandbox.expiry()
        except InvalidSpec as error:
            self._cluster.ctx.events.warning(sandbox, "InvalidSpec", str(error), once=True)
            return None
        if expiry is None:
            return None
        if (left := (expiry - now()).total_seconds()) > 0:
            return left
        await self._cluster.ctx.api.delete(sandbox, unchanged=True)
        return None
