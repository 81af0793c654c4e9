"""Keeps a pool at its `replicas`, spread over its locations."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import attrs

from reconciler.features.hetzner.cloud.offerings import Offering
from reconciler.features.hetzner.findings import Order
from reconciler.features.hetzner.kinds import keys, readiness
from reconciler.features.hetzner.kinds.specs import Requirement
from reconciler.features.hetzner.kinds.views import CLAIMS, INITIALIZED, REGISTERED, Claim
from reconciler.features.hetzner.removal.failures import RESUME, RollFailures
from reconciler.features.hetzner.removal.outcomes import Blocker, Failure, Outcome, combined
from reconciler.features.hetzner.removal.proofs import ELSEWHERE
from reconciler.features.hetzner.removal.revert import Revert
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.standalone.nodepool import departures, pools
from reconciler.features.hetzner.standalone.nodepool.capacity import Capacity, location_of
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
    added: tuple[Offering, int] | None = None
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
    labelled = member.node is not None and keys.INITIALIZED in member.node.labels
    return member.claim.has(INITIALIZED) or elsewhere or labelled


def _grow(snapshot: Snapshot, failures: RollFailures) -> Scaled:
    capacity, size = Capacity(snapshot), snapshot.size
    cheapest = capacity.cheapest()
    offering = cheapest[0] if cheapest else None

    def blockers() -> Iterator[Blocker]:
        if failures.paused and failures.gate_failed:
            message = "its new nodes have failed their health gate, so no more are launched"
            yield Blocker(State.HELD, "RollHeld", message, RESUME)
        yield from capacity.blockers(capacity.fitting, offering)

    present = possible = len(snapshot.regular)
    order, steps, found = capacity.order(offering), [], []
    if offering and not any(blockers()):
        possible += min([size - present, *capacity.room_for(offering).values()])
        capacity.take(offering, possible - present)
        steps = list(
            islice(_creates(snapshot, cheapest, order), min(possible - present, MAX_STEPS))
        )
    if (built := present + len(steps)) < possible:
        found.append(_more_nodes(snapshot, built, possible, State.PENDING, order))
    if short := next(blockers()) if possible < size else None:
        # The blocker's own finding says that evidence is missing, and once is enough.
        state = State.WAITING if short.state is State.UNKNOWN else short.state
        found += [
            _more_nodes(snapshot, possible, size, state, order),
            short.finding(snapshot.pool.ref),
        ]
    added = (offering, possible - present) if offering else None
    return Scaled(outcome=Outcome(steps=steps, findings=found), added=added, short=short)


def _creates(snapshot: Snapshot, cheapest: Sequence[Offering], order: Order) -> Iterator[Create]:
    """Each in the location that has the fewest nodes."""
    nodes = Counter(location_of(member.claim) for member in snapshot.regular)
    for number in range(len(snapshot.regular) + 1, snapshot.size + 1):
        location = min((each.location for each in cheapest), key=nodes.__getitem__)
        nodes[location] += 1
        pins = [Requirement(keys.ZONE, "In", (location,))] if len(cheapest) > 1 else []
        spec = pools.claim_spec(snapshot.pool, *pins)
        yield Create(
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
