"""What a pool can order: the offerings that fit it, and the room that its limits leave."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property

from reconciler.features.hetzner.cloud import offerings
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.offerings import Offering
from reconciler.features.hetzner.findings import Order
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.specs import ClaimSpec
from reconciler.features.hetzner.removal.outcomes import Blocker
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.standalone.nodepool import needs, pools
from reconciler.features.hetzner.standalone.nodepool.needs import Need, location_of
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.kube import quantities
from reconciler.loop.findings import State

_NONE_FITS = Blocker(
    State.HELD,
    "NoFittingType",
    offerings.NONE_FITS,
    "widen the pool's requirements or the class's locations",
)


def unready(snapshot: Snapshot) -> Blocker | None:
    if snapshot.pool.paused:
        return Blocker(State.PAUSED, "Paused", f"{snapshot.pool.ref} is paused")
    if (why := snapshot.unready) is None:
        return None
    used = snapshot.node_class
    if why.type == pools.CLASS_READY and used and used.readiness != "False" and not used.deleting:
        return Blocker(State.WAITING, why.reason, why.message)
    advice = "correct that; no node is touched till then"
    return Blocker(State.HELD, why.reason, why.message, advice)


class Capacity:
    """Keeps count of what the steps so far would use of the limits."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.unready = unready(snapshot)
        self.fitting = [] if self.unready else self._ranked(pools.claim_spec(snapshot.pool))
        self.nodes = Counter(
            location_of(m.claim) for m in snapshot.alive if m.claim.uid not in snapshot.surges
        )
        """By location, once the replacements that are under way have ended."""
        self._used: defaultdict[str, Decimal] = defaultdict(Decimal)
        for member in () if self.unready else snapshot.members:
            self._use(self._size(member))

    def on_sale(self, fitting: Sequence[Offering]) -> list[Offering]:
        return [each for each in fitting if each.pair not in self._snapshot.sold_out]

    def cheapest(self, within: Collection[str] | None = None) -> list[Offering]:
        """For a scale-up: the first choice in each location that has the best price."""
        offered = [o for o in self.on_sale(self.fitting) if within is None or o.location in within]
        best = [
            o for o in offered if (o.available, o.price) == (offered[0].available, offered[0].price)
        ]
        return _first_in_each_location(best)

    @cached_property
    def needs(self) -> list[Need]:
        return needs.of(self._snapshot, _first_in_each_location(self.fitting))

    @cached_property
    def _needed(self) -> set[frozenset[str]]:
        return {need.locations for need in self.needs}

    def like(self, old: Member) -> list[Offering]:
        """What may replace it. Karpenter sized an adopted node for its pods, so nothing smaller."""
        if self._snapshot.pool.spec.replicas is not None:
            return self.fitting
        labels, size = old.claim.labels, quantities.total([old.claim.status.capacity])
        kind = labels.get(keys.TYPE)
        need = {name: amount for name, amount in size.items() if name in ("cpu", "memory")}
        fitting = [
            each
            for each in self.fitting
            if each.type.name == kind
            or (each.architecture == labels.get(keys.ARCH) and each.covers(need))
        ]
        return sorted(fitting, key=lambda each: (not each.available, each.type.name != kind))

    def choices(self, old: Member, fitting: Sequence[Offering], *, strayed: bool) -> list[Offering]:
        """For a replacement, in the order to try. Volumes are bound to the old node's location.

        A node that has `strayed` there may go back to a location with fewer nodes.
        """
        here, firsts = location_of(old.claim), _first_in_each_location(self.on_sale(fitting))
        unserved = (each for each in self._needed if not any(self.nodes[place] for place in each))
        needed = set().union(*unserved)

        def rank(each: Offering) -> tuple[bool, bool, bool, Decimal, int, bool]:
            place, away = each.location, each.location != here
            first = place not in needed, not each.available, away and not strayed
            return *first, each.price, self.nodes[place] - (not away), away

        firsts.sort(key=rank)
        return firsts[:1] if firsts and firsts[0].location == here else firsts

    def sold_out_home(self, old: Member) -> Offering | None:
        """What would replace it where it is, if all of that is sold out."""
        there = [each for each in self.like(old) if each.location == location_of(old.claim)]
        return there[0] if there and not self.on_sale(there) else None

    def dead_end(self, old: Member) -> Blocker | None:
        """What would keep its successor from being launched, once it is its turn."""
        known = not (self.unready or isinstance(self._snapshot.catalogue, CloudError))
        return _NONE_FITS if known and not self.like(old) else None

    def order(self, offering: Offering | None) -> Order:
        images = self._snapshot.node_class.images if self._snapshot.node_class else {}
        return Order(images.get(offering.architecture), offering) if offering else Order()

    def take(self, offering: Offering, replacing: Member | None = None) -> None:
        self._use(offering.capacity)
        self.nodes[offering.location] += 1
        if replacing:
            self.nodes[location_of(replacing.claim)] -= 1

    @contextmanager
    def overlooking(self, members: Collection[Member]) -> Iterator[None]:
        """Meanwhile these do not count towards the limits."""
        for member in members:
            self._use(self._size(member), -1)
        yield
        for member in members:
            self._use(self._size(member))

    def room_for(self, offering: Offering) -> dict[str, int]:
        """How many more such nodes each limit allows, but for the limits that never stop one."""
        size, room = offering.capacity | {"nodes": Decimal(1)}, {}
        for name, limit in self._snapshot.pool.spec.limits.items():
            left = quantities.parse(limit) - self._used[name]
            if left < 0 or size.get(name):
                room[name] = 0 if left < 0 else math.floor(left / size[name])
        return room

    def blockers(self, fitting: Sequence[Offering], offering: Offering | None) -> Iterator[Blocker]:
        snapshot, launches = self._snapshot, self._snapshot.launches
        if self.unready:
            yield self.unready
        if isinstance(snapshot.catalogue, CloudError):
            yield Blocker(State.UNKNOWN, "HetznerUnavailable", str(snapshot.catalogue))
        if not fitting:
            yield _NONE_FITS
        if offering is None:
            elsewhere = (
                "every fitting server type is sold out where the pods' volumes or selectors need it"
            )
            message = elsewhere if self.on_sale(fitting) else offerings.ALL_SOLD_OUT
            advice = "wait, since it goes on by itself, or let the pool use more server types"
            yield Blocker(State.WAITING, "InsufficientCapacity", message, advice)
            return
        for name, room in self.room_for(offering).items():
            if room == 0:
                message = (
                    f"one more node would exceed limits.{name}, {snapshot.pool.spec.limits[name]}"
                )
                yield Blocker(State.HELD, "Limit", message, "raise the limit")
        if launches.holds(snapshot.revision, snapshot.now):
            yield Blocker(State.WAITING, "LaunchBackoff", f"the last launch failed: {launches.why}")

    def _use(self, capacity: dict[str, Decimal], nodes: int = 1) -> None:
        for name, amount in (capacity | {"nodes": Decimal(1)}).items():
            self._used[name] += amount * nodes

    def _ranked(self, spec: ClaimSpec) -> list[Offering]:
        snapshot = self._snapshot
        if snapshot.node_class is None or isinstance(snapshot.catalogue, CloudError):
            return []
        return offerings.ranked(snapshot.catalogue, snapshot.node_class, spec)

    def _size(self, member: Member) -> dict[str, Decimal]:
        if not self._snapshot.pool.spec.limits.keys() - {"nodes"}:
            return {}
        if member.claim.status.capacity:
            return quantities.total([member.claim.status.capacity])
        offered = self.on_sale(self._ranked(member.claim.spec))
        return offered[0].capacity if offered else {}


def _first_in_each_location(ranked: Sequence[Offering]) -> list[Offering]:
    firsts: dict[str, Offering] = {}
    for each in ranked:
        firsts.setdefault(each.location, each)
    return list(firsts.values())
