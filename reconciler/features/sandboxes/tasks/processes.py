"""What each task of a sandbox runs."""

from typing import Annotated, Any

import attrs
import msgspec

from reconciler.features.sandboxes import merge
from reconciler.features.sandboxes.views import InvalidSpec, Sandbox
from reconciler.kube.objects import JSON, View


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


def read(sandbox: Sandbox) -> Processes | None:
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
