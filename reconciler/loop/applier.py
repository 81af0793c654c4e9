"""Carries out a plan's steps. The brakes that act between two writes are here, for all features."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import groupby

import attrs

from reconciler.kube import errors
from reconciler.kube.events import Event
from reconciler.kube.objects import Object, Ref, V
from reconciler.loop.context import Context
from reconciler.loop.findings import Effect
from reconciler.loop.plan import MAX_STEPS, Plan
from reconciler.loop.steps import Step
from reconciler.telemetry.logs import log

Take = Callable[[Step], Awaitable[Object | None]]

# A pause cannot stop what has been sent, so this many writes may follow one.
_AT_ONCE = 8


class Outdated(Exception):
    """Raised by a step that finds that the plan's premise no longer holds: decide again."""


@attrs.define
class Applied:
    """What became of a plan. A step that is neither done nor failed has changed nothing."""

    done: dict[Step, Object | None] = attrs.field(factory=dict)
    """Each with what it returned."""
    failed: dict[Step, errors.Failure] = attrs.field(factory=dict)
    tolerated: dict[Step, errors.Failure] = attrs.field(factory=dict)
    """Failures that their steps `tolerate`, which are not among `failed`."""
    damped: dict[Step, float] = attrs.field(factory=dict)
    """Left out for making no progress, each with the seconds until it may be taken."""
    cut_short: bool = False
    """Steps are left that a new decision may take at once."""

    def latest(self, obj: V) -> V:
        """The object as the last of these steps left it."""
        stored = (each for each in reversed(self.done.values()) if isinstance(each, type(obj)))
        return next((each for each in stored if each.uid == obj.uid), obj)

    def then(self, follow_up: Plan, later: "Applied") -> "Applied":
        """What became of this plan and its follow-up together."""
        unanswered = {s: error for s, error in self.failed.items() if s not in follow_up.answers}
        return Applied(
            self.done | later.done,
            unanswered | later.failed,
            self.tolerated | later.tolerated,
            self.damped | later.damped,
            self.cut_short or later.cut_short,
        )


class Applier:
    """Takes the steps of one plan, in order."""

    def __init__(self, ctx: Context, plan: Plan, take: Take) -> None:
        self._ctx = ctx
        self._plan = plan
        self._owner = plan.owner
        self._take = take
        self._applied = Applied()
        self._unmet: set[Step] = set()
        """The steps that failed or were left out, and so hold up those that come after them."""
        self._taken: Counter[str] = Counter()
        self._latest: dict[Ref | None, Object] = {}
        """What our own writes left, which a later write to the same object must name."""

    async def run(self) -> Applied:
        if self._plan.paused:
            return self._applied
        for event in self._plan.events:
            self._say(attrs.evolve(event, once=True))
        self._notice_churn()
        held = self._plan.held_by_pause()
        for batch in _batches(self._plan.steps):
            after = batch[0].after
            blocked = self._unmet if after is None else self._unmet.intersection(after)
            waves = () if blocked else _waves([step for step in batch if step not in held])
            self._unmet.update(batch)
            for wave in waves:
                if self._superseded(wave):
                    self._applied.cut_short = True
                    return self._applied
                if not await self._send(wave):
                    break
        return self._applied

    def _notice_churn(self) -> None:
        """Tell the damper if what we last created has gone. The stores do show the last pass."""
        if any(step.generates_name for step in self._plan.steps):
            newest = self._ctx.damper.newest_created(self._owner)
            if newest and not self._ctx.has(newest):
                self._ctx.damper.vanished(self._owner)

    def _superseded(self, wave: Sequence[Step]) -> bool:
        """Whether the stores show a pause or an edit that the decision did not see."""
        for subject in self._plan.subjects:
            known = self._latest.get(subject.ref, subject)
            newer = self._ctx.newer(known)
            if newer and (newer.paused or newer.metadata.generation > known.metadata.generation):
                return True
        targets = (step.target for step in wave if isinstance(step.target, Object))
        return any((newer := self._ctx.newer(each)) and newer.paused for each in targets)

    async def _send(self, wave: Sequence[Step]) -> bool:
        """Take these steps at once. Returns whether the rest of the batch may follow."""
        reason = wave[0].reason
        if (room := MAX_STEPS - self._taken[reason]) < len(wave):
            self._applied.cut_short = True
        if len(allowed := wave[:room]) == 1:
            await self._attempt(allowed[0])
        else:
            # Each to its end: a write that is cancelled has an unknown outcome.
            async with asyncio.TaskGroup() as group:
                for step in allowed:
                    group.create_task(self._attempt(step))
        # What refused one create, a full quota or a bad template, would refuse the others too.
        failed, damped = self._applied.failed, self._applied.damped
        refused = wave[0].effect is Effect.CREATE and any(s in failed or s in damped for s in wave)
        return len(allowed) == len(wave) and not refused

    async def _attempt(self, step: Step) -> None:
        if (delay := self._ctx.damper.delay(step, self._owner)) > 0:
            self._applied.damped[step] = delay
            return
        latest = self._latest.get(step.ref) if isinstance(step.target, Object) else None
        try:
            stored = await self._take(attrs.evolve(step, target=latest) if latest else step)
        except step.tolerate as error:
            self._applied.tolerated[step] = error.with_traceback(None)
            self._unmet.remove(step)
        except Outdated:
            self._applied.cut_short = True
        except errors.Paused:
            pass  # The store will show the annotation, and its removal wakes the key.
        except errors.Failure as error:
            # Its frames lead back here, and would keep the plan until the collector runs.
            self._applied.failed[step] = error.with_traceback(None)
        else:
            self._succeeded(step, stored)

    def _say(self, event: Event) -> None:
        # Logged too, since a terminating namespace takes no Event.
        if self._ctx.events.record(event) and (event.warning or event.once):
            say = log.warning if event.warning else log.info
            say("recorded an Event", reason=event.reason, message=event.message)

    def _succeeded(self, step: Step, stored: Object | None) -> None:
        self._unmet.remove(step)
        self._applied.done[step] = stored
        self._ctx.damper.took(step, self._owner, stored)
        if stored is not None:
            self._latest[stored.ref] = stored
        if step.event:
            self._say(step.event)
        if step.effect:
            self._taken[step.reason] += 1
            (log.debug if step.minor else log.info)(
                "took a step",
                effect=str(step.effect),
                object=str(stored.ref if stored else step.ref or ""),
                reason=step.reason,
                message=step.message,
            )


def _batches(steps: Sequence[Step]) -> Iterator[list[Step]]:
    def likeness(step: Step) -> object:
        return step if step.after is None else (tuple(step.after), step.effect, step.reason)

    return (list(batch) for _, batch in groupby(steps, likeness))


def _waves(batch: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """Split a batch into what is sent at once. Creates start with one, in case it is refused."""
    start, width = 0, 1 if batch and batch[0].effect is Effect.CREATE else _AT_ONCE
    while start < len(batch):
        yield batch[start : start + width]
        start, width = start + width, min(2 * width, _AT_ONCE)
