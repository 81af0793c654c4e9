"""What keeps a node where it is, whoever's turn it may be."""

from collections.abc import Iterator
from datetime import datetime

import attrs

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import INITIALIZED
from reconciler.features.hetzner.removal import guards
from reconciler.features.hetzner.removal.failures import RESUME, RollFailures
from reconciler.features.hetzner.removal.outcomes import Blocker, replace_command
from reconciler.features.hetzner.removal.revert import Revert
from reconciler.features.hetzner.removal.snapshot import Member, Snapshot
from reconciler.features.hetzner.scheduling.fit import Move
from reconciler.kube.objects import PAUSED
from reconciler.loop.findings import State


def on_roll(
    snapshot: Snapshot, failures: RollFailures, *, repair: bool = False
) -> Iterator[Blocker]:
    pool = snapshot.pool
    if failures.holds(repair=repair):
        yield Blocker(State.HELD, "RollHeld", f"the roll of {pool.ref} is paused", RESUME)
    if snapshot.policy.soak is None and not repair:
        message = f"the annotation {keys.SOAK} of {pool.ref} is malformed"
        yield Blocker(State.HELD, "InvalidAnnotation", message, "correct it")


class Holds:
    def __init__(self, snapshot: Snapshot, revert: Revert) -> None:
        self._snapshot, self._revert = snapshot, revert
        self._short_of_pods = bool(snapshot.draining) or any(
            member.gate and member.gate.phase != "Passed" for member in snapshot.alive
        )

    def on_replacing(self, old: Member) -> Iterator[Blocker]:
        snapshot, due = self._snapshot, self._snapshot.due(old)
        assert due
        if snapshot.is_repair(old):
            yield from _on_node(old)
            return
        if not due.confirmed and not old.paused:
            yield Blocker(State.WAITING, "Unconfirmed", f"{due.reason} cannot be confirmed now")
        if due.reason == "Unhealthy":
            message = (
                f"{snapshot.down} nodes are not Ready, and repair stops above {snapshot.most_down}"
            )
            advice = f"find the common cause, or insist: {replace_command(old.claim.name)}"
            yield Blocker(State.HELD, "TooManyUnhealthy", message, advice)
        if not (old.paused or (old.node and (old.claim.has(INITIALIZED) or old.requested))):
            advice = f"if this lasts: kubectl delete nodeclaim {old.claim.name}"
            yield Blocker(State.WAITING, "NotInitialized", "it has no initialised Node", advice)
        yield from _on_node(old)
        if old.gate and old.gate.open and old.claim.uid not in self._revert.harmful:
            yield Blocker(State.WAITING, "WaitingForWorkloads", "its own health gate is still open")
        yield from self._on_pods(old)

    def on_draining(self, old: Member) -> Iterator[Blocker]:
        yield from _on_node(old)
        yield from self._on_pods(old)

    def at_risk(self, old: Member, move: Move) -> Move:
        """The move without the stranded pods that are down already, and so lose nothing by it."""
        if self._snapshot.is_repair(old):
            return attrs.evolve(move, stranded=())
        if old.claim.uid in self._revert.harmful:
            return attrs.evolve(move, stranded=tuple(s for s in move.stranded if s.pod.ready))
        return move

    def _on_pods(self, old: Member) -> Iterator[Blocker]:
        if self._snapshot.is_repair(old):
            return  # Its server is deleted without an eviction.
        if old.claim.spec.termination_grace_period:
            return  # With a deadline on its drain, no pod can hold it for ever.
        harmful, now = old.claim.uid in self._revert.harmful, self._snapshot.now
        for obstacle in self._snapshot.guards.obstacles(old.pods, now):
            if not (obstacle.budget and (harmful or self._short_of_pods)):
                yield Blocker(
                    State.HELD,
                    obstacle.reason,
                    obstacle.message,
                    obstacle.advice,
                    obstacle.may_yield,
                )
            elif not harmful:
                advice = "wait for the pods that have been moved; if they stay down, revert"
                yield Blocker(State.WAITING, obstacle.reason, obstacle.message, advice)


def _on_node(old: Member) -> Iterator[Blocker]:
    if old.paused:
        yield Blocker(State.PAUSED, "Paused", f"the claim or its Node has {PAUSED}")
    if old.pinned:
        message = f"its Node has {keys.DO_NOT_DISRUPT}"
        yield Blocker(State.HELD, "DoNotDisrupt", message, "remove the annotation")


def protections_end(old: Member) -> list[datetime | None]:
    return [guards.protection_ends(pod) for pod in old.pods if pod.annotations]
