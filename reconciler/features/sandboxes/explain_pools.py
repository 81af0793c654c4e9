"""What lies ahead of a Pool, by running its passes on the counts until nothing moves."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from reconciler.features.sandboxes import recycling, scaling
from reconciler.features.sandboxes.ledger import Ledger
from reconciler.features.sandboxes.recycling import Action
from reconciler.features.sandboxes.scaling import Survey
from reconciler.features.sandboxes.stock import Place
from reconciler.features.sandboxes.views import Pod, Pool
from reconciler.kube.kinds import PODS
from reconciler.kube.objects import Key, Ref
from reconciler.loop.findings import Effect, Finding, Progress, State, paused
from reconciler.words import counted

MOST_PODS = 5000
"""Of one object that are listed one by one."""


def invalid(ref: Ref, message: str, reason: str = "InvalidSpec") -> Finding:
    return Finding(ref, State.INVALID, reason, message, advice="correct it")


def pool(ledger: Ledger, pool: Pool, now: datetime) -> Iterator[Finding]:
    survey = scaling.survey(ledger, pool, now)
    if pool.paused:
        yield paused(pool)
    if survey.problem:
        yield invalid(pool.ref, f"{survey.problem}; it is neither scaled nor rolled")
    if problem := recycling.problem(pool):
        yield invalid(pool.ref, problem)
    yield from _returned(pool, survey)
    yield from _ahead(pool, survey)


def _returned(pool: Pool, survey: Survey) -> Iterator[Finding]:
    for pod, verdict in survey.returned:
        what = f"goes back to Pool {pool.name}"
        why = f": {verdict.why}" if verdict.why else ""
        released = partial(Finding, pod.ref, reason="Released")
        if verdict.action is Action.DELETE:
            yield released(
                State.PENDING, message=f"{what} and is deleted{why}", effect=Effect.DELETE
            )
        elif verdict.action is Action.RESTART:
            yield released(State.PENDING, message=f"{what} and is restarted", effect=Effect.UPDATE)
        elif verdict.action is Action.WAIT:
            advice = "look at the pod if this lasts"
            yield released(State.WAITING, message=f"{what}{why}", advice=advice)


def _ahead(pool: Pool, survey: Survey) -> Iterator[Finding]:
    stock, pods = survey.stock, survey.census
    moves = scaling.forecast(pool.spec, pods, scaling=not survey.problem)
    state, blocker = State.PENDING, ""
    if pool.paused:
        state, blocker = State.PAUSED, "; held by the Pool's pause annotation"
    unpaced = state, blocker
    if not pool.paused and not any(scaling.decide(pool.spec, pods)):
        obstacle = "are not ready" if pods.unready else "are terminating"
        state, blocker = State.WAITING, f"; waits for the Pool's pods that {obstacle}"

    def deleted(pod: Pod, reason: str, why: str) -> Finding:
        shown, held_by = unpaced if reason in ("Evicted", "Finished") else (state, blocker)
        shown = State.DRIFTED if reason == "Outdated" and shown is State.PENDING else shown
        return Finding(pod.ref, shown, reason, why + held_by, Effect.DELETE)

    idle = f"idle in Pool {pool.name}"
    rolled, surplus = scaling.victims(stock, survey.revision, moves.roll, moves.surplus)
    going = {pod.name for pod in (*rolled, *surplus)}
    for pod in rolled:
        yield deleted(pod, "Outdated", f"{idle}, and not of revision {survey.revision}")
    for pod in surplus:
        yield deleted(pod, "Surplus", f"{idle}, beyond its buffer or poolMax")
    for pod in stock[Place.EVICTED]:
        yield deleted(pod, "Evicted", f"{idle}, with the evict label")
    for pod in stock[Place.FINISHED]:
        yield deleted(pod, "Finished", f"{idle}, and {pod.status.phase}")
    yield from map(paused, stock[Place.PINNED])

    new = Ref(PODS, Key(pool.namespace, f"{pool.name}-*"))
    for number in range(1, min(moves.create, MOST_PODS) + 1):
        message = f"{number} of {moves.create}, of revision {survey.revision}{blocker}"
        advice = "if none appears, see the Pool's FailedCreate Events"
        yield Finding(new, state, "PoolPodMissing", message, Effect.CREATE, advice)
    for pod in stock[Place.STARTING]:
        if pod.name not in going:
            yield starting(pod, idle)
    if pods.held_unready and state is State.WAITING and any(moves):
        unready = counted(pods.held_unready, "pod")
        yield Finding(
            pool.ref,
            State.WAITING,
            "HeldPodsNotReady",
            f"{unready} in use and not ready count against maxUnavailable",
            advice="delete the sandboxes that have failed, or raise maxUnavailable",
        )


def starting(pod: Pod, whose: str) -> Finding:
    why = ", ".join(dict.fromkeys(pod.waiting_reasons))
    why = why or ("its containers are not ready" if pod.spec.node_name else "it has no node")
    since = pod.metadata.creation_timestamp
    advice = "`kubectl describe` it if this lasts"
    return Finding(pod.ref, State.WAITING, "PodNotReady", f"{whose}: {why}", None, advice, since)


def progress(ledger: Ledger, pool: Pool) -> Iterator[Progress]:
    pods = scaling.census(ledger.stock(pool), scaling.revision(pool), 0, 0)
    if pods.stale_ready or pods.stale_starting:
        yield Progress(pool.ref, pods.ready, pods.idle)
