"""One pass over a Pool: offer, evict, recycle, roll, scale, and report."""

import asyncio
import math
from collections.abc import Callable

import attrs

from reconciler.features.sandboxes import creating, metrics, recycling, scaling, templates
from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.recycling import Action
from reconciler.features.sandboxes.scaling import Moves, Survey
from reconciler.features.sandboxes.status_writer import StatusWriter
from reconciler.features.sandboxes.stock import Place
from reconciler.features.sandboxes.views import Pod, Pool
from reconciler.kube import errors
from reconciler.kube.objects import Key, now
from reconciler.loop.backoff import Backoff
from reconciler.loop.batch import attempt_all
from reconciler.words import some

_UNMET_DEMAND_SECONDS = 5
# A burst of sandboxes would otherwise cost a write to the Pool each.
_STATUS_SECONDS = 0.5


@attrs.define
class _Memory:
    room: int | None = None
    status_due: float = -math.inf
    create_due: float = -math.inf


class PoolController:
    def __init__(
        self,
        cluster: Cluster,
        wake_sandbox: Callable[[Key], None],
        wake_restart: Callable[[Key], None],
    ) -> None:
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._ctx = cluster.ctx
        self._wake_sandbox = wake_sandbox
        self._wake_restart = wake_restart
        self._status = StatusWriter(self._ctx.api, cluster.settings.condition_retry)
        self._memory: dict[Key, _Memory] = {}
        self._churn = Backoff(0.5, self._ctx.service.max_backoff)

    async def reconcile(self, key: Key) -> float | None:
        pool = self._cluster.pools.get(key)
        if pool is None or pool.deleting:
            self._memory.pop(key, None)
            self._churn.forget(key)
            return None
        self._cluster.require_complete(key.namespace)
        memory = self._memory.setdefault(key, _Memory())
        self._hand_out(pool, memory)

        # From here until the victims are doomed nothing suspends, so none is offered meanwhile.
        survey = scaling.survey(self._ledger, pool, now())
        moves = scaling.decide(
            pool.spec, survey.census, scaling=not (survey.problem or pool.paused)
        )
        self._slow_churn(pool, survey, memory)
        failures = await self._delete(pool, survey, moves)

        clock = asyncio.get_running_loop().time
        waits = [_UNMET_DEMAND_SECONDS if survey.census.demand else math.inf]
        if moves.create and memory.create_due > clock():
            waits.append(memory.create_due - clock())
        elif moves.create:
            count = min(moves.create, creating.BATCH)
            bodies = [templates.pool_pod(pool, survey.revision) for _ in range(count)]
            made, failure = await creating.create_pods(self._ctx, pool, bodies)
            metrics.PODS.labels("created").inc(made)
            failures += [failure] if failure else []

        if not pool.paused:
            for problem in filter(None, (survey.problem, recycling.problem(pool))):
                self._ctx.events.warning(pool, "InvalidSpec", problem, once=True)
            waits.append(await self._report(pool, memory))
        if failures:
            raise failures[0]
        return wait if (wait := min(waits)) < math.inf else None

    def _hand_out(self, pool: Pool, memory: _Memory) -> None:
        ledger, at = self._ledger, now()
        ledger.settle()
        for pod in list(ledger.stock(pool)[Place.RETURNED]):
            verdict = recycling.judge(ledger, pod, at)
            if verdict.action is Action.DONE:
                ledger.recycled(pod)
            elif verdict.seconds is not None:
                self._wake_restart(pod.key)
        for sandbox in ledger.offer(pool.key):
            self._wake_sandbox(sandbox)
        # Only those for whom the Pool has become, or stopped being, too full.
        before, memory.room = memory.room, max(0, ledger.room(pool))
        low, high = sorted((memory.room, math.inf if before is None else before))
        if low < min(high, ledger.demand(pool.key)):
            for sandbox, short in ledger.waiting(pool.key):
                if low < short <= high:
                    self._wake_sandbox(sandbox)

    def _slow_churn(self, pool: Pool, survey: Survey, memory: _Memory) -> None:
        """Pods that end as soon as they start would be replaced as fast as the server allows."""
        if survey.census.ready:
            self._churn.forget(pool.key)
        elif any(pod.revision == survey.revision for pod in survey.stock[Place.FINISHED]):
            delay = self._churn.next_delay(pool.key)
            memory.create_due = asyncio.get_running_loop().time() + delay

    async def _delete(self, pool: Pool, survey: Survey, moves: Moves) -> list[errors.Failure]:
        stock, events = survey.stock, self._ctx.events
        rolled, surplus = scaling.victims(stock, survey.revision, moves.roll, moves.surplus)
        # Their DELETE was lost or failed, and one of them may still land.
        unconfirmed = list(stock[Place.DOOMED])
        groups: dict[tuple[str, str], list[Pod]] = {
            ("PodEvicted", "evicted"): [] if pool.paused else list(stock[Place.EVICTED]),
            ("SuccessfulDelete", "finished"): [] if pool.paused else list(stock[Place.FINISHED]),
            ("PodUpdated", "outdated"): rolled,
            ("PodRecycled", "released"): survey.discarded[: moves.recycle],
            ("SuccessfulDelete", "surplus"): surplus,
        }
        chosen = [pod for group in groups.values() for pod in group]
        if not chosen and not unconfirmed:
            return []
        for pod in chosen:
            self._ledger.doom(pod)
        pods = chosen + unconfirmed
        outcomes = await attempt_all(self._ctx.api.delete, pods)
        failed = {pod.name: error for pod, error in zip(pods, outcomes, strict=True) if error}
        metrics.PODS.labels("deleted").inc(len(pods) - len(failed))

        for pod in chosen:
            error = failed.get(pod.name)
            if isinstance(error, errors.ApiError) and error.code < 500:
                self._ledger.spare(pod)
        for (reason, why), group in groups.items():
            if deleted := [pod.name for pod in group if pod.name not in failed]:
                events.normal(pool, reason, f"Deleted as {why}: {some(deleted)}")
            if error := next((failed[pod.name] for pod in group if pod.name in failed), None):
                warning = "FailedRecyclePod" if reason == "PodRecycled" else "FailedDelete"
                events.warning(pool, warning, str(error))
        for pod, verdict in survey.returned:
            if verdict.action is Action.DELETE and verdict.why:
                message = f"Deleting {pod.name} instead of restarting it: {verdict.why}"
                events.warning(pool, "FailedRecyclePod", message, once=True)
        return list(failed.values())

    async def _report(self, pool: Pool, memory: _Memory) -> float:
        """The seconds until a status that had to wait is due."""
        clock = asyncio.get_running_loop().time
        status = scaling.status(pool, self._ledger.stock(pool))
        if not self._status.differs(pool, status):
            return math.inf
        if memory.status_due > clock():
            return memory.status_due - clock()
        await self._status.write(pool, status)
        memory.status_due = clock() + _STATUS_SECONDS
        return math.inf
