"""Pods made from a template, and a template made from a pod."""

import hashlib
import secrets
from typing import Annotated, Any

import msgspec

from reconciler.features.sandboxes import limits, marks, merge, views
from reconciler.features.sandboxes.views import InvalidSpec, Pool, Sandbox
from reconciler.kube.objects import JSON, Object, View
from reconciler.turns import Work

# The API server's alphabet for generated names. It has no vowels, so it spells no words.
_SUFFIX_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_OUR_LABELS = (
    views.POOL_NAME,
    views.POOL_REVISION,
    views.SANDBOX_NAME,
    views.POD_INDEX,
    views.SANDBOX_UID,
    views.EVICT,
)


class Resources(View, frozen=True):
    requests: dict[str, str | int | float] | None = None


class Container(View, frozen=True):
    name: str
    image: str = ""
    resources: Resources | None = None


class _Metadata(View, frozen=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    finalizers: list[str] | None = None


class Spec(View, frozen=True):
    containers: Annotated[tuple[Container, ...], msgspec.Meta(min_length=1)]
    node_selector: dict[str, str] | None = None
    image_pull_secrets: list[JSON] | None = None
    affinity: JSON | None = None


class Template(View, frozen=True):
    """The parts that we read. The API server judges the rest when the pod is created."""

    spec: Spec
    metadata: _Metadata | None = None


def checked(template: Any, field: str = "spec.template") -> Template:
    if template is None:
        raise InvalidSpec(f"{field} is missing")
    try:
        return msgspec.convert(template, Template)
    except msgspec.ValidationError as error:
        raise InvalidSpec(f"{field} gives no valid pod template: {error}") from None


def within_limits(template: Any) -> Template:
    limits.checked_size(template, "spec.template")
    return checked(template)


def of_pool(pool: Pool) -> Template:
    template = within_limits(pool.spec.template)
    limits.require_label_value(pool.name, views.POOL_NAME)
    if template.metadata and views.EVICT in (template.metadata.labels or ()):
        raise InvalidSpec(f"spec.template has the label {views.EVICT}, which gets a pod deleted")
    return template


def revision(pool: Pool) -> str:
    return hashlib.sha256(msgspec.json.encode(pool.spec.template, order="sorted")).hexdigest()[:16]


def _without(mapping: JSON | None, *keys: str) -> JSON:
    return {key: value for key, value in (mapping or {}).items() if key not in keys}


def _pod(template: JSON, owner: Object, labels: JSON, defaults: JSON, **identity: str) -> JSON:
    """`defaults` are annotations that the template may override."""
    given = template.get("metadata") or {}
    metadata = {
        **identity,
        "namespace": owner.namespace,
        # A template may have been copied from a used pod.
        "labels": _without(given.get("labels"), views.SANDBOX_UID) | labels,
        "annotations": defaults | (given.get("annotations") or {}),
        "finalizers": given.get("finalizers"),
        "ownerReferences": [owner.as_owner(controller=True)],
    }
    return {"metadata": metadata, "spec": template["spec"]}


def pool_pod(pool: Pool, revision: str) -> JSON:
    # Named here, so that a create whose reply is lost can be looked up.
    prefix = f"{pool.name}-"
    name = prefix[:58] + "".join(secrets.choice(_SUFFIX_ALPHABET) for _ in range(5))
    labels = {views.POOL_NAME: pool.name, views.POOL_REVISION: revision}
    return _pod(pool.spec.template, pool, labels, {}, name=name, generateName=prefix)


def check_replicas(sandbox: Sandbox) -> Work[None]:
    """Raises `InvalidSpec` unless every replica's pod can be built: one bad patch spoils all."""
    spec, field = sandbox.spec, "spec.shardPatches"
    within_limits(spec.template)
    limits.require_label_value(sandbox.name, views.SANDBOX_NAME)
    patched = merge.shards(spec.template, spec.shard_patches, field, merge.POD_KEYS)
    for index, template in enumerate(patched):
        yield
        checked(template, f"{field}[{index}]")


def replica_name(sandbox: Sandbox, index: int) -> str:
    return f"{sandbox.name}-{index}"


def replica_pod(sandbox: Sandbox, index: int, *, replacement: bool = False) -> JSON:
    """The pod of one replica. Only for a sandbox that has passed `check_replicas`."""
    spec = sandbox.spec
    template = merge.shard(spec.template, spec.shard_patches, index, merge.POD_KEYS)
    labels = {views.SANDBOX_NAME: sandbox.name, views.POD_INDEX: str(index)}
    defaults = marks.KEEP_NODE | ({views.REPLACEMENT: "true"} if replacement else {})
    return _pod(template, sandbox, labels, defaults, name=replica_name(sandbox, index))


def from_pod(pod: JSON) -> JSON:
    """What a paused sandbox keeps of its pool pod."""
    annotations = pod["metadata"].get("annotations") or {}
    ours = (views.RESTART_RECORD, views.MARK_ADDED, *marks.added(annotations))
    metadata = {
        "labels": _without(pod["metadata"].get("labels"), *_OUR_LABELS),
        "annotations": _without(annotations, *ours),
    }
    return {"metadata": metadata, "spec": _without(pod["spec"], "nodeName", "ephemeralContainers")}
