"""Writes a status only if it differs, also under a CRD that is older than the status."""

import asyncio
from collections.abc import Mapping
from typing import TypeVar

import attrs

from reconciler.features.sandboxes.views import Pool, Sandbox
from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.objects import JSON
from reconciler.telemetry.logs import log

T = TypeVar("T", Pool, Sandbox)

# Older CRDs drop these. Each changes along with some other field, so one that is missing is no
# reason to write, and a restart stays silent.
_OFTEN_PRUNED = ("updated", "taskLastErrorMessage", "pauseObservedGeneration")


@attrs.frozen(kw_only=True)
class StatusSchema:
    """What we have learnt that the installed CRD does not store."""

    pruned: frozenset[str] = frozenset(_OFTEN_PRUNED)
    refused: Mapping[str, float] = attrs.field(factory=dict)
    """Condition types that it lacks, with the seconds until each is tried again."""

    def storable(self, status: JSON) -> JSON:
        if not self.refused or "conditions" not in status:
            return status
        kept = [each for each in status["conditions"] if each["type"] not in self.refused]
        return status | {"conditions": kept}

    def differs(self, obj: Pool | Sandbox, status: JSON) -> bool:
        return any(
            obj.status.get(field) != value and (field in obj.status or field not in self.pruned)
            for field, value in self.storable(status).items()
        )

    def retry_in(self, status: JSON) -> float | None:
        """When a condition of this status that was left out is to be tried again."""
        types = (each["type"] for each in status.get("conditions", ()))
        return min((self.refused[each] for each in types if each in self.refused), default=None)


class StatusWriter:
    def __init__(self, api: Client, retry: float) -> None:
        self._api = api
        self._retry = retry
        self._pruned = frozenset(_OFTEN_PRUNED)
        self._refused: dict[str, float] = {}
        """Condition types that the CRD lacks, and when to try each again."""

    def schema(self) -> StatusSchema:
        now = asyncio.get_running_loop().time()
        refused = {type_: due - now for type_, due in self._refused.items() if due > now}
        return StatusSchema(pruned=self._pruned, refused=refused)

    async def write(self, obj: T, status: JSON) -> T:
        while (schema := self.schema()).differs(obj, status):
            sent = schema.storable(status)
            try:
                obj = await self._api.patch_status(obj, sent)
            except errors.Invalid as error:
                if not self._learn(error, sent):
                    raise
            else:
                self._pruned = self._pruned.union(sent.keys() - obj.status.keys())
                break
        return obj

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
