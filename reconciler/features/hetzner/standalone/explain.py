"""A pool's plan and its claims' steps, put into words."""

from collections.abc import Iterator
from datetime import datetime

from reconciler.features.hetzner import findings, outcomes
from reconciler.features.hetzner.cloud.records import Server
from reconciler.features.hetzner.standalone import joining, planning, pools
from reconciler.features.hetzner.standalone.cluster import STEPS
from reconciler.features.hetzner.standalone.situation import Blocker, Plan, Situation
from reconciler.features.hetzner.views import (
    CLAIMS,
    DRAINED,
    DRIFTED,
    TERMINATING,
    VOLUMES_DETACHED,
    Claim,
    Node,
)
from reconciler.kube import conditions
from reconciler.kube.objects import Key, Ref
from reconciler.loop.findings import Effect, Finding, Progress, State

_ADVICE = {
    "LaunchFailed": "it is retried until the launch timeout",
    "NodeNotFound": "if this lasts, look at the server's console, its image and its user data",
    "MultipleNodesFound": "delete the Node that is not this server",
    "ServerNotOwned": "label the server to have it deleted, or remove the claim's finalizer",
}


def _blocked(ref: Ref, blocker: Blocker, since: datetime | None = None) -> Finding:
    return Finding(ref, blocker.state, blocker.reason, blocker.message, None, blocker.advice, since)


def of_pool(at: Situation, plan: Plan) -> Iterator[Finding]:
    pool = at.pool
    for type_, outcome in pools.conditions_of(pool, at.node_class, at.now).items():
        # A class that exists speaks for itself.
        if not outcome.holds and (type_ == pools.VALIDATED or at.node_class is None):
            since = conditions.since(pool.status.conditions, type_)
            advice = "correct the pool; no node of it is touched until then"
            yield Finding(
                pool.ref, State.INVALID, outcome.reason, outcome.message, None, advice, since
            )
    if plan.roll.paused:
        message = f"new nodes are failing; the last was {plan.roll.last_failure}"
        yield Finding(pool.ref, State.HELD, "RollPaused", message, advice=planning.RESUME)
    yield from _scaling(at, plan)
    due = _due(at, plan)
    for member in at.regular:
        claim = member.claim
        if claim.name in due and (why := member.due(at.now)):
            yield findings.replacement(claim, why, plan.images.get(claim.name))
            if blocker := plan.blockers.get(claim.name):
                yield _blocked(claim.ref, blocker, claim.since(DRIFTED))
    if due:
        yield findings.rolling(pool, plan.allowed)


def _scaling(at: Situation, plan: Plan) -> Iterator[Finding]:
    new, replicas = Ref(CLAIMS, Key("", f"{pools.stem(at.pool)}*")), at.pool.spec.replicas
    for number in range(len(at.regular) + 1, len(at.regular) + plan.missing + 1):
        yield Finding(new, State.PENDING, "ScaleUp", f"node {number} of {replicas}", Effect.CREATE)
    for member in plan.surplus:
        message = f"{at.pool.ref} is above its {replicas} replicas"
        yield Finding(member.claim.ref, State.PENDING, "ScaleDown", message, Effect.DELETE)
    if plan.scale_blocker:
        yield _blocked(at.pool.ref, plan.scale_blocker)


def _due(at: Situation, plan: Plan) -> set[str]:
    leaving = {member.claim.name for member in plan.surplus}
    due = {member.claim.name for member in at.regular if member.due(at.now)}
    return set() if at.pool.deleting else due - leaving


def progress(at: Situation, plan: Plan) -> Iterator[Progress]:
    if due := _due(at, plan):
        yield Progress(at.pool.ref, len(at.regular) - len(due), len(at.regular))


def of_claim(claim: Claim, node: Node | None) -> Iterator[Finding]:
    stored = claim.status.conditions
    if claim.deleting:
        seen = (outcomes.read(stored, each) for each in (TERMINATING, VOLUMES_DETACHED, DRAINED))
        step = next((each for each in seen if each != outcomes.AWAITING), outcomes.TRUE)
        reason, message = ("Terminating", "it is being deleted") if step.holds else step[1:]
        state = State.HELD if reason == "ServerNotOwned" else State.WAITING
        since = claim.metadata.deletion_timestamp
        yield Finding(
            claim.ref, state, reason, message, Effect.DELETE, _ADVICE.get(reason, ""), since
        )
    elif pending := next((step for step in STEPS if not claim.has(step)), None):
        _, reason, message = outcomes.read(stored, pending)
        advice, since = _ADVICE.get(reason, ""), claim.since(pending)
        yield Finding(
            claim.ref, State.WAITING, reason, message or f"not {pending} yet", None, advice, since
        )
    elif node is None:
        advice = "delete the NodeClaim to have its server deleted"
        yield Finding(claim.ref, State.WAITING, *joining.NO_NODE[1:], advice=advice)


def of_orphan(server: Server, deleting: bool) -> Finding:
    message = f"server {server.id} ({server.name}) has our cluster label, but no claim and no Node"
    if deleting:
        return Finding(None, State.PENDING, "OrphanedServer", message, Effect.DELETE)
    advice = "delete it at Hetzner, or set RECONCILER_HETZNER_DELETE_ORPHANS"
    return Finding(None, State.HELD, "OrphanedServer", message, advice=advice)
