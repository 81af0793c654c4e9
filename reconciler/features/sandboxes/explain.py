"""What lies ahead of sandboxes. It works on a ledger of its own, to look ahead."""

import asyncio
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

from msgspec.structs import replace

from reconciler.features.sandboxes import (
    explain_pools,
    explain_snapshots,
    jobs,
    pausing,
    status,
    templates,
    views,
)
from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.executors import Executors, Run
from reconciler.features.sandboxes.explain_pools import MOST_PODS, invalid
from reconciler.features.sandboxes.ledger import Ledger
from reconciler.features.sandboxes.situation import Situation
from reconciler.features.sandboxes.views import InvalidSpec, Phase, Sandbox
from reconciler.kube import conditions
from reconciler.kube.kinds import JOBS, PODS
from reconciler.kube.objects import Ref, with_metadata
from reconciler.loop.findings import Effect, Finding, State, paused
from reconciler.words import counted, some

_SANDBOXES_PER_TURN = 100


async def everything(cluster: Cluster, executors: Executors, now: datetime) -> list[Finding]:
    ledger, pools, sandboxes = cluster.fresh_ledger(), list(cluster.pools), list(cluster.sandboxes)
    found: list[Finding] = []
    if problem := cluster.profile().problem:
        message = f"{problem}; the built-in profile is used"
        found += [invalid(each.ref, message, "InvalidProfile") for each in cluster.profiles]

    # First what changes a sandbox's claim; then the Pools serve the claims as they will be.
    foreseen = []
    for number, sandbox in enumerate(sandboxes, 1):
        outlook = _Outlook(cluster, ledger, sandbox, now)
        found += outlook.findings(executors.runs(sandbox.key))
        ledger.see_sandbox(sandbox.key, outlook.future)
        foreseen.append(outlook.future)
        if not number % _SANDBOXES_PER_TURN:
            await asyncio.sleep(0)  # Deliveries must not wait for a report.
    ledger.settle()
    for pool in pools:
        ledger.offer(pool.key)
    for sandbox in foreseen:
        if ledger.offered(sandbox) or ledger.short(sandbox):
            found += _supply(ledger, sandbox)
    for pool in pools:
        if not pool.deleting:
            found += explain_pools.pool(ledger, pool, now)
    for snapshot in cluster.snapshots:
        found += explain_snapshots.findings(cluster, snapshot)
    return list(dict.fromkeys(found))


