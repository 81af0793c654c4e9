"""Keeps a pool's size and starts its replacements, within its limits and its budget."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal

from reconciler.features.hetzner import budgets, keys, offerings
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.offerings import Offering
from reconciler.features.hetzner.specs import ClaimSpec, Requirement
from reconciler.features.hetzner.standalone import workloads
from reconciler.features.hetzner.standalone.nodepool import failures, pools, replacements
from reconciler.features.hetzner.standalone.nodepool.draft import Blocker, Draft
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member, Snapshot
from reconciler.features.hetzner.views import (
    CLAIMS,
    DRIFTED,
    INITIALIZED,
    LAUNCHED,
    TERMINATING,
    Claim,
)
from reconciler.kube import quantities
from reconciler.kube.events import Event
from reconciler.kube.objects import PAUSED, Key, Ref
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import MAX_STEPS
from reconciler.loop.steps import Create, Delete

RESUME = f"edit the pool or its class, or remove the pool's annotation {keys.ROLL}"


class Planner:
    """Keeps count of what the steps so far would use of the limits and the budget."""

    def __init__(self, snapshot: Snapshot, draft: Draft) -> None:
        self._at = snapshot
        self._draft = draft
        self._pool = pool = snapshot.pool
        self._unready = _unready(snapshot)
        self._fitting = [] if self._unready else self._ranked(pools.claim_spec(pool))
        self._used: defaultdict[str, Decimal] = defaultdict(Decimal)
        for member in () if self._unready else snapshot.members:
            self._use(self._capacity(member))
        self._surplus: set[str] = set()
        counted = [
            member
            for member in snapshot.members
            if member.claim.has(INITIALIZED) and not member.claim.has(TERMINATING)
        ]
        busy = [m for m in counted if m.claim.deleting or replacements.is_under_way(m, snapshot)]
        uids = {member.claim.uid for member in busy}
        self._busy = len(busy)
        self._not_ready = sorted(
            m.claim.name for m in counted if not m.serving and m.claim.uid not in uids
        )
        draft.allowed = budgets.allowed(pool.spec.disruption.budgets, len(counted), snapshot.now)

    def scale(self) -> None:
        replicas, present = self._pool.spec.replicas, len(self._at.regular)
        if replicas is None or replicas == present or self._pool.spec.excess:
            return
        blocker = self._shrink(replicas) if replicas < present else self._grow(replicas)
        if blocker:
            self._draft.findings.append(blocker.finding(self._pool.ref))

    def _shrink(self, replicas: int) -> Blocker | None:
        at, draft, blocker = self._at, self._draft, self._unready
        idle = [m for m in at.regular if not (m.paused or m.claim.uid in at.surges)]
        idle.sort(key=lambda member: _cost_of_removal(member, at.now))
        message = f"{self._pool.ref} is above its {replicas} replicas"
        for claim in (member.claim for member in idle[: len(at.regular) - replicas]):
            self._surplus.add(claim.uid)
            if blocker:
                held = Finding(claim.ref, blocker.state, "ScaleDown", message, Effect.DELETE)
                draft.findings.append(held)
                continue
            event = Event(claim, "ScaledDown", f"{self._pool.ref} is above its replicas")
            # Not `served`: an edit of `replicas` starts the damper afresh, and to delete what we
            # made for the same generation is a loop.
            draft.steps.append(
                Delete(
                    target=claim, unchanged=True, reason="ScaleDown", message=message, event=event
                )
            )
        return blocker

    def _grow(self, replicas: int) -> Blocker | None:
        pool, draft, offering = self._pool, self._draft, self._choose(self._fitting)
        present = built = possible = len(self._at.regular)
        if offering and not any(self._blockers_to_launch(self._fitting, offering)):
            possible += min([replicas - present, *self._room_for(offering).values()])
            built = min(possible, present + MAX_STEPS)
            self._use(offering.capacity, possible - present)
            body = pools.new_claim(pool, pools.claim_spec(pool), {keys.REVISION: self._at.revision})
            draft.steps += [
                Create(view=Claim, body=body, reason="ScaleUp", message=f"node {n} of {replicas}")
                for n in range(present + 1, built + 1)
            ]
        if built < possible:
            draft.findings.append(self._more_nodes(built, possible, State.PENDING))
        if possible == replicas:
            return None
        blocker = next(self._blockers_to_launch(self._fitting, offering))
        # The blocker's own finding says that evidence is missing, and once is enough.
        state = State.WAITING if blocker.state is State.UNKNOWN else blocker.state
        draft.findings.append(self._more_nodes(possible, replicas, state))
        return blocker

    def _more_nodes(self, after: int, last: int, state: State) -> Finding:
        new, count = Ref(CLAIMS, Key("", f"{pools.stem(self._pool)}*")), last - after
        which = f"node {last}" if count == 1 else f"nodes {after + 1} to {last}"
        message = f"{which} of {self._pool.spec.replicas}"
        return Finding(new, state, "ScaleUp", message, Effect.CREATE, count=count)

    def replace(self) -> None:
        at, draft = self._at, self._draft
        draft.moments += [member.claim.expiry for member in at.regular]
        draft.due = [m for m in at.regular if m.due(at.now) and m.claim.uid not in self._surplus]
        for old in sorted(draft.due, key=lambda member: _due_since(member, at.now)):
            fitting = self._fitting if self._pool.spec.replicas is not None else self._like(old)
            offering = self._choose(fitting)
            if offering and at.node_class:
                draft.images[old.claim.name] = at.node_class.images[offering.architecture]
            if replacements.is_under_way(old, at):
                continue
            blockers = itertools.chain(
                self._blockers_to_roll(),
                self._blockers_on(old),
                self._blockers_in_budget(),
                self._blockers_to_launch(fitting, offering),
            )
            if blocker := next(blockers, None):
                draft.blockers[old.claim.name] = blocker
            elif offering:
                self._begin(old, offering)

    def _begin(self, old: Member, offering: Offering) -> None:
        at, pool = self._at, self._pool
        taken = {*self._draft.failures.failed, *(member.claim.name for member in at.members)}
        names = (failures.attempt_name(pool, old.claim.uid, number) for number in itertools.count())
        name = next(name for name in names if name not in taken)
        pins = [Requirement(key, "In", (offering.labels[key],)) for key in (keys.TYPE, keys.ZONE)]
        spec = pools.claim_spec(pool, *(pins if pool.spec.replicas is None else ()))
        body = pools.new_claim(
            pool, spec, {keys.REPLACES: old.claim.uid, keys.REVISION: at.revision}, name
        )
        due = old.due(at.now)
        assert due
        self._draft.steps += replacements.begin(old, name, due.reason, body)
        self._use(offering.capacity)
        self._busy += 1

    def _use(self, capacity: dict[str, Decimal], nodes: int = 1) -> None:
        for name, amount in (capacity | {"nodes": Decimal(1)}).items():
            self._used[name] += amount * nodes

    def _room_for(self, offering: Offering) -> dict[str, int]:
        """How many more such nodes each limit allows, but for the limits that never stop one."""
        size, room = offering.capacity | {"nodes": Decimal(1)}, {}
        for name, limit in self._pool.spec.limits.items():
            left = quantities.parse(limit) - self._used[name]
            if left < 0 or size.get(name):
                room[name] = 0 if left < 0 else math.floor(left / size[name])
        return room

    def _ranked(self, spec: ClaimSpec) -> list[Offering]:
        at = self._at
        if at.node_class is None or isinstance(at.catalogue, CloudError):
            return []
        return offerings.ranked(at.catalogue, at.node_class, spec)

    def _choose(self, fitting: list[Offering]) -> Offering | None:
        return next((each for each in fitting if each.pair not in self._at.sold_out), None)

    def _like(self, old: Member) -> list[Offering]:
        """Karpenter sized this node for its pods, so its replacement must be no smaller."""
        labels, size = old.claim.labels, quantities.total([old.claim.status.capacity])
        pair = labels.get(keys.TYPE), labels.get(keys.ZONE)
        need = {name: amount for name, amount in size.items() if name in ("cpu", "memory")}
        fitting = [
            each
            for each in self._fitting
            if each.pair == pair
            or (each.architecture == labels.get(keys.ARCH) and each.covers(need))
        ]
        # Volumes are bound to a location, so at one price the old location goes first.
        return sorted(
            fitting, key=lambda o: (o.pair != pair, not o.available, o.price, o.location != pair[1])
        )

    def _capacity(self, member: Member) -> dict[str, Decimal]:
        if not self._pool.spec.limits.keys() - {"nodes"}:
            return {}
        if member.claim.status.capacity:
            return quantities.total([member.claim.status.capacity])
        offering = self._choose(self._ranked(member.claim.spec))
        return offering.capacity if offering else {}

    def _blockers_to_roll(self) -> Iterator[Blocker]:
        at = self._at
        if at.node_class and at.node_class.paused:
            yield Blocker(State.PAUSED, "Paused", f"{at.node_class.ref} is paused")
        if self._unready:
            yield self._unready
        if self._draft.failures.paused:
            yield Blocker(State.HELD, "RollHeld", f"the roll of {self._pool.ref} is paused", RESUME)
        if (replicas := self._pool.spec.replicas) is not None and len(at.regular) > replicas:
            yield Blocker(State.WAITING, "AboveReplicas", "the pool has to shrink first")

    def _blockers_on(self, old: Member) -> Iterator[Blocker]:
        at, due = self._at, old.due(self._at.now)
        if old.paused:
            yield Blocker(State.PAUSED, "Paused", f"the claim or its Node has {PAUSED}")
        if due and not due.confirmed:
            yield Blocker(State.WAITING, "Unconfirmed", f"{due.reason} cannot be confirmed now")
        if not old.claim.has(INITIALIZED) or old.node is None:
            yield Blocker(State.WAITING, "NotInitialized", "it has no initialised Node")
        if old.pinned:
            message = f"its Node has {keys.DO_NOT_DISRUPT}"
            yield Blocker(State.HELD, "DoNotDisrupt", message, "remove the annotation")
        # With a deadline on its drain, no pod can hold it for ever.
        if not old.claim.spec.termination_grace_period and (
            obstacle := at.guards.obstacle(old.pods, at.now)
        ):
            self._draft.moments += map(workloads.protection_ends, old.pods)
            yield Blocker(State.HELD, obstacle.reason, obstacle.message, obstacle.advice)

    def _blockers_in_budget(self) -> Iterator[Blocker]:
        allowed = self._draft.allowed
        self._draft.moments.append(allowed.until)
        if allowed.nodes is None or self._busy + len(self._not_ready) < allowed.nodes:
            return
        if allowed.nodes == 0 and allowed.by and allowed.by.schedule:
            yield Blocker(State.WAITING, "BudgetWindow", str(allowed), "wait, or edit the budget")
        elif allowed.nodes == 0:
            yield Blocker(State.HELD, "Budget", str(allowed), "raise spec.disruption.budgets")
        elif self._busy < allowed.nodes:
            message = (
                f"{allowed}, and nodes that are not Ready use that up, such as {self._not_ready[0]}"
            )
            yield Blocker(State.WAITING, "UnreadyNodes", message, "mend or delete those nodes")
        else:
            yield Blocker(State.WAITING, "Budget", f"{allowed}, and that is in use")

    def _blockers_to_launch(
        self, fitting: list[Offering], offering: Offering | None
    ) -> Iterator[Blocker]:
        at, launches = self._at, self._at.launches
        if self._unready:
            yield self._unready
        if isinstance(at.catalogue, CloudError):
            yield Blocker(State.UNKNOWN, "HetznerUnavailable", str(at.catalogue))
        if not fitting:
            advice = "widen the pool's requirements or the class's locations"
            yield Blocker(State.HELD, "NoFittingType", offerings.NONE_FITS, advice)
        if offering is None:
            yield Blocker(State.WAITING, "InsufficientCapacity", offerings.ALL_SOLD_OUT)
            return
        for name, room in self._room_for(offering).items():
            if room == 0:
                message = (
                    f"one more node would exceed limits.{name}, {self._pool.spec.limits[name]}"
                )
                yield Blocker(State.HELD, "Limit", message, "raise the limit")
        if launches.revision == at.revision and (until := launches.hold_until) and until > at.now:
            self._draft.moments.append(until)
            last = list(launches.latest.values())[-1]
            yield Blocker(State.WAITING, "LaunchBackoff", f"the last launch failed: {last}")


def _unready(at: Snapshot) -> Blocker | None:
    if at.pool.paused:
        return Blocker(State.PAUSED, "Paused", f"{at.pool.ref} is paused")
    if (why := pools.why_unready(at.pool, at.node_class, at.now)) is None:
        return None
    return Blocker(
        State.HELD, why.reason, why.message, "correct that; no node is touched till then"
    )


def _due_since(member: Member, now: datetime) -> tuple[datetime, str]:
    claim = member.claim
    return claim.since(DRIFTED) or min(claim.expiry or now, now), claim.name


def _cost_of_removal(member: Member, now: datetime) -> tuple[object, ...]:
    claim = member.claim
    working = [
        pod for pod in member.pods if not (pod.owned_by("DaemonSet") or pod.owned_by("Node"))
    ]
    protected = member.pinned or any(workloads.is_protected(pod, now) for pod in member.pods)
    progress = claim.has(LAUNCHED), protected, bool(working), claim.has(INITIALIZED)
    return *progress, member.drift is None, len(working), claim.name
