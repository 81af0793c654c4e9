"""Judges what could not be rendered by what it manages in the cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import attrs
import msgspec

from reconciler.commands.plan import targets
from reconciler.commands.plan.gitops import cluster, names
from reconciler.commands.plan.gitops.changes import Change, Unrendered
from reconciler.commands.plan.gitops.following import FOLDER
from reconciler.commands.plan.gitops.names import Name, text
from reconciler.commands.plan.tools import Applier
from reconciler.commands.session import Session
from reconciler.kube.client import Scope
from reconciler.kube.kinds import CRDS, NAMESPACES, PODS, SECRETS
from reconciler.kube.objects import JSON, Key, Ref
from reconciler.loop.findings import Finding, State
from reconciler.words import some

NOT_RENDERED = "NotRendered"
_REVIEW = "review the edit and pass --approved"
_HARMLESS = "It manages nothing that a feature acts on."

AtStake = tuple[Ref | None, Finding]
"""A finding, after the first of the objects that it is about."""


class _Metadata(msgspec.Struct):
    metadata: JSON


@attrs.frozen
class Ownership:
    _session: Session
    _change: Change
    _stakes: Mapping[Name, Ref]
    """What the features act on, with its namespaces and CRDs."""
    _managed: Mapping[Name, set[Name]]
    """By applier."""

    @classmethod
    async def read(cls, session: Session, change: Change) -> "Ownership":
        stakes = await _stakes(session)
        live = change.cluster.objects if change.cluster else {}
        managed: defaultdict[Name, set[Name]] = defaultdict(set)
        marked = {Name.at(ref): metadata for ref, metadata in stakes.items()}
        for name, metadata in (marked | {n: s.body["metadata"] for n, s in live.items()}).items():
            for manager in cluster.managers(metadata):
                managed[manager].add(name)
        for name, source in live.items():
            managed[name] |= cluster.inventory(source)
        for each in change.unrendered:
            managed[each.name] |= {
                alias for held in each.held for alias in cluster.aliases(Name.of(held))
            }
        return cls(session, change, {Name.at(ref): ref for ref in stakes}, managed)

    def judge(self, changed: Iterable[Unrendered]) -> tuple[list[AtStake], list[str]]:
        """A finding for each that puts something at stake, and a note for each of the others."""
        judged = [(each, self._at_stake(each)) for each in changed]
        return [found for _, found in judged if found], [
            f"{each.name} {each.edit}, and is not rendered: {each.why}. {_HARMLESS}"
            for each, found in judged
            if not found
        ]

    def _at_stake(self, unrendered: Unrendered) -> AtStake | None:
        name, said = unrendered.name, f"it {unrendered.edit}, and is not rendered: {unrendered.why}"
        if name == FOLDER:
            message = f"--base-ref is not rendered, so deletions do not show: {unrendered.why}"
            return None, Finding(None, State.UNKNOWN, NOT_RENDERED, message, advice=_REVIEW)
        ref = Ref(names.resource_of(name), Key(name.namespace, name.name))
        if owned := sorted(self._below(name), key=str):
            message = f"{said}. It manages {some(map(str, owned))}"
            advice = f"plan its rendered manifests with -f, or {_REVIEW}"
            return owned[0], Finding(ref, State.UNKNOWN, NOT_RENDERED, message, advice=advice)
        forbidden = self._change.cluster.forbidden if self._change.cluster else ()
        known = {alias for each in self._change.appliers for alias in cluster.aliases(each)}
        unplaced = any(self._below(each) for each in self._managed.keys() - known)
        if forbidden and unplaced and unrendered.edit != "is new":
            message = f"{said}. You may not list {some(forbidden)}, to see what it manages"
            advice = "apply this release's ClusterRole reconciler-viewer"
            return None, Finding(ref, State.UNKNOWN, "CannotRead", message, advice=advice)
        return None

    def left_behind(self) -> Iterator[tuple[Ref, Applier]]:
        """What the Applications that begin to prune still track, in git or not."""
        for name, applier in self._change.now_pruning.items():
            tracked = self._directly(name) & self._stakes.keys()
            yield from ((self._stakes[each], applier) for each in sorted(tracked))

    def _directly(self, applier: Name) -> set[Name]:
        return {each for alias in cluster.aliases(applier) for each in self._managed.get(alias, ())}

    def _below(self, applier: Name) -> set[Ref]:
        features = self._session.runtime.features.values()
        found, seen, waiting = set(), {applier}, [applier]
        while waiting:
            for name in self._directly(waiting.pop()) - seen:
                seen.add(name)
                key = Key(name.namespace, name.name)
                if name.applies:
                    waiting.append(name)
                elif name in self._stakes:
                    found.add(self._stakes[name])
                elif name.kind.endswith("Secret") and any(f.reads_secret(key) for f in features):
                    found.add(Ref(SECRETS, key))
        return found


async def _stakes(session: Session) -> dict[Ref, JSON]:
    """The metadata of each object that a feature acts on, and of its namespace and its CRD."""
    api, found = session.runtime.api, dict[Ref, JSON]()

    async def listed(scope: Scope) -> dict[Ref, JSON]:
        decode = msgspec.json.Decoder(_Metadata).decode
        every, _ = await api.scan(scope, lambda raw: decode(raw).metadata | {"managedFields": None})
        return {Ref(scope.resource, Key(text(e, "namespace"), text(e, "name"))): e for e in every}

    for informer in session.runtime.informers:
        # A chart's pods have its labels, but are not its objects.
        if informer.listed and not informer.absent and informer.scope.resource != PODS:
            objects = (await listed(informer.scope)).items()
            found |= {ref: each for ref, each in objects if targets.is_acted_on(ref.resource, each)}
    holders = {Ref(CRDS, Key("", str(ref.resource))) for ref in found if ref.resource.custom}
    holders |= {Ref(NAMESPACES, Key("", ref.key.namespace)) for ref in found if ref.key.namespace}
    for ref in holders:
        if live := await api.get_json(*ref):
            found[ref] = live["metadata"]
    return found
