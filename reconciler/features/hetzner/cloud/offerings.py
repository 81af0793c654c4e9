"""Server types in locations, and which of them to order."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal

import attrs
from msgspec.structs import replace

from reconciler.features.hetzner.cloud.records import ServerType
from reconciler.features.hetzner.kinds import keys, requirements
from reconciler.features.hetzner.kinds.specs import ClaimSpec
from reconciler.features.hetzner.kinds.views import KUBERNETES_NAME, NodeClass
from reconciler.kube import quantities

NONE_FITS = "no server type in the class's locations meets the requirements and can hold an image"
ALL_SOLD_OUT = "every fitting server type is sold out in the class's locations"


@attrs.frozen
class Offering:
    type: ServerType
    location: str
    price: Decimal = Decimal()
    available: bool = True

    @property
    def pair(self) -> tuple[str, str]:
        return self.type.name, self.location

    @property
    def architecture(self) -> str:
        return KUBERNETES_NAME.get(self.type.architecture, self.type.architecture)

    @property
    def labels(self) -> dict[str, str]:
        return {
            keys.TYPE: self.type.name,
            keys.FAMILY: family(self.type.name),
            keys.ZONE: self.location,
            keys.REGION: self.location,
            keys.CSI_LOCATION: self.location,
            keys.ARCH: self.architecture,
            keys.OS: "linux",
            keys.CAPACITY_TYPE: "on-demand",
        }

    @property
    def capacity(self) -> dict[str, Decimal]:
        return {
            "cpu": Decimal(self.type.cores),
            "memory": Decimal(int(self.type.memory * 2**30)),
            "ephemeral-storage": Decimal(int(self.type.disk * 10**9)),
            "pods": Decimal(110),
        }

    def covers(self, wanted: dict[str, Decimal]) -> bool:
        return all(self.capacity.get(name, 0) >= amount for name, amount in wanted.items())


def family(type_name: str) -> str:
    return next((f for f in ("cax", "ccx", "cpx", "cx") if type_name.startswith(f)), "other")


def corrected(labels: Mapping[str, str]) -> dict[str, str]:
    """A launched claim's labels with its region and volume location, and no alias that is wrong."""
    wanted = {keys.REGION, keys.CSI_LOCATION, *labels}
    facts = {key: labels[of] for key, of in keys.SAME_AS.items() if key in wanted and of in labels}
    return {**labels, **facts}


def without_retired(catalogue: Iterable[ServerType], now: datetime) -> list[ServerType]:
    """Each type stays, since its servers run on, but only with the locations that still sell it."""
    return [
        replace(kind, locations=tuple(each for each in kind.locations if not each.is_retired(now)))
        for kind in catalogue
    ]


def without_small_disks(
    catalogue: Iterable[ServerType], needed: Mapping[str, float]
) -> list[ServerType]:
    """A type whose disk is below the gigabytes `needed` for its architecture is sold nowhere."""
    return [
        kind if kind.disk >= needed.get(kind.architecture, 0) else replace(kind, locations=())
        for kind in catalogue
    ]


def ranked(
    catalogue: Iterable[ServerType], node_class: NodeClass, spec: ClaimSpec
) -> list[Offering]:
    """What fits a claim and has an image, in the order to try."""
    places = node_class.spec.locations
    terms = [each for each in spec.requirements if each.key in keys.OFFERED]
    requests = quantities.total([spec.resources.requests])
    fitting = [
        offering
        for kind in catalogue
        for offering in _offerings(kind, places)
        if offering.architecture in node_class.images
        and not requirements.unmet(terms, offering.labels)
        and offering.covers(requests)
    ]
    # Hetzner's `available` flag lags behind its stock, so those pairs go last instead of out.
    return sorted(
        fitting, key=lambda o: (not o.available, o.price, o.type.name, places.index(o.location))
    )


def _offerings(kind: ServerType, places: Sequence[str]) -> Iterable[Offering]:
    available = {place.name: place.available for place in kind.locations}
    for price in kind.prices:
        if price.location in places and price.location in available:
            yield Offering(kind, price.location, price.price_hourly.net, available[price.location])
