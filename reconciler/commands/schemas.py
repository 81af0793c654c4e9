"""A CRD's schema, as far as `plan` and `check` need it: its fields and their defaults."""

from collections.abc import Iterator
from typing import Any

from reconciler.kube.client import Client
from reconciler.kube.kinds import CRDS
from reconciler.kube.objects import JSON, Key, Resource

_KEEPS_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
_EMBEDDED = "x-kubernetes-embedded-resource"
_ENVELOPE = ("apiVersion", "kind", "metadata")


async def served_version(api: Client, resource: Resource) -> JSON | None:
    """The CRD's entry for the version that we use, if it is installed and served."""
    crd = await api.get_json(CRDS, Key("", str(resource)))
    wanted = resource.api_version.rpartition("/")[2]
    versions = crd["spec"]["versions"] if crd else ()
    return next((each for each in versions if each["name"] == wanted and each["served"]), None)


def schema_of(version: JSON) -> JSON:
    return {**version["schema"]["openAPIV3Schema"], _EMBEDDED: True}


def _field(schema: JSON, name: str) -> JSON | None:
    """The schema of one field, or None if the server would prune it."""
    anything = {_KEEPS_UNKNOWN: True}
    if schema.get(_EMBEDDED) and name in _ENVELOPE:
        return anything
    found: JSON | bool | None = schema.get("properties", {}).get(name)
    if found is None:
        found = schema.get("additionalProperties") or schema.get(_KEEPS_UNKNOWN)
    return anything if found is True else found or None


def _items(schema: JSON) -> JSON:
    items: JSON = schema.get("items", {_KEEPS_UNKNOWN: True})
    return items


def keeps(schema: JSON, path: str) -> bool:
    """Whether the dotted `path` survives a write. Lists on the way are looked through."""
    for name in path.split("."):
        while schema.get("type") == "array":
            schema = _items(schema)
        if (inner := _field(schema, name)) is None:
            return False
        schema = inner
    return True


def with_defaults(schema: JSON, value: Any) -> Any:
    if isinstance(value, list):
        return [with_defaults(_items(schema), item) for item in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties", {})
    missing = {n: p["default"] for n, p in properties.items() if "default" in p and n not in value}
    return {n: with_defaults(_field(schema, n) or {}, v) for n, v in (value | missing).items()}


def objections(schema: JSON, value: Any, path: str = "") -> Iterator[str]:
    """What the server would refuse among the common slips, which must not pass as no effect."""
    if "enum" in schema and value not in schema["enum"]:
        yield f"{path} must be one of {', '.join(map(str, schema['enum']))}"
    if isinstance(value, list):
        for place, item in enumerate(value):
            yield from objections(_items(schema), item, f"{path}[{place}]")
    elif isinstance(value, dict):
        prefix = f"{path}." if path else ""
        for name in schema.get("required", ()):
            if name not in value:
                yield f"{prefix}{name} is required"
        for name, inner in value.items():
            if (field := _field(schema, name)) is None:
                yield f"{prefix}{name} is an unknown field"
            elif path or name != "status":
                yield from objections(field, inner, prefix + name)
