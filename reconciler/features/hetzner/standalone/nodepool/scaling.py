"""Keeps a pool at its `replicas`, spread over its locations."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import attrs

from reconciler.features.hetzner.findings import Order
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.specs import Requirement
from reconciler.features.hetzner.kinds.views import CLAIMS, INITIALIZED, LAUNCHED, Claim
from reconciler.features.hetzner.scheduling.fit import Move
from reconciler.features.hetzner.standalone import workloads
from reconciler.features.hetzner.standalone.nodepool import pools, stranding
from reconciler.features.hetzner.standalone.nodepool.capacity import Capacity, location_of
from reconciler.features.hetzner.standalone.nodepool.draft import Blocker, Draft, cannot_read
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member, Snapshot
from reconciler.features.hetzner.standalone.nodepool.stranding import Moves
from reconciler.kube.events import Event, warning
from reconciler.kube.objects import Key, Ref
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import MAX_STEPS
from reconciler.loop.steps import Create, Delete


def scale(at: Snapshot, draft: Draft, capacity: Capacity, moves: Moves) -> None:
    replicas, present = at.pool.spec.replicas, len(at.regular)
    if replicas is None or replicas == present or at.pool.spec.excess:
        return
    if replicas < present:
        draft.scaling = capacity.unready
        _shrink(at, draft, moves)
    else:
        draft.scaling = _grow(at, draft, capacity)
    if draft.scaling:
        draft.findings.append(draft.scaling.finding(at.pool.ref))


def drop_unjoined(at: Snapshot, draft: Draft) -> None:
    """Delete the drifted claims that have not joined: there is nothing to keep running on them."""
    if at.unready or (at.node_class and at.node_class.paused):
        return
    for member in at.regular:
        claim, found = member.claim, member.drift
        spared = member.paused or member.pinned or claim.uid in draft.removed
        if spared or claim.has(INITIALIZED) or not (found and found.confirmed):
            continue
        why = f"{found.reason} before it joined: {found.detail}"
        if at.is_current(member):
            # The next one would be born drifted too, so it is left alone once the roll is paused.
            if draft.failures.paused and claim.name not in draft.failures.failed:
                continue
            draft.failures = draft.failures.after_failure(claim.name, why, pause=True)
        draft.removed.add(claim.uid)
        reason = "DriftedBeforeJoining"
        event = warning(claim, reason, why)
        draft.steps.append(
            Delete(target=claim, unchanged=True, reason=reason, message=why, event=event)
        )


def _grow(at: Snapshot, draft: Draft, capacity: Capacity) -> Blocker | None:
    cheapest = capacity.cheapest()
    offering = cheapest[0] if cheapest else None
    present = built = possible = len(at.regular)
    order = capacity.order(offering)
    if offering and not any(capacity.blockers(capacity.fitting, offering)):
        possible += min([at.size - present, *capacity.room_for(offering).values()])
        built = min(possible, present + MAX_STEPS)
        capacity.take(offering, possible - present)
        nodes = Counter(location_of(member.claim) for member in at.regular)
        for number in range(present + 1, built + 1):
            location = min((each.location for each in cheapest), key=nodes.__getitem__)
            nodes[location] += 1
            pins = [Requirement(keys.ZONE, "In", (location,))] if len(cheapest) > 1 else []
            spec = pools.claim_spec(at.pool, *pins)
            body = pools.new_claim(at.pool, spec, {keys.REVISION: at.revision})
            message = f"node {number} of {at.size}"
            draft.steps.append(
                Create(
                    view=Claim,
                    body=body,
                    reason="ScaleUp",
                    message=message,
                    gist=f"up to {at.size} nodes",
                    detail=order,
                )
            )
    if built < possible:
        draft.findings.append(_more_nodes(at, built, possible, State.PENDING, order))
    if possible == at.size:
        return None
    blocker = next(capacity.blockers(capacity.fitting, offering))
    # The blocker's own finding says that evidence is missing, and once is enough.
    state = State.WAITING if blocker.state is State.UNKNOWN else blocker.state
    draft.findings.append(_more_nodes(at, possible, at.size, state, order))
    return blocker


def _more_nodes(at: Snapshot, after: int, last: int, state: State, order: Order) -> Finding:
    new, count = Ref(CLAIMS, Key("", f"{pools.stem(at.pool)}*")), last - after
    which = f"node {last}" if count == 1 else f"nodes {after + 1} to {last}"
    return Finding(
        new,
        state,
        "ScaleUp",
        f"{which} of {at.size}",
        Effect.CREATE,
        count=count,
        subject=at.pool,
        gist=f"up to {at.size} nodes",
        detail=order,
    )


def _shrink(at: Snapshot, draft: Draft, moves: Moves) -> None:
    message = f"{at.pool.ref} is above its {at.size} replicas"
    if why := at.surroundings.unreadable:
        draft.findings.append(cannot_read(why).finding(at.pool.ref))
    for member, move in _surplus(at, moves):
        claim = member.claim
        draft.removed.add(claim.uid)
        draft.findings += stranding.losses(member, move)
        if draft.scaling:
            held = Finding(claim.ref, draft.scaling.state, "ScaleDown", message, Effect.DELETE)
            draft.findings.append(held)
            continue
        event = Event(claim, "ScaledDown", f"{at.pool.ref} is above its replicas")
        # Not `served`: an edit of `replicas` starts the damper afresh, and to delete what we
        # made for the same generation is a loop.
        draft.steps.append(
            Delete(target=claim, unchanged=True, reason="ScaleDown", message=message, event=event)
        )


class _Harm(NamedTuple):
    """What speaks against removing a node, gravest first. It outranks the spread."""

    launched: bool
    protected: bool
    gated: bool
    strands: bool
    serving: bool


def _surplus(at: Snapshot, moves: Moves) -> Iterator[tuple[Member, Move]]:
    """The nodes to remove: the least harmful, from the location that has the most."""
    idle = {m.claim.name: m for m in at.regular if not (m.paused or m.claim.uid in at.surges)}
    nodes = Counter(location_of(member.claim) for member in at.regular)
    queues: dict[str, list[tuple[_Harm, tuple[bool, bool, int], str]]] = defaultdict(list)
    for name, member in idle.items():
        working = sum(not pod.per_node for pod in member.pods)
        cost = bool(working), member.drift is None, working
        heapq.heappush(queues[location_of(member.claim)], (_harm(member, at.now), cost, name))
    left = min(len(idle), len(at.regular) - at.size)
    while left:
        # Unlaunched claims go by name alone: the NodeClaim controller launches none of just those.
        heads = (
            (queue[0][0], -nodes[place] if queue[0][0].launched else 0, queue[0], place)
            for place, queue in queues.items()
            if queue
        )
        location = min(heads)[-1]
        harm, cost, name = heapq.heappop(queues[location])
        move = moves.check(idle[name])
        if at.surroundings.unreadable:
            move = attrs.evolve(move, stranded=())
        # It is checked only at its turn, since the nodes that went before it use up room.
        if move.stranded and not harm.strands:
            heapq.heappush(queues[location], (harm._replace(strands=True), cost, name))
            continue
        moves.reserve(move)
        nodes[location] -= 1
        left -= 1
        yield idle[name], move


def _harm(member: Member, now: datetime) -> _Harm:
    return _Harm(
        launched=member.claim.has(LAUNCHED),
        protected=member.pinned or any(workloads.is_protected(pod, now) for pod in member.pods),
        gated=bool(member.gate and member.gate.open),
        strands=False,
        serving=member.serving,
    )
