"""Sets the marks whose turn has come, takes back those that no longer stand, and says why."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import attrs
import msgspec

from reconciler.features.hetzner.companion import baselines, gates, record
from reconciler.features.hetzner.companion.record import Removal
from reconciler.features.hetzner.companion.snapshot import Snapshot, is_taken
from reconciler.features.hetzner.drift import checks
from reconciler.features.hetzner.kinds import keys, marks
from reconciler.features.hetzner.removal import holds, verdicts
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
from reconciler.features.hetzner.scheduling.nodes import imagine, node_info
from reconciler.loop.findings import State
from reconciler.words import some


class Marking(NamedTuple):
    removals: Sequence[Removal]
    mark: Sequence[Member]
    unmark: Sequence[tuple[Member, str]]
    """Each with the reason."""
    job_waits: Mapping[str, datetime]
    outcome: Outcome


def decide(
    snapshot: Snapshot, revert: Revert, failures: RollFailures, removals: Sequence[Removal]
) -> Marking:
    """`removals` are those on record that have yet to end."""
    queue = _Queue(snapshot, revert, failures, removals)
    begun = [member for member in snapshot.alive if snapshot.is_under_way(member)]
    waiting = [m for m in snapshot.alive if snapshot.due(m) and not snapshot.is_under_way(m)]
    outcomes = [*map(queue.review, begun), *map(queue.consider, queue.pace.in_order(waiting))]
    outcomes.append(Outcome(moments=[snapshot.policy.replace_older_than, queue.pace.allowed.until]))
    kept = list(queue.removals.values())
    return Marking(kept, queue.mark, queue.unmark, queue.job_waits, combined(outcomes))


class _Queue:
    """Hands out the budget to one node after another."""

    def __init__(
        self,
        snapshot: Snapshot,
        revert: Revert,
        failures: RollFailures,
        removals: Sequence[Removal],
    ) -> None:
        self._snapshot, self._revert, self._paused = snapshot, revert, failures.paused
        self.pace, self._holds = Pace(snapshot, revert), Holds(snapshot, revert)
        self._places = Places(snapshot)
        self._on_roll = next(_holds_on_roll(snapshot, failures), None)
        self.removals = {each.claim: each for each in removals}
        self._bytes = len(msgspec.json.encode(removals))
        self.mark: list[Member] = []
        self.unmark: list[tuple[Member, str]] = []
        self.job_waits: dict[str, datetime] = {}

    def review(self, old: Member) -> Outcome:
        """A node that is marked or on record, or that Karpenter has begun with."""
        claim, removal = old.claim, self.removals.get(old.claim.name)
        marked = marks.marked_reason(claim) is not None
        if old.paused or not (marked or removal):
            return Outcome()
        if why := self._why_taken_back(old, removal):
            # Until Karpenter has seen the mark go, it may still act on it.
            noticed = claim.name in self._snapshot.theirs or claim.drift_reason is None
            if marked:
                self.unmark.append((old, why))
            elif noticed and not is_taken(old):
                del self.removals[claim.name]
            return Outcome()
        if removal is None and is_taken(old):  # The mark is from 0.2.0, which had no gates.
            self._admit(gates.opened(old, Move(claim.status.node_name), self._snapshot))
        if not marked and self._snapshot.due(old) and self._on_roll is None:
            self.mark.append(old)
        return Outcome() if is_taken(old) else self._awaits_karpenter(old, removal)

    def _why_taken_back(self, old: Member, removal: Removal | None) -> str:
        snapshot = self._snapshot
        if self._paused:
            return "the roll is paused"
        if removal and not is_taken(old):
            held = (each for each in self._holds.on_draining(old) if each.state is State.HELD)
            if hold := verdicts.account(old, snapshot).hold or next(held, None):
                return hold.message
        if snapshot.unready:
            return ""
        if not (snapshot.due(old) or old.claim.name in snapshot.theirs):
            return f"{marks.marked_reason(old.claim)} no longer holds"
        if removal and removal.revision != snapshot.revision:
            return "the specs have changed, and the new ones need a canary of their own"
        return ""

    def _awaits_karpenter(self, old: Member, removal: Removal | None) -> Outcome:
        snapshot, name = self._snapshot, old.claim.name
        deadline = removal.gate.since + snapshot.timeout if removal and removal.gate.since else None
        blocker = Blocker(State.WAITING, "WaitingForKarpenter", "it is marked")
        if old.claim.uid in self._revert.harmful and (stuck := _stuck_on_budget(old, snapshot)):
            blocker = stuck
        elif deadline and snapshot.now >= deadline:
            message = "it is marked, but Karpenter has not acted"
            advice = f"see that Karpenter runs, and read why in: kubectl describe nodeclaim {name}"
            blocker = Blocker(State.HELD, blocker.reason, message, advice)
        return Outcome(blockers={name: blocker}, moments=[deadline])

    def consider(self, old: Member) -> Outcome:
        """Mark it if nothing holds it back."""
        snapshot = self._snapshot
        blocker = next(self._blockers(old), None)
        move = self._move(old) if blocker is None or snapshot.forecast else None
        account = verdicts.account(old, snapshot, move)
        said = list(account.findings())
        if blocker and account.hold:
            said.append(account.hold.finding(old.claim.ref))
        if (blocker := blocker or account.hold or self._jobs(old)) is None:
            assert move
            if self._admit(gates.opened(old, move, snapshot)):
                self.pace.take(old)
                self._places.reserve(move)
                self.mark.append(old)
                return Outcome(findings=said, moving=True)
            blocker = Blocker(State.WAITING, "Budget", "the pool's record holds no more gates")
        unwatched = (
            account.hold or snapshot.surroundings.unreadable or old.claim.name in self.job_waits
        )
        moments = [*holds.protections_end(old), snapshot.now + LOOK_AGAIN if unwatched else None]
        return Outcome(findings=said, blockers={old.claim.name: blocker}, moments=moments)

    def _blockers(self, old: Member) -> Iterator[Blocker]:
        yield from filter(None, [self._on_roll])
        yield from _on_signal(old, self._snapshot)
        yield from self._holds.on_replacing(old)
        yield from filter(None, [verdicts.account(old, self._snapshot).hold])
        yield from self.pace.to_replace(old)
        if why := self._snapshot.surroundings.unreadable:
            yield cannot_read(why)

    def _move(self, old: Member) -> Move | None:
        """Room is Karpenter's to find, so only a pod that no such node would take is stranded."""
        if old.node is None or self._snapshot.surroundings.unreadable:
            return None
        taints = msgspec.to_builtins(self._snapshot.pool.spec.template.spec.taints or ())
        move = self._places.check(old, imagine(node_info(old.node), taints=taints))
        ruled_out = (each for each in move.stranded if each.cause in ("Constraint", "Unknown"))
        return attrs.evolve(move, stranded=tuple(ruled_out))

    def _jobs(self, old: Member) -> Blocker | None:
        """Karpenter would evict them at once, so the wait for a Job comes before the mark."""
        snapshot, name = self._snapshot, old.claim.name
        jobs = sorted(str(p.key) for p in old.pods if verdicts.of(p) is verdicts.Verdict.FINISHES)
        since = snapshot.record.job_waits.get(name, snapshot.now)
        if not jobs or snapshot.now >= since + snapshot.job_wait:
            return None
        self.job_waits[name] = since
        return Blocker(
            State.WAITING, "WaitsForJobs", f"it waits for the pods of Jobs: {some(jobs)}"
        )

    def _admit(self, removal: Removal) -> bool:
        size = len(msgspec.json.encode(removal))
        if self._bytes + size > record.MAX_BYTES:
            return False
        self._bytes += size
        self.removals[removal.claim] = removal
        return True


