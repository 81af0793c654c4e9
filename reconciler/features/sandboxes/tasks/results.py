"""How a sandbox's tasks ended, and how they are counted in its status."""

import enum
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from reconciler.features.sandboxes.views import FINISHED_TASKS, InvalidSpec, Sandbox
from reconciler.kube.objects import View


class TaskState(enum.StrEnum):
    """Each is the name of its counter in the status."""

    FAILED = "taskFailed"
    SUCCEEDED = "taskSucceed"
    RUNNING = "taskRunning"
    UNKNOWN = "taskUnknown"
    PENDING = "taskPending"


class Result(View, frozen=True):
    """Stored on the sandbox, since an executor forgets a task that is stopped."""

    pod: str
    """Its uid: on another pod the task runs again."""
    task: int
    exit_code: int

    @property
    def state(self) -> TaskState:
        return TaskState.FAILED if self.exit_code else TaskState.SUCCEEDED


def read(sandbox: Sandbox) -> dict[int, Result]:
    """By replica index. Raises `InvalidSpec`; the executors then have to be asked again."""
    try:
        text = sandbox.annotations.get(FINISHED_TASKS) or "{}"
        return msgspec.json.decode(text, type=dict[int, Result])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidSpec(f"{FINISHED_TASKS} cannot be read: {error}") from None


def releases_when_done(sandbox: Sandbox) -> bool:
    return sandbox.spec.task_resource_policy_when_completed == "Release"


def tally(
    states: Iterable[TaskState | None], released: int, total: int, stored: Mapping[str, Any]
) -> dict[str, int]:
    """The five counters.

    None is a task whose executor has not answered since we started, and `released` are those whose
    pod went back with no result stored. Of these the stored counters are all that we know.
    """
    counts = Counter(states)
    counts[TaskState.PENDING] += max(0, total - released - counts.total())
    ended = (TaskState.FAILED, TaskState.SUCCEEDED)
    for left, possible in ((released, ended), (counts.pop(None, 0), (*ended, TaskState.RUNNING))):
        for state in possible:
            kept = min(left, max(0, stored.get(state, 0) - counts[state]))
            counts[state] += kept
            left -= kept
        counts[TaskState.UNKNOWN] += left
    return {state.value: counts[state] for state in TaskState}
