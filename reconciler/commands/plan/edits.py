"""Lays each change of the input over the cluster, and notes what only the input shows."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import attrs
import msgspec

from reconciler.commands.plan import garbage, secrets, targets
from reconciler.commands.plan.inputs import Source
from reconciler.commands.plan.merging import fields, local
from reconciler.commands.plan.merging.merger import Merged, Merger
from reconciler.commands.plan.merging.methods import Method
from reconciler.commands.plan.overlay import Overlay, Unreadable
from reconciler.commands.session import Session
from reconciler.kube import errors
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import Object, Ref, metadata_view
from reconciler.loop.findings import Effect, Finding, State
from reconciler.words import some

_AT_ONCE = 8
_SAY_HOW = "say how it is applied: --server-side with --field-manager, or --server-side=false"


@attrs.frozen
class Action:
    word: str
    """As kubectl would say, or `deleting`, `kept`, `supplied` or `unknown`."""
    method: Method | None = None
    """None if nothing was merged."""
    local_because: str = ""
    may_conflict: bool = False


class Edits:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.overlay = Overlay(session)
        self.actions: dict[Ref, Action] = {}
        self.findings: list[tuple[str, Finding]] = []
        """Each with the name of a feature that it concerns."""

    async def apply(
        self, applied: Mapping[Ref, Source], base: Mapping[Ref, Source], merger: Merger
    ) -> None:
        async def merge(ref: Ref) -> Merged | None:
            source = applied[ref]
            if secrets.is_encrypted(source):
                self._encrypted(ref, source, base.get(ref), self.overlay.watchers(ref))
                return None
            try:
                return await merger.merge(ref, source, base.get(ref))
            except (errors.KindAbsent, errors.Forbidden) as error:
                self._cannot_read(ref, error)
                return None

        self.actions |= dict.fromkeys(applied, Action("unknown"))
        waiting = iter(applied)
        # A few at a time, since a merge holds several copies of its object.
        while batch := list(islice(waiting, _AT_ONCE)):
            results = await asyncio.gather(*map(merge, batch), return_exceptions=True)
            for ref, merged in zip(batch, results, strict=True):
                if isinstance(merged, BaseException):
                    raise merged
                try:
                    if merged:
                        self._lay_over(ref, merged)
                except Unreadable as error:
                    raise BadManifest(f"{applied[ref].where}: {ref}: {error}") from None

    def _lay_over(self, ref: Ref, merged: Merged) -> None:
        live, overlay, word = merged.live, self.overlay, "unchanged"
        for cause, other in merged.doubts:
            if features := overlay.telling_apart(ref, merged.worked_out, other):
                ours, theirs = (local.configuration(ref, e) for e in (merged.worked_out, other))
                paths = some(fields.differences(ours, theirs))
                message = f"shown for {merged.method}, but {paths} would differ under {cause}"
                self._note(
                    features, Finding(ref, State.UNKNOWN, "MergeUnknown", message, None, _SAY_HOW)
                )
        if merged.emptied:
            message = f"a server-side apply may fail, since it leaves {some(merged.emptied)} empty"
            advice = "remove that mapping from the manifest, or keep a field in it"
            finding = Finding(ref, State.UNKNOWN, "MergeUnknown", message, advice=advice)
            self._note(overlay.watchers(ref), finding)
        if merged.conflicts:
            message = f"{merged.method} is refused unless forced: {some(merged.conflicts)}"
            advice = "pass --server-side and --field-manager, and --force-conflicts if you force"
            finding = Finding(ref, State.UNKNOWN, "ConflictUnknown", message, advice=advice)
            self._note(overlay.watchers(ref), finding)
        if live is None or not local.same(ref, live, merged.result):
            word = "configured" if live else "created"
            overlay.put(ref, merged.result)
        if live and "deletionTimestamp" in live["metadata"]:
            word, message = "deleting", "it is being deleted, and to apply it does not stop that"
            advice = "apply it again once it has gone"
            finding = Finding(ref, State.REFUSED, "BeingDeleted", message, Effect.DELETE, advice)
            self._note(overlay.holders(ref), finding)
        self.actions[ref] = Action(word, merged.method, merged.local_because, merged.may_conflict)

    async def delete(self, refs: Sequence[Ref]) -> None:
        deleted: list[Object] = []
        for ref in refs:
            try:
                live = await self._session.runtime.api.get_json(*ref)
            except errors.KindAbsent:
                continue
            except errors.Forbidden as error:
                self._cannot_read(ref, error)
                continue
            if live and targets.is_kept(live):
                self.actions[ref] = Action("kept")
            elif live:
                self.actions[ref] = Action("deleted")
                deleted.append(msgspec.convert(live, metadata_view(ref.resource)))
        if not deleted:
            return
        for name, feature in self._session.runtime.features.items():
            if any(store.blocker for store in feature.ctx.stores):
                self.overlay.touched.add(name)  # What it cannot list may go with them.
        watched = await garbage.read_watched(self._session)
        for each in deleted:
            self._remove(each)
        for each, owner, at_once in garbage.dependents(deleted, watched):
            if not each.deleting:
                message = f"goes with {owner}"
                finding = Finding(each.ref, State.WAITING, "OwnerDeleted", message, Effect.DELETE)
                self._note(self.overlay.holders(each.ref), finding)
            if at_once:
                self._remove(each)

    def _remove(self, obj: Object) -> None:
        if obj.metadata.finalizers:
            self.overlay.begin_deleting(obj.ref)
        else:
            self.overlay.put(obj.ref, None)

    def supply(
        self, given: Mapping[Ref, Source], base: Mapping[Ref, Source], removed: Iterable[Ref]
    ) -> list[Source]:
        """Lay over the Secrets that a feature reads, as the other edits leave it. Returns those."""
        features, used = self._session.runtime.features, []
        for ref in dict.fromkeys([*given, *removed]):
            if not (readers := [n for n, each in features.items() if each.reads_secret(ref.key)]):
                continue
            if source := given.get(ref):
                used.append(source)
                if secrets.is_encrypted(source):
                    self._encrypted(ref, source, base.get(ref), readers)
                    continue
            self.actions[ref] = Action("supplied" if source else "deleted")
            self.overlay.put(ref, secrets.stored(ref, source) if source else None)
            for name in readers:
                self.overlay.touch(name, ref)
        return used

    def _encrypted(
        self, ref: Ref, source: Source, base: Source | None, features: list[str]
    ) -> None:
        if base and base.body == source.body:
            self.actions[ref] = Action("unchanged")
            return
        self.actions[ref] = Action("unknown")
        message = "it is encrypted or filled in later, so what it changes cannot be told"
        advice = "decrypt it for the plan, or pass --base to show that it is unchanged"
        self._note(features, Finding(ref, State.UNKNOWN, "Encrypted", message, advice=advice))

    def _cannot_read(self, ref: Ref, error: errors.Failure) -> None:
        self.actions[ref] = Action("unknown")
        features = self.overlay.watchers(ref) or list(self._session.runtime.features)
        self._note(features, Finding(ref, State.UNKNOWN, "CannotRead", str(error)))

    def _note(self, features: Sequence[str], finding: Finding) -> None:
        self.findings += [(name, finding) for name in features[:1]]
