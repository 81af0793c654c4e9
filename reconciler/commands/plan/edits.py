"""Lays each change of the input over the cluster, and notes what only the input shows."""

import asyncio
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import islice

import attrs
import msgspec

from reconciler.commands.plan import garbage, secrets, targets, tools
from reconciler.commands.plan.inputs import Source
from reconciler.commands.plan.merging import fields, local
from reconciler.commands.plan.merging.merger import Ignored, Merged, Merger, Recreated
from reconciler.commands.plan.merging.methods import Method
from reconciler.commands.plan.overlay import Overlay, Unreadable
from reconciler.commands.plan.tools import Applier
from reconciler.commands.session import Session
from reconciler.kube import errors
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import JSON, Object, Ref, metadata_view
from reconciler.loop.findings import Effect, Finding, State
from reconciler.words import some

_AT_ONCE = 8
_SAY_HOW = "say how it is applied: --server-side with --field-manager, or --server-side=false"


@attrs.frozen
class Action:
    word: str
    """As kubectl would say, or one of the others that docs/commands.md lists."""
    method: Method | None = None
    """None if nothing was merged."""
    local_because: str = ""
    because: str = attrs.field(default="", kw_only=True)
    """The mark or the rule that decides, if nothing was merged."""


class Edits:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.overlay = Overlay(session)
        self.actions: dict[Ref, Action] = {}
        self.findings: list[tuple[str, Finding]] = []
        """Each with the name of a feature that it concerns."""

    async def apply(
        self,
        applied: Mapping[Ref, Source],
        base: Mapping[Ref, Source],
        merger: Merger,
        idle: Container[str],
    ) -> None:
        """`idle` has the names of the appliers that the edit gives no cause to sync."""

        async def merge(ref: Ref) -> Merged | Ignored | Recreated | None:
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
                    if isinstance(merged, Ignored):
                        self.actions[ref] = Action("ignored", because=merged.mark)
                    elif isinstance(merged, Recreated):
                        self._recreate(ref, merged, syncs=applied[ref].applier_name not in idle)
                    elif merged:
                        self._lay_over(ref, merged)
                    if merged and merged.live and ref in base:
                        self._hand_over(ref, merged.live, base[ref].applier, applied[ref].applier)
                except Unreadable as error:
                    raise BadManifest(f"{applied[ref].where}: {ref}: {error}") from None

    def _hand_over(self, ref: Ref, live: JSON, old: Applier | None, new: Applier | None) -> None:
        moves = old and new and old.name != new.name and not old.keeps(live)
        if old and new and moves and targets.is_acted_on(ref.resource, live["metadata"]):
            message = f"it moves to {new.name}, and {old.name} may delete it first"
            advice = "mark it as not to be pruned, in an earlier pull request"
            finding = Finding(ref, State.UNKNOWN, "Moved", message, advice=advice)
            self._note(self.overlay.watchers(ref), finding)

    def _recreate(self, ref: Ref, recreated: Recreated, *, syncs: bool) -> None:
        if not syncs:
            self.actions[ref] = Action(
                "unchanged", because="nothing that is synced with it changes"
            )
            return
        self.actions[ref] = Action("recreated", because=recreated.mark)
        self._warn_of_recreation(ref, recreated.live, f"{recreated.mark} has it")

    def _warn_of_recreation(self, ref: Ref, live: JSON, cause: str) -> None:
        if targets.is_acted_on(ref.resource, live["metadata"]):
            message = f"{cause} deleted and created again, and all that it owns goes with it"
            advice = "take that setting off it in a pull request of its own"
            finding = Finding(ref, State.UNKNOWN, "Recreated", message, advice=advice)
            self._note(self.overlay.watchers(ref), finding)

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
            if live and merged.forced_by and local.content(live) != local.content(merged.result):
                cause = f"if the server refuses this edit, {merged.forced_by} has it"
                self._warn_of_recreation(ref, live, cause)
        if live and "deletionTimestamp" in live["metadata"]:
            word, message = "deleting", "it is being deleted, and to apply it does not stop that"
            advice = "apply it again once it has gone"
            finding = Finding(ref, State.REFUSED, "BeingDeleted", message, Effect.DELETE, advice)
            self._note(overlay.holders(ref), finding)
        self.actions[ref] = Action(word, merged.method, merged.local_because)

    async def delete(self, refs: Mapping[Ref, Applier | None], method: Method | None) -> None:
        """Each with what applied it. Where that is None, `method` or its record shows the tool."""
        deleted: list[Object] = []
        for ref, applier in refs.items():
            try:
                live = await self._session.runtime.api.get_json(*ref)
            except errors.KindAbsent:
                continue
            except errors.Forbidden as error:
                self._cannot_read(ref, error)
                continue
            if live is None:
                continue
            appliers = [applier] if applier else tools.infer(live, method)
            if all(marks := [each.keeps(live) for each in appliers]):
                self.actions[ref] = Action("kept", because=marks[0])
            else:
                self.actions[ref] = Action("deleted")
                deleted.append(msgspec.convert(live, metadata_view(ref.resource)))
        if not deleted:
            return
        self._involve_the_blind()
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

    def not_rendered(self, at_stake: Iterable[tuple[Ref | None, Finding]]) -> None:
        """Note what could not be rendered, each with an object that it manages."""
        self._involve_the_blind()
        for ref, finding in at_stake:
            watchers = self.overlay.watchers(ref) if ref else []
            self._note(watchers or list(self._session.runtime.features), finding)

    def _involve_the_blind(self) -> None:
        """Have each feature say so that cannot list its objects, since any may be at stake."""
        for name, feature in self._session.runtime.features.items():
            if any(store.blocker for store in feature.ctx.stores):
                self.overlay.touched.add(name)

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
            source, old = given.get(ref), base.get(ref)
            used += [source] if source else []
            # Its previous manifest stands in for the Secret itself, which we never read.
            by = old and (source or old).applier
            if (
                old
                and by
                and (mark := by.ignores(source.body, old.body) if source else by.keeps(old.body))
            ):
                self.actions[ref] = Action("ignored" if source else "kept", because=mark)
                continue
            if source and secrets.is_encrypted(source):
                self._encrypted(ref, source, old, readers)
                continue
            self.actions[ref] = Action("supplied" if source else "deleted")
            self.overlay.put(ref, secrets.stored(ref, source) if source else None)
            for name in readers:
                self.overlay.touch(name, ref)
        return used

    def _encrypted(
        self, ref: Ref, source: Source, base: Source | None, features: list[str]
    ) -> None:
        if base and (base.body, base.hidden) == (source.body, source.hidden):
            self.actions[ref] = Action("unchanged")
            return
        self.actions[ref] = Action("unknown", because="it is encrypted or filled in later")
        message = "it is encrypted or filled in later, so what it changes cannot be told"
        advice = "decrypt it for the plan, or pass --base to show that it is unchanged"
        self._note(features, Finding(ref, State.UNKNOWN, "Encrypted", message, advice=advice))

    def _cannot_read(self, ref: Ref, error: errors.Failure) -> None:
        self.actions[ref] = Action("unknown")
        features = self.overlay.watchers(ref) or list(self._session.runtime.features)
        self._note(features, Finding(ref, State.UNKNOWN, "CannotRead", str(error)))

    def _note(self, features: Sequence[str], finding: Finding) -> None:
        self.findings += [(name, finding) for name in features[:1]]
