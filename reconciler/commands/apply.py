"""What `kubectl apply` would leave of an object, worked out locally."""

import json
import uuid
from contextlib import suppress
from datetime import datetime
from typing import Any

from reconciler.commands.schemas import with_defaults
from reconciler.kube.objects import JSON, LAST_APPLIED, Key, Resource, timestamp

# Of the metadata, the rest is the server's, and stale in a file that `kubectl get` wrote.
_OURS_TO_SET = ("labels", "annotations", "finalizers", "ownerReferences")
# Lists of built-in kinds that merge by a key; those of custom resources are replaced whole.
_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
    "ownerReferences": "uid",
    "finalizers": None,
}


def _configuration(manifest: JSON) -> JSON:
    metadata = manifest.get("metadata") or {}
    settable = {name: metadata[name] for name in _OURS_TO_SET if name in metadata}
    # kubectl always sends annotations, its own at least, so the map as a whole is never removed.
    if isinstance(annotations := settable.get("annotations") or {}, dict):
        settable["annotations"] = {k: v for k, v in annotations.items() if k != LAST_APPLIED}
    return {**{k: v for k, v in manifest.items() if k != "status"}, "metadata": settable}


def _last_applied(live: JSON) -> JSON:
    with suppress(KeyError, ValueError, AttributeError, TypeError):
        return _configuration(json.loads(live["metadata"]["annotations"][LAST_APPLIED]))
    return {}


def _merge(last: Any, live: Any, new: Any, name: str, built_in: bool) -> Any:
    """What was applied last and is now left out goes; what others set stays."""
    if isinstance(new, dict):
        last, live = (each if isinstance(each, dict) else {} for each in (last, live))
        merged = {
            field: _merge(last.get(field), live.get(field), value, field, built_in)
            for field, value in new.items()
            if value is not None
        }
        return merged | {k: v for k, v in live.items() if k not in last and k not in new}
    if isinstance(new, list) and built_in and name in _MERGE_KEYS:
        by_key = [_keyed(each, _MERGE_KEYS[name]) for each in (last, live, new)]
        return list(_merge(by_key[0], by_key[1], by_key[2], "", built_in).values())
    if isinstance(new, list):
        return [_merge(None, None, item, "", built_in) for item in new]
    return new


def _keyed(items: Any, key: str | None) -> JSON:
    listed = items if isinstance(items, list) else ()
    return {str(each.get(key) if isinstance(each, dict) else each): each for each in listed}


def _content(obj: JSON) -> JSON:
    return {name: value for name, value in obj.items() if name not in ("metadata", "status")}


def applied(
    resource: Resource, key: Key, live: JSON | None, manifest: JSON, schema: JSON, now: datetime
) -> JSON:
    configuration = _configuration(manifest)
    before = live or {
        "metadata": {
            **{name: value for name, value in key._asdict().items() if value},
            "uid": str(uuid.uuid4()),
            "creationTimestamp": timestamp(now),
        },
        # Only a Node keeps the status that it is created with.
        **({"status": manifest.get("status") or {}} if resource.kind == "Node" else {}),
    }
    merged = _merge(_last_applied(before), before, configuration, "", not resource.custom)
    after: JSON = with_defaults(schema, merged)
    metadata = after["metadata"]
    if _content(after) != _content(before):
        metadata["generation"] = metadata.get("generation", 0) + 1
    if isinstance(metadata["annotations"], dict):
        metadata["annotations"][LAST_APPLIED] = json.dumps(configuration)
    return after


def same(one: JSON, other: JSON) -> bool:
    """But for kubectl's own bookkeeping."""
    return _configuration(one) == _configuration(other)
