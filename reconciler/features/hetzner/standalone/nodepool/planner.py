"""Starts the replacements that nothing holds back, and names the blocker of each other one."""

import itertools
import math
from collections.abc import Iterator, Sequence
from datetime import datetime

from reconciler.features.hetzner.cloud.offerings import Offering
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.specs import Requirement
from reconciler.features.hetzner.kinds.views import DRIFTED, INITIALIZED
from reconciler.features.hetzner.scheduling.fit import Move
from reconciler.features.hetzner.standalone import workloads
from reconciler.features.hetzner.standalone.nodepool import (
    failures,
    pools,
    replacements,
    stranding,
)
from reconciler.features.hetzner.standalone.nodepool.capacity import Capacity
from reconciler.features.hetzner.standalone.nodepool.draft import (
    LOOK_AGAIN,
    Blocker,
    Draft,
    cannot_read,
)
from reconciler.features.hetzner.standalone.nodepool.pacing import Pace
from reconciler.features.hetzner.standalone.nodepool.revert import Revert
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member, Snapshot
from reconciler.features.hetzner.standalone.nodepool.stranding import Moves
from reconciler.kube.objects import PAUSED
from reconciler.loop.findings import State

RESUME = f"revert or mend the pool's template or class, or remove the pool's annotation {keys.ROLL}"
# Karpenter's limit. When more nodes are down, the cause is rarely the nodes.
_MOST_UNHEALTHY_PERCENT = 20