class _Outlook:
    def __init__(self, cluster: Cluster, ledger: Ledger, sandbox: Sandbox, now: datetime) -> None:
        self.future = sandbox
        """The sandbox after the changes that `findings` has told of."""
        self._cluster = cluster
        self._ledger = ledger
        self._seen = Situation.of(ledger, sandbox)
        self._sandbox = sandbox
        self._now = now

    def _say(
        self,
        state: State,
        reason: str,
        message: str,
        effect: Effect | None = None,
        advice: str = "",
        condition: str = "",
    ) -> Finding:
        sandbox = self._sandbox
        since = sandbox.metadata.deletion_timestamp
        since = since or conditions.since(sandbox.conditions, condition)
        if state in (State.WAITING, State.HELD, State.REFUSED) and not sandbox.status:
            since = since or sandbox.metadata.creation_timestamp
        return Finding(sandbox.ref, state, reason, message, effect, advice, since)

    def _set_pool_ref(self, name: str) -> None:
        self.future = replace(self.future, spec=replace(self.future.spec, pool_ref=name))

    def findings(self, runs: Sequence[Run]) -> Iterator[Finding]:
        sandbox, seen = self._sandbox, self._seen
        if sandbox.paused:
            yield paused(sandbox)
            return
        yield from (paused(pod) for pod in seen.pods if pod.paused)
        for run in runs:
            if run.error and not run.over:
                advice = "the pod must run the task executor on port 5758, open to this service"
                message = f"task executor of BatchSandbox {sandbox.name}: {run.error}"
                yield Finding(
                    run.order.pod.ref, State.WAITING, "ExecutorFails", message, None, advice
                )
        if sandbox.deleting or sandbox.expired(self._now):
            yield from self._ending()
        elif seen.record.error:
            message = f"{seen.record.error}; it is left alone, and its pods count as held"
            yield invalid(sandbox.ref, message, "InvalidAllocation")
        else:
            yield from self._standing()
            yield from self._assignment()
            yield from self._returns()
            yield from self._pause()
            if seen.runs_template:
                yield from self._template_pods("made from its template")

    def _ending(self) -> Iterator[Finding]:
        sandbox, seen = self._sandbox, self._seen
        finalizers = sandbox.metadata.finalizers
        if not sandbox.deleting:
            yield self._say(State.PENDING, "Expired", "its expireTime has passed", Effect.DELETE)
        elif views.TASK_CLEANUP in finalizers:
            advice = "an executor that does not answer is given up on; else look at the task"
            yield self._say(State.WAITING, "Deleting", "waits for its tasks to stop", None, advice)
        elif views.POOL_ALLOCATION in finalizers:
            message = f"waits for {counted(len(seen.record.held), 'pod')} to be recycled"
            yield self._say(State.WAITING, "Deleting", message, None, "look at its pods")
        if not seen.pooled:
            yield from self._own_pods_go(f"goes with BatchSandbox {sandbox.name}")
        rest = tuple(name for name in finalizers if name != views.TASK_CLEANUP)
        self.future = with_metadata(sandbox, deletion_timestamp=self._now, finalizers=rest)

    def _own_pods_go(self, why: str) -> Iterator[Finding]:
        for pod in self._seen.pods:
            if not pod.deleting:
                yield Finding(pod.ref, State.PENDING, "Released", why, Effect.DELETE)

    def _standing(self) -> Iterator[Finding]:
        sandbox, seen = self._sandbox, self._seen
        try:
            sandbox.expiry()
        except InvalidSpec as error:
            yield invalid(sandbox.ref, f"{error}; it never expires")
        yield from (invalid(sandbox.ref, problem) for problem in seen.problems)
        if seen.usurped:
            yield invalid(sandbox.ref, seen.usurped, "InvalidAllocation")
        if rejection := seen.binding.rejection:
            advice = "to move it, create a new sandbox"
            reason = status.REF_REJECTED
            yield self._say(State.REFUSED, reason, rejection, None, advice, condition=reason)
        if seen.missing_pool:
            advice = "create the Pool, or delete the sandbox"
            yield self._say(
                State.WAITING, "PoolNotFound", seen.missing_pool, None, advice, "Progressing"
            )
        if seen.can_backfill():
            message = f"its record gets the name of Pool {seen.binding.pool}"
            yield self._say(State.PENDING, "LegacyRecord", message, Effect.UPDATE)
        if seen.lost and seen.pool and not self._ledger.replaceable(sandbox):
            advice = f'recreate the sandbox, or annotate it {views.REPLACE_LOST_PODS}: "true"'
            message = f"deleted while in use: {some(seen.lost)}"
            yield self._say(State.HELD, "PodLost", message, None, advice)
        if len(seen.slots) > sandbox.spec.replicas:
            kept = counted(len(seen.slots), "pod")
            message = f"it keeps {kept}, above replicas {sandbox.spec.replicas}"
            advice = f"name pool pods in {views.ALLOC_RELEASE}, or delete a template's pods"
            yield self._say(State.REFUSED, "FewerReplicas", message, None, advice)
        for type_ in (status.POD_FAILED, status.PAUSE_FAILED, status.RESUME_FAILED):
            if stored := conditions.find(sandbox.conditions, type_):
                message = f"{stored.get('reason')}: {stored.get('message')}"
                advice = "recreate it" if type_ == status.POD_FAILED else "mend that, and ask again"
                yield self._say(State.REFUSED, type_, message, None, advice, condition=type_)
        if sandbox.phase != Phase.FAILED:
            for pod in seen.pods:
                if not (pod.ready or pod.deleting or pod.finished):
                    yield explain_pools.starting(pod, f"of BatchSandbox {sandbox.name}")
        if seen.processes and sandbox.phase == Phase.PENDING and any(p.ready for p in seen.pods):
            advice = "its pods must run the task executor on port 5758, open to this service"
            message = "no executor has accepted a task"
            yield self._say(State.WAITING, "TaskNotAccepted", message, None, advice, "Progressing")

    def _assignment(self) -> Iterator[Finding]:
        if not self._seen.needs_a_pool_chosen:
            return
        try:
            choice = self._cluster.choose_pool(self._ledger, self._sandbox)
        except InvalidSpec as error:
            yield invalid(self._sandbox.ref, str(error))
            return
        if choice.pool:
            self._set_pool_ref(choice.pool)
            message = f"spec.poolRef becomes {choice.pool}"
            yield self._say(State.PENDING, "PoolAssigned", message, Effect.UPDATE)
        else:
            reason = "PoolCapacityExhausted" if choice.full else "FailedPoolAssign"
            advice = "add a Pool that fits, or raise a poolMax"
            since = self._sandbox.metadata.creation_timestamp
            yield Finding(
                self._sandbox.ref, State.WAITING, reason, choice.why_not, None, advice, since
            )

    def _returns(self) -> Iterator[Finding]:
        found, detached = self._seen.record, not self._sandbox.spec.pool_ref
        names = [name for name in found.held if detached or name in found.release]
        if names or (detached and found.present):
            reason = "Detached" if detached else "Releasing"
            message = f"gives back {some(names) or 'its record'}"
            yield self._say(State.PENDING, reason, message, Effect.UPDATE)

    def _pause(self) -> Iterator[Finding]:
        sandbox, seen, cluster = self._sandbox, self._seen, self._cluster
        if sandbox.phase == Phase.RESUMING and cluster.snapshots.absent:
            message = "its snapshot cannot be read: the CRD is not installed"
            yield self._say(State.UNKNOWN, "Resuming", message, None, "install the CRD")
            return
        facts = cluster.pause_facts(sandbox, seen.pods, accepted=True)
        turn = pausing.decide(sandbox, facts).turn
        if turn.phase == Phase.RESUMING:
            resuming = replace(sandbox, status=sandbox.status | {"phase": Phase.RESUMING})
            turn = pausing.decide(resuming, facts._replace(pods=())).turn
            turn = turn._replace(phase=turn.phase or Phase.RESUMING)
        for condition in turn.add:
            message = f"{condition.reason}: {condition.message}"
            yield self._say(
                State.REFUSED, condition.type, message, None, "mend that, and ask again"
            )
        if turn.add:
            return
        snapshot = Ref(views.SNAPSHOTS, pausing.snapshot_key(sandbox))
        starts = sandbox.phase == Phase.RUNNING and pausing.request(sandbox)
        if starts or sandbox.phase == Phase.PAUSING:
            message = f"stops its task, waits for {snapshot}, and gives up its pod"
            advice = "look at the snapshot's Job if this lasts"
            yield self._say(State.WAITING, "Pausing", message, Effect.UPDATE, advice, "Progressing")
            if starts or facts.snapshot is None:
                job = Ref(JOBS, jobs.commit_key(snapshot.key))
                for ref in (snapshot, job):
                    yield Finding(ref, State.PENDING, "Pausing", "saves its pod", Effect.CREATE)
            if not seen.pooled:
                yield from self._own_pods_go(f"BatchSandbox {sandbox.name} pauses")
            self._set_pool_ref("")
        elif Phase.RESUMING in (turn.phase, sandbox.phase):
            message = f"starts a pod from {snapshot}"
            advice = "look at its pod if this lasts"
            yield self._say(
                State.WAITING, "Resuming", message, Effect.UPDATE, advice, "Progressing"
            )
            if sandbox.phase == Phase.FAILED:
                yield from self._own_pods_go("it failed, and the resume starts anew")
            if seen.template_is_valid:
                yield from self._template_pods("made from the snapshot")
            if facts.snapshot:
                yield Finding(snapshot, State.WAITING, "Resuming", "once resumed", Effect.DELETE)

    def _template_pods(self, message: str) -> Iterator[Finding]:
        sandbox = self._sandbox
        staying = {i for i, pod in self._seen.slots.items() if not pod.deleting}
        missing = templates.missing_pods(sandbox, () if sandbox.phase == Phase.FAILED else staying)
        advice = "if it does not appear, see the sandbox's FailedCreate Events"
        try:
            for body in islice(missing, MOST_PODS):
                ref = Ref(PODS, sandbox.sibling(body["metadata"]["name"]))
                yield Finding(ref, State.PENDING, "PodMissing", message, Effect.CREATE, advice)
        except InvalidSpec as error:
            yield invalid(sandbox.ref, str(error))


def _supply(ledger: Ledger, sandbox: Sandbox) -> Iterator[Finding]:
    seen, since = Situation.of(ledger, sandbox), sandbox.metadata.creation_timestamp
    name, short = seen.binding.pool, ledger.short(sandbox)

    def waits(reason: str, message: str, advice: str, effect: Effect | None = None) -> Finding:
        return Finding(sandbox.ref, State.WAITING, reason, message, effect, advice, since)

    if offered := ledger.offered(sandbox):
        message = f"gets {counted(offered, 'pod')} from Pool {name}"
        yield Finding(sandbox.ref, State.PENDING, "Allocating", message, Effect.UPDATE)
    if seen.exhausted:
        message = (
            f"needs {counted(short, 'pod')} more than Pool {name} has ready, and it is too full"
        )
        advice = "raise poolMax, or delete other sandboxes"
        gets_some = seen.pool and ledger.room(seen.pool) > 0
        yield waits("PoolCapacityExhausted", message, advice, Effect.UPDATE if gets_some else None)
    elif short and seen.pool:
        message = f"gets {counted(short, 'pod')} from Pool {name} once it has them ready"
        yield waits("PoolWarming", message, "raise bufferMin to wait less", Effect.UPDATE)
