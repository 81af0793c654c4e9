"""The three-way merge of a client-side `kubectl apply`, and the two-way one of Helm 3."""

from typing import Any

from reconciler.commands import schemas
from reconciler.commands.plan.merging.openapi import PATCH_KEY, PATCH_STRATEGY
from reconciler.kube.objects import JSON


def merge(schema: JSON, last: Any, live: Any, new: Any) -> Any:
    """What was applied `last` and is now left out goes; what others set stays.

    Only the schema of a built-in kind has patch strategies, so a custom resource's lists are
    replaced whole.
    """
    strategy = schema.get(PATCH_STRATEGY, "")
    if isinstance(new, dict) and isinstance(live, dict) and strategy != "replace":
        last = last if isinstance(last, dict) else {}
        merged = {
            name: merge(schemas.field(schema, name) or {}, last.get(name), live.get(name), value)
            for name, value in new.items()
            if value is not None
        }
        return merged | {k: v for k, v in live.items() if k not in last and k not in new}
    if isinstance(new, list) and "merge" in strategy:
        by_key = (_keyed(each, schema.get(PATCH_KEY)) for each in (last, live, new))
        return list(merge({"additionalProperties": schemas.items(schema)}, *by_key).values())
    return new


def _keyed(items: Any, key: str | None) -> JSON:
    listed = items if isinstance(items, list) else ()
    return {str(each.get(key) if isinstance(each, dict) else each): each for each in listed}


def two_way(last: JSON, live: JSON, new: JSON) -> JSON:
    """Helm 3's, for a custom resource: an edit by hand stays until the manifest changes there."""
    return dict(patched(live, patch(last, new)))


def patched(live: Any, change: Any) -> Any:
    """With a JSON merge patch applied."""
    if not isinstance(change, dict):
        return change
    live = live if isinstance(live, dict) else {}
    changed = {k: patched(live.get(k), v) for k, v in change.items() if v is not None}
    return {k: v for k, v in live.items() if k not in change} | changed


def patch(live: Any, wanted: Any) -> Any:
    """The JSON merge patch from the one to the other."""
    if not (isinstance(live, dict) and isinstance(wanted, dict)):
        return wanted
    changed = {k: patch(live.get(k), v) for k, v in wanted.items() if k not in live or live[k] != v}
    return changed | dict.fromkeys(live.keys() - wanted.keys())
