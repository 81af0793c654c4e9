"""Strategic merge patches on templates. The API server applies none inside a custom resource."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from reconciler.features.sandboxes import limits
from reconciler.features.sandboxes.views import InvalidSpec
from reconciler.kube.objects import JSON

MergeKeys = Mapping[str, str | None]
"""The lists that merge, by dotted path, and by which field; None for a set of strings."""

_CONTAINERS = ("containers", "initContainers", "ephemeralContainers")
_BY_NAME = ("volumes", "imagePullSecrets", "schedulingGates", "resourceClaims", *_CONTAINERS)
_IN_CONTAINER = {
    "env": "name",
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
}
POD_KEYS: MergeKeys = {
    "metadata.finalizers": None,
    "spec.hostAliases": "ip",
    "spec.topologySpreadConstraints": "topologyKey",
    **{f"spec.{field}": "name" for field in _BY_NAME},
    **{f"spec.{c}.{field}": key for c in _CONTAINERS for field, key in _IN_CONTAINER.items()},
}
TASK_KEYS: MergeKeys = {"spec.process.env": "name"}

_DIRECTIVE = "$patch"


def shards(base: JSON, patches: Any, field: str, keys: MergeKeys) -> Iterator[JSON]:
    """`base` under each of the patches, which are the value of the spec's `field`."""
    if not isinstance(patches, list | None):
        raise InvalidSpec(f"{field} must be a list")
    if not patches:
        return
    limits.require(f"the length of {field}", len(patches), limits.REPLICAS)
    total = limits.checked_size(base, f"the template of {field}") * len(patches)
    limits.require(f"the length of {field} times its template's bytes", total, limits.PATCHED_BYTES)
    for index, patch in enumerate(patches):
        if not isinstance(patch, dict | None):
            raise InvalidSpec(f"{field}[{index}] must be an object")
        limits.checked_size(patch, f"{field}[{index}]")
        try:
            yield shard(base, patches, index, keys)
        except (InvalidSpec, RecursionError) as error:
            raise InvalidSpec(f"{field}[{index}] cannot be applied: {error}") from None


def shard(base: JSON, patches: list[JSON | None] | None, index: int, keys: MergeKeys) -> JSON:
    """`base` under one of the patches that `shards` has accepted, if there is one for `index`."""
    patch = patches[index] if patches and index < len(patches) else None
    return _object(base, patch, "", keys) if patch else base


def _object(base: Any, patch: JSON, path: str, keys: MergeKeys) -> JSON:
    directive = patch.get(_DIRECTIVE)
    if directive not in (None, "replace", "delete"):
        raise InvalidSpec(f"{_DIRECTIVE} must be replace or delete")
    if directive == "delete":
        return {}
    merged = dict(base) if isinstance(base, dict) and directive is None else {}
    for field, value in patch.items():
        inner = f"{path}.{field}" if path else field
        if field == _DIRECTIVE:
            continue
        if field.startswith("$"):
            raise InvalidSpec(f"the directive {field} is not supported")
        if value is None:
            merged.pop(field, None)
        elif isinstance(value, dict):
            merged[field] = _object(merged.get(field), value, inner, keys)
        elif isinstance(value, list) and inner in keys:
            merged[field] = _list(merged.get(field) or [], value, inner, keys)
        elif isinstance(value, list):
            if any(isinstance(item, dict) and _DIRECTIVE in item for item in value):
                raise InvalidSpec(f"{inner} is replaced whole, so it takes no {_DIRECTIVE}")
            merged[field] = value
        else:
            merged[field] = value
    return merged


def _list(base: Any, patch: list[Any], path: str, keys: MergeKeys) -> list[Any]:
    key = keys[path]

    def identity(item: Any) -> str | int:
        value = item.get(key) if key and isinstance(item, dict) else None if key else item
        if not isinstance(value, str | int):
            raise InvalidSpec(f"each item of {path} needs {key or 'to be text'}")
        return value

    if not isinstance(base, list):
        raise InvalidSpec(f"{path} is not a list in the template")
    if (replace := {_DIRECTIVE: "replace"}) in patch:
        base, patch = [], [item for item in patch if item != replace]
    ranks: dict[str | int, int] = {}
    for rank, item in enumerate(base):
        ranks.setdefault(identity(item), rank)

    touched: dict[str | int, Any] = {}
    dropped = set()
    for item in patch:
        name = identity(item)
        if key and item.get(_DIRECTIVE) == "delete":
            dropped.add(name)
        else:
            old = base[ranks[name]] if name in ranks and name not in dropped else None
            touched[name] = _object(touched.get(name, old), item, path, keys) if key else item

    # As the API server orders it: the patch's items in their order, and before each that the
    # template has too, the untouched ones that came before it. So a new item goes first.
    taken = {ranks[name] for name in touched if name in ranks}
    rest = deque(
        (rank, item)
        for rank, item in enumerate(base)
        if rank not in taken and not (dropped and identity(item) in dropped)
    )
    merged = []
    for name, item in touched.items():
        while rest and rest[0][0] < ranks.get(name, -1):
            merged.append(rest.popleft()[1])
        merged.append(item)
    return merged + [item for _, item in rest]


def replacing(old: Any, new: Any) -> Any:
    """The JSON merge patch that turns `old` into exactly `new`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: replacing(old.get(key), value) for key, value in new.items()}
