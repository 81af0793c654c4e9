"""What a project holds, and how each thing looks on the wire.

The records are mutable on purpose: assigning to one is an outside change, as made in the console.
"""

from datetime import UTC, datetime
from ipaddress import IPv4Address
from typing import Any

import attrs

Json = dict[str, Any]

LOCATIONS = {"fsn1": "Falkenstein", "nbg1": "Nuremberg", "hel1": "Helsinki"}
DATACENTERS = {"fsn1": "fsn1-dc14", "nbg1": "nbg1-dc3", "hel1": "hel1-dc2"}


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def location(name: str) -> Json:
    return {
        "id": list(LOCATIONS).index(name) + 1,
        "name": name,
        "city": LOCATIONS[name],
        "country": "FI" if name == "hel1" else "DE",
        "description": f"{LOCATIONS[name]} DC Park 1",
        "latitude": 50.0,
        "longitude": 12.0,
        "network_zone": "eu-central",
    }


@attrs.define
class ServerType:
    id: int
    name: str
    architecture: str
    cores: int
    memory: float
    disk: int
    prices: dict[str, str]
    """Net and hourly, by location. A price does not mean that the type is offered there."""
    offered: set[str]
    sold_out: set[str] = attrs.field(factory=set)
    unavailable_after: dict[str, float] = attrs.field(factory=dict)
    """By location, the time at which it is retired. It stays listed and priced."""

    def _deprecation(self, place: str) -> Json | None:
        if (end := self.unavailable_after.get(place)) is None:
            return None
        return {"announced": stamp(end - 90 * 86400), "unavailable_after": stamp(end)}

    def wire(self) -> Json:
        def price(net: float) -> Json:
            return {"net": f"{net:.10f}", "gross": f"{net * 1.19:.10f}"}

        return {
            "id": self.id,
            "name": self.name,
            "description": self.name.upper(),
            "architecture": self.architecture,
            "cores": self.cores,
            "memory": self.memory,
            "disk": self.disk,
            "cpu_type": "dedicated" if self.name.startswith("ccx") else "shared",
            "storage_type": "local",
            "deprecated": False,
            "deprecation": None,
            "prices": [
                {
                    "location": place,
                    "price_hourly": price(float(net)),
                    "price_monthly": price(float(net) * 624),
                    "included_traffic": 20 * 2**40,
                    "price_per_tb_traffic": price(1),
                }
                for place, net in self.prices.items()
            ],
            "locations": [
                {
                    "id": location(place)["id"],
                    "name": place,
                    "available": place not in self.sold_out,
                    "recommended": place not in self.sold_out,
                    "deprecation": self._deprecation(place),
                }
                for place in sorted(self.offered)
            ],
        }


def catalogue() -> dict[str, ServerType]:
    """A few types with Hetzner's names and made-up prices."""
    rows = [
        ("cx23", "x86", 2, 4, 40, "0.0050"),
        ("cx33", "x86", 4, 8, 80, "0.0090"),
        ("cpx22", "x86", 2, 4, 80, "0.0100"),
        ("cpx32", "x86", 4, 8, 160, "0.0170"),
        ("ccx13", "x86", 2, 8, 80, "0.0200"),
        ("cax11", "arm", 2, 4, 40, "0.0060"),
        ("cax21", "arm", 4, 8, 80, "0.0110"),
    ]
    return {
        name: ServerType(
            number, name, arch, cores, memory, disk, dict.fromkeys(LOCATIONS, net), set(LOCATIONS)
        )
        for number, (name, arch, cores, memory, disk, net) in enumerate(rows, 1)
    }


@attrs.define
class Image:
    id: int
    description: str
    created: float
    architecture: str = "x86"
    labels: dict[str, str] = attrs.field(factory=dict)
    type: str = "snapshot"
    status: str = "available"
    name: str | None = None
    deprecated: bool = False
    disk_size: int = 40
    joins: bool = True
    """Whether a server booted from it ever becomes a Node."""

    def wire(self) -> Json:
        since = stamp(self.created) if self.deprecated else None
        return {
            "id": self.id,
            "type": self.type,
            "status": self.status,
            "name": self.name,
            "description": self.description,
            "architecture": self.architecture,
            "created": stamp(self.created),
            "labels": self.labels,
            "deleted": None,
            "deprecated": since,
            "deprecation": since and {"announced": since, "unavailable_after": since},
            "bound_to": None,
            "created_from": None,
            "disk_size": self.disk_size,
            "image_size": 0.5,
            "os_flavor": "unknown",
            "os_version": None,
            "protection": {"delete": False},
        }


@attrs.define
class Action:
    id: int
    command: str
    server: int
    started: float
    finished: float | None = None
    error: str | None = None

    def wire(self) -> Json:
        ended = "error" if self.error else "success"
        return {
            "id": self.id,
            "command": self.command,
            "status": "running" if self.finished is None else ended,
            "progress": 0 if self.finished is None else 100,
            "started": stamp(self.started),
            "finished": None if self.finished is None else stamp(self.finished),
            "resources": [{"id": self.server, "type": "server"}],
            "error": {"code": self.error, "message": "the action failed"} if self.error else None,
        }


@attrs.define
class Server:
    id: int
    name: str
    created: float
    type: ServerType
    image: int
    location: str = "nbg1"
    status: str = "running"
    labels: dict[str, str] = attrs.field(factory=dict)
    networks: list[int] = attrs.field(factory=list)
    firewalls: list[int] = attrs.field(factory=list)
    ssh_keys: list[int] = attrs.field(factory=list)
    ipv4: bool = True
    ipv6: bool = True
    placement_group: int | None = None
    protected: bool = False
    locked: bool = False
    user_data: str = attrs.field(default="", repr=False)
    overrides: Json = attrs.field(factory=dict)
    """Laid over the wire form, for answers that the real API should never give."""

    def wire(self, image: Image | None, placement_group: Json | None) -> Json:
        settled = self.status != "initializing"
        address = IPv4Address("127.64.0.0") + self.id % 2**16
        ipv4 = {"id": self.id, "ip": str(address), "blocked": False, "dns_ptr": "localhost"}
        prefix = f"2001:db8:{self.id % 2**16:x}::/64"
        ipv6 = {"id": self.id, "ip": prefix, "blocked": False, "dns_ptr": None}
        attachment = {
            "ip": str(address + 2**16),
            "alias_ips": [],
            "mac_address": "86:00:00:00:00:01",
        }
        return {
            "id": self.id,
            "name": self.name,
            "status": self.status,
            "created": stamp(self.created),
            "labels": self.labels,
            "locked": self.locked,
            "protection": {"delete": self.protected, "rebuild": self.protected},
            "server_type": self.type.wire(),
            "location": location(self.location),
            "image": image.wire() if image else None,
            "placement_group": placement_group,
            "public_net": {
                "ipv4": ipv4 if self.ipv4 else None,
                "ipv6": ipv6 if self.ipv6 else None,
                "floating_ips": [],
                "firewalls": [
                    {"id": firewall, "status": "applied" if settled else "pending"}
                    for firewall in self.firewalls
                ],
            },
            "private_net": [{"network": net, **attachment} for net in self.networks if settled],
            "primary_disk_size": self.type.disk,
            "rescue_enabled": False,
            "volumes": [],
            "load_balancers": [],
            **dict.fromkeys(("backup_window", "iso")),
            **dict.fromkeys(("included_traffic", "ingoing_traffic", "outgoing_traffic"), 0),
            **self.overrides,
        }
