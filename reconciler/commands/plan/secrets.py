"""The Secrets in the input. They are never read from the cluster, sent to it, or shown."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

from reconciler.commands.plan.inputs import Source
from reconciler.kube.kinds import SECRETS
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import JSON, Key, Ref

# Each becomes a Secret only in the cluster.
_STAND_INS = (("bitnami.com", "SealedSecret"), ("external-secrets.io", "ExternalSecret"))


def find(sources: Iterable[Source], namespace: str) -> Iterator[tuple[Ref, Source]]:
    """Each with the Secret that it gives."""
    for source in sources:
        name: Any = source.name
        if (source.group, source.kind) in _STAND_INS:
            spec = _mapping(source.body, "spec")
            name = _mapping(spec, "target").get("name") or name
        elif (source.api_version, source.kind) != (SECRETS.api_version, SECRETS.kind):
            continue
        yield Ref(SECRETS, Key(source.namespace or namespace, str(name))), source


def is_encrypted(source: Source) -> bool:
    """By SOPS, as one of the stand-ins, or by a variable that Flux takes from a Secret."""
    return (
        bool(source.hidden)
        or (source.group, source.kind) in _STAND_INS
        or (b"ENC[" in source.json and (source.kind == SECRETS.kind or "sops" in source.body))
    )


def stored(ref: Ref, source: Source) -> JSON:
    """With `stringData` folded into `data`, as the server does."""
    body, data = source.body, {}
    for field in ("data", "stringData"):
        if not isinstance(entries := body.get(field) or {}, dict):
            raise BadManifest(f"{source.where}: {ref}: {field} is not a mapping")
        for key, value in entries.items():
            try:
                raw = _bytes("" if value is None else value, encoded=field == "data")
            except (AttributeError, ValueError):
                form = "base64" if field == "data" else "text"
                raise BadManifest(f"{source.where}: {ref}: {field}.{key} is not {form}") from None
            data[key] = base64.b64encode(raw).decode()
    return {"metadata": ref.key._asdict(), "data": data}


def _bytes(value: str, *, encoded: bool) -> bytes:
    return (
        base64.b64decode("".join(value.splitlines()), validate=True) if encoded else value.encode()
    )


def _mapping(parent: JSON, name: str) -> JSON:
    return found if isinstance(found := parent.get(name), dict) else {}
