"""Asks the API server what an apply would store where it may, and merges locally where not."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Literal, NamedTuple, TypeVar

import attrs

from reconciler.commands import access
from reconciler.commands.plan import tools
from reconciler.commands.plan.inputs import Inputs, Source
from reconciler.commands.plan.merging import (
    client_side,
    local,
    methods,
    openapi,
    server_side,
    validation,
)
from reconciler.commands.plan.merging.local import Edit
from reconciler.commands.plan.merging.methods import Method
from reconciler.kube import errors
from reconciler.kube.client import Client, Patch
from reconciler.kube.kinds import CRDS, NAMESPACES
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import JSON, Key, Ref, Resource, now
from reconciler.loop.feature import Right
from reconciler.words import clipped, some

T = TypeVar("T")
Where = Literal["auto", "server", "local"]

# The API server's limit on a request.
_MAX_BYTES = 3 << 20
# Admission refuses a pod that names one of these before it exists.
_PREREQUISITES = ("ServiceAccount", "PriorityClass", "RuntimeClass")
_OBJECT = re.compile(r'"(?:\{|map\[)(?:[^"\\]|\\.)*"')


class _Refused(Exception):
    """The apply would fail."""


class _RefusedByServer(_Refused):
    """By a rule that the schema does not show, such as that a field is immutable."""


class _CannotAsk(Exception):
    """A dry run would say nothing about the apply."""


class Doubt(NamedTuple):
    cause: str
    result: JSON
    """What would be stored instead."""


class Ignored(NamedTuple):
    """Its tool does not apply it."""

    mark: str
    live: JSON | None


class Recreated(NamedTuple):
    """Its tool deletes it and creates it again."""

    mark: str
    live: JSON


@attrs.frozen(kw_only=True)
class Merged:
    live: JSON | None
    result: JSON
    method: Method
    local_because: str
    """Empty if the API server was asked."""
    worked_out: JSON
    """The local result, which those in `doubts` compare with."""
    doubts: list[Doubt]
    conflicts: list[str]
    """Those that refuse the apply unless it is forced, when we cannot tell whether it is."""
    emptied: list[str]
    """The mappings over which a server-side apply may fail, where no dry run has shown it."""
    forced_by: str = ""
    """The mark that has it re-created if the server, which we could not ask, refuses the edit."""


class Merger:
    def __init__(self, api: Client, inputs: Inputs, where: Where, method: Method | None) -> None:
        """Without `method`, each object's is inferred."""
        self._api = api
        self._inputs = inputs
        self._where = where
        self._method = method
        self._answers: dict[Hashable, asyncio.Task[Any]] = {}

    async def merge(
        self, ref: Ref, source: Source, base: Source | None
    ) -> Merged | Ignored | Recreated:
        """Raises `BadManifest` if the apply would be refused."""
        try:
            if len(source.json) > _MAX_BYTES:
                raise _Refused("it is larger than the 3 MiB that the API server takes")
            manifest, live = source.body, await self._api.get_json(*ref)
            appliers = [source.applier] if source.applier else tools.infer(live, self._method)
            if all(marks := [each.ignores(manifest, live) for each in appliers]):
                return Ignored(marks[0], live)
            if live and (mark := max(each.recreates(manifest, live) for each in appliers)):
                return Recreated(mark, live)
            forced_by = max(each.forces(manifest, live) for each in appliers) if live else ""
            told = appliers[0].method(manifest, live) if len(appliers) == 1 else None
            schema, changes = await self._once(ref.resource, lambda: self._schema(ref.resource))
            edit = Edit(
                ref=ref, schema=schema, live=live, manifest=manifest, base=base and base.body
            )
            hindrance = "its CRD changes in the same input" if changes else ""
            try:
                merged = await self._merge(edit, self._method or told, hindrance)
            except _RefusedByServer:
                if live and forced_by:
                    return Recreated(forced_by, live)
                raise
            return attrs.evolve(merged, forced_by=forced_by) if merged.local_because else merged
        except _Refused as cause:
            raise BadManifest(f"{source.where}: {ref}: {cause}") from None

    async def _merge(self, edit: Edit, known: Method | None, hindrance: str) -> Merged:
        schema, wanted = edit.schema, local.configuration(edit.ref, edit.manifest)
        # Before 1.25 the server drops these in silence, and it is kubectl that refuses them.
        if unknown := list(validation.unknown_fields(schema, wanted)):
            raise _Refused(some(unknown))
        possible = [known] if known else methods.infer(schema, edit.live, wanted)
        method, at = possible[0], now()
        merged = edit.merged(method)
        result = worked_out = edit.stored(merged, at)
        conflicts = [] if method.force else list(edit.conflicts(method))
        try:
            result, because = await self._dry_run(edit, method, merged, hindrance), ""
        except _CannotAsk as cause:
            if self._where == "server":
                raise _Refused(f"--merge server cannot be used: {cause}") from None
            if refused := validation.objections(schema, result, edit.live):
                raise _Refused(some(refused)) from None
            if conflicts and method.force is False:
                raise _Refused(f"conflicts without --force-conflicts: {some(conflicts)}") from None
            because = str(cause)
        others = edit.alternatives(possible) if edit.live else ()
        unproven = method.style == "server-side" and (because or edit.takes_over(method))
        emptied = server_side.emptied(edit.live, merged) if edit.ref.resource.custom else ()
        return Merged(
            emptied=sorted(emptied) if unproven else [],
            live=edit.live,
            result=result,
            method=method,
            local_because=because,
            worked_out=worked_out,
            doubts=[Doubt(cause, edit.stored(other, at)) for cause, other in others],
            conflicts=conflicts if method.force is None else [],
        )

    async def _dry_run(self, edit: Edit, method: Method, merged: JSON, hindrance: str) -> JSON:
        api, ref, live = self._api, edit.ref, edit.live
        if live is None and ref.key.namespace:
            await self._require_namespace(ref.key.namespace)
        if self._where == "local" or hindrance:
            raise _CannotAsk(hindrance or "--merge local")
        applies = method.style == "server-side"
        for verb in ("create",) * (live is None) + ("patch",) * (applies or live is not None):
            if not await self._may(verb, ref):
                raise _CannotAsk(f"you may not {verb} {ref.resource.plural}")
        try:
            if applies:
                sent, force = edit.sent(method), method.force is not False
                result = await api.dry_run(ref, sent, Patch.APPLY, method.manager, force=force)
                if not edit.takes_over(method):
                    return result
            if live is None:
                return await api.dry_run(ref, merged)
            return await api.dry_run(ref, client_side.patch(live, merged), Patch.MERGE)
        except errors.ApiError as error:
            if error.code >= 500 or isinstance(error, errors.TooManyRequests):
                # A value of the wrong type gets a 500 too, and the local check then names it.
                raise _CannotAsk(f"the dry run got status {error.code}") from None
            if isinstance(error, errors.Forbidden) and (needed := self._needed(error.message)):
                raise _CannotAsk(f"{needed} is in the same input") from None
            # The server may quote the whole object, with its user data.
            if refused := validation.objections(edit.schema, edit.stored(merged, now()), live):
                raise _Refused(some(refused)) from None
            raise _RefusedByServer(clipped(_OBJECT.sub("...", error.message))) from None

    def _needed(self, refusal: str) -> str:
        given = (each for each in self._inputs.sources if each.kind in _PREREQUISITES)
        return next((f"{s.kind} {s.name}" for s in given if s.name and s.name in refusal), "")

    async def _require_namespace(self, name: str) -> None:
        try:
            # Not by `get`, which would answer with a namespace that we have laid over.
            found = await self._once(name, lambda: self._api.ask(NAMESPACES.path(name=name)))
        except errors.Forbidden:
            return
        except errors.NotFound:
            if self._inputs.find(NAMESPACES, name) or name in self._inputs.created_namespaces:
                raise _CannotAsk("its namespace is in the same input") from None
            raise _Refused("its namespace is in neither the cluster nor the input") from None
        if "deletionTimestamp" in found["metadata"]:
            raise _Refused("its namespace is being deleted")

    async def _may(self, verb: str, ref: Ref) -> bool:
        right = Right(ref.resource, (verb,), namespace=ref.key.namespace)
        try:
            return await self._once(right, lambda: access.allowed(self._api, right, verb, None))
        except errors.Forbidden:
            return False

    async def _schema(self, resource: Resource) -> tuple[JSON, bool]:
        """And whether the input changes it."""
        if not resource.custom:
            return await openapi.of_built_in(self._api, resource), False
        installed = openapi.of_crd(await self._api.get_json(CRDS, Key("", str(resource))), resource)
        coming = installed
        if source := self._inputs.find(CRDS, str(resource)):
            try:
                coming = openapi.of_crd(source.body, resource)
            except (KeyError, TypeError):
                raise BadManifest(f"{source.where}: the CRD has no usable schema") from None
        if coming is None:
            raise _Refused(f"its CRD does not serve {resource.api_version}")
        return coming, coming != installed

    async def _once(self, question: Hashable, ask: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if question not in self._answers:
            self._answers[question] = asyncio.create_task(ask())
        answer: T = await asyncio.shield(self._answers[question])
        return answer
