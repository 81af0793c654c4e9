"""One pass over a Pool: evict, roll, recycle, scale, and report."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import attrs

from reconciler.features.sandboxes import unsupported
from reconciler.features.sandboxes.allocation import recycling
from reconciler.features.sandboxes.allocation.recycling import Action, Verdict
from reconciler.features.sandboxes.allocation.stock import PodState, Stock
from reconciler.features.sandboxes.pool import health, scaling
from reconciler.features.sandboxes.pool.scaling import PodChanges, PodCounts
from reconciler.features.sandboxes.pool.steps import CreatePod
from reconciler.features.sandboxes.reporting import invalid
from reconciler.features.sandboxes.status_writer import StatusSchema
from reconciler.features.sandboxes.views import Pod, Pool
from reconciler.kube.events import warning
from reconciler.kube.kinds import PODS
from reconciler.kube.objects import Key, Ref
from reconciler.loop.findings import Effect, Finding, State, paused
from reconciler.loop.plan import MAX_STEPS, Plan
from reconciler.loop.steps import Delete, Step, UpdateStatus

_UNMET_DEMAND_SECONDS = 5
# These follow from what users ask of the Pool, so they are no churn however young the pod is.
_SERVED = ("Released", "Surplus", "DeleteUnconfirmed")
DISOWNED = "Disowned"


@attrs.frozen(kw_only=True)
class Snapshot:
    pool: Pool
    revision: str
    problem: str
    """Why it can be neither scaled nor rolled."""
    unsupported: str
    """What in its spec we do not implement."""
    failing: health.Failing
    stock: Stock
    """The ledger's own, since a copy would cost as much as the Pool is large. It is valid only
    until the next suspension."""
    counts: PodCounts
    returned: list[tuple[Pod, Verdict]]
    schema: StatusSchema
    alteration: str
    """What admission did to the last pod that we created, if that made it useless."""
    disowned: Sequence[Pod]
    """Our new pods that were stored without their owner reference, so that no store shows them."""
    status_in: float
    """Seconds until its status may be written again."""


def decide(snapshot: Snapshot) -> Plan:
    pool = snapshot.pool
    if snapshot.unsupported and not pool.paused:
        return _take_back_only(snapshot)
    # A paused Pool still takes back its sandboxes' pods, so the pause changes what is decided.
    changes = scaling.decide(
        pool.spec, snapshot.counts, scaling=not (snapshot.problem or pool.paused)
    )
    # An eviction is a user's wish too, unless pods come with the label.
    served = _SERVED if snapshot.alteration else (*_SERVED, "Evicted")
    steps: list[Step] = [
        Delete(target=pod, reason=reason, message=message, served=reason in served, after=())
        for reason, pods in deletions(snapshot, changes, clean_up=not pool.paused).items()
        for pod, message in islice(pods, MAX_STEPS)
    ]
    message = f"made for Pool {pool.name}, and stored without its owner reference"
    strays = [
        Delete(target=p, reason=DISOWNED, message=message, after=()) for p in snapshot.disowned
    ]
    steps += strays
    findings = list(_findings(snapshot))
    waits: list[float] = [_UNMET_DEMAND_SECONDS] if snapshot.counts.demand else []
    waits += filter(None, [snapshot.failing.recheck])

    if changes.create:
        shown = new_pods(snapshot, changes.create - MAX_STEPS, State.PENDING)
        steps += [
            CreatePod(
                target=shown.object,
                pool=pool,
                revision=snapshot.revision,
                reason=shown.reason,
                message=shown.message,
                advice=shown.advice,
                after=strays,  # Or a stray that cannot be deleted would be followed by more.
            )
            for _ in range(min(changes.create, MAX_STEPS))
        ]
        findings += [shown] if shown.count > 0 else []

    unasked = ((pod, v) for pod, v in snapshot.returned if v.action is Action.DELETE and v.why)
    events = [
        warning(pool, "FailedRecyclePod", f"Deleting {pod.name} instead of restarting it: {v.why}")
        for pod, v in islice(unasked, MAX_STEPS)
    ]
    if snapshot.alteration:
        cause = f"An admission webhook {snapshot.alteration} of each new pod, which is then deleted"
        events.append(warning(pool, "FailedCreate", cause))
    if not pool.paused:
        if failing := snapshot.failing.message:
            events.append(warning(pool, health.FAILING, failing, occasion=snapshot.revision))
        problems = filter(None, (snapshot.problem, recycling.problem(pool)))
        events += [warning(pool, "InvalidSpec", problem) for problem in problems]
        if snapshot.schema.differs(
            pool, status := scaling.status(pool, snapshot.stock, snapshot.revision)
        ):
            if snapshot.status_in > 0:
                waits.append(snapshot.status_in)
            else:
                steps.append(UpdateStatus(target=pool, status=status, after=()))
    return Plan(
        subjects=[] if pool.paused else [pool],
        reported_on=pool,
        steps=steps,
        findings=findings,
        events=events,
        recheck=min(waits, default=None),
    )


def _take_back_only(snapshot: Snapshot) -> Plan:
    """Its sandboxes can still be deleted, since what they give back is recycled."""
    changes = scaling.decide(snapshot.pool.spec, snapshot.counts, scaling=False)
    steps = [
        Delete(target=pod, reason="Released", message=message, served=True, after=())
        for pod, message in deletions(snapshot, changes, clean_up=False)["Released"]
    ]
    meaning = "no pod is handed out, made or rolled"
    plan = unsupported.leave_alone(snapshot.pool, snapshot.unsupported, meaning)
    return attrs.evolve(plan, steps=steps[:MAX_STEPS])


def deletions(
    snapshot: Snapshot, changes: PodChanges, *, clean_up: bool
) -> dict[str, Iterable[tuple[Pod, str]]]:
    """The pods that `changes` delete, by reason. `clean_up` adds the evicted and the finished."""
    stock, idle = snapshot.stock, f"idle in Pool {snapshot.pool.name}"
    rolled, surplus = scaling.victims(stock, snapshot.revision, changes.roll, changes.surplus)
    evicted = stock[PodState.EVICTED] if clean_up else ()
    finished = stock[PodState.FINISHED] if clean_up else ()
    released = (
        (pod, _goes_back(snapshot.pool, " and is deleted", verdict))
        for pod, verdict in snapshot.returned
        if verdict.action is Action.DELETE
    )
    return {
        "Evicted": ((pod, f"{idle}, with the evict label") for pod in evicted),
        "Finished": ((pod, f"{idle}, and {pod.status.phase}") for pod in finished),
        "Outdated": ((pod, f"{idle}, and not of revision {snapshot.revision}") for pod in rolled),
        "Released": islice(released, changes.recycle),
        "Surplus": ((pod, f"{idle}, beyond its buffer or poolMax") for pod in surplus),
        # An earlier DELETE was lost or failed and may still land, so the pod can serve nobody.
        "DeleteUnconfirmed": (
            (pod, "its deletion is sent again") for pod in stock[PodState.DELETING]
        ),
    }


def new_pods(snapshot: Snapshot, count: int, state: State, blocker: str = "") -> Finding:
    return Finding(
        Ref(PODS, Key(snapshot.pool.namespace, f"{snapshot.pool.name}-*")),
        state,
        "PoolPodMissing",
        f"of revision {snapshot.revision}{blocker}",
        effect=Effect.CREATE,
        advice="if none appears, see the Pool's FailedCreate Events",
        count=count,
    )


def _goes_back(pool: Pool, how: str, verdict: Verdict) -> str:
    return f"goes back to Pool {pool.name}{how}" + (f": {verdict.why}" if verdict.why else "")


def _findings(snapshot: Snapshot) -> Iterator[Finding]:
    pool = snapshot.pool
    if pool.paused:
        yield paused(pool)
    if snapshot.problem:
        yield invalid(pool.ref, f"{snapshot.problem}; it is neither scaled nor rolled")
    if problem := recycling.problem(pool):
        yield invalid(pool.ref, problem)
    if failing := snapshot.failing.message:
        advice = "`kubectl describe` that pod, and mend the Pool's template or what it needs"
        yield Finding(pool.ref, State.WARNING, health.FAILING, failing, advice=advice)
    if health.exhausted(pool, snapshot.stock):
        message = "sandboxes hold all the pods that poolMax allows, so a new one gets none"
        advice = "raise poolMax, or delete sandboxes"
        # It follows from the allocations, which `plan` shows.
        yield Finding(pool.ref, State.WARNING, health.EXHAUSTED, message, advice=advice, minor=True)
    yield from map(paused, snapshot.stock[PodState.PAUSED])
    for pod, verdict in snapshot.returned:
        if verdict.failed:
            advice = "check restartCommand, and that `kubectl exec` reaches the pod"
            yield Finding(pod.ref, State.WARNING, "RestartFailed", verdict.why, advice=advice)
        elif verdict.action is Action.WAIT:
            message, advice = _goes_back(pool, "", verdict), "look at the pod if this lasts"
            yield Finding(pod.ref, State.WAITING, "Released", message, advice=advice)
