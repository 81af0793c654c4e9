"""The annotations by which users steer a roll."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import attrs

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Pool, period
from reconciler.kube.objects import Object
from reconciler.loop.findings import Finding, State
from reconciler.words import quoted

_SHOWN = 60


@attrs.frozen(kw_only=True)
class Policy:
    soak: timedelta | None
    """None if it is malformed, which holds the roll: the user asked for a wait of some length."""
    repair_after: timedelta | None
    replace_older_than: datetime | None
    roll_after: tuple[str, ...]
    """The names of the pools that must have rolled out first."""


def read(pool: Pool) -> Policy:
    return Policy(
        soak=period(pool.annotations.get(keys.SOAK, "0")),
        repair_after=period(pool.annotations.get(keys.REPAIR_AFTER, "")),
        replace_older_than=_time(pool.annotations.get(keys.REPLACE_OLDER_THAN, "")),
        roll_after=_names(pool.annotations.get(keys.ROLL_AFTER, "")),
    )


def is_set(key: str, *objects: Object | None) -> bool:
    return any(each and each.annotations.get(key) == "true" for each in objects)


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text.replace(",", " ").split()))


def _time(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        if (time := datetime.fromisoformat(text)).tzinfo:
            return time.astimezone(UTC)
    return None


_BOOLEAN = {"true": True, "false": False}.get, '"true" or "false"'
_DURATION = period, "a duration such as 10m"
_FORMATS: dict[str, tuple[Callable[[str], object], str]] = {
    keys.REPLACE: _BOOLEAN,
    keys.ALLOW_STRANDING: _BOOLEAN,
    keys.SOAK: _DURATION,
    keys.REPAIR_AFTER: _DURATION,
    keys.ROLL_AFTER: (_names, "the names of pools"),
    keys.REPLACE_OLDER_THAN: (_time, "a time such as 2030-01-31T08:00:00Z"),
}


def mistakes(obj: Object) -> Iterator[Finding]:
    """Of a pool, a claim or a Node."""
    belong = keys.ON_POOLS if isinstance(obj, Pool) else keys.ON_NODES
    for key, (parse, expected) in _FORMATS.items():
        if (text := obj.annotations.get(key)) is None:
            continue
        if key not in belong:
            place = "a NodePool" if key in keys.ON_POOLS else "a Node or NodeClaim"
            message = f"the annotation {key} belongs on {place}"
        elif parse(text) is None:
            message = f"the annotation {key} is {quoted(text[:_SHOWN])}; expected {expected}"
        else:
            continue
        holds = key == keys.SOAK and key in belong
        advice = f"correct it; until then {'no node is replaced' if holds else 'it has no effect'}"
        yield Finding(obj.ref, State.INVALID, "InvalidAnnotation", message, advice=advice)
