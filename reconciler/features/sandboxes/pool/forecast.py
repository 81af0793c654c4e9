"""A Pool's later passes, from running `scaling.decide` on imagined counts until nothing moves."""

from collections.abc import Iterator

from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.pool import decisions, scaling
from reconciler.features.sandboxes.pool.decisions import Snapshot
from reconciler.features.sandboxes.pool.scaling import PodChanges, PodCounts
from reconciler.features.sandboxes.reporting import not_ready
from reconciler.loop.findings import Effect, Finding, State
from reconciler.turns import Work
from reconciler.words import counted


def findings(snapshot: Snapshot, *, created: int) -> Work[Iterator[Finding]]:
    """`created` pods are imagined as starting. A paused Pool shows what the pause holds back."""
    pods = snapshot.counts._replace(starting=snapshot.counts.starting + created)
    changes = yield from scaling.forecast(snapshot.pool.spec, pods, scaling=not snapshot.problem)
    return _findings(snapshot, pods, changes, created)


def _findings(
    snapshot: Snapshot, pods: PodCounts, changes: PodChanges, created: int
) -> Iterator[Finding]:
    pool = snapshot.pool
    stalled = not any(scaling.decide(pool.spec, pods))
    state, blocker = State.WAITING, ""
    if pool.paused:
        state, blocker = State.PAUSED, "; held by the Pool's pause annotation"
    elif stalled:
        obstacle = "are not ready" if pods.unready else "are terminating"
        blocker = f"; waits for the Pool's pods that {obstacle}"

    going = set()
    for reason, victims in decisions.deletions(snapshot, changes, clean_up=True).items():
        shown, held_by = state, blocker
        if reason == "Released" and pool.paused:
            shown, held_by = State.WAITING, ""
        elif reason == "Outdated" and not blocker:
            shown = State.DRIFTED
        for pod, message in victims:
            going.add(pod.name)
            yield Finding(pod.ref, shown, reason, message + held_by, Effect.DELETE)
    if changes.create:
        yield decisions.new_pods(snapshot, changes.create, state, blocker)
    for pod in snapshot.stock[PodState.STARTING]:
        if pod.name not in going:
            yield not_ready(pod, f"idle in Pool {pool.name}")
    if pods.held_unready and stalled and not (pool.paused or created) and any(changes):
        unready = counted(pods.held_unready, "pod")
        yield Finding(
            pool.ref,
            State.WAITING,
            "HeldPodsNotReady",
            f"{unready} in use and not ready count against maxUnavailable",
            advice="delete the sandboxes that have failed, or raise maxUnavailable",
        )
