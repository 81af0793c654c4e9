"""Writes that keep failing or are damped, which no decision can foresee.

Only the leader knows of them. It keeps one labelled Warning Event on each object concerned, from
which `status` learns that those steps are not merely pending.
"""

import asyncio
import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta

import attrs

from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.events import Event, event_body
from reconciler.kube.kinds import EVENTS
from reconciler.kube.objects import PREFIX, Key, Object, View, now
from reconciler.kube.selectors import Selector
from reconciler.loop.damping import INTERVAL
from reconciler.loop.findings import Finding, State
from reconciler.telemetry import metrics
from reconciler.telemetry.logs import log
from reconciler.turns import in_turns

Work = tuple[str, Key]
"""A controller's name, and one of its keys."""

WRITE_FAILED = "WriteFailed"
WRITE_LOOP = "WriteLoop"

_LABEL = PREFIX + "blocks-writes"
_STEPS = PREFIX + "steps"
_GENERATION = PREFIX + "generation"
# A message can differ with each attempt, as when it names a pod.
_REWORD = timedelta(seconds=30)
_RENEW = timedelta(minutes=5)
# Longer than a renewal and the default backoff. A leader that died could not take its label off.
_EXPIRY = timedelta(minutes=15)
_ADVICE = {
    WRITE_FAILED: "mend the cause; the write is retried with backoff",
    WRITE_LOOP: "stop whatever undoes it, or pause the object; until then we write slowly",
}


@attrs.frozen(kw_only=True)
class Blocker:
    reason: str
    message: str
    steps: frozenset[str]
    """The reasons of the steps that it keeps from being taken."""
    generation: int
    """An edit may have mended a failure. Zero for a fight, in which each move can be an edit."""
    at: datetime = attrs.field(factory=now)

    def is_news_after(self, before: "Blocker") -> bool:
        same = (self.reason, self.generation) == (before.reason, before.generation)
        if not (same and self.steps <= before.steps):
            return True
        return self.at - before.at >= (_RENEW if self.message == before.message else _REWORD)


class _Involved(View, frozen=True):
    uid: str = ""


class _StoredEvent(Object, frozen=True):
    resource = EVENTS
    involved_object: _Involved = _Involved()
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None


@attrs.define
class _Entry:
    owner: Object
    blocker: Blocker | None = None
    """None after one failure, which is most often a hiccup that the retry mends."""
    expiry: asyncio.TimerHandle | None = None


