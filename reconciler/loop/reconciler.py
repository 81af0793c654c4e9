"""Observe, decide, apply: the shape of a controller, as a thin layer on `Context.controller`."""

import abc
import asyncio
import math
from collections.abc import Iterable
from typing import Generic, TypeVar

from reconciler.kube import errors
from reconciler.kube.objects import Key, Object
from reconciler.loop import last_plans, write_loops
from reconciler.loop.applier import Applied, Applier
from reconciler.loop.backoff import Backoff
from reconciler.loop.batch import in_turns
from reconciler.loop.context import Context
from reconciler.loop.findings import Finding, State
from reconciler.loop.plan import Plan, Retry
from reconciler.loop.steps import Step
from reconciler.loop.store import BrokenObject
from reconciler.telemetry import metrics
from reconciler.telemetry.logs import log

T = TypeVar("T")

_KEYS_PER_TURN = 100
# These say nothing about one object.
_ROUTINE = (errors.Stale, errors.Unreachable, errors.WriteRefused)
# A conflict or a 404 is mended by deciding again. One that outlasts this is a refusal.
_STALE_SECONDS = 30


class Reconciler(abc.ABC, Generic[T]):
    """`T` is the snapshot: a frozen value that holds all that the decision rests on.

    `status`, `plan` and a dry run call `keys`, `observe` and `decide`, so those write nothing and
    leave the reconciler as it was. Only the leader calls the other methods.
    """

    def __init__(
        self,
        ctx: Context,
        name: str,
        kind: str,
        *,
        first_retry: float = 0.005,
        one_pass: bool = False,
    ) -> None:
        """The arguments are those of `Context.controller`."""
        self.ctx = ctx
        self.controller = ctx.controller(
            name, kind, self._reconcile, first_retry=first_retry, one_pass=one_pass
        )
        self._kind = kind
        self._damped = metrics.DAMPED.labels(name)
        self._retries: dict[Key, tuple[Retry, Backoff]] = {}
        self._stale_since: dict[Key, float] = {}
        ctx.explainers.append(self.explain)

    @abc.abstractmethod
    def keys(self) -> Iterable[Key]:
        """Every key for which there may be something to do or to say."""

    @abc.abstractmethod
    async def observe(self, key: Key) -> T | None:
        """From the stores, and from live reads where it must. None if the key is not ours."""

    @abc.abstractmethod
    def decide(self, snapshot: T, /) -> Plan:
        """A pure function of the snapshot."""

    async def confirm(self, snapshot: T, plan: Plan, /) -> T | None:
        """Read live what a step that cannot be undone rests on; a new snapshot is decided anew."""
        return snapshot

    async def apply(self, snapshot: T, plan: Plan, /) -> Applied:
        """Nothing suspends between `decide` and this, so an override can reserve what it names."""
        return await Applier(self.ctx, plan, self.take).run()

    async def take(self, step: Step) -> Object | None:
        """Carry out one step. Override it for steps with a protocol of their own."""
        return await step.send(self.ctx.api)

    def forget(self, key: Key) -> None:
        """Let go of whatever is remembered of a key that `observe` no longer finds."""

    async def explain(self) -> list[Finding]:
        found: list[Finding] = []
        async for key in in_turns(self.keys(), _KEYS_PER_TURN):
            try:
                if (snapshot := await self.observe(key)) is not None:
                    found += self.decide(snapshot).render()
            except BrokenObject:
                pass  # `Feature.findings` reports it.
            except errors.Failure as error:
                found.append(self._unexplained(key, error))
        return found

    def _unexplained(self, key: Key, error: Exception) -> Finding:
        message, advice = f"{self._kind} {key}: {error}", "run `reconciler check`"
        return Finding(None, State.UNKNOWN, "CannotExplain", message, advice=advice)

    async def _reconcile(self, key: Key) -> float | None:
        work, keep = (self.controller.name, key), self.ctx.last_plans.keep
        plan: Plan | None = None
        noted: list[Finding] = []
        last_plans.noted.set(noted)
        try:
            if (snapshot := await self.observe(key)) is not None:
                plan = self.decide(snapshot)
                if (confirmed := await self.confirm(snapshot, plan)) is not snapshot:
                    snapshot, plan = (
                        confirmed,
                        None if confirmed is None else self.decide(confirmed),
                    )
            if snapshot is None or plan is None:
                keep(work, ())
                self._retries.pop(key, None)
                self._stale_since.pop(key, None)
                self.ctx.blocked.recovered(work)
                self.forget(key)
                return None
            applied = await self.apply(snapshot, plan)
        except BrokenObject:
            keep(work, ())  # `Feature.findings` reports it.
            raise
        except Exception as error:
            found = last_plans.outstanding(plan, ()) if plan else [self._unexplained(key, error)]
            keep(work, [*found, *noted])
            raise
        keep(work, [*last_plans.outstanding(plan, applied.done), *noted])
        await self._report_blocked(key, plan, applied)
        delay = min([self._delay(key, plan), *applied.damped.values()])
        if failures := applied.failed.values():
            # A conflict is routine, and must not hide a failure that is not.
            failure = min(failures, key=lambda each: isinstance(each, errors.Stale))
            if plan.retry:
                failure.retry_within = max(plan.retry.first, delay)
            raise failure
        return 0 if applied.cut_short else None if delay == math.inf else delay

    async def _report_blocked(self, key: Key, plan: Plan, applied: Applied) -> None:
        blocked, work = self.ctx.blocked, (self.controller.name, key)
        refusals = self._refusals(key, list(applied.failed.values()))
        if not applied.failed:
            blocked.recovered(work)
        if not (applied.failed or applied.damped) or (owner := plan.owner) is None:
            return
        left = frozenset(step.reason for step in plan.steps if step not in applied.done)
        if refusals:
            blocked.failed(work, owner, left, str(refusals[0]))
        elif applied.damped:
            self._damped.inc()
            step = next(iter(applied.damped))
            why = blocked.known_loop(work) or await write_loops.describe(self.ctx.api, step)
            blocked.damped(work, owner, left, why)

    def _refusals(self, key: Key, failures: list[errors.Failure]) -> list[errors.Failure]:
        refusals = [each for each in failures if not isinstance(each, _ROUTINE)]
        if not (stale := [each for each in failures if isinstance(each, errors.Stale)]):
            self._stale_since.pop(key, None)
            return refusals
        clock = asyncio.get_running_loop().time()
        since = self._stale_since.setdefault(key, clock)
        if clock - since < _STALE_SECONDS:
            return refusals
        if since > -math.inf:
            log.warning("deciding again does not mend a failed write", error=str(stale[0]))
            self._stale_since[key] = -math.inf  # It is said once.
        return [*refusals, *stale]

    def _delay(self, key: Key, plan: Plan) -> float:
        delay = math.inf if plan.recheck is None else max(0, plan.recheck)
        before = self._retries.pop(key, None)
        if plan.retry is None or plan.paused:
            return delay
        backoff = before[1] if before and before[0] == plan.retry else Backoff(*plan.retry)
        self._retries[key] = plan.retry, backoff
        return min(delay, backoff.next_delay(key))
