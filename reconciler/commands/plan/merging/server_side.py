"""Server-side apply, worked out here for a caller who may not ask the server."""

from collections.abc import Iterator
from typing import Any

from reconciler.commands.plan.merging.fields import FieldSet, Path, dotted, joined, parts, schema_of
from reconciler.kube.objects import JSON


def merge(schema: JSON, live: Any, new: Any, own: FieldSet, others: FieldSet) -> Any:
    """A field that the manager owned and now leaves out goes, unless another owns it too."""
    have, want = parts(schema, live), parts(schema, new)
    if have is None or want is None or type(live) is not type(new):
        return new
    merged = {}
    for part in want | have:
        inner, owners = schema_of(schema, part), (own.get(part, {}), others.get(part, {}))
        if part in want:
            merged[part] = merge(inner, have.get(part), want[part], *owners)
        elif part not in own or (part in others and parts(inner, have[part]) is None):
            merged[part] = have[part]
        elif part in others:
            rest = merge(inner, have[part], type(have[part])(), *owners)
            if rest or "." in others[part] or not others[part]:  # They own the holder itself.
                merged[part] = rest
    return joined(merged, live)


def conflicts(
    schema: JSON, live: Any, new: Any, theirs: FieldSet, path: Path = ()
) -> Iterator[str]:
    """The fields of another manager that the manifest would change."""
    have, want = parts(schema, live), parts(schema, new)
    if have is None or want is None:
        if live != new:
            yield dotted(path)
        return
    for part in want:
        if part in have and part in theirs:
            inner = schema_of(schema, part)
            yield from conflicts(inner, have[part], want[part], theirs[part], (*path, part[2:]))


def emptied(live: Any, merged: Any, path: Path = ()) -> Iterator[str]:
    """The mappings that lose their last field. 1.34 makes such a one null, which a CRD refuses."""
    if isinstance(live, dict) and isinstance(merged, dict):
        if live and not merged:
            yield dotted(path)
        for name in live.keys() & merged.keys() - (set() if path else {"metadata"}):
            yield from emptied(live[name], merged[name], (*path, name))
