"""A sandbox's three allocation annotations, which are the only lasting record of who holds what."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import attrs
import msgspec

from reconciler.features.sandboxes import limits, views
from reconciler.features.sandboxes.views import (
    ALLOC_RELEASE,
    ALLOC_RELEASED,
    ALLOC_STATUS,
    Sandbox,
    compact,
)
from reconciler.kube.objects import JSON
from reconciler.settings import object_name

ANNOTATIONS = (ALLOC_STATUS, ALLOC_RELEASE, ALLOC_RELEASED)
_SHORT_RECORD = 2048


@attrs.frozen
class Record:
    pods: tuple[str, ...] = ()
    """By replica index. Released names stay."""
    pool: str = ""
    generation: object = None
    release: frozenset[str] = frozenset()
    released: frozenset[str] = frozenset()
    present: bool = False
    error: str = ""
    """Why it cannot be read. Then `pods` is `mentioned`, or empty if that is above the limit."""
    mentioned: frozenset[str] = frozenset()
    """Whatever could be a pod's name in the text of a record that cannot be read."""

    @property
    def held(self) -> list[str]:
        return [name for name in self.pods if name not in self.released]

    def in_use(self, name: str) -> bool:
        return name not in self.release and name not in self.released


def read(sandbox: Sandbox) -> Record:
    get = sandbox.annotations.get
    status, release, released = (
        get(ALLOC_STATUS, ""),
        get(ALLOC_RELEASE, ""),
        get(ALLOC_RELEASED, ""),
    )
    short = len(status) + len(release) + len(released) <= _SHORT_RECORD
    return (_parse_short if short else _parse_long)(status, release, released)


def _parse(status: str, release: str, released: str) -> Record:
    try:
        body = _document(ALLOC_STATUS, status)
        pods, pool = _names(ALLOC_STATUS, body), body.get("poolRef") or ""
        if status and "pods" not in body:
            raise ValueError(f'{ALLOC_STATUS} has no "pods"')
        if len(set(pods)) < len(pods):
            raise ValueError(f"{ALLOC_STATUS} names a pod twice")
        if not isinstance(pool, str):
            raise ValueError(f'{ALLOC_STATUS} has a "poolRef" that is not text')
        return Record(
            pods,
            "" if pool == views.ANY_POOL else pool,
            body.get("generation"),
            frozenset(_names(ALLOC_RELEASE, _document(ALLOC_RELEASE, release))),
            frozenset(_names(ALLOC_RELEASED, _document(ALLOC_RELEASED, released))),
            present=bool(status),
        )
    except ValueError as error:
        words = re.findall(r"[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?", status)
        mentioned = frozenset(words)
        pods = tuple(dict.fromkeys(words)) if len(mentioned) <= limits.REPLICAS else ()
        return Record(pods, present=True, error=str(error), mentioned=mentioned)


# A long record takes megabytes, and has a new version for every few pods that it gets.
_parse_short = lru_cache(maxsize=512)(_parse)
_parse_long = lru_cache(maxsize=4)(_parse)


def _document(annotation: str, text: str) -> JSON:
    try:
        return msgspec.json.decode(text, type=dict) if text else {}
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{annotation} is not a JSON object: {error}") from None


def _names(annotation: str, body: JSON) -> tuple[str, ...]:
    if isinstance(listed := body.get("pods"), list):
        limits.require(f"the number of pods in {annotation}", len(listed), limits.REPLICAS)
    try:
        names = msgspec.convert(listed, tuple[str, ...] | None)
        return tuple(map(object_name, names or ()))
    except (msgspec.ValidationError, ValueError):
        raise ValueError(f'{annotation} has "pods" that is not a list of pod names') from None


def addresses(sandbox: Sandbox) -> set[str]:
    """Whatever in `endpoints` could be an IP, however mangled the rest is."""
    return set(re.findall(r"[0-9a-f.:]+", sandbox.annotations.get(views.ENDPOINTS, "")))


def _edited(sandbox: Sandbox, annotation: str, **changes: object) -> dict[str, str]:
    body = _document(annotation, sandbox.annotations.get(annotation, ""))
    return {annotation: compact(body | changes)}


def allocated(sandbox: Sandbox, pool: str, pods: Sequence[str]) -> dict[str, str]:
    generation = sandbox.metadata.generation
    return _edited(sandbox, ALLOC_STATUS, pods=pods, poolRef=pool, generation=generation)


def extended(record: Record, lost: Collection[str], granted: Sequence[str]) -> list[str]:
    """The record's pods, with new ones first in the places of `lost` and then at the end."""
    supply = iter(granted)
    return [*(next(supply, name) if name in lost else name for name in record.pods), *supply]


def adding(
    sandbox: Sandbox, annotation: str, stored: frozenset[str], names: Iterable[str]
) -> dict[str, str]:
    """The change to one of the two cumulative lists, if any."""
    merged = stored.union(names)
    return {} if merged == stored else _edited(sandbox, annotation, pods=sorted(merged))


def is_plain_legacy(sandbox: Sandbox, record: Record) -> bool:
    """Whether the annotations allow a backfill: a bare list of pods, none of them released."""
    if record.error or record.pool or not record.pods:
        return False
    status, *releases = (_document(name, sandbox.annotations.get(name, "")) for name in ANNOTATIONS)
    return (
        status.keys() == {"pods"}
        and all(
            body.get("pods") is not None or not sandbox.annotations.get(name)
            for name, body in zip(ANNOTATIONS[1:], releases, strict=True)
        )
        and all(map(record.in_use, record.pods))
    )
