"""Lays edited objects over the stores, as if they had been applied."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from reconciler.commands import apply, schemas
from reconciler.commands.session import Session
from reconciler.kube import errors
from reconciler.kube.manifests import BadManifest, Manifest
from reconciler.kube.objects import JSON, Key, Object, Ref, Resource, now
from reconciler.loop.findings import Finding, State
from reconciler.settings import namespace_name, object_name


class Edits(NamedTuple):
    actions: dict[Ref, str]
    """`created`, `configured` or `unchanged`, as kubectl would say; or `unknown`."""
    touched: set[str]
    """The features that see a difference."""
    unread: list[tuple[str, Finding]]
    """By feature, the objects whose live state could not be read."""


def target(session: Session, manifest: Manifest, namespace: str) -> Ref | None:
    """The object that a manifest edits, if a feature could be reading it."""
    informers, body = session.runtime.informers, manifest.body
    # Loosely, so that a slip in a kind that we do read is an error rather than skipped.
    resources = (informer.scope.resource for informer in informers)
    watched = {(each.group, each.kind.lower()): each for each in resources}
    group = body["apiVersion"].rpartition("/")[0]
    if (resource := watched.get((group.lower(), body["kind"].lower()))) is None:
        return None
    if (resource.api_version, resource.kind) != (body["apiVersion"], body["kind"]):
        expected = f"apiVersion {resource.api_version} and kind {resource.kind}"
        raise BadManifest(f"{manifest.where}: expected {expected}")
    metadata = body["metadata"]
    try:
        name = object_name(metadata.get("name") or "")
        within = namespace_name(metadata.get("namespace") or namespace)
    except ValueError as accepted:
        given = Key(metadata.get("namespace") or "", metadata.get("name") or "")
        raise BadManifest(f"{manifest.where}: {str(given)!r}: expected {accepted}") from None
    key = Key(within if resource.namespaced else "", name)
    return Ref(resource, key) if any(each.covers(key) for each in informers.of(resource)) else None


async def _schema(session: Session, resource: Resource) -> JSON | None:
    if resource.custom and (version := await schemas.served_version(session.runtime.api, resource)):
        return schemas.schema_of(version)
    return None


def _lay_over(session: Session, ref: Ref, obj: JSON, manifest: Manifest) -> set[str]:
    """Returns the features for which that changes a view."""
    stores = [
        (name, store)
        for name, feature in session.runtime.features.items()
        for store in feature.ctx.stores
        if store.view.resource == ref.resource
    ]
    before = [store.peek(ref.key) for _, store in stores]
    body = msgspec.json.encode(obj)
    try:
        msgspec.json.decode(body, type=Object)
    except msgspec.ValidationError as error:
        raise BadManifest(f"{manifest.where}: {ref}: {error}") from None
    for informer in session.runtime.informers.of(ref.resource):
        informer.lay_over(ref.key, body)
    for _, store in stores:
        if broken := store.broken.get(ref.key):
            raise BadManifest(f"{manifest.where}: {ref}: {broken.error}")
    touched = set()
    for (name, store), old in zip(stores, before, strict=True):
        if store.blocker or store.peek(ref.key) != old:
            touched.add(name)
            ctx = session.runtime.features[name].ctx
            ctx.edited.add(ref)
            if old is not None:
                ctx.unedited[ref] = old
    return touched


async def edit(session: Session, targets: Sequence[tuple[Ref, Manifest]]) -> Edits:
    runtime = session.runtime

    async def read(ref: Ref) -> tuple[Ref, JSON | errors.ApiError | None]:
        try:
            return ref, await runtime.api.get_json(*ref)
        except (errors.KindAbsent, errors.Forbidden) as error:
            return ref, error

    live = dict(await asyncio.gather(*map(read, dict(targets))))
    schema = {each: await _schema(session, each) for each in {ref.resource for ref in live}}
    merged: dict[Ref, tuple[JSON, Manifest]] = {}
    for ref, manifest in targets:
        current = merged[ref][0] if ref in merged else live[ref]
        if not isinstance(current, errors.ApiError):
            known = schema[ref.resource]
            obj = apply.applied(*ref, current, manifest.body, known or {}, now())
            if known and (refused := list(schemas.objections(known, obj))):
                raise BadManifest(f"{manifest.where}: {ref}: {'; '.join(refused)}")
            merged[ref] = obj, manifest

    edits = Edits({}, set(), [])
    for ref, before in live.items():
        if isinstance(before, errors.ApiError):
            edits.actions[ref] = "unknown"
            unread = Finding(ref, State.UNKNOWN, "CannotRead", str(before))
            edits.unread.extend(
                (name, unread)
                for name, feature in runtime.features.items()
                if any(store.view.resource == ref.resource for store in feature.ctx.stores)
            )
        elif before is not None and apply.same(before, merged[ref][0]):
            edits.actions[ref] = "unchanged"
        else:
            edits.actions[ref] = "created" if before is None else "configured"
            edits.touched.update(_lay_over(session, ref, *merged[ref]))
    return edits
