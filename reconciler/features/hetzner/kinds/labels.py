"""Label syntax, which Hetzner shares with Kubernetes but for one reserved prefix."""

from collections.abc import Mapping

from reconciler.kube.selectors import is_label_key, is_label_value


def malformed(key: str, value: str = "") -> str | None:
    """What is wrong with a label, if anything."""
    if not is_label_key(key):
        return f"{key!r} is not a valid label key"
    if not is_label_value(value):
        return f"{value!r} is not a valid value for label {key!r}"
    return None


def refused(labels: Mapping[str, str]) -> str | None:
    """Why Hetzner would not take these labels, if it would not."""
    for key, value in sorted(labels.items()):
        if key.startswith("hetzner.cloud/"):
            return f"Hetzner reserves label keys that start with hetzner.cloud/, such as {key!r}"
        if why := malformed(key, value):
            return why
    return None


def selector(labels: Mapping[str, str]) -> str:
    # Selectors have no escaping, so a comma in a value would select something else.
    if why := refused(labels):
        raise ValueError(why)
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
