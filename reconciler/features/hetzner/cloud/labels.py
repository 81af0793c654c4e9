"""Label syntax, which Hetzner shares with Kubernetes but for one reserved domain."""

import re
from collections.abc import Mapping

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DOMAIN = re.compile(
    r"(?=.{1,253}\Z)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
)


def malformed(key: str, value: str = "") -> str | None:
    """What is wrong with a label, if anything."""
    domain, slash, name = key.rpartition("/")
    if not _NAME.fullmatch(name) or (slash and not _DOMAIN.fullmatch(domain)):
        return f"{key!r} is not a valid label key"
    if value and not _NAME.fullmatch(value):
        return f"{value!r} is not a valid value for label {key!r}"
    return None


def refused(labels: Mapping[str, str]) -> str | None:
    """Why Hetzner would not take these labels, if it would not."""
    for key, value in sorted(labels.items()):
        if "hetzner.cloud" in key:
            return f"Hetzner reserves label keys that contain hetzner.cloud, such as {key!r}"
        if why := malformed(key, value):
            return why
    return None


def selector(labels: Mapping[str, str]) -> str:
    # Selectors have no escaping, so a comma in a value would select something else.
    if why := refused(labels):
        raise ValueError(why)
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
