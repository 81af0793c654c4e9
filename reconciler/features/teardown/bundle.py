"""A directory of manifests, checked and pointed at the target namespace."""

import base64
import json
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from reconciler.features.teardown import templates, views
from reconciler.features.teardown.views import (
    BUNDLE_LABEL,
    COMPONENT,
    OPERATOR,
    TARGET_FIELD,
    HiveConfig,
)
from reconciler.kube import kinds
from reconciler.kube.manifests import BadManifest, Manifest, read_folder
from reconciler.kube.objects import JSON, LAST_APPLIED, Key, Meta, Ref, Resource

# Each in the order of applying: policies before anything that they guard, roles before bindings.
GROUNDWORK = (
    kinds.NETWORK_POLICIES,
    views.SERVICE_ACCOUNTS,
    kinds.SECRETS,
    kinds.CONFIG_MAPS,
    views.ROLES,
    views.ROLE_BINDINGS,
    views.SERVICES,
)
CLUSTER_WIDE = (
    views.CLUSTER_ROLES,
    views.CLUSTER_ROLE_BINDINGS,
    views.API_SERVICES,
    kinds.VALIDATING_WEBHOOKS,
    views.MUTATING_WEBHOOKS,
)
WORKLOADS = (kinds.DEPLOYMENTS, kinds.STATEFUL_SETS, kinds.DAEMON_SETS)
KINDS = (*GROUNDWORK, *CLUSTER_WIDE, *WORKLOADS)

# Every pass reads each object live and hashes it.
MAX_OBJECTS = 1000
MAX_BYTES = 4 * 2**20

_PLACEHOLDER = "${TARGET_NAMESPACE}"
# `kubectl get -o yaml` saves these too, but they belong to the object that was saved.
_NOT_PORTABLE = (
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "selfLink",
)
_NOT_PORTABLE_ANNOTATIONS = (
    LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
)


class Item(NamedTuple):
    ref: Ref
    body: JSON
    where: str
    needs: Sequence[Ref] = ()
    """What its pods cannot start without."""


def load(directory: Path, config: HiveConfig) -> Sequence[Item]:
    """In the order of applying, or `BadManifest`. It blocks, so call it in a thread."""
    try:
        stats = [(path.name, path.stat()) for path in sorted(directory.iterdir()) if path.exists()]
    except OSError as error:
        raise BadManifest(f"{directory}: {error.strerror}") from None
    version = [(name, stat.st_ino, stat.st_size, stat.st_ctime_ns) for name, stat in stats]
    loaded = _load(directory, tuple(version), config.name, config.uid, config.target)
    if isinstance(loaded, str):
        raise BadManifest(loaded)
    return loaded


@lru_cache(maxsize=2)  # `plan` looks at the target before and after an edit.
def _load(
    directory: Path, _version: Hashable, name: str, uid: str, target: str
) -> Sequence[Item] | str:
    """The items, or why there are none. Parsing takes a second for each megabyte."""
    try:
        if not (manifests := read_folder(directory)):
            return f"{directory}: no object in any *.yaml, *.yml or *.json file"
        if len(manifests) > MAX_OBJECTS:
            return f"{directory}: over the limit of {MAX_OBJECTS} objects"
        # Piece by piece, since aliases can make a small file a huge object.
        pieces = json.JSONEncoder().iterencode([manifest.body for manifest in manifests])
        if any(size > MAX_BYTES for size in accumulate(map(len, pieces))):
            return f"{directory}: over the limit of {MAX_BYTES >> 20} MiB, as JSON"
        return _render(manifests, HiveConfig(Meta(name, uid=uid), {TARGET_FIELD: target}))
    except BadManifest as error:
        return str(error)


def outside_needs(items: Sequence[Item]) -> dict[Ref, Item]:
    """What somebody else must put in the target, each with a workload that needs it."""
    own = {item.ref for item in items}
    return {need: item for item in items for need in item.needs if need not in own}


def _render(manifests: Sequence[Manifest], config: HiveConfig) -> list[Item]:
    found: dict[Ref, Manifest] = {}
    for manifest in manifests:
        manifest = manifest._replace(body=_substituted(manifest.body, config.target))
        if (ref := _identify(manifest, config.target)) in found:
            raise BadManifest(f"{manifest.where}: {ref} is also in {found[ref].where}")
        found[ref] = manifest
    items = []
    for ref, manifest in found.items():
        try:
            needs = _adapt(ref, manifest.body, found, config)
        except ValueError as cause:
            raise BadManifest(f"{manifest.where}: {ref}: {cause}") from None
        items.append(Item(ref, manifest.body, manifest.where, needs))
    return sorted(items, key=lambda item: KINDS.index(item.ref.resource))


