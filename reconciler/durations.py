"""Durations as Kubernetes users type them: `30s`, `5m`, `1h30m`."""

import re
from decimal import Decimal

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_PART = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|ms|s|m|h)")
_WHOLE = re.compile(f"(?:{_PART.pattern})+")


def nanoseconds(text: str) -> int:
    if text == "0":
        return 0
    # The upper bound is Go's, where a duration is a signed 64-bit count.
    if len(text) < 100 and _WHOLE.fullmatch(text):
        total = sum(int(Decimal(n) * _NANOSECONDS[unit]) for n, unit in _PART.findall(text))
        if total < 2**63:
            return total
    raise ValueError("a duration such as 30s, 5m or 1h30m")


def seconds(text: str) -> float:
    return nanoseconds(text) / 1e9
