"""The features, and the switch of each. A feature is imported only when it is used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reconciler.loop.feature import Feature

_ON_OFF = ("false", "true")

SWITCHES: dict[str, tuple[str, ...]] = {
    "hypervisors": _ON_OFF,
    "snapshot_cpu": _ON_OFF,
    "hetzner": ("off", "companion", "standalone"),
    "teardown": _ON_OFF,
    "policy_hold": _ON_OFF,
    "sandboxes": _ON_OFF,
}
"""What each feature's variable accepts. The first value is the default, and means off."""


def switch(name: str) -> str:
    return f"RECONCILER_{name.upper()}"


def load(name: str) -> "type[Feature[Any]]":
    feature: type[Feature[Any]] = importlib.import_module(f"{__name__}.{name}.feature").FEATURE
    return feature
