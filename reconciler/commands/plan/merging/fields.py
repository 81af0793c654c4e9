"""Sets of fields, in the form of `managedFields`, and an object's parts as that form names them.

A set is a tree of mappings. `f:NAME` is a field, `k:KEYS` and `v:VALUE` are entries of a list.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from reconciler.commands import schemas
from reconciler.commands.plan.merging.openapi import (
    LIST_KEYS,
    LIST_TYPE,
    MAP_TYPE,
    PATCH_KEY,
    PATCH_STRATEGY,
)
from reconciler.kube.objects import JSON

Path = tuple[str | int, ...]
FieldSet = dict[str, "FieldSet"]


def dotted(path: Path) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).removeprefix(".")


def _compact(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def item_key(schema: JSON, item: Any) -> str:
    """Names an entry of a list whose entries have owners of their own."""
    names = schema.get(LIST_KEYS) or ([schema[PATCH_KEY]] if PATCH_KEY in schema else ())
    if not (names and isinstance(item, dict)):
        return f"v:{_compact(item)}"
    declared = schemas.items(schema).get("properties", {})
    return "k:" + _compact({n: item.get(n, declared.get(n, {}).get("default")) for n in names})


def parts(schema: JSON, value: Any) -> dict[str, Any] | None:
    """The parts of `value` that can have different owners. None if it is owned whole."""
    if isinstance(value, dict) and schema.get(MAP_TYPE) != "atomic":
        return {f"f:{name}": inner for name, inner in value.items()}
    merges = "merge" in schema.get(PATCH_STRATEGY, "")
    if isinstance(value, list) and schema.get(LIST_TYPE, "set" if merges else "atomic") != "atomic":
        return {item_key(schema, item): item for item in value}
    return None


def joined(found: dict[str, Any], like: Any) -> Any:
    """The reverse of `parts`."""
    return list(found.values()) if isinstance(like, list) else {n[2:]: v for n, v in found.items()}


def schema_of(schema: JSON, part: str) -> JSON:
    return (schemas.field(schema, part[2:]) or {}) if part[0] == "f" else schemas.items(schema)


def union(sets: Iterable[FieldSet]) -> FieldSet:
    """With each entry of a list spelled as `item_key` spells it."""
    branches: dict[str, list[FieldSet]] = {}
    for each in sets:
        for part, inner in each.items():
            spelled = part[:2] + _compact(json.loads(part[2:])) if part[0] in "kv" else part
            branches.setdefault(spelled, []).append(inner)
    return {part: union(inner) for part, inner in branches.items()}


def of(schema: JSON, value: Any) -> FieldSet:
    return {p: of(schema_of(schema, p), v) for p, v in (parts(schema, value) or {}).items()}


def extract(schema: JSON, value: Any, owned: FieldSet) -> Any:
    """What a manifest would have held, to give its manager these fields."""
    if (found := parts(schema, value)) is None:
        return value
    inner = {p: extract(schema_of(schema, p), v, owned[p]) for p, v in found.items() if p in owned}
    for part in inner:
        if part[0] == "k":
            inner[part] = json.loads(part[2:]) | inner[part]
    return joined(inner, value)


def overlaps(schema: JSON, value: Any, owned: FieldSet) -> bool:
    """Whether any plain value in `value` is at a place that `owned` has."""
    found = parts(schema, value)
    return found is None or any(
        overlaps(schema_of(schema, part), found[part], owned[part])
        for part in found.keys() & owned.keys()
    )


def differences(one: Any, other: Any, path: Path = ()) -> Iterator[str]:
    if isinstance(one, dict) or isinstance(other, dict):
        left, right = (each if isinstance(each, dict) else {} for each in (one, other))
        for name in left | right:
            yield from differences(left.get(name), right.get(name), (*path, name))
    elif one != other:
        yield dotted(path)
