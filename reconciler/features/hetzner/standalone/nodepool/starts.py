"""Starts the replacements that nothing holds back, and names the blocker of each other one."""

from collections.abc import Iterator, Sequence

import attrs

from reconciler.features.hetzner import findings
from reconciler.features.hetzner.cloud.offerings import Offering
from reconciler.features.hetzner.kinds.views import Claim
from reconciler.features.hetzner.removal import canary, cordons, holds, verdicts
from reconciler.features.hetzner.removal.failures import RollFailures
from reconciler.features.hetzner.removal.holds import Holds
from reconciler.features.hetzner.removal.outcomes import (
    LOOK_AGAIN,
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
from reconciler.features.hetzner.standalone.nodepool import replacements, successors
from reconciler.features.hetzner.standalone.nodepool.capacity import Capacity, unready
from reconciler.features.hetzner.standalone.nodepool.scaling import Scaled
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.features.hetzner.standalone.nodepool.steps import CreateCanary
from reconciler.loop.findings import State
from reconciler.loop.steps import Create


def decide(snapshot: Snapshot, revert: Revert, failures: RollFailures, scaled: Scaled) -> Outcome:
    moments = [snapshot.policy.replace_older_than, *map(snapshot.repair_at, snapshot.regular)]
    moments += (member.claim.expiry for member in snapshot.regular)
    going = scaled.leaving | scaled.outcome.turns
    due = [m for m in snapshot.regular if snapshot.due(m) and m.claim.uid not in going]
    if not due:
        return Outcome(moments=moments)
    queue = _Queue(snapshot, revert, failures, scaled)
    considered = [(old, *queue.consider(old)) for old in queue.pace.in_order(due)]
    # After all that start now, so that those get the room first.
    later = [queue.look_ahead(old) for old, _, checked in considered if not checked]
    allowed = queue.pace.allowed
    rolling = findings.rolling(snapshot.pool, allowed, due=len(due), total=len(snapshot.regular))
    of_pool = Outcome(findings=[rolling], moments=[*moments, allowed.until])
    return combined([*(outcome for _, outcome, _ in considered), *later, of_pool])


class _Queue:
    """Hands out the budget, the limits and the room on other nodes, to one node after another."""

    def __init__(
        self, snapshot: Snapshot, revert: Revert, failures: RollFailures, scaled: Scaled
    ) -> None:
        self._snapshot, self._revert = snapshot, revert
        self.pace, self._holds = Pace(snapshot, revert), Holds(snapshot, revert)
        self._capacity, self._places = Capacity(snapshot), Places(snapshot)
        for offering in scaled.added:
            self._capacity.take(offering)
        self._failures = failures
        self._shrinking = scaled.shrinking
        self._taken = {*failures.failed, *(member.claim.name for member in snapshot.members)}
        # Whatever began a drain, it may be stuck for a bad node's sake.
        self._stuck = [m for m in snapshot.draining if m.claim.uid not in revert.harmful]

    def consider(self, old: Member) -> tuple[Outcome, bool]:
        """Start its replacement if possible. Also says whether its pods have been placed."""
        snapshot, capacity = self._snapshot, self._capacity
        fitting = capacity.like(old)
        choices = self._choices(old)
        if snapshot.is_under_way(old):
            return self._placed(old, choices)[0], True
        if (first := next(self._blockers(old), None)) and not self._may_ask(old):
            if first.may_yield:  # Then what keeps it from being asked is the thing to mend.
                lasting = (b for b in self._blockers(old) if b.state.blocks and not b.may_yield)
                first = next(lasting, first)
            moments = holds.protections_end(old)
            return Outcome(blockers={old.claim.name: first}, moments=moments), False
        offering, move = self._place(old, choices)
        with capacity.overlooking(self._stuck if old.claim.uid in self._revert.harmful else ()):
            blocker = next(capacity.blockers(fitting, offering), None)
        if blocker or (why := snapshot.surroundings.unreadable):
            blockers = {old.claim.name: blocker or cannot_read(why)}
            return Outcome(blockers=blockers, moments=[snapshot.now + LOOK_AGAIN]), False
        assert offering
        said, hold = self._account(old, offering, move)
        if hold:
            held = Outcome(blockers={old.claim.name: hold}, moments=[snapshot.now + LOOK_AGAIN])
            return combined([said, held]), True
        self.pace.take(old)
        turn = cordons.ask(old, snapshot, first) if first else self._begin(old, offering)
        return combined([said, turn]), True

    def _may_ask(self, old: Member) -> bool:
        only_budgets = all(each.may_yield for each in self._blockers(old))
        return only_budgets and cordons.is_time(old, self._snapshot)

    def _choices(self, old: Member) -> list[Offering]:
        # A failed revision may have put it where it is.
        strayed = old.claim.uid in self._revert.abandoned
        return self._capacity.choices(old, self._capacity.like(old), strayed=strayed)

    def look_ahead(self, old: Member) -> Outcome:
        """What there is to say of a node whose turn has not come."""
        choices = self._choices(old)
        if self._snapshot.forecast:
            said, hold = self._placed(old, choices)
            hold = hold or self._capacity.dead_end(old)
        else:
            said, hold = self._account(old, next(iter(choices), None), None)
        if hold is None:
            return said
        again = self._snapshot.now + LOOK_AGAIN
        return combined([said, Outcome(findings=[hold.finding(old.claim.ref)], moments=[again])])

    def _blockers(self, old: Member) -> Iterator[Blocker]:
        repair = self._snapshot.is_repair(old)
        yield from _holds_on_roll(self._snapshot, self._failures, repair)
        # The pool may be unable to shrink until such a node has gone.
        if self._shrinking and not (repair or old.claim.uid in self._revert.harmful):
            yield Blocker(State.WAITING, "AboveReplicas", "the pool has to shrink first")
        yield from self._holds.on_replacing(old)
        yield from filter(None, [verdicts.account(old, self._snapshot).hold])
        yield from self.pace.to_replace(old)

    def _placed(self, old: Member, choices: Sequence[Offering]) -> tuple[Outcome, Blocker | None]:
        return self._account(old, *self._place(old, choices))

    def _place(
        self, old: Member, choices: Sequence[Offering]
    ) -> tuple[Offering | None, Move | None]:
        """The first choice that strands no pod, or else the very first.

        None if the pods are better off waiting until their location is no longer sold out.
        """
        snapshot = self._snapshot
        if not choices or old.node is None or snapshot.surroundings.unreadable:
            return next(iter(choices), None), None
        moves = []
        for offering in choices:
            moves.append(self._places.check(old, successors.imagined(old, offering, snapshot)))
            if not moves[-1].stranded:
                return offering, moves[-1]
        if home := self._capacity.sold_out_home(old):
            move = self._places.check(old, successors.imagined(old, home, snapshot))
            if len(move.stranded) < len(moves[0].stranded):
                return None, None
        return choices[0], moves[0]

    def _account(
        self, old: Member, offering: Offering | None, move: Move | None
    ) -> tuple[Outcome, Blocker | None]:
        """Its findings, and what it is held for. Unless it is, the move is reserved."""
        at_risk = move and self._holds.at_risk(old, move)
        account, due = verdicts.account(old, self._snapshot, at_risk), self._snapshot.due(old)
        assert due
        if move and not account.hold:
            self._places.reserve(move)
        replacement = findings.replacement(old.claim, due, self._capacity.order(offering))
        return Outcome(findings=[replacement, *account.findings()]), account.hold

    def _begin(self, old: Member, offering: Offering) -> Outcome:
        snapshot, due = self._snapshot, self._snapshot.due(old)
        assert due
        self._capacity.take(offering, replacing=old)
        body = successors.new_claim(old, offering, snapshot, self._taken)
        message = f"it is to replace {old.claim.name}"
        create = Create(view=Claim, body=body, reason="Replacing", message=message, minor=True)
        if old.differs_from_class and canary.is_shared(snapshot):
            known = {m.claim.uid for each in (snapshot, *snapshot.siblings) for m in each.members}
            fields = attrs.asdict(create, recurse=False)
            create = CreateCanary(**fields, class_name=snapshot.pool.class_key.name, known=known)
        steps = replacements.begin(old, body["metadata"]["name"], due.reason, create)
        return Outcome(steps=steps, moving=True, turns=frozenset([old.claim.uid]))


def _holds_on_roll(snapshot: Snapshot, failures: RollFailures, repair: bool) -> Iterator[Blocker]:
    if snapshot.node_class and snapshot.node_class.paused:
        yield Blocker(State.PAUSED, "Paused", f"{snapshot.node_class.ref} is paused")
    yield from filter(None, [unready(snapshot)])
    yield from holds.on_roll(snapshot, failures, repair=repair)
