"""Containers that restarted while a sandbox held them, and so lost their files and processes.

A pool pod may have restarted before it was handed out, as it always has under the `Restart`
strategy. So the allocation notes each pod's restart count, unless that is zero.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from reconciler.features.sandboxes.views import EARLIER_RESTARTS, Pod, Sandbox, compact, created
from reconciler.words import counted

RESTARTED = "ContainerRestarted"


class Crash(NamedTuple):
    pod: Pod
    message: str


def _earlier(sandbox: Sandbox) -> dict[str, int]:
    try:
        text = sandbox.annotations.get(EARLIER_RESTARTS) or "{}"
        return msgspec.json.decode(text, type=dict[str, int])
    except (msgspec.DecodeError, RecursionError):
        return {}  # At worst, an earlier restart is reported too.


def noted(sandbox: Sandbox, granted: Mapping[str, int]) -> dict[str, str]:
    """The annotation to write with an allocation, given its pods' restart counts above zero."""
    return {EARLIER_RESTARTS: compact({**_earlier(sandbox), **granted})} if granted else {}


def since_allocation(sandbox: Sandbox, pods: Iterable[Pod]) -> Iterator[Crash]:
    restarted = [pod for pod in pods if pod.restarts and not pod.deleting]
    earlier = _earlier(sandbox) if restarted else {}
    for pod in restarted:
        if (count := pod.restarts - earlier.get(pod.name, 0)) <= 0:
            continue
        exits = [
            (ended.finished_at, each.name, ended.reason or "exit", ended.exit_code)
            for each in pod.status.container_statuses
            if (ended := each.last_state.terminated) and ended.finished_at
        ]
        last = ""
        if exits:
            at, container, reason, code = max(exits)
            # OpenSandbox's controller notes no counts, so for its allocations only the time tells.
            if at < created(sandbox):
                continue
            last = f"; the last was of container {container} ({reason}, code {code})"
        lost = "which lost its processes and the files outside its volumes"
        yield Crash(pod, f"{counted(count, 'restart')} in pod {pod.name}, {lost}{last}")
