"""Each kind's schema, from the server: the types of its fields, and how its lists merge."""

from typing import Any

from reconciler.commands import schemas
from reconciler.commands.schemas import KEEPS_UNKNOWN
from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.objects import JSON, Resource

INT_OR_STRING = "x-kubernetes-int-or-string"
LIST_TYPE = "x-kubernetes-list-type"
LIST_KEYS = "x-kubernetes-list-map-keys"
MAP_TYPE = "x-kubernetes-map-type"
PATCH_KEY = "x-kubernetes-patch-merge-key"
PATCH_STRATEGY = "x-kubernetes-patch-strategy"

# Not `required` and `enum`: for a built-in kind they are documentation, which the server overrules.
_KEPT = ("type", LIST_TYPE, LIST_KEYS, MAP_TYPE, PATCH_KEY, PATCH_STRATEGY)
_TEXT: JSON = {"type": "string"}
_METADATA = {
    "type": "object",
    "properties": {
        **dict.fromkeys(("name", "namespace", "generateName"), _TEXT),
        "labels": {"type": "object", "additionalProperties": _TEXT},
        "annotations": {"type": "object", "additionalProperties": _TEXT},
        "finalizers": {"type": "array", "items": _TEXT, LIST_TYPE: "set"},
        "ownerReferences": {
            "type": "array",
            "items": {"type": "object", KEEPS_UNKNOWN: True, MAP_TYPE: "atomic"},
            LIST_TYPE: "map",
            LIST_KEYS: ["uid"],
        },
    },
}


def of_crd(crd: JSON | None, resource: Resource) -> JSON | None:
    """None unless the CRD serves the version that we use."""
    if (version := schemas.version_in(crd, resource)) is None:
        return None
    root = version["schema"]["openAPIV3Schema"]
    envelope = {"apiVersion": _TEXT, "kind": _TEXT, "metadata": _METADATA}
    return {**root, "properties": root.get("properties", {}) | envelope}


async def of_built_in(api: Client, resource: Resource) -> JSON:
    group = "apis" if resource.group else "api"
    try:
        document = await api.ask(f"/openapi/v3/{group}/{resource.api_version}")
        definitions = document["components"]["schemas"]
    except (errors.KindAbsent, errors.NotFound):  # Before Kubernetes 1.24.
        definitions = (await api.ask("/openapi/v2"))["definitions"]
    version = resource.api_version.rpartition("/")[2]
    wanted = {"group": resource.group, "version": version, "kind": resource.kind}
    for definition in definitions.values():
        if wanted in definition.get("x-kubernetes-group-version-kind", ()):
            return _inlined(definition, definitions)
    raise errors.Failure(f"the API server publishes no schema of {resource}")


def _inlined(node: JSON, definitions: JSON) -> JSON:
    """In the form of a CRD's schema. No kind that a feature reads refers to itself."""
    found: dict[str, Any] = {}
    if name := node.get("allOf", [node])[0].get("$ref", "").rpartition("/")[2]:
        if name.endswith(".IntOrString"):
            return {INT_OR_STRING: True}
        found = {} if name.endswith(".Quantity") else _inlined(definitions[name], definitions)
    found |= {keyword: node[keyword] for keyword in _KEPT if keyword in node}
    if node.get("default"):  # The others are Go's zero values, which are never stored.
        found["default"] = node["default"]
    for keyword in ("items", "additionalProperties"):
        if keyword in node:
            found[keyword] = _inlined(node[keyword], definitions)
    if "properties" in node:
        found["properties"] = {n: _inlined(p, definitions) for n, p in node["properties"].items()}
    elif node.get("type") == "object" and "additionalProperties" not in node:
        found[KEEPS_UNKNOWN] = True
    return found
