"""A pass that only reads: what it would write, and what each write would wait for."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from reconciler.features.teardown import applying, bundle, decisions
from reconciler.features.teardown.bundle import Item
from reconciler.features.teardown.decisions import (
    DRAINING,
    INVALID_BUNDLE,
    REMOVED_CONDITION,
    TARGET_NOT_READY,
    Halt,
    Outcome,
)
from reconciler.features.teardown.inventory import Entry, Inventory
from reconciler.features.teardown.settings import BUNDLE
from reconciler.features.teardown.views import TARGET_LABEL, Deployment, HiveConfig, Pod
from reconciler.kube import conditions, errors
from reconciler.kube.kinds import NAMESPACES
from reconciler.kube.objects import Key, Object, Ref, metadata_view
from reconciler.kube.views import Namespace
from reconciler.loop.context import Context
from reconciler.loop.findings import Effect, Finding, State, paused
from reconciler.words import some

_ADVICE = {
    TARGET_NOT_READY: "provide what is missing, or put spec.targetNamespace back",
    INVALID_BUNDLE: "correct the file; nothing is deleted meanwhile",
    DRAINING: "if it stays, look at its owner, its finalizers and its node",
}


class Preview:
    def __init__(self, ctx: Context, config: HiveConfig, directory: Path | None) -> None:
        self._ctx = ctx
        self._api = ctx.api
        self._config = config
        self._directory = directory
        self._inventory = Inventory(ctx.api, bundled=directory is not None)
        self._found: list[Finding] = []
        self._halt: Outcome | None = None
        stored = () if config.ref in ctx.edited else config.status.conditions
        self._recorded = conditions.find(stored, REMOVED_CONDITION) or {}
        self._since = None
        if self._recorded.get("status") == "False":
            self._since = conditions.since(stored, REMOVED_CONDITION)
        # The service vouches for what we may be unable to read from here.
        self._vouched = (
            self._recorded.get("status") == "True"
            and config.status.observed_generation == config.metadata.generation
        )

    async def findings(
        self, labelled: Sequence[Namespace], successor: Deployment | None
    ) -> list[Finding]:
        config = self._config
        try:
            decisions.require_valid_target(config)
            items = await self._load()
        except Halt as halt:
            return [self._stopped(halt.outcome, State.INVALID)]
        former = decisions.former(config, labelled)
        due: list[tuple[Item, Effect]] = []
        try:
            await self._target(labelled)
            await self._prepare(items, due)
            if former and not self._directory:
                decisions.require_successor(config, successor)
        except Halt as halt:
            self._halt = halt.outcome
            self._found.append(self._stopped(halt.outcome, State.WAITING))
        # Only a write can show these, so the last pass's word is all that we have.
        if (reason := self._recorded.get("reason")) in decisions.ERRORS:
            failure = Outcome(reason, self._recorded.get("message", ""))
            self._found.append(self._stopped(failure, State.REFUSED))

        undrained = [each.name for each in former if not await self._tear_down(each)]
        for item, effect in due:
            if item.ref.resource in bundle.GROUNDWORK:
                self._found.append(
                    Finding(
                        item.ref, State.PENDING, "Apply", "applied before anything stops", effect
                    )
                )
            else:
                self._step(item.ref, "Apply", "applied last", effect, undrained)
        return list(dict.fromkeys(self._found))

    def _stopped(self, outcome: Outcome, state: State) -> Finding:
        advice = _ADVICE.get(outcome.reason, "mend the cause; the service keeps trying")
        return Finding(self._config.ref, state, *outcome, advice=advice, since=self._since)

    def _unknown(self, ref: Ref, what: str, why: object, advice: str = "") -> None:
        advice = advice or "nothing, if the service itself may read it"
        message = f"{what}; {why}"
        self._found.append(Finding(ref, State.UNKNOWN, "CannotRead", message, advice=advice))

    def _step(
        self, ref: Ref, reason: str, what: str, effect: Effect, undrained: Sequence[str] = ()
    ) -> None:
        blockers = ["the target is ready"] if self._halt else []
        blockers += [f"{some(undrained)} has drained"] if undrained else []
        if blockers:
            message = f"{what}, once {' and '.join(blockers)}"
            advice = f"see the {'HiveConfig' if self._halt else 'pods'}"
            finding = Finding(ref, State.WAITING, reason, message, effect, advice, self._since)
        else:
            finding = Finding(ref, State.PENDING, reason, what, effect)
        self._found.append(finding)

    async def _load(self) -> list[Item]:
        if (directory := self._directory) is None:
            return []
        if not self._ctx.serving and not await asyncio.to_thread(directory.exists):
            if not self._vouched:
                what = f"what the bundle adds to {self._config.target} is not shown"
                advice = f"set {BUNDLE} to a local copy"
                self._unknown(self._config.ref, what, f"{directory} does not exist here", advice)
            return []
        return await asyncio.to_thread(bundle.load, directory, self._config)

    async def _target(self, labelled: Sequence[Namespace]) -> None:
        key = Key("", self._config.target)
        target = next((each for each in labelled if each.key == key), None)
        target = target or await self._api.get(Namespace, key)
        if target is None or decisions.needs_label(target):
            effect, verb = (Effect.UPDATE, "gets") if target else (Effect.CREATE, "created with")
            self._step(Ref(NAMESPACES, key), "Target", f"{verb} the label {TARGET_LABEL}", effect)
        decisions.require_usable(target)

    async def _prepare(self, items: Sequence[Item], due: list[tuple[Item, Effect]]) -> None:
        present = []
        for item in items:
            try:
                live = await applying.read(self._api, item)
            except errors.Forbidden as error:
                if not self._vouched:
                    self._unknown(item.ref, "applied unless it is up to date", error.message)
                continue
            present.append(live)
            if live and live.paused:
                self._found.append(paused(live))
            elif applying.is_due(item, live):
                due.append((item, Effect.UPDATE if live else Effect.CREATE))
        for live in present:
            decisions.require_usable(live)
        for need, item in bundle.outside_needs(items).items():
            try:
                found = await self._api.get(metadata_view(need.resource), need.key)
            except errors.Forbidden as error:
                if not self._vouched:
                    self._unknown(need, f"{item.ref} needs it to exist", error.message)
            else:
                decisions.require_present(item.ref, need, found)

    async def _tear_down(self, namespace: Namespace) -> bool:
        """Whether it is drained already."""
        name = namespace.name
        blockers = await self._inventory.blockers(name)
        self._found += [self._blocker(each) for each in blockers if isinstance(each, Pod)] or [
            self._blocker(each) for each in blockers
        ]
        if namespace.paused:
            self._found.append(paused(namespace))
            return not blockers
        entries, undrained = self._inventory.entries, [name] if blockers else []
        seen: set[Ref] = set()
        for entry, objects in zip(
            entries, await asyncio.gather(*(self._find(e, name) for e in entries)), strict=True
        ):
            phase = entry.step.phase
            for obj in objects:
                if obj.paused:
                    self._found.append(paused(obj))
                elif not obj.deleting and obj.ref not in seen:
                    seen.add(obj.ref)
                    after = undrained if phase == 2 else []
                    what = f"deleted in phase {phase}"
                    self._step(obj.ref, f"Phase{phase}", what, Effect.DELETE, after)
        what = f"loses the label {TARGET_LABEL} at the end of phase 2"
        self._step(namespace.ref, "Phase2", what, Effect.UPDATE, undrained)
        return not blockers

    def _blocker(self, obj: Object) -> Finding:
        message = f"phase 2 in {obj.namespace} waits until it has gone"
        advice = _ADVICE[DRAINING]
        return Finding(obj.ref, State.WAITING, DRAINING, message, advice=advice, since=self._since)

    async def _find(self, entry: Entry, namespace: str) -> Sequence[Object]:
        try:
            return await entry.find(self._api, namespace)
        except errors.Forbidden as error:
            ref = Ref(entry.resource, Key(namespace, entry.name or "*"))
            what = "it exists" if entry.name else f"labelled {entry.labels}"
            self._unknown(ref, f"deleted in phase {entry.step.phase} if {what}", error.message)
            return ()
