"""How large an object may be. Each limit bounds work that is done without yielding the event loop.

docs/sandbox-reference.md lists them.
"""

from typing import Any

import msgspec

from reconciler.features.sandboxes.views import InvalidSpec

REPLICAS = 5_000
"""Also of the patches in one list, and of the names in one allocation annotation."""
POOL_MINIMUM = 10_000
"""Of `bufferMin` and `poolMin`. A maximum is only compared with, so it has no limit."""
TEMPLATE_BYTES = 256 << 10
"""Of a template or one patch, as compact JSON."""
PATCHED_BYTES = 32 << 20
"""A template's size times the number of its patches, each of which has to be tried on it."""
PROFILE_BYTES = 64 << 10

# For `poolRef: "*"`, where each expression is tried on each Pool.
POOLS_TO_CHOOSE_FROM = 1_000
AFFINITY_EXPRESSIONS = 32
AFFINITY_VALUES = 500
RESOURCE_REQUESTS = 200

LABEL_VALUE = 63


def excess(what: str, amount: int, limit: int) -> str:
    """Empty if `amount` is within the limit."""
    return f"{what} is {amount}, above the limit of {limit}" if amount > limit else ""


def require(what: str, amount: int, limit: int) -> None:
    if problem := excess(what, amount, limit):
        raise InvalidSpec(problem)


def checked_size(value: Any, field: str) -> int:
    try:
        size = len(msgspec.json.encode(value))
    except RecursionError:
        raise InvalidSpec(f"{field} is nested too deeply") from None
    require(f"the size in bytes of {field}", size, TEMPLATE_BYTES)
    return size


def require_label_value(name: str, label: str) -> None:
    if len(name) > LABEL_VALUE:
        raise InvalidSpec(
            f"the name has {len(name)} characters, but the pod label {label} holds {LABEL_VALUE}"
        )
