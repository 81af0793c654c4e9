"""What keeps a node where it is, whoever's turn it may be."""

import math
from collections.abc import Iterator
from datetime import datetime

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import INITIALIZED
from reconciler.features.hetzner.removal import guards
from reconciler.features.hetzner.removal.failures import RESUME, RollFailures
from reconciler.features.hetzner.removal.outcomes import Blocker
from reconciler.features.hetzner.removal.revert import Revert
from reconciler.features.hetzner.removal.snapshot import Member, Snapshot
from reconciler.kube.objects import PAUSED
from reconciler.loop.findings import State

# Karpenter's limit. When more nodes are down, the cause is rarely the nodes.
_MOST_UNHEALTHY_PERCENT = 20


def on_roll(snapshot: Snapshot, failures: RollFailures) -> Iterator[Blocker]:
    pool = snapshot.pool
    if failures.paused:
        yield Blocker(State.HELD, "RollHeld", f"the roll of {pool.ref} is paused", RESUME)
    if snapshot.policy.soak is None:
        message = f"the annotation {keys.SOAK} of {pool.ref} is malformed"
        yield Blocker(State.HELD, "InvalidAnnotation", message, "correct it")


class Holds:
    def __init__(self, snapshot: Snapshot, revert: Revert) -> None:
        self._snapshot, self._revert = snapshot, revert
        self._unhealthy = sum(member.unready_since is not None for member in snapshot.regular)
        self._short_of_pods = bool(snapshot.draining) or any(
            member.gate and member.gate.phase != "Passed" for member in snapshot.alive
        )

    def on_replacing(self, old: Member) -> Iterator[Blocker]:
        snapshot, due = self._snapshot, self._snapshot.due(old)
        assert due
        if not due.confirmed and not old.paused:
            yield Blocker(State.WAITING, "Unconfirmed", f"{due.reason} cannot be confirmed now")
        if not (old.paused or (old.claim.has(INITIALIZED) and old.node)):
            yield Blocker(State.WAITING, "NotInitialized", "it has no initialised Node")
        yield from _on_node(old)
        if old.gate and old.gate.open and old.claim.uid not in self._revert.harmful:
            yield Blocker(State.WAITING, "WaitingForWorkloads", "its own health gate is still open")
        limit = math.ceil(len(snapshot.regular) * _MOST_UNHEALTHY_PERCENT / 100)
        if due.reason == "Unhealthy" and self._unhealthy > limit:
            message = f"{self._unhealthy} nodes are not Ready, and repair stops above {limit}"
            advice = f"find the common cause, or annotate nodes {keys.REPLACE}=true"
            yield Blocker(State.HELD, "TooManyUnhealthy", message, advice)
        yield from self._on_pods(old)

    def on_draining(self, old: Member) -> Iterator[Blocker]:
        yield from _on_node(old)
        yield from self._on_pods(old)

    def _on_pods(self, old: Member) -> Iterator[Blocker]:
        if old.claim.spec.termination_grace_period:
            return  # With a deadline on its drain, no pod can hold it for ever.
        harmful, now = old.claim.uid in self._revert.harmful, self._snapshot.now
        for obstacle in self._snapshot.guards.obstacles(old.pods, now):
            if not (obstacle.budget and (harmful or self._short_of_pods)):
                yield Blocker(State.HELD, obstacle.reason, obstacle.message, obstacle.advice)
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
