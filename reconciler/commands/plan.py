"""`reconciler plan`: `explain` before and after edited objects are laid over the stores."""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import msgspec

from reconciler.commands import apply, output, schemas
from reconciler.commands.output import Block, Heading, Table
from reconciler.commands.session import Session
from reconciler.kube import errors
from reconciler.kube.manifests import BadManifest, Manifest, read_file, read_folder, read_stream
from reconciler.kube.objects import JSON, Key, Object, Ref, Resource, now
from reconciler.loop.findings import Effect, Finding, State
from reconciler.settings import namespace_name, object_name

_COLUMNS = ("Effect", "Object", "State", "Reason", "Message")

Found = list[tuple[str, Finding]]
"""Findings, each with the name of its feature."""


@attrs.define
class _Plan:
    edits: dict[Ref, str] = attrs.field(factory=dict)
    """`created`, `configured` or `unchanged`, as kubectl would say; or `unknown`."""
    skipped: Counter[str] = attrs.field(factory=Counter)
    findings: Found = attrs.field(factory=list)
    cleared: Found = attrs.field(factory=list)

    @property
    def replacements(self) -> int:
        return len({f.object for _, f in self.findings if f.effect is Effect.REPLACE})

    @property
    def unknown(self) -> int:
        return sum(finding.state is State.UNKNOWN for _, finding in self.findings)

    def json(self) -> JSON:
        return {
            "objects": [
                {
                    "kind": resource.kind,
                    "namespace": key.namespace or None,
                    "name": key.name,
                    "action": action,
                }
                for (resource, key), action in self.edits.items()
            ],
            "skipped": dict(self.skipped),
            "findings": [output.finding_json(*each) for each in self.findings],
            "cleared": [output.finding_json(*each) for each in self.cleared],
            "replacements": self.replacements,
            "unknown": self.unknown,
        }

    def blocks(self) -> Iterator[Block]:
        yield from (f"{ref}: {action}" for ref, action in self.edits.items())
        if self.skipped:
            kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(self.skipped.items()))
            yield f"Skipped, as no feature that is on reads them: {kinds}"
        for title, found in (("would follow", self.findings), ("would end", self.cleared)):
            for name in dict.fromkeys(feature for feature, _ in found):
                yield Heading(f"{name}: what {title}")
                yield Table(_COLUMNS, [_row(each) for feature, each in found if feature == name])
        yield Heading(self._verdict())

    def _verdict(self) -> str:
        effects = Counter(effect for effect, _ in self._distinct_effects())
        parts = [f"{effects[effect]} to {effect}" for effect in Effect if effects[effect]]
        others = Counter(finding.state for _, finding in self.findings if not finding.effect)
        parts += [f"{others[state]} {state}" for state in State if others[state]]
        parts += [f"{len(self.cleared)} cleared"] if self.cleared else []
        return f"Plan: {', '.join(parts) or 'no effect'}."

    def _distinct_effects(self) -> set[tuple[Effect, object]]:
        # Objects whose names the server will generate share one name here.
        return {
            (f.effect, f if f.effect is Effect.CREATE else f.object)
            for _, f in self.findings
            if f.effect
        }


def read(path: str) -> list[Manifest]:
    if path == "-":
        found = read_stream(sys.stdin.buffer, "standard input")
    else:
        found = read_folder(Path(path)) if Path(path).is_dir() else read_file(Path(path))
    if not found:
        # As when `kustomize build` fails upstream in a pipe, which must not pass as no effect.
        raise BadManifest(f"{'standard input' if path == '-' else path}: it holds no object")
    return found


def _row(finding: Finding) -> Sequence[str]:
    who = str(finding.object or "")
    return (finding.effect or "", who, finding.state, finding.reason, finding.message)


def _target(session: Session, manifest: Manifest, namespace: str) -> Ref | None:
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
    return {
        name
        for (name, store), old in zip(stores, before, strict=True)
        if store.blocker or store.peek(ref.key) != old
    }


async def _edit(session: Session, plan: _Plan, targets: Sequence[tuple[Ref, Manifest]]) -> set[str]:
    """Lay the manifests over the stores, and return the features that they touch."""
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

    touched: set[str] = set()
    for ref, before in live.items():
        if isinstance(before, errors.ApiError):
            plan.edits[ref] = "unknown"
            unread = Finding(ref, State.UNKNOWN, "CannotRead", str(before))
            plan.findings += [
                (name, unread)
                for name, feature in runtime.features.items()
                if any(store.view.resource == ref.resource for store in feature.ctx.stores)
            ]
        elif before is not None and apply.same(before, merged[ref][0]):
            plan.edits[ref] = "unchanged"
        else:
            plan.edits[ref] = "created" if before is None else "configured"
            for name in _lay_over(session, ref, *merged[ref]):
                runtime.features[name].ctx.edited.add(ref)
                touched.add(name)
    return touched


async def run(
    session: Session,
    manifests: Sequence[Manifest],
    *,
    namespace: str | None,
    max_replacements: int | None,
    as_json: bool,
) -> int:
    plan = _Plan()
    targets = []
    for manifest in manifests:
        if ref := _target(session, manifest, namespace or session.context_namespace):
            targets.append((ref, manifest))
        else:
            plan.skipped[manifest.body["kind"]] += 1

    if targets:
        await session.load()
        before = await session.findings()
        touched = await _edit(session, plan, targets)
        for name, feature in session.runtime.features.items():
            if name in touched:
                _compare(plan, name, before[name], await feature.findings())

    if as_json:
        output.print_json(plan.json())
    else:
        output.print_blocks(plan.blocks())
    return _exit_code(plan, max_replacements)


def _compare(plan: _Plan, name: str, before: Sequence[Finding], after: Sequence[Finding]) -> None:
    old, still = set(before), {finding.object for finding in after}
    # Evidence that was missing before the edit may hide its effects too.
    news = (each for each in after if each not in old or each.state is State.UNKNOWN)
    plan.findings += [(name, finding) for finding in output.in_order(news)]
    ended = (each for each in before if each.object not in still)
    plan.cleared += [(name, finding) for finding in output.in_order(ended)]


def _exit_code(plan: _Plan, max_replacements: int | None) -> int:
    if max_replacements is not None:
        if plan.replacements > max_replacements:
            output.warn(f"{plan.replacements} replacements are more than {max_replacements}")
            return 3
        if plan.unknown:
            output.warn("--max-replacements: evidence is missing, so the count is unknown")
            return 2
    return 1 if plan.findings or plan.cleared else 0
