"""One pass over a key: the hooks that a feature writes, and the order in which they run."""

import abc
import asyncio
import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Generic, TypeVar

from reconciler.kube import errors
from reconciler.kube.objects import Key, Object
from reconciler.loop import last_plans, write_loops
from reconciler.loop.applier import Applied, Applier
from reconciler.loop.backoff import Backoff
from reconciler.loop.context import Context
from reconciler.loop.findings import Finding, State
from reconciler.loop.plan import Plan, Retry
from reconciler.loop.steps import Step
from reconciler.loop.store import BrokenObject
from reconciler.telemetry import metrics
from reconciler.telemetry.logs import log
from reconciler.turns import in_turns

T = TypeVar("T")

# These say nothing about one object.
_ROUTINE = (errors.Stale, errors.Unreachable, errors.WriteRefused)
# A conflict or a 404 is mended by deciding again. One that outlasts this is a refusal.
_STALE_SECONDS = 30


class Reconciler(abc.ABC, Generic[T]):
    """One controller's part in a pass. The runtime calls its hooks in the order below.

    `T` is the snapshot: a frozen value that holds all that the decision rests on. `status`, `plan`
    and a dry run call only `keys`, `observe` and `decide`, so those write nothing and leave the
    reconciler as it was.
    """

    def __init__(
        self,
        ctx: Context,
        name: str,
        kind: str,
        *,
        first_retry: float = 0.005,
        one_pass: bool = False,
        threaded: bool = False,
    ) -> None:
        """Set `threaded` if `decide` can take long: it then runs in a thread, so its snapshot must
        hold nothing that the loop changes. The other arguments are those of `Context.controller`.
        """
        self.ctx = ctx
        self.controller = ctx.controller(
            name, kind, self._reconcile, first_retry=first_retry, one_pass=one_pass
        )
        self._kind = kind
        self._threaded = threaded
        self._damped = metrics.DAMPED.labels(name)
        self._retries: dict[Key, tuple[Retry, Backoff]] = {}
        self._stale_since: dict[Key, float] = {}
        ctx.previews.append(self.preview)

    @abc.abstractmethod
    def keys(self) -> Iterable[Key]:
        """Every key for which there may be something to do or to say."""

    def reserve(self, key: Key) -> AbstractContextManager[None]:
        """Set aside, in memory, what this key is due and others compete for. It spans the pass."""
        return nullcontext()

    @abc.abstractmethod
    async def observe(self, key: Key) -> T | None:
        """Gather the snapshot, from the stores and from live reads. None if the key is not ours."""

    @abc.abstractmethod
    def decide(self, snapshot: T, /) -> Plan:
        """A pure function of the snapshot."""

    async def confirm(self, snapshot: T, plan: Plan, /) -> T | None:
        """Read live what a step that cannot be undone rests on; a new snapshot is decided anew."""
        return snapshot

    async def take(self, step: Step) -> Object | None:
        """Carry out one step. Override it for steps with a protocol of their own."""
        return await step.send(self.ctx.api)

    def record(self, snapshot: T, plan: Plan, applied: Applied, /) -> None:
        """Put what became of a plan into memory, metrics, Events and logs. It decides nothing."""

    def follow_up(self, snapshot: T, plan: Plan, applied: Applied, /) -> T | None:
        """A snapshot that holds what became of the plan, if that calls for a second one at once.

        It is decided, confirmed and applied like the first, and is not followed up in turn.
        """
        return None

    def forget(self, key: Key) -> None:
        """Let go of whatever is remembered of a key that `observe` no longer finds."""

    # The rest is the runtime's.

    async def plan(self, snapshot: T) -> Plan:
        """Call `decide`, in a thread if it can take long."""
        if self._threaded:
            return await asyncio.to_thread(self.decide, snapshot)
        return self.decide(snapshot)

    async def preview(self) -> list[Finding]:
        """Every key's plan, rendered and not applied."""
        found: list[Finding] = []
        async for key in in_turns(self.keys()):
            try:
                if (snapshot := await self.observe(key)) is not None:
                    found += (await self.plan(snapshot)).render()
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
        plans: list[Plan] = []
        try:
            with self.reserve(key):
                applied = await self._pass(key, plans)
        except BrokenObject:
            keep(work, ())  # `Feature.findings` reports it.
            raise
        except Exception as error:
            found = last_plans.outstanding(plans, ()) if plans else [self._unexplained(key, error)]
            keep(work, found)
            raise
        if applied is None:
            keep(work, ())
            self._retries.pop(key, None)
            self._stale_since.pop(key, None)
            self.ctx.blocked.recovered(work)
            self.forget(key)
            return None
        keep(work, last_plans.outstanding(plans, applied.done))
        await self._report_blocked(key, plans, applied)
        retry = next((plan.retry for plan in plans if plan.retry and not plan.paused), None)
        rechecks = (max(0, plan.recheck) for plan in plans if plan.recheck is not None)
        delay = min([self._next_retry(key, retry), *rechecks, *applied.damped.values()])
        if failures := applied.failed.values():
            # A conflict is routine, and must not hide a failure that is not.
            failure = min(failures, key=lambda each: isinstance(each, errors.Stale))
            if retry:
                failure.retry_within = max(retry.first, delay)
            raise failure
        return 0 if applied.cut_short else None if delay == math.inf else delay

    async def _pass(self, key: Key, plans: list[Plan]) -> Applied | None:
        """Apply the key's plan and its follow-up, if it is ours. Each is added to `plans`."""
        if (first := await self._carry_out(await self.observe(key), plans)) is None:
            return None
        second = await self._carry_out(self.follow_up(*first), plans)
        return first[2].then(*second[1:]) if second else first[2]

    async def _carry_out(
        self, snapshot: T | None, plans: list[Plan]
    ) -> tuple[T, Plan, Applied] | None:
        if snapshot is None:
            return None
        plans.append(await self.plan(snapshot))
        if (confirmed := await self.confirm(snapshot, plans[-1])) is None:
            plans.pop()
            return None
        if confirmed is not snapshot:
            plans[-1] = await self.plan(confirmed)
        applied = await Applier(self.ctx, plans[-1], self.take).run()
        self.record(confirmed, plans[-1], applied)
        return confirmed, plans[-1], applied

    async def _report_blocked(self, key: Key, plans: Sequence[Plan], applied: Applied) -> None:
        blocked, work = self.ctx.blocked, (self.controller.name, key)
        refusals = self._refusals(key, list(applied.failed.values()))
        if not applied.failed:
            blocked.recovered(work)
        if not (applied.failed or applied.damped) or (owner := plans[0].owner) is None:
            return
        left = frozenset(s.reason for plan in plans for s in plan.steps if s not in applied.done)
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

    def _next_retry(self, key: Key, retry: Retry | None) -> float:
        before = self._retries.pop(key, None)
        if retry is None:
            return math.inf
        backoff = before[1] if before and before[0] == retry else Backoff(*retry)
        self._retries[key] = retry, backoff
        return backoff.next_delay(key)
