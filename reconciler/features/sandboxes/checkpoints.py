"""The kinds of snapshot that we cannot take or restore.

We save root filesystems. OpenSandbox can also save a VM's memory, and treating such a pod or
snapshot as one of ours would drop that state for good.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from reconciler.features.sandboxes.views import (
    CHECKPOINT_PROVIDER,
    Pod,
    Pool,
    Sandbox,
    SandboxSnapshot,
)
from reconciler.loop.feature import Check
from reconciler.words import clipped, quoted, some

UNSUPPORTED_PROVIDER = "UnsupportedCheckpointProvider"
UNSUPPORTED_FORMAT = "UnsupportedSnapshotFormat"


def _foreign_provider(annotations: Mapping[str, str]) -> str:
    provider = annotations.get(CHECKPOINT_PROVIDER, "").strip().lower()
    return "" if provider in ("", "rootfs") else quoted(clipped(provider))


def provider_problem(pods: Iterable[Pod]) -> str:
    """Why one of these pods cannot be saved; empty if all can."""
    for pod in pods:
        if provider := _foreign_provider(pod.annotations):
            return (
                f"pod {pod.name} has the checkpoint provider {provider}; only rootfs is supported"
            )
    return ""


def format_problem(snapshot: SandboxSnapshot | None) -> str:
    """Why the snapshot can be neither finished nor restored; empty if it can."""
    if snapshot is None or snapshot.status.format in ("", "rootfs-v1"):
        return ""
    format_ = quoted(clipped(snapshot.status.format))
    return f"{snapshot.ref} has the format {format_}; only rootfs-v1 is supported"


def _template_provider(template: Any) -> str:
    # Nothing validates a template, so any level may be missing or of another type.
    with suppress(AttributeError, KeyError, TypeError):
        return _foreign_provider(template["metadata"]["annotations"])
    return ""


def preflight(
    owners: Iterable[Pool | Sandbox], pods: Iterable[Pod], snapshots: Iterable[SandboxSnapshot]
) -> Iterator[Check]:
    """What would stop working if we took over from OpenSandbox's controller."""
    providers = [(each, _template_provider(each.spec.template)) for each in owners]
    named = [f"{each.ref} ({provider})" for each, provider in providers if provider]
    named += [f"{pod.ref} ({p})" for pod in pods if (p := _foreign_provider(pod.annotations))]
    if named:
        message = f"pauses and snapshots are refused for {some(named)}"
        advice = "keep OpenSandbox's controller if these must be paused"
        yield Check("checkpoint providers", "warning", message, advice)
    else:
        yield Check("checkpoint providers", "ok", "none but rootfs is in use")

    if named := [f"{s.ref} ({clipped(s.status.format)})" for s in snapshots if format_problem(s)]:
        advice = "resume their sandboxes with OpenSandbox's controller first, or delete them"
        yield Check("snapshot formats", "failed", f"we cannot restore {some(named)}", advice)
    else:
        yield Check("snapshot formats", "ok", "none but rootfs-v1 is in use")