def _holds_on_roll(snapshot: Snapshot, failures: RollFailures) -> Iterator[Blocker]:
    pool, node_class = snapshot.pool, snapshot.node_class
    for paused in (each for each in (pool, node_class) if each and each.paused):
        yield Blocker(State.PAUSED, "Paused", f"{paused.ref} is paused")
    if why := snapshot.unready:
        state = State.HELD if why.status == "False" else State.WAITING
        yield Blocker(state, why.reason, why.message)
    yield from holds.on_roll(snapshot, failures)


def _on_signal(old: Member, snapshot: Snapshot) -> Iterator[Blocker]:
    """Why a mark would not get it a better successor."""
    claim, due = old.claim, snapshot.due(old)
    assert due
    if checks.hashes(claim, snapshot.pool_hash) is None:
        yield Blocker(
            State.REFUSED,
            "CannotSignal",
            f"{due.reason}, but Karpenter cannot be told: the claim and its pool do not both "
            f"carry {keys.HASH} of one version",
            "see that Karpenter is running, or delete the NodeClaim yourself",
        )
    key = baselines.key(claim, snapshot.node_class, due.reason) if snapshot.node_class else None
    if baselines.is_born_drifted(claim, key, snapshot.baselines):
        yield Blocker(
            State.HELD,
            "BornDrifted",
            f"{due.reason} on a node made after that roll began: its replacement would be too",
            "make Karpenter's provider launch what the class asks for, or skip this check",
        )


def _stuck_on_budget(old: Member, snapshot: Snapshot) -> Blocker | None:
    """A failed revision's node, whose own broken pods use up their PodDisruptionBudget.

    Karpenter minds that even for a pod that the Eviction API would let go.
    """
    broken = [
        (pod, pdb)
        for pod, _ in old.workload_pods
        for pdb in snapshot.guards.budgets.of(pod)
        if not pod.ready and pdb.status.disruptions_allowed <= 0
        if pdb.spec.unhealthy_pod_eviction_policy != "AlwaysAllow"
    ]
    if not (broken and old.node):
        return None
    commands = [f"kubectl cordon {old.node.name}"]
    commands.append(f"kubectl delete nodeclaim {old.claim.name} --wait=false")
    commands += dict.fromkeys(f"kubectl delete pod -n {p.namespace} {p.name}" for p, _ in broken)
    message = f"its revision has failed, but {broken[0][1].ref} keeps Karpenter from replacing it"
    return Blocker(State.HELD, "PodDisruptionBudget", message, " && ".join(commands))
