"""A CRD's schema, and the fields that it keeps."""

from reconciler.kube.client import Client
from reconciler.kube.kinds import CRDS
from reconciler.kube.objects import JSON, Key, Resource

KEEPS_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
_EMBEDDED = "x-kubernetes-embedded-resource"
_ENVELOPE = ("apiVersion", "kind", "metadata")


async def served_version(api: Client, resource: Resource) -> JSON | None:
    """The CRD's entry for the version that we use, if it is installed and served."""
    return version_in(await api.get_json(CRDS, Key("", str(resource))), resource)


def version_in(crd: JSON | None, resource: Resource) -> JSON | None:
    wanted = resource.api_version.rpartition("/")[2]
    versions = crd["spec"]["versions"] if crd else ()
    return next((each for each in versions if each["name"] == wanted and each["served"]), None)


def schema_of(version: JSON) -> JSON:
    return {**version["schema"]["openAPIV3Schema"], _EMBEDDED: True}


def field(schema: JSON, name: str) -> JSON | None:
    """The schema of one field, or None if the server would prune it."""
    anything = {KEEPS_UNKNOWN: True}
    if schema.get(_EMBEDDED) and name in _ENVELOPE:
        return anything
    found: JSON | bool | None = schema.get("properties", {}).get(name)
    if found is None:
        found = schema.get("additionalProperties", schema.get(KEEPS_UNKNOWN))
    return anything if found is True else None if found is False else found


def items(schema: JSON) -> JSON:
    found: JSON = schema.get("items", {KEEPS_UNKNOWN: True})
    return found


def keeps(schema: JSON, path: str) -> bool:
    """Whether the dotted `path` survives a write. Lists on the way are looked through."""
    for name in path.split("."):
        while schema.get("type") == "array":
            schema = items(schema)
        if (inner := field(schema, name)) is None:
            return False
        schema = inner
    return True