class BlockedWrites:
    """Tracks one feature's blocked writes, and keeps their Events current."""

    def __init__(self, api: Client, *, remote: bool) -> None:
        """Set `remote` in a command, which reads from those Events what the leader has met."""
        self._api = api
        self._remote = remote
        self._entries: dict[Work, _Entry] = {}
        self._unsent: dict[tuple[str, str], tuple[Object, Blocker, bool]] = {}
        self._changed = asyncio.Event()

    def failed(self, work: Work, owner: Object, steps: frozenset[str], why: str) -> None:
        if work in self._entries:
            self._block(work, owner, WRITE_FAILED, steps, why)
        else:
            self._entries[work] = _Entry(owner)

    def damped(self, work: Work, owner: Object, steps: frozenset[str], why: str) -> None:
        if not self.known_loop(work):
            log.warning("a write makes no progress; slowing down", why=why)
        entry = self._block(work, owner, WRITE_LOOP, steps, why)
        # A fight is not over just because we have the last word until the other's next move.
        entry.expiry = asyncio.get_running_loop().call_later(3 * INTERVAL, self._clear, work)

    def known_loop(self, work: Work) -> str | None:
        entry = self._entries.get(work)
        return entry.blocker.message if entry and entry.blocker and entry.expiry else None

    def recovered(self, work: Work) -> None:
        if (entry := self._entries.get(work)) and not entry.expiry:
            self._clear(work)

    def _block(
        self, work: Work, owner: Object, reason: str, steps: frozenset[str], why: str
    ) -> _Entry:
        entry = self._entries.setdefault(work, _Entry(owner))
        if entry.expiry:
            entry.expiry.cancel()
        before = entry.blocker if entry.owner.uid == owner.uid else None
        generation = 0 if reason == WRITE_LOOP else owner.metadata.generation
        blocker = Blocker(reason=reason, message=why, steps=steps, generation=generation)
        entry.owner, entry.expiry = owner, None
        if before is None or blocker.is_news_after(before):
            entry.blocker = blocker
            self._publish(work, owner, blocker, active=True)
        return entry

    def _clear(self, work: Work) -> None:
        if (entry := self._entries.pop(work)).blocker:
            self._publish(work, entry.owner, entry.blocker, active=False)

    def _publish(self, work: Work, obj: Object, blocker: Blocker, *, active: bool) -> None:
        self._unsent[work[0], obj.uid] = obj, blocker, active
        self._changed.set()

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            while self._unsent:
                key = next(iter(self._unsent))
                try:
                    await self._send(key[0], *self._unsent.pop(key))
                except errors.Failure as error:
                    metrics.EVENTS_DROPPED.inc()
                    log.warning("`status` will not learn of a blocked write", error=str(error))

    async def _send(self, controller: str, obj: Object, blocker: Blocker, active: bool) -> None:
        suffix = hashlib.sha256(f"{controller} {obj.uid}".encode()).hexdigest()[:16]
        event = Event(obj, blocker.reason, blocker.message, warning=True)
        body = event_body(event, blocker.at, suffix)
        body["metadata"] |= {
            "labels": {_LABEL: str(active).lower()},
            "annotations": {
                _STEPS: ",".join(sorted(blocker.steps)),
                _GENERATION: str(blocker.generation),
            },
        }
        await self._api.apply(_StoredEvent, body)

    async def shown_in(self, findings: Sequence[Finding]) -> list[Finding]:
        """The findings, with each pending write that is blocked shown as waiting, and why."""
        if not any(each.state is State.PENDING and each.subject for each in findings):
            return list(findings)
        found: list[Finding] = []
        blockers: dict[str, list[Blocker]] = {}
        for entry in self._entries.values():
            blockers.setdefault(entry.owner.uid, []).extend(filter(None, [entry.blocker]))
        if self._remote:
            try:
                blockers |= await self._read()
            except errors.Failure as error:
                message = f"a pending write may be one that keeps failing: {error}"
                advice = "apply this version's ClusterRole reconciler-viewer"
                found.append(
                    Finding(
                        None, State.WARNING, "CannotReadEvents", message, None, advice, minor=True
                    )
                )
        causes: dict[Finding, None] = {}
        async for finding in in_turns(findings):
            if finding.state is State.PENDING and (subject := finding.subject):
                for blocker in blockers.get(subject.uid, ()):
                    current = blocker.generation in (0, subject.metadata.generation)
                    if current and finding.reason in blocker.steps:
                        causes[_finding(subject, blocker)] = None
                        finding = attrs.evolve(finding, state=State.WAITING)
            found.append(finding)
        return [*causes, *found]

    async def _read(self) -> dict[str, list[Blocker]]:
        blockers: dict[str, list[Blocker]] = {}
        for event in await self._api.list(_StoredEvent, labels=Selector.of({_LABEL: "true"})):
            at, generation = event.last_timestamp, event.annotations.get(_GENERATION, "")
            if event.reason in _ADVICE and at and now() - at < _EXPIRY and generation.isdecimal():
                blocker = Blocker(
                    reason=event.reason,
                    message=event.message,
                    steps=frozenset(event.annotations.get(_STEPS, "").split(",")),
                    generation=int(generation),
                    at=at,
                )
                blockers.setdefault(event.involved_object.uid, []).append(blocker)
        return blockers


def _finding(subject: Object, blocker: Blocker) -> Finding:
    state = State.HELD if blocker.reason == WRITE_LOOP else State.REFUSED
    advice = _ADVICE[blocker.reason]
    return Finding(subject.ref, state, blocker.reason, blocker.message, advice=advice, minor=True)