class Planner:
    def __init__(
        self, at: Snapshot, draft: Draft, capacity: Capacity, moves: Moves, revert: Revert
    ) -> None:
        self._at = at
        self._draft = draft
        self._capacity = capacity
        self._moves = moves
        self._revert = revert
        self._pace = Pace(at, draft, revert)
        self._unhealthy = sum(member.unready_since is not None for member in at.regular)
        self._short_of_pods = any(
            m.claim.deleting or (m.gate and m.gate.phase != "Passed") for m in at.members
        )
        # The node that a bad one replaced may be stuck in its drain for the bad node's sake.
        self._stuck = [
            member
            for member in at.members
            if member.claim.deleting
            and (new := at.successors.get(member.claim.uid))
            and new.claim.uid in revert.harmful
        ]

    def replace(self) -> None:
        at, draft = self._at, self._draft
        draft.moments += [member.claim.expiry for member in at.regular]
        draft.moments += [at.policy.replace_older_than, *map(at.repair_at, at.regular)]
        draft.due = [m for m in at.regular if at.due(m) and m.claim.uid not in draft.removed]
        if draft.due:
            draft.moments.append(draft.allowed.until)
        waiting = [old for old in sorted(draft.due, key=self._urgency) if not self._consider(old)]
        for old in waiting if at.forecast and not at.surroundings.unreadable else ():
            if choices := self._capacity.choices(old, self._capacity.like(old)):
                offering, move = self._place(old, choices)
                if not self._go_ahead(old, offering, move):
                    draft.findings.append(stranding.blocker(move).finding(old.claim.ref))

    def _urgency(self, member: Member) -> tuple[bool, bool, bool, bool, datetime, str]:
        """Replacements under way come first, so that the room their pods need is counted."""
        claim, now, revert = member.claim, self._at.now, self._revert
        since = claim.since(DRIFTED) or min(claim.expiry or now, now)
        idle = not replacements.is_under_way(member, self._at)
        harmless, innocent = claim.uid not in revert.harmful, claim.uid not in revert.abandoned
        return idle, harmless, innocent, member.serving, since, claim.name

    def _consider(self, old: Member) -> bool:
        """Start its replacement if possible. Returns whether its pods have been checked."""
        at, draft, capacity = self._at, self._draft, self._capacity
        fitting = capacity.like(old)
        choices = capacity.choices(old, fitting)
        if choices:
            self._note_order(old, choices[0])
        if replacements.is_under_way(old, at):
            if choices and not at.surroundings.unreadable:
                self._go_ahead(old, *self._place(old, choices))
            return True
        blockers = itertools.chain(
            self._blockers_to_roll(), self._blockers_on(old), self._pace.blockers(old)
        )
        if blocker := next(blockers, None):
            draft.blockers[old.claim.name] = blocker
            return False
        offering, move = self._place(old, choices) if choices else (None, None)
        with capacity.overlooking(self._stuck if old.claim.uid in self._revert.harmful else ()):
            blocker = next(capacity.blockers(fitting, offering), None)
        if blocker:
            draft.blockers[old.claim.name] = blocker
            return False
        assert offering
        assert move
        if why := at.surroundings.unreadable:
            draft.blockers[old.claim.name] = cannot_read(why)
        elif self._go_ahead(old, offering, move):
            self._begin(old, offering)
            return True
        else:
            draft.blockers[old.claim.name] = stranding.blocker(move)
        draft.moments.append(at.now + LOOK_AGAIN)
        return True

    def _place(self, old: Member, choices: Sequence[Offering]) -> tuple[Offering, Move]:
        """The first choice that strands no pod, or else the very first."""
        for offering in choices:
            if not (move := self._moves.check(old, offering)).stranded:
                return offering, move
        return choices[0], move if len(choices) == 1 else self._moves.check(old, choices[0])

    def _go_ahead(self, old: Member, offering: Offering, move: Move) -> bool:
        if move.stranded and not stranding.is_allowed(old, self._at):
            return False
        self._moves.reserve(move)
        self._note_order(old, offering)
        self._draft.findings += stranding.losses(old, move)
        return True

    def _note_order(self, old: Member, offering: Offering) -> None:
        self._draft.orders[old.claim.name] = self._capacity.order(offering)

    def _begin(self, old: Member, offering: Offering) -> None:
        at, pool = self._at, self._at.pool
        taken = {*self._draft.failures.failed, *(member.claim.name for member in at.members)}
        names = (failures.attempt_name(pool, old.claim.uid, number) for number in itertools.count())
        name = next(name for name in names if name not in taken)
        pinned = (keys.TYPE, keys.ZONE) if pool.spec.replicas is None else (keys.ZONE,)
        pins = [Requirement(key, "In", (offering.labels[key],)) for key in pinned]
        annotations = {keys.REPLACES: old.claim.uid, keys.REVISION: at.revision}
        body = pools.new_claim(pool, pools.claim_spec(pool, *pins), annotations, name)
        due = at.due(old)
        assert due
        self._draft.steps += replacements.begin(old, name, due.reason, body)
        self._draft.replacing = True
        self._capacity.take(offering)
        self._pace.take(old)

    def _blockers_to_roll(self) -> Iterator[Blocker]:
        at = self._at
        if at.node_class and at.node_class.paused:
            yield Blocker(State.PAUSED, "Paused", f"{at.node_class.ref} is paused")
        if self._capacity.unready:
            yield self._capacity.unready
        if self._draft.failures.paused:
            yield Blocker(State.HELD, "RollHeld", f"the roll of {at.pool.ref} is paused", RESUME)
        if at.policy.soak is None:
            message = f"the annotation {keys.SOAK} of {at.pool.ref} is malformed"
            yield Blocker(State.HELD, "InvalidAnnotation", message, "correct it")
        if len(at.regular) > at.size:
            yield Blocker(State.WAITING, "AboveReplicas", "the pool has to shrink first")

    def _blockers_on(self, old: Member) -> Iterator[Blocker]:
        at, due, harmful = self._at, self._at.due(old), old.claim.uid in self._revert.harmful
        assert due
        if old.paused:
            yield Blocker(State.PAUSED, "Paused", f"the claim or its Node has {PAUSED}")
        if not due.confirmed:
            yield Blocker(State.WAITING, "Unconfirmed", f"{due.reason} cannot be confirmed now")
        if not old.claim.has(INITIALIZED) or old.node is None:
            yield Blocker(State.WAITING, "NotInitialized", "it has no initialised Node")
        if old.pinned:
            message = f"its Node has {keys.DO_NOT_DISRUPT}"
            yield Blocker(State.HELD, "DoNotDisrupt", message, "remove the annotation")
        if old.gate and old.gate.open and not harmful:
            yield Blocker(State.WAITING, "WaitingForWorkloads", "its own health gate is still open")
        limit = math.ceil(len(at.regular) * _MOST_UNHEALTHY_PERCENT / 100)
        if due.reason == "Unhealthy" and self._unhealthy > limit:
            message = f"{self._unhealthy} nodes are not Ready, and repair stops above {limit}"
            advice = f"find the common cause, or annotate nodes {keys.REPLACE}=true"
            yield Blocker(State.HELD, "TooManyUnhealthy", message, advice)
        # With a deadline on its drain, no pod can hold it for ever.
        if not old.claim.spec.termination_grace_period:
            yield from self._blockers_to_drain(old, harmful)

    def _blockers_to_drain(self, old: Member, harmful: bool) -> Iterator[Blocker]:
        at = self._at
        for pod in sorted(old.pods, key=lambda each: each.key):
            if not (obstacle := at.guards.obstacle([pod], at.now)):
                continue
            self._draft.moments.append(workloads.protection_ends(pod))
            if not (obstacle.budget and (harmful or self._short_of_pods)):
                yield Blocker(State.HELD, obstacle.reason, obstacle.message, obstacle.advice)
            elif not harmful:
                advice = "wait for the pods that the roll has moved; if they stay down, revert"
                yield Blocker(State.WAITING, obstacle.reason, obstacle.message, advice)
