"""Whose turn it is: one node until a canary has passed, and then as many as the budget allows."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from reconciler.features.hetzner.kinds import budgets
from reconciler.features.hetzner.kinds.views import DRIFTED, INITIALIZED, TERMINATING
from reconciler.features.hetzner.removal import canary, verdicts
from reconciler.features.hetzner.removal.outcomes import Blocker, replace_command
from reconciler.features.hetzner.removal.revert import Revert
from reconciler.features.hetzner.removal.snapshot import Member, Snapshot
from reconciler.loop.findings import State

_ALONE = Blocker(State.WAITING, "Alone", "a node with a pod that we cannot check goes by itself")


class Pace:
    """Keeps count of the places in the budget. A place is named by the uid of its old claim."""

    def __init__(self, snapshot: Snapshot, revert: Revert) -> None:
        self._snapshot, self._revert = snapshot, revert
        of_pool = snapshot.pool.spec.disruption.budgets
        self.allowed = budgets.allowed(of_pool, snapshot.size, snapshot.now)
        self._canary, self._of_class = canary.is_needed(snapshot), canary.of_class(snapshot)
        starting = list(filter(snapshot.is_under_way, snapshot.regular))
        draining = list(filter(_is_working, snapshot.draining))
        self._starting = {member.claim.uid for member in starting}
        self._gated = {new.replaces for new, _ in snapshot.gated}
        self._departing = {old.claim.uid for old, _ in snapshot.departing}
        self._draining = {member.claim.uid for member in draining} | self._departing
        self._alone = any(gate.alone for _, gate in (*snapshot.gated, *snapshot.departing))
        self._alone |= any(map(verdicts.why_alone, starting + draining))
        self._repairing = any(map(snapshot.is_repair, starting))
        busy = self._starting | {new.claim.uid for new, _ in snapshot.gated}
        self._not_ready = sorted(
            (member.claim.name, member.claim.uid)
            for member in filter(_is_working, snapshot.alive)
            if not member.serving and member.claim.uid not in busy
        )

    def in_order(self, due: Iterable[Member]) -> list[Member]:
        """Replacements under way come first, so that the room their pods need is counted."""
        snapshot, revert = self._snapshot, self._revert

        def urgency(member: Member) -> tuple[tuple[bool, ...], datetime, str]:
            claim, idle = member.claim, not (snapshot.is_under_way(member) or member.tainted)
            spared = claim.uid not in revert.harmful, claim.uid not in revert.abandoned
            rank = canary.rank(member) if self._canary else ()
            since = claim.since(DRIFTED) or min(claim.expiry or snapshot.now, snapshot.now)
            return (
                (idle, not snapshot.is_repair(member), *spared, member.serving, *rank),
                since,
                claim.name,
            )

        return sorted(due, key=urgency)

    def take(self, old: Member, *, replaced: bool = True) -> None:
        (self._starting if replaced else self._departing).add(old.claim.uid)
        self._alone |= bool(verdicts.why_alone(old))
        self._repairing |= replaced and self._snapshot.is_repair(old)
        self._not_ready = [each for each in self._not_ready if each[1] != old.claim.uid]

    def to_replace(self, old: Member) -> Iterator[Blocker]:
        """What keeps this node from a turn to be replaced."""
        if self._snapshot.is_repair(old):
            if self._repairing:
                yield Blocker(State.WAITING, "Repair", "nodes are repaired one at a time")
            return
        allowed, harmful = self.allowed, old.claim.uid in self._revert.harmful
        replacing, draining = self._starting | self._gated, self._draining
        # To replace a node that is down takes nothing more out of service.
        not_ready = self._not_ready if old.serving else []
        if harmful:  # Any drain or gate may be waiting for the very pods that it keeps down.
            replacing, draining, not_ready = self._starting, set(), []
        busy = len(replacing | draining)
        if allowed.nodes == 0 and allowed.by and allowed.by.schedule:
            yield Blocker(State.WAITING, "BudgetWindow", str(allowed), "wait, or edit the budget")
        elif allowed.nodes == 0:
            yield Blocker(State.HELD, "Budget", str(allowed), "raise spec.disruption.budgets")
        elif allowed.nodes is not None and busy >= allowed.nodes:
            yield Blocker(State.WAITING, "Budget", f"{allowed}, and that is in use")
        elif allowed.nodes is not None and busy + len(not_ready) >= allowed.nodes:
            message = f"{allowed}, and nodes that are not Ready use that up, such as "
            advice = f"mend those nodes, or have each replaced: {replace_command(not_ready[0][0])}"
            yield Blocker(State.WAITING, "UnreadyNodes", message + not_ready[0][0], advice)
        elif self._canary and replacing:
            message = "nodes are replaced one at a time until a moved pod is ready on a new one"
            yield Blocker(State.WAITING, "Canary", message)
        elif busy and not harmful and (self._alone or verdicts.why_alone(old)):
            yield _ALONE
        if old.serving and not harmful:
            yield from filter(None, [self._snapshot.roll_after])
            yield from filter(None, [self._of_class if old.differs_from_class else None])

    def to_depart(self, old: Member, most: int | None) -> Blocker | None:
        """What keeps a node that has pods from a turn to go without a successor.

        One always may, whatever the budget and the replacements, or a pool could not shrink.
        """
        if old.claim.uid in self._revert.harmful:
            return None
        busy = len(self._starting | self._gated | self._draining | self._departing)
        if busy and (self._alone or verdicts.why_alone(old)):
            return _ALONE
        if self._departing and most is not None and busy >= most:
            return Blocker(State.WAITING, "Budget", f"nodes leave {max(1, most)} at a time")
        return None


def _is_working(member: Member) -> bool:
    return member.claim.has(INITIALIZED) and not member.claim.has(TERMINATING)
