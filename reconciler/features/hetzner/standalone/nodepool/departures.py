"""The nodes that go without a successor: those above `replicas`, and the deleted that serve on."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import LAUNCHED
from reconciler.features.hetzner.removal import cordons, gates, health, holds, orders, verdicts
from reconciler.features.hetzner.removal.gates import Gate
from reconciler.features.hetzner.removal.holds import Holds
from reconciler.features.hetzner.removal.outcomes import (
    LOOK_AGAIN,
    STRANDS_PODS,
    Blocker,
    Outcome,
    cannot_read,
    combined,
)
from reconciler.features.hetzner.removal.pacing import Pace
from reconciler.features.hetzner.removal.places import Places
from reconciler.features.hetzner.removal.revert import Revert
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.scheduling.fit import Move
from reconciler.features.hetzner.standalone import surplus
from reconciler.features.hetzner.standalone.nodepool.capacity import unready
from reconciler.features.hetzner.standalone.nodepool.needs import location_of
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.kube.events import Event
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.steps import Delete, Step

_OF_A_DELETED_POOL_PERCENT = 10
_UNEXAMINED = Blocker(
    State.WAITING, "Unconfirmed", "it may have a server, which is being looked for"
)


class Departures(NamedTuple):
    outcome: Outcome
    leaving: frozenset[str]
    """The uids of the claims above `replicas` that go, now or in their turn."""


class _Candidate(NamedTuple):
    member: Member
    move: Move
    findings: Sequence[Finding]
    hold: Blocker | None


def decide(snapshot: Snapshot, revert: Revert) -> Departures:
    excess = (
        0
        if snapshot.is_gone or snapshot.pool.spec.excess
        else len(snapshot.regular) - snapshot.size
    )
    outcomes, above = [], []
    if snapshot.awaiting or excess > 0:
        queue = _Queue(snapshot, revert)
        deleted = sorted(snapshot.awaiting, key=lambda m: (not m.empty, m.serving, m.claim.name))
        outcomes = [queue.let_go(queue.examine(member)) for member in deleted]
        for candidate in _surplus(snapshot, excess, queue):
            above.append(candidate)
            outcomes.append(queue.let_go(candidate))
    leaving = frozenset(each.member.claim.uid for each in above if not each.hold)
    return Departures(combined([*outcomes, _without_old_marks(snapshot, leaving)]), leaving)


class _Queue:
    """Hands out the turns, and the room on other nodes, to one node after another."""

    def __init__(self, snapshot: Snapshot, revert: Revert) -> None:
        self._snapshot = snapshot
        self._holds, self._pace = Holds(snapshot, revert), Pace(snapshot, revert)
        self._places = Places(snapshot, on_due_nodes=True)
        self._unready = unready(snapshot)
        self._most = self._pace.allowed.nodes
        if left := sum(orders.is_left_behind(m.claim, snapshot.pool) for m in snapshot.members):
            self._most = math.ceil(left * _OF_A_DELETED_POOL_PERCENT / 100)

    def examine(self, member: Member) -> _Candidate:
        snapshot = self._snapshot
        if member.node and (why := snapshot.surroundings.unreadable):
            return _Candidate(member, Move(""), (), cannot_read(why))
        move = self._places.check(member)
        account = verdicts.account(member, snapshot, self._holds.at_risk(member, move))
        found = list(account.findings())
        if not (hold := account.hold):
            # A PodDisruptionBudget that other drains have used up only delays it.
            lasting = (b for b in self._holds.on_draining(member) if b.state is not State.WAITING)
            hold = next(lasting, None)
        elif hold.reason == STRANDS_PODS and member.claim.deleting and snapshot.nodes_are_coming:
            # As when a pool is renamed.
            hold = attrs.evolve(hold, state=State.WAITING, advice="wait for the new nodes")
        return _Candidate(member, move, found, hold)

    def let_go(self, candidate: _Candidate) -> Outcome:
        snapshot, member, claim = self._snapshot, candidate.member, candidate.member.claim
        if not candidate.hold:
            self._places.reserve(candidate.move)
        if blocker := candidate.hold or self._wait(member):
            state = State.WAITING if blocker.state is State.UNKNOWN else blocker.state
            going = Finding(claim.ref, state, "ScaleDown", _above(snapshot), Effect.DELETE)
            waits = Outcome(
                findings=[*candidate.findings, *([] if claim.deleting else [going])],
                blockers={claim.name: blocker},
                moments=[snapshot.now + LOOK_AGAIN, *holds.protections_end(member)],
            )
            if not (blocker.may_yield and self._may_ask(member)):
                return waits
            self._pace.take(member, replaced=False)
            return combined([waits, cordons.ask(member, snapshot, blocker)])
        if not member.empty:
            self._pace.take(member, replaced=False)
        steps = list(_steps(member, candidate.move, snapshot))
        turns = frozenset([claim.uid])
        return Outcome(steps=steps, findings=candidate.findings, moving=True, turns=turns)

    def _may_ask(self, member: Member) -> bool:
        return (
            cordons.is_time(member, self._snapshot)
            and (member.claim.deleting or not self._unready)
            and all(each.may_yield for each in self._holds.on_draining(member))
            and not self._pace.to_depart(member, self._most)
        )

    def _wait(self, member: Member) -> Blocker | None:
        if not member.claim.deleting and self._unready:
            return self._unready
        if not (member.claim.deleting or surplus.is_examined(member.claim, self._snapshot.pool)):
            return _UNEXAMINED
        if member.empty:
            return None
        return next(self._holds.on_draining(member), None) or self._pace.to_depart(
            member, self._most
        )


def _steps(member: Member, move: Move, snapshot: Snapshot) -> Iterator[Step]:
    claim = member.claim
    if member.node:
        # The gate comes first, since a deleted claim without one is an order.
        gate = (
            Gate("Passed", began=snapshot.now)
            if member.empty
            else health.opened(member, move, snapshot)
        )
        yield gates.write(claim, keys.REMOVAL, gate)
    if not claim.deleting:
        event = Event(claim, "ScaledDown", f"{snapshot.pool.ref} is above its replicas")
        # Not `served`: an edit of `replicas` starts the damper afresh, and to delete what we
        # made for the same generation is a loop.
        message = _above(snapshot)
        yield Delete(target=claim, unchanged=True, reason="ScaleDown", message=message, event=event)


def _above(snapshot: Snapshot) -> str:
    return f"{snapshot.pool.ref} is above its {snapshot.size} replicas"


def _without_old_marks(snapshot: Snapshot, leaving: frozenset[str]) -> Outcome:
    """Unmark the claims that got their turn, but were not deleted and now need not be."""
    marked = (m for m in snapshot.regular if m.removal and m.claim.uid not in leaving)
    return Outcome(steps=[gates.write(m.claim, keys.REMOVAL, None) for m in marked if not m.paused])


def _surplus(snapshot: Snapshot, excess: int, queue: _Queue) -> Iterator[_Candidate]:
    """The least harmful nodes, from the location that has the most. Held ones make up the rest.

    Each is examined only at its turn, since the nodes that went before it use up room.
    """
    idle = {
        m.claim.name: m
        for m in snapshot.regular
        if not (m.paused or m.claim.uid in snapshot.surges)
    }
    nodes = Counter(location_of(member.claim) for member in snapshot.regular)
    by_location: dict[str, list[tuple[_Harm, tuple[bool, bool, int], str]]] = defaultdict(list)
    for name, member in idle.items():
        working = sum(not pod.per_node for pod in member.pods)
        cost = bool(working), member.drift is None, working
        heapq.heappush(by_location[location_of(member.claim)], (_harm(member), cost, name))
    held = []
    while excess > 0 and any(by_location.values()):
        # Unlaunched claims go by name alone: the NodeClaim controller launches none of just those.
        heads = (
            (heap[0][0], -nodes[place] if heap[0][0].launched else 0, heap[0], place)
            for place, heap in by_location.items()
            if heap
        )
        location = min(heads)[-1]
        candidate = queue.examine(idle[heapq.heappop(by_location[location])[-1]])
        if candidate.hold:
            held.append(candidate)
        else:
            nodes[location] -= 1
            excess -= 1
            yield candidate
    yield from held[: max(0, excess)]


@attrs.frozen(order=True)
class _Harm:
    """What speaks against removing a node, gravest first. It outranks the spread."""

    launched: bool
    gated: bool
    up: bool


def _harm(member: Member) -> _Harm:
    gated, up = bool(member.gate and member.gate.open), bool(member.node and member.node.ready)
    return _Harm(member.claim.has(LAUNCHED), gated, up)
