"""Writes a status only if it differs, also under a CRD that is older than the status."""

import asyncio
from typing import TypeVar

from reconciler.features.sandboxes.views import Pool, Sandbox
from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.objects import JSON
from reconciler.telemetry.logs import log

T = TypeVar("T", Pool, Sandbox)

# Older CRDs drop these. Each changes along with some other field, so one that is missing is no
# reason to write, and a restart stays silent.
_OFTEN_PRUNED = ("updated", "taskLastErrorMessage", "pauseObservedGeneration")


class StatusWriter:
    def __init__(self, api: Client, retry: float) -> None:
        self._api = api
        self._retry = retry
        self._pruned = set(_OFTEN_PRUNED)
        self._refused: dict[str, float] = {}
        """Condition types that the CRD lacks, and when to try each again."""

    def differs(self, obj: Pool | Sandbox, status: JSON) -> bool:
        return any(
            obj.status.get(field) != value and (field in obj.status or field not in self._pruned)
            for field, value in self._storable(status).items()
        )

    def retry_in(self, status: JSON) -> float | None:
        """When a condition of this status that was left out is to be tried again."""
        now = asyncio.get_running_loop().time()
        times = (self._refused.get(entry["type"], now) for entry in status.get("conditions", ()))
        return min((time - now for time in times if time > now), default=None)

    async def write(self, obj: T, status: JSON) -> T:
        while self.differs(obj, status):
            sent = self._storable(status)
            try:
                obj = await self._api.patch_status(obj, sent)
            except errors.Invalid as error:
                if not self._learn(error, sent):
                    raise
            else:
                self._pruned |= sent.keys() - obj.status.keys()
                break
        return obj

    def _storable(self, status: JSON) -> JSON:
        if not self._refused or "conditions" not in status:
            return status
        now = asyncio.get_running_loop().time()
        kept = [c for c in status["conditions"] if self._refused.get(c["type"], now) <= now]
        return status | {"conditions": kept}

    def _learn(self, error: errors.Invalid, sent: JSON) -> bool:
        lacking = {
            entry["type"]
            for entry in sent.get("conditions", ())
            for cause in error.causes
            if cause.reason == "FieldValueNotSupported"
            and cause.field.startswith("status.conditions")
            and f'value: "{entry["type"]}"' in cause.message
        }
        for type_ in lacking:
            if type_ not in self._refused:
                log.warning("the BatchSandbox CRD lacks a condition type", condition=type_)
            self._refused[type_] = asyncio.get_running_loop().time() + self._retry
        return bool(lacking)