def _substituted(value: Any, target: str) -> Any:
    """A deep copy, so that editing one place leaves its YAML aliases alone."""
    if isinstance(value, dict):
        return {key: _substituted(each, target) for key, each in value.items()}
    if isinstance(value, list):
        return [_substituted(each, target) for each in value]
    return value.replace(_PLACEHOLDER, target) if isinstance(value, str) else value


def _identify(manifest: Manifest, target: str) -> Ref:
    body, where = manifest.body, manifest.where
    given = f"{body['kind']} of {body['apiVersion']}"
    resource = next((each for each in KINDS if each.kind == body["kind"]), None)
    if resource is None:
        allowed = ", ".join(each.kind for each in KINDS)
        raise BadManifest(f"{where}: a bundle cannot hold a {given}, only {allowed}")
    if resource.api_version != body["apiVersion"]:
        raise BadManifest(f"{where}: a bundle cannot hold a {given}, only {resource.api_version}")
    if not templates.is_name(name := body["metadata"].get("name") or ""):
        raise BadManifest(f"{where}: the {resource.kind} has no usable metadata.name")
    return Ref(resource, Key(target if resource.namespaced else "", name))


def _adapt(ref: Ref, body: JSON, bundle: Collection[Ref], config: HiveConfig) -> Sequence[Ref]:
    """Edits `body`, and returns what it needs. Raises `ValueError` with the cause."""
    metadata, target = body["metadata"], config.target
    body.pop("status", None)
    for field in _NOT_PORTABLE:
        metadata.pop(field, None)
    for key in _NOT_PORTABLE_ANNOTATIONS:
        _mapping(body, "metadata", "annotations").pop(key, None)
    _mapping(body, "metadata", "labels").update(BUNDLE_LABEL)
    metadata["ownerReferences"] = [config.as_owner()]
    if ref.resource.namespaced:
        metadata["namespace"] = target

    for resource, reference in _references(ref.resource, body):
        if Ref(resource, Key(target, str(reference.get("name")))) in bundle:
            reference["namespace"] = target
    if ref.resource == kinds.SECRETS:
        _fold_string_data(body)
    if ref.resource not in WORKLOADS:
        return ()
    labels = _mapping(body, "spec", "template", "metadata", "labels")
    if OPERATOR in (ref.key.name, labels.setdefault(COMPONENT, ref.key.name)):
        raise ValueError(f"a bundle takes the place of {OPERATOR}, and cannot hold it")
    return templates.needs(_mapping(body, "spec", "template", "spec"), target)


def _mapping(body: JSON, *path: str) -> JSON:
    """The mapping at `path`, which is added if absent."""
    for depth, step in enumerate(path, 1):
        if body.get(step) is None:
            body[step] = {}
        if not isinstance(body := body[step], dict):
            raise ValueError(f"{'.'.join(path[:depth])} is not a mapping")
    return body


def _mappings(body: JSON, field: str) -> list[JSON]:
    found = body.get(field) or []
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        raise ValueError(f"{field} is not a list of mappings")
    return found


def _references(resource: Resource, body: JSON) -> Iterator[tuple[Resource, JSON]]:
    """The places that name a ServiceAccount or a Service along with its namespace."""
    holders = []
    if resource in (views.ROLE_BINDINGS, views.CLUSTER_ROLE_BINDINGS):
        for subject in _mappings(body, "subjects"):
            if subject.get("kind") == "ServiceAccount":
                yield views.SERVICE_ACCOUNTS, subject
    elif resource == views.API_SERVICES:
        holders = [_mapping(body, "spec")]
    elif resource in (kinds.VALIDATING_WEBHOOKS, views.MUTATING_WEBHOOKS):
        holders = [_mapping(webhook, "clientConfig") for webhook in _mappings(body, "webhooks")]
    yield from (
        (views.SERVICES, _mapping(each, "service")) for each in holders if each.get("service")
    )


def _fold_string_data(secret: JSON) -> None:
    """The server does not track who owns `data` written this way, so no edit would be undone."""
    for key, text in _mapping(secret, "stringData").items():
        if not isinstance(text, str):
            raise ValueError(f"stringData.{key} is not text; put it in quotes")
        _mapping(secret, "data")[key] = base64.b64encode(text.encode()).decode()
    del secret["stringData"]
