"""Keeps a pool at its `replicas`, spread over its locations."""

from collections.abc import Collection, Iterator, Sequence

import attrs

from reconciler.features.hetzner.cloud.offerings import Offering
from reconciler.features.hetzner.findings import Order
from reconciler.features.hetzner.kinds import keys, readiness
from reconciler.features.hetzner.kinds.specs import Requirement
from reconciler.features.hetzner.kinds.views import CLAIMS, REGISTERED, Claim
from reconciler.features.hetzner.removal.failures import RESUME, RollFailures
from reconciler.features.hetzner.removal.outcomes import Blocker, Failure, Outcome, combined
from reconciler.features.hetzner.removal.proofs import ELSEWHERE
from reconciler.features.hetzner.removal.revert import Revert
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.standalone.nodepool import departures, needs, pools
from reconciler.features.hetzner.standalone.nodepool.capacity import Capacity
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.kube.events import warning
from reconciler.kube.objects import Key, Ref
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import MAX_STEPS
from reconciler.loop.steps import Create, Delete


@attrs.frozen(kw_only=True)
class Scaled:
    outcome: Outcome = attrs.field(factory=Outcome)
    leaving: frozenset[str] = frozenset()
    """The uids of the claims that go without a replacement."""
    shrinking: bool = False
    added: Sequence[Offering] = ()
    """What a scale-up takes of the pool's limits."""
    short: Blocker | None = None
    """What keeps the pool from growing to its size."""


def decide(snapshot: Snapshot, revert: Revert, failures: RollFailures) -> Scaled:
    down = departures.decide(snapshot, revert)
    if snapshot.is_gone:
        return Scaled(outcome=down.outcome)
    missing = 0 if snapshot.pool.spec.excess else snapshot.size - len(snapshot.regular)
    up = _grow(snapshot, failures) if missing > 0 else Scaled()
    unjoined = dict(_unjoined(snapshot, failures, down.leaving))
    return attrs.evolve(
        up,
        outcome=combined([down.outcome, up.outcome, *unjoined.values()]),
        leaving=down.leaving.union(unjoined),
        shrinking=bool(down.leaving),
    )


def _unjoined(
    snapshot: Snapshot, failures: RollFailures, leaving: Collection[str]
) -> Iterator[tuple[str, Outcome]]:
    """Delete the drifted claims whose servers have never worked: there is nothing to replace."""
    if snapshot.unready or (snapshot.node_class and snapshot.node_class.paused):
        return
    for member in snapshot.regular:
        claim, found = member.claim, member.drift
        spared = member.paused or member.pinned or claim.uid in leaving
        if spared or not (found and found.confirmed) or _may_have_worked(member):
            continue
        why, failed = f"{found.reason} before it joined: {found.detail}", []
        if snapshot.is_current(member):
            # The next one would be born drifted too, so it is left alone once the roll is paused.
            if failures.paused and claim.name not in failures.failed:
                continue
            failed.append(Failure(claim.name, why, pauses=True))
            failures = failures.after(failed)
        reason = "DriftedBeforeJoining"
        event = warning(claim, reason, why)
        delete = Delete(target=claim, unchanged=True, reason=reason, message=why, event=event)
        yield claim.uid, Outcome(steps=[delete], failures=failed)


def _may_have_worked(member: Member) -> bool:
    """A claim from a backup is not initialised, though its server is at work, here or elsewhere."""
    elsewhere = readiness.read(member.claim.status.conditions, REGISTERED).reason == ELSEWHERE
    return member.has_worked or elsewhere


def _grow(snapshot: Snapshot, failures: RollFailures) -> Scaled:
    capacity, size = Capacity(snapshot), snapshot.size
    cheapest, present = capacity.cheapest(), len(snapshot.regular)

    def blockers(offering: Offering | None) -> Iterator[Blocker]:
        if failures.paused and failures.gate_failed:
            message = "its new nodes have failed their health gate, so no more are launched"
            yield Blocker(State.HELD, "RollHeld", message, RESUME)
        yield from capacity.blockers(capacity.fitting, offering)

    # One node for each set of locations that a pod needs, and then the rest.
    needed = needs.unmet(snapshot, capacity.needs)[: size - present]
    batches = [(capacity.cheapest(each), 1) for each in needed]
    batches.append((cheapest, size - present - len(needed)))
    added: list[Offering] = []
    short = None
    for offered, count in batches:
        for _ in range(count):
            offering = min(offered, key=lambda each: capacity.nodes[each.location], default=None)
            if blocker := next(blockers(offering), None):
                short = short or blocker
                break
            assert offering
            capacity.take(offering)
            added.append(offering)

    pinned = bool(needed) or len(cheapest) > 1
    steps = [
        _create(snapshot, number, offering, capacity.order(offering), pinned=pinned)
        for number, offering in enumerate(added[:MAX_STEPS], present + 1)
    ]
    order, found = capacity.order(next(iter(cheapest), None)), []
    if (built := present + len(steps)) < (possible := present + len(added)):
        found.append(_more_nodes(snapshot, built, possible, State.PENDING, order))
    if short:
        # The blocker's own finding says that evidence is missing, and once is enough.
        state = State.WAITING if short.state is State.UNKNOWN else short.state
        found += [
            _more_nodes(snapshot, possible, size, state, order),
            short.finding(snapshot.pool.ref),
        ]
    return Scaled(outcome=Outcome(steps=steps, findings=found), added=added, short=short)


def _create(
    snapshot: Snapshot, number: int, offering: Offering, order: Order, *, pinned: bool
) -> Create:
    pins = [Requirement(keys.ZONE, "In", (offering.location,))] if pinned else []
    spec = pools.claim_spec(snapshot.pool, *pins)
    return Create(
        view=Claim,
        body=pools.new_claim(snapshot.pool, spec, {keys.REVISION: snapshot.revision}),
        reason="ScaleUp",
        message=f"node {number} of {snapshot.size}",
        gist=f"up to {snapshot.size} nodes",
        detail=order,
    )


def _more_nodes(snapshot: Snapshot, after: int, last: int, state: State, order: Order) -> Finding:
    new, count = Ref(CLAIMS, Key("", f"{pools.stem(snapshot.pool)}*")), last - after
    which = f"node {last}" if count == 1 else f"nodes {after + 1} to {last}"
    return Finding(
        new,
        state,
        "ScaleUp",
        f"{which} of {snapshot.size}",
        Effect.CREATE,
        count=count,
        subject=snapshot.pool,
        gist=f"up to {snapshot.size} nodes",
        detail=order,
    )
