"""Keeps each HCloudNodeClass's status: its four checks, and its resolved images."""

import msgspec

from reconciler.features.hetzner import classes
from reconciler.features.hetzner.fleet import Fleet
from reconciler.features.hetzner.standalone import userdata
from reconciler.features.hetzner.views import CLASSES
from reconciler.kube.objects import Key, now
from reconciler.loop.backoff import Backoff
from reconciler.telemetry.logs import log


class Validation:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        # Secrets are not watched, and one is often created just after its class.
        self._secret_retry = Backoff(min(1, fleet.settings.poll), fleet.settings.poll)
        fleet.ctx.controller("hetzner-classes", CLASSES.kind, self._reconcile).watch(fleet.classes)

    async def _reconcile(self, key: Key) -> float | None:
        api, before = self._fleet.ctx.api, self._fleet.classes.get(key)
        if before is None or before.paused:
            self._secret_retry.forget(key)
            return None
        evidence = self._fleet.evidence()
        facts = await evidence.about(before)
        user_data, _ = await userdata.read(api, before)
        after = classes.validated(before, facts, user_data, now())
        if after.status != before.status:
            await api.patch_status(before, msgspec.to_builtins(after.status))
            if after.images != before.images:
                log.info("resolved images", images=after.images, before=before.images)
            if not after.ready:
                log.warning("a class is not ready", why=classes.why_unready(after))
        if user_data.holds:
            self._secret_retry.forget(key)
            return evidence.recheck
        return min(evidence.recheck, self._secret_retry.next_delay(key))
