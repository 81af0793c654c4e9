"""Hetzner's answers, cut down to the fields that we read.

Root passwords are never declared, so they cannot travel beyond the client.
"""

import ipaddress
from datetime import datetime
from decimal import Decimal
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from reconciler.features.hetzner.kinds.keys import PROVIDER
from reconciler.features.hetzner.kinds.views import KUBERNETES_NAME

ARCHITECTURES = {ours: theirs for theirs, ours in KUBERNETES_NAME.items()}
"""Kubernetes' name for an architecture, and Hetzner's."""


class Record(Struct, frozen=True, kw_only=True):
    pass


class Named(Record, frozen=True):
    name: str


class Identified(Record, frozen=True):
    id: int


class Image(Record, frozen=True):
    id: int
    type: str
    status: str
    architecture: str
    created: datetime
    description: str | None = None
    disk_size: float = 0
    labels: dict[str, str] = {}
    deleted: str | None = None
    deprecated: str | None = None
    deprecation: Record | None = None


class Amount(Record, frozen=True):
    net: Decimal


class Price(Record, frozen=True):
    location: str
    price_hourly: Amount
    price_monthly: Amount | None = None


class Deprecation(Record, frozen=True):
    unavailable_after: Annotated[datetime, Meta(tz=True)] | None = None


class TypeLocation(Record, frozen=True):
    name: str
    available: bool = True
    deprecation: Deprecation | None = None

    def is_retired(self, now: datetime) -> bool:
        end = self.deprecation.unavailable_after if self.deprecation else None
        return end is not None and now > end


class ServerType(Record, frozen=True):
    name: str
    architecture: str
    cores: int
    memory: float
    disk: float
    prices: tuple[Price, ...] = ()
    locations: tuple[TypeLocation, ...] = ()


class Address(Record, frozen=True):
    ip: str | UnsetType | None = UNSET


class PublicNet(Record, frozen=True):
    ipv4: Address | UnsetType | None = UNSET
    ipv6: Address | UnsetType | None = UNSET
    firewalls: tuple[Identified, ...] | None = None


class PrivateNet(Record, frozen=True):
    network: int


class Server(Record, frozen=True):
    id: int
    name: str
    status: str
    created: datetime
    labels: dict[str, str] = {}
    server_type: ServerType | None = None
    location: Named | None = None
    image: Identified | None = None
    public_net: PublicNet = PublicNet()
    private_net: tuple[PrivateNet, ...] | None = None

    @property
    def provider_id(self) -> str:
        return f"{PROVIDER}{self.id}"


class PlacementGroup(Record, frozen=True):
    id: int
    name: str
    type: str
    labels: dict[str, str] = {}
    servers: tuple[int, ...] = ()


class ActionError(Record, frozen=True):
    code: str
    message: str = ""


class Action(Record, frozen=True):
    id: int
    status: str
    error: ActionError | None = None


class Created(Record, frozen=True):
    server: Server
    action: Action
    next_actions: tuple[Action, ...] = ()


def is_assigned(address: Address | UnsetType | None) -> bool | None:
    """Whether a primary address exists; None if the answer does not say."""
    if address is None:
        return False
    if address is UNSET or not isinstance(address.ip, str):
        return None
    try:
        return bool(address.ip) and not ipaddress.ip_interface(address.ip).ip.is_unspecified
    except ValueError:
        return None
