"""What each task of a sandbox runs."""

from typing import Annotated, Any

import attrs
import msgspec

from reconciler.features.sandboxes import limits, merge
from reconciler.features.sandboxes.views import InvalidSpec, Sandbox, SandboxSpec
from reconciler.kube.objects import JSON, View
from reconciler.turns import Work

# How long upstream waits for a hook that sets no timeout.
_DEFAULT_HOOK_SECONDS = 30 * 60


class _Variable(View, frozen=True):
    name: str
    value: str = ""


class _Hook(View, frozen=True):
    timeout_seconds: int | None = None


class _Lifecycle(View, frozen=True):
    pre_start: _Hook | None = None
    post_stop: _Hook | None = None


class _Process(View, frozen=True):
    command: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    working_dir: str | None = None
    lifecycle: _Lifecycle | None = None


class _Spec(View, frozen=True):
    process: _Process
    timeout_seconds: int | None = None


class _Template(View, frozen=True):
    spec: _Spec


@attrs.frozen
class Processes:
    """What task i runs, built when it is sent. Out of every `repr`: environments hold secrets."""

    _spec: SandboxSpec = attrs.field(repr=False)
    """It has passed `check`."""

    def __getitem__(self, index: int) -> JSON:
        """Empty for a task beyond the replicas that has no patch to give it a command."""
        spec = self._spec
        template = merge.shard(spec.task_template, spec.shard_task_patches, index, merge.TASK_KEYS)
        try:
            return _process(template, "")
        except InvalidSpec:
            return {}


def _process(template: Any, field: str) -> JSON:
    try:
        timeout = msgspec.convert(template, _Template).spec.timeout_seconds
    except msgspec.ValidationError as error:
        raise InvalidSpec(f"{field} gives no valid task: {error}") from None
    process: JSON = template["spec"]["process"]
    return process if timeout is None else process | {"timeoutSeconds": timeout}


def hook_seconds(process: JSON) -> int:
    """How long its `preStart` hook may run; 0 if it has none."""
    lifecycle = msgspec.convert(process.get("lifecycle") or {}, _Lifecycle)
    if lifecycle.pre_start is None:
        return 0
    return max(0, lifecycle.pre_start.timeout_seconds or 0) or _DEFAULT_HOOK_SECONDS


def check(sandbox: Sandbox) -> Work[None]:
    """Raises `InvalidSpec` unless every task can be built: one bad patch spoils all."""
    spec, field = sandbox.spec, "spec.shardTaskPatches"
    if spec.task_template is None:
        return
    if not isinstance(spec.task_template, dict):
        raise InvalidSpec("spec.taskTemplate must be an object")
    limits.checked_size(spec.task_template, "spec.taskTemplate")
    shards = merge.shards(spec.task_template, spec.shard_task_patches, field, merge.TASK_KEYS)
    for index, template in enumerate(shards):
        yield
        _process(template, f"{field}[{index}]")
    # A template may leave the command to its patches, if every replica has one.
    if len(spec.shard_task_patches or ()) < spec.replicas:
        _process(spec.task_template, "spec.taskTemplate")
