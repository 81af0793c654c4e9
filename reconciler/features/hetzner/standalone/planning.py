"""Decides a pool's next steps: settle what is under way, keep its size, start replacements."""

import itertools
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal

from reconciler.features.hetzner import budgets, keys, offerings
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.offerings import Offering
from reconciler.features.hetzner.specs import ClaimSpec, Requirement
from reconciler.features.hetzner.standalone import pools, roll, surge, workloads
from reconciler.features.hetzner.standalone.situation import (
    Add,
    Begin,
    Blocker,
    Member,
    Plan,
    Remove,
    Situation,
)
from reconciler.features.hetzner.views import DRIFTED, INITIALIZED, LAUNCHED, TERMINATING
from reconciler.kube import quantities
from reconciler.kube.objects import PAUSED
from reconciler.loop.findings import State

RESUME = f"edit the pool or its class, or remove the pool's annotation {keys.ROLL}"


def plan(situation: Situation) -> Plan:
    result = Plan(roll.read(situation.pool, situation.node_class))
    if not situation.pool.deleting:
        surge.settle(situation, result)
        planner = _Planner(situation, result)
        planner.scale()
        planner.replace()
    return result


class _Planner:
    """Keeps count of what the steps so far would use of the limits and the budget."""

    def __init__(self, situation: Situation, plan: Plan) -> None:
        self._at = situation
        self._plan = plan
        self._pool = pool = situation.pool
        self._unready = _unready(situation)
        self._fitting = [] if self._unready else self._ranked(pools.claim_spec(pool))
        self._used = [] if self._unready else [self._capacity(each) for each in situation.members]
        counted = [
            member
            for member in situation.members
            if member.claim.has(INITIALIZED) and not member.claim.has(TERMINATING)
        ]
        busy = [m for m in counted if m.claim.deleting or surge.is_engaged(m, situation)]
        uids = {member.claim.uid for member in busy}
        self._busy = len(busy)
        self._sick = sorted(
            m.claim.name for m in counted if not m.serving and m.claim.uid not in uids
        )
        plan.allowed = budgets.allowed(pool.spec.disruption.budgets, len(counted), situation.now)

    def scale(self) -> None:
        at, plan, replicas = self._at, self._plan, self._pool.spec.replicas
        if replicas is None or replicas == len(at.regular):
            return
        if replicas < len(at.regular):
            idle = [m for m in at.regular if not (m.paused or m.claim.uid in at.surges)]
            idle.sort(key=lambda member: _cost_of_removal(member, at.now))
            plan.surplus, plan.scale_blocker = idle[: len(at.regular) - replicas], self._unready
            plan.steps += [] if self._unready else [Remove(member) for member in plan.surplus]
            return
        plan.missing = replicas - len(at.regular)
        for _ in range(plan.missing):
            offering = self._choose(self._fitting)
            plan.scale_blocker = next(self._obstacles_to_launch(self._fitting, offering), None)
            if plan.scale_blocker or offering is None:
                return
            self._used.append(offering.capacity)
            stamp = {keys.REVISION: at.revision}
            plan.steps.append(Add(pools.new_claim(self._pool, pools.claim_spec(self._pool), stamp)))

    def replace(self) -> None:
        at, plan = self._at, self._plan
        plan.moments += [member.claim.expiry for member in at.regular]
        leaving = {member.claim.uid for member in plan.surplus}
        due = [m for m in at.regular if m.due(at.now) and m.claim.uid not in leaving]
        for old in sorted(due, key=lambda member: _due_since(member, at.now)):
            fitting = self._fitting if self._pool.spec.replicas is not None else self._like(old)
            offering = self._choose(fitting)
            if offering and at.node_class:
                plan.images[old.claim.name] = at.node_class.images[offering.architecture]
            if surge.is_engaged(old, at):
                continue
            obstacles = itertools.chain(
                self._obstacles_to_roll(),
                self._obstacles_on(old),
                self._obstacles_in_budget(),
                self._obstacles_to_launch(fitting, offering),
            )
            if blocker := next(obstacles, None):
                plan.blockers[old.claim.name] = blocker
            elif offering:
                self._begin(old, offering)

    def _begin(self, old: Member, offering: Offering) -> None:
        at, pool = self._at, self._pool
        taken = {*self._plan.roll.failed, *(member.claim.name for member in at.members)}
        names = (roll.attempt_name(pool, old.claim.uid, number) for number in itertools.count())
        name = next(name for name in names if name not in taken)
        pins = [Requirement(key, "In", (offering.labels[key],)) for key in (keys.TYPE, keys.ZONE)]
        spec = pools.claim_spec(pool, *(pins if pool.spec.replicas is None else ()))
        body = pools.new_claim(
            pool, spec, {keys.REPLACES: old.claim.uid, keys.REVISION: at.revision}, name
        )
        due = old.due(at.now)
        assert due
        self._plan.steps.append(Begin(old, name, due.reason, body))
        self._used.append(offering.capacity)
        self._busy += 1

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

    def _obstacles_to_roll(self) -> Iterator[Blocker]:
        at = self._at
        if at.node_class and at.node_class.paused:
            yield Blocker(State.PAUSED, "Paused", f"{at.node_class.ref} is paused")
        if self._unready:
            yield self._unready
        if self._plan.roll.paused:
            yield Blocker(State.HELD, "RollHeld", f"the roll of {self._pool.ref} is paused", RESUME)
        if (replicas := self._pool.spec.replicas) is not None and len(at.regular) > replicas:
            yield Blocker(State.WAITING, "AboveReplicas", "the pool has to shrink first")

    def _obstacles_on(self, old: Member) -> Iterator[Blocker]:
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
            self._plan.moments += map(workloads.protection_ends, old.pods)
            yield Blocker(State.HELD, *obstacle)

    def _obstacles_in_budget(self) -> Iterator[Blocker]:
        allowed = self._plan.allowed
        self._plan.moments.append(allowed.until)
        if allowed.nodes is None or self._busy + len(self._sick) < allowed.nodes:
            return
        if allowed.nodes == 0 and allowed.by and allowed.by.schedule:
            yield Blocker(State.WAITING, "BudgetWindow", str(allowed), "wait, or edit the budget")
        elif allowed.nodes == 0:
            yield Blocker(State.HELD, "Budget", str(allowed), "raise spec.disruption.budgets")
        elif self._busy < allowed.nodes:
            message = (
                f"{allowed}, and nodes that are not Ready use that up, such as {self._sick[0]}"
            )
            yield Blocker(State.WAITING, "UnreadyNodes", message, "mend or delete those nodes")
        else:
            yield Blocker(State.WAITING, "Budget", f"{allowed}, and that is in use")

    def _obstacles_to_launch(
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
        for name, limit in self._pool.spec.limits.items():
            after = [*self._used, offering.capacity]
            total = len(after) if name == "nodes" else sum(each.get(name, 0) for each in after)
            if total > quantities.parse(limit):
                message = f"one more node would exceed limits.{name}, {limit}"
                yield Blocker(State.HELD, "Limit", message, "raise the limit")
        if launches.revision == at.revision and (until := launches.hold_until) and until > at.now:
            self._plan.moments.append(until)
            last = list(launches.latest.values())[-1]
            yield Blocker(State.WAITING, "LaunchBackoff", f"the last launch failed: {last}")


def _unready(at: Situation) -> Blocker | None:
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
