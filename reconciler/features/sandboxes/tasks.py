"""A sandbox's tasks: what each one runs, what is known of them, and how that is counted."""

import enum
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import attrs
import msgspec

from reconciler.features.sandboxes import merge
from reconciler.features.sandboxes.views import FINISHED_TASKS, InvalidSpec, Sandbox
from reconciler.kube.objects import JSON, View


class State(enum.StrEnum):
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
    def state(self) -> State:
        return State.FAILED if self.exit_code else State.SUCCEEDED


class _Variable(View, frozen=True):
    name: str
    value: str = ""


class _Process(View, frozen=True):
    command: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    working_dir: str | None = None


class _Spec(View, frozen=True):
    process: _Process
    timeout_seconds: int | None = None


class _Template(View, frozen=True):
    spec: _Spec


@attrs.frozen
class Processes:
    """What task i runs. Out of every `repr`, since environments hold secrets."""

    _patched: list[JSON] = attrs.field(repr=False)
    _plain: JSON = attrs.field(repr=False)

    def __getitem__(self, index: int) -> JSON:
        return self._patched[index] if index < len(self._patched) else self._plain


def _process(template: Any, field: str) -> JSON:
    try:
        timeout = msgspec.convert(template, _Template).spec.timeout_seconds
    except msgspec.ValidationError as error:
        raise InvalidSpec(f"{field} gives no valid task: {error}") from None
    process: JSON = template["spec"]["process"]
    return process if timeout is None else process | {"timeoutSeconds": timeout}


def processes(sandbox: Sandbox) -> Processes | None:
    """None if it has no tasks. One that is bad spoils them all."""
    spec, field = sandbox.spec, "spec.shardTaskPatches"
    if spec.task_template is None:
        return None
    if not isinstance(spec.task_template, dict):
        raise InvalidSpec("spec.taskTemplate must be an object")
    shards = merge.shards(spec.task_template, spec.shard_task_patches, field, merge.TASK_KEYS)
    # A template may leave the command to its patches, if every replica has one.
    plain = _process(spec.task_template, "spec.taskTemplate") if len(shards) < spec.replicas else {}
    return Processes([_process(each, f"{field}[{i}]") for i, each in enumerate(shards)], plain)


def results(sandbox: Sandbox) -> dict[int, Result]:
    """By replica index. Raises `InvalidSpec`; the executors then have to be asked again."""
    try:
        text = sandbox.annotations.get(FINISHED_TASKS) or "{}"
        return msgspec.json.decode(text, type=dict[int, Result])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidSpec(f"{FINISHED_TASKS} cannot be read: {error}") from None


def releases_when_done(sandbox: Sandbox) -> bool:
    return sandbox.spec.task_resource_policy_when_completed == "Release"


def tally(
    states: Iterable[State | None], released: int, total: int, stored: Mapping[str, Any]
) -> dict[str, int]:
    """The five counters.

    None is a task whose executor has not answered since we started, and `released` are those whose
    pod went back with no result stored. Of these the stored counters are all that we know.
    """
    counts = Counter(states)
    counts[State.PENDING] += max(0, total - released - counts.total())
    ended = (State.FAILED, State.SUCCEEDED)
    for left, possible in ((released, ended), (counts.pop(None, 0), (*ended, State.RUNNING))):
        for state in possible:
            kept = min(left, max(0, stored.get(state, 0) - counts[state]))
            counts[state] += kept
            left -= kept
        counts[State.UNKNOWN] += left
    return {state.value: counts[state] for state in State}
