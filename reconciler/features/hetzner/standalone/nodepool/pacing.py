"""How many replacements may run at once: one until a canary has passed, and then the budget."""

from collections.abc import Iterator

from reconciler.features.hetzner.kinds import budgets, keys
from reconciler.features.hetzner.kinds.views import INITIALIZED, TERMINATING
from reconciler.features.hetzner.standalone.nodepool import replacements
from reconciler.features.hetzner.standalone.nodepool.draft import Blocker, Draft
from reconciler.features.hetzner.standalone.nodepool.revert import Revert
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member, Snapshot
from reconciler.loop.findings import State


def has_passed_canary(at: Snapshot) -> bool:
    """Whether a replacement has shown that the specs as they are now give working nodes."""
    new = [m for m in at.alive if at.is_current(m) and m.verified and not m.drift]
    for member in new:
        # Version 0.1.0 had no canary, and a roll that it began goes on at the pace it had.
        inherited = member.revision != at.revision and keys.REPLACES in member.claim.annotations
        if inherited and not (member.gate and member.gate.phase == "Failed"):
            return True
    if not any(m.serving and m.gate and m.gate.phase == "Passed" for m in new):
        return False
    # If its pods all went to other old nodes, the canary has shown nothing about the application.
    old = (m for m in at.regular if at.due(m) or not m.verified)
    return any(map(_runs_a_workload, new)) or not any(map(_runs_a_workload, old))


def _runs_a_workload(member: Member) -> bool:
    return any(pod.ready for pod in member.workload_pods)


def proven_revision(at: Snapshot) -> str | None:
    """The last revision that needs no canary. A pool that we first meet at rest has its own."""
    stored = at.pool.annotations.get(keys.PROVEN)
    if at.unready or stored == at.revision:
        return stored
    at_rest = all(member.verified and not member.drift for member in at.alive)
    return at.revision if (stored is None and at_rest) or has_passed_canary(at) else stored


class Pace:
    """Keeps count of the places in the budget. A place is named by the uid of its old claim."""

    def __init__(self, at: Snapshot, draft: Draft, revert: Revert) -> None:
        self._draft, self._revert = draft, revert
        draft.allowed = budgets.allowed(at.pool.spec.disruption.budgets, at.size, at.now)
        # Drift under a proven revision comes from a change that no revision shows, or is a revert.
        changed = proven_revision(at) != at.revision or any(m.drift for m in at.regular)
        self._canary = changed and not has_passed_canary(at)
        working = [
            m for m in at.members if m.claim.has(INITIALIZED) and not m.claim.has(TERMINATING)
        ]
        self._starting = {m.claim.uid for m in at.regular if replacements.is_under_way(m, at)}
        self._gated = {new.claim.annotations.get(keys.REPLACES, "") for new, _ in at.gated}
        self._draining = {m.claim.uid for m in working if m.claim.deleting}
        self._harm = revert.harmful | {
            m.claim.annotations.get(keys.REPLACES)
            for m in at.members
            if m.claim.uid in revert.harmful
        }
        busy = self._starting | self._draining | {new.claim.uid for new, _ in at.gated}
        self._not_ready = sorted(
            (m.claim.name, m.claim.uid)
            for m in working
            if not m.serving and m.claim.uid not in busy
        )

    def take(self, old: Member) -> None:
        self._starting.add(old.claim.uid)
        self._not_ready = [each for each in self._not_ready if each[1] != old.claim.uid]

    def blockers(self, old: Member) -> Iterator[Blocker]:
        allowed = self._draft.allowed
        replacing, draining = self._starting | self._gated, self._draining
        # To replace a node that is down takes nothing more out of service.
        not_ready = self._not_ready if old.serving else []
        if old.claim.uid in self._revert.harmful:
            replacing, draining = self._starting, draining - self._harm - self._gated
            not_ready = [each for each in not_ready if each[1] not in self._harm]
        busy = len(replacing | draining)
        if allowed.nodes == 0 and allowed.by and allowed.by.schedule:
            yield Blocker(State.WAITING, "BudgetWindow", str(allowed), "wait, or edit the budget")
        elif allowed.nodes == 0:
            yield Blocker(State.HELD, "Budget", str(allowed), "raise spec.disruption.budgets")
        elif allowed.nodes is not None and busy >= allowed.nodes:
            yield Blocker(State.WAITING, "Budget", f"{allowed}, and that is in use")
        elif allowed.nodes is not None and busy + len(not_ready) >= allowed.nodes:
            message = f"{allowed}, and nodes that are not Ready use that up, such as "
            advice = "mend or delete those nodes"
            yield Blocker(State.WAITING, "UnreadyNodes", message + not_ready[0][0], advice)
        elif self._canary and replacing:
            message = "nodes are replaced one at a time until a new one has passed its health gates"
            yield Blocker(State.WAITING, "Canary", message)
