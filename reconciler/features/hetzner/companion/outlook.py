"""The findings that say which nodes will be replaced, by our marks or by Karpenter alone."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from reconciler.features.hetzner import findings
from reconciler.features.hetzner.companion.snapshot import Snapshot, is_taken
from reconciler.features.hetzner.drift import checks, karpenter
from reconciler.features.hetzner.drift.checks import Drift
from reconciler.features.hetzner.kinds import budgets, keys, marks, readiness
from reconciler.features.hetzner.kinds.budgets import Allowed
from reconciler.features.hetzner.kinds.views import DISRUPTION, DRIFTED
from reconciler.features.hetzner.removal.guards import Guards, Obstacle
from reconciler.features.hetzner.removal.outcomes import Blocker
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.kube.objects import only, with_metadata
from reconciler.loop.findings import Effect, Finding, State
from reconciler.words import counted


def of(snapshot: Snapshot) -> Iterator[Finding]:
    pool = snapshot.pool
    on_nodes = [finding for member in snapshot.alive if (finding := _fate(member, snapshot))]
    yield from on_nodes
    allowed = budgets.allowed(pool.spec.disruption.budgets, snapshot.size, snapshot.now)
    for member in snapshot.alive:
        theirs = snapshot.theirs.get(member.claim.name)
        waits = theirs and theirs.reason != "Expired" and not is_taken(member)
        if waits and (hold := next(_holds_on_karpenter(member, snapshot, allowed), None)):
            yield hold.finding(member.claim.ref)
    if due := sum(finding.effect is Effect.REPLACE for finding in on_nodes):
        yield findings.rolling(pool, allowed, due=due, total=len(snapshot.alive))
    if snapshot.theirs:
        message = (
            f"Karpenter replaces {counted(len(snapshot.theirs), 'node')} by itself, with no canary "
            "and no health gate, paused or not"
        )
        yield Finding(pool.ref, State.DRIFTED, findings.UNGATED, message)
    if why := karpenter.endless(pool, snapshot.provider):
        yield Finding(pool.ref, State.INVALID, "EndlessRoll", why, advice=f"require {keys.ZONE}")


def _holds_on_karpenter(old: Member, snapshot: Snapshot, allowed: Allowed) -> Iterator[Blocker]:
    """What keeps Karpenter from beginning a replacement of its own."""
    if why := snapshot.unready:
        yield Blocker(
            State.HELD if why.status == "False" else State.WAITING, why.reason, why.message
        )
    if old.pinned:
        message = f"its Node has {keys.DO_NOT_DISRUPT}"
        yield Blocker(State.HELD, "DoNotDisrupt", message, "remove the annotation")
    if not old.claim.spec.termination_grace_period and (
        obstacle := karpenters_obstacle(old.pods, snapshot.guards, snapshot.now)
    ):
        passing = obstacle.budget and (snapshot.draining or any(map(is_taken, snapshot.alive)))
        state = State.WAITING if passing else State.HELD
        yield Blocker(state, obstacle.reason, obstacle.message, obstacle.advice)
    if allowed.nodes == 0 and allowed.by and allowed.by.schedule:
        yield Blocker(State.WAITING, "BudgetWindow", str(allowed), "wait, or edit the budget")
    elif allowed.nodes == 0:
        yield Blocker(State.HELD, "Budget", str(allowed), "raise spec.disruption.budgets")


def karpenters_obstacle(pods: Iterable[Pod], guards: Guards, now: datetime) -> Obstacle | None:
    """Of the annotations that protect a pod, Karpenter reads only its own."""
    own = (with_metadata(p, annotations=only(p.annotations, [keys.DO_NOT_DISRUPT])) for p in pods)
    return guards.obstacle(own, now)


def _fate(member: Member, snapshot: Snapshot) -> Finding | None:
    claim, node_class = member.claim, snapshot.node_class
    order = findings.Order(checks.resolved_image(claim, node_class))
    if theirs := snapshot.theirs.get(claim.name):
        said = Drift(theirs.reason, f"{theirs.detail}, which Karpenter acts on by itself")
        return findings.replacement(claim, said, order)
    if due := snapshot.due(member):
        # A pause keeps a node that is not marked yet, so it must not count as a replacement.
        paused = member.paused or any(each and each.paused for each in (snapshot.pool, node_class))
        begun = is_taken(member) or marks.marked_reason(claim) is not None
        return findings.replacement(claim, due, order, will=begun or not paused)
    if claim.has(DISRUPTION):
        reason = readiness.read(claim.status.conditions, DISRUPTION).reason
        message = f"Karpenter has begun to take it away, as {reason}, and will finish that"
        effect = Effect.REPLACE if reason == DRIFTED else Effect.DELETE
        since = claim.since(DISRUPTION)
        return Finding(claim.ref, State.WAITING, "Replacing", message, effect, since=since)
    return None
