"""One project's state, and the rules that the API enforces on it."""

import itertools
import math
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from fakes.hetzner import labels
from fakes.hetzner.refusals import Refusal, invalid, over_quota
from fakes.hetzner.resources import LOCATIONS, Action, Image, Json, Server, catalogue, stamp

T = TypeVar("T")

GROUP_SIZE = 10
GROUP_QUOTA = 50
USER_DATA_BYTES = 32 * 1024
ROOT_PASSWORD = "root-password-of-the-fake"
_HOST_LABEL = r"[A-Za-z0-9]([-A-Za-z0-9]{0,61}[A-Za-z0-9])?"


class Project:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.server_types = catalogue()
        self.images: dict[int, Image] = {}
        self.servers: dict[int, Server] = {}
        self.actions: dict[int, Action] = {}
        self.networks: dict[int, Json] = {}
        self.firewalls: dict[int, Json] = {}
        self.ssh_keys: dict[int, Json] = {}
        self.placement_groups: dict[int, Json] = {}
        self.create_seconds = 0.2
        self.server_quota: int | None = None
        self.failing_actions: list[str] = []
        """Error codes for the next creates, which are accepted and then fail."""
        self._ids = itertools.count(1001)
        self._creating: dict[int, tuple[Action, Action | None, str | None]] = {}

    def skip_ids_to(self, last: int) -> None:
        """For a state that was loaded from elsewhere, and holds IDs up to `last`."""
        self._ids = itertools.count(last + 100)

    def add_image(self, description: str, **fields: Any) -> Image:
        """Publish a snapshot, newer than every earlier one unless `created` says otherwise."""
        newest = max((image.created for image in self.images.values()), default=0)
        fields.setdefault("created", max(self.clock(), newest + 1))
        image = Image(next(self._ids), description, **fields)
        self.images[image.id] = image
        return image

    def add_server(self, name: str, image: int, type: str = "cx23", **fields: Any) -> Server:
        """A server that is already running, as something else would have left it."""
        kind = self.server_types[type]
        server = Server(next(self._ids), name, self.clock(), kind, image, **fields)
        self.servers[server.id] = server
        return server

    def add_network(self) -> int:
        return self._add(
            self.networks,
            ip_range="10.0.0.0/16",
            subnets=[],
            routes=[],
            servers=[],
            protection={"delete": False},
            expose_routes_to_vswitch=False,
        )

    def add_firewall(self) -> int:
        return self._add(self.firewalls, rules=[], applied_to=[])

    def add_ssh_key(self) -> int:
        return self._add(self.ssh_keys, fingerprint="00:11:22", public_key="ssh-ed25519 AAAA")

    def _add(self, table: dict[int, Json], **fields: Any) -> int:
        number = next(self._ids)
        common = {"id": number, "name": f"n{number}", "created": stamp(self.clock()), "labels": {}}
        table[number] = common | fields
        return number

    def create_placement_group(self, body: Json) -> Json:
        if body.get("type") != "spread" or not body.get("name"):
            raise invalid("type", "a group needs a name and the type spread")
        if any(group["name"] == body["name"] for group in self.placement_groups.values()):
            raise Refusal("uniqueness_error", "placement group name is already used")
        if len(self.placement_groups) >= GROUP_QUOTA:
            raise over_quota("placement_groups")
        tags = labels.checked(body.get("labels", {}))
        number = self._add(self.placement_groups, name=body["name"], type="spread", labels=tags)
        return {"placement_group": self.group_wire(number), "action": None}

    def create_server(self, body: Json) -> Json:
        server = self._admit(body)
        self.servers[server.id] = server
        create = self._start("create_server", server.id)
        starts = body.get("start_after_create", True)
        start = self._start("start_server", server.id) if starts else None
        failure = self.failing_actions.pop(0) if self.failing_actions else None
        self._creating[server.id] = (create, start, failure)
        return {
            "server": self.server_wire(server),
            "action": create.wire(),
            "next_actions": [start.wire()] if start else [],
            "root_password": None if server.ssh_keys else ROOT_PASSWORD,
        }

    def _admit(self, body: Json) -> Server:
        name = body.get("name", "")
        if len(name) > 253 or not re.fullmatch(rf"{_HOST_LABEL}(\.{_HOST_LABEL})*", name):
            raise invalid("name", "must be a valid host name")
        if "datacenter" in body:
            raise invalid("datacenter", "no longer accepted")
        kind = _named("server_type", body, {t.id: t for t in self.server_types.values()})
        image = _named("image", body, self.images)
        if image.architecture != kind.architecture or image.status != "available":
            raise invalid("image", "not available for the architecture of the server type")
        if image.disk_size > kind.disk:
            raise invalid("image", "its disk is bigger than that of the server type")
        place = body.get("location", "nbg1")
        if place not in LOCATIONS:
            raise invalid("location", "unknown location")
        user_data = body.get("user_data", "")
        if len(user_data.encode()) > USER_DATA_BYTES:
            raise invalid("user_data", "must be at most 32 KiB")
        public = body.get("public_net", {})
        keys_by_name = {key["name"]: number for number, key in self.ssh_keys.items()}
        server = Server(
            next(self._ids),
            name,
            self.clock(),
            kind,
            image.id,
            place,
            status="initializing",
            labels=labels.checked(body.get("labels", {})),
            networks=body.get("networks", []),
            firewalls=[entry["firewall"] for entry in body.get("firewalls", [])],
            ssh_keys=[keys_by_name.get(key, key) for key in body.get("ssh_keys", [])],
            ipv4=public.get("enable_ipv4", True),
            ipv6=public.get("enable_ipv6", True),
            placement_group=body.get("placement_group"),
            user_data=user_data,
        )
        self._check_fit(server)
        return server

    def _check_fit(self, server: Server) -> None:
        group = server.placement_group
        for field, wanted, known in (
            ("networks", server.networks, self.networks),
            ("firewalls", server.firewalls, self.firewalls),
            ("ssh_keys", server.ssh_keys, self.ssh_keys),
            ("placement_group", [group] if group else [], self.placement_groups),
        ):
            if not set(wanted) <= known.keys():
                raise invalid(field, "not found")
        if not (server.ipv4 or server.ipv6 or server.networks):
            raise invalid("public_net", "a server with no public address needs a network")
        if any(other.name == server.name for other in self.servers.values()):
            raise Refusal("uniqueness_error", "server name is already used")
        if self.server_quota is not None and len(self.servers) >= self.server_quota:
            raise over_quota("servers")
        retired = self.clock() > server.type.unavailable_after.get(server.location, math.inf)
        if retired or server.location not in server.type.offered:
            raise Refusal("invalid_input", "unsupported location for server type")
        if server.location in server.type.sold_out:
            raise Refusal("resource_unavailable", "server type is unavailable in this location")
        if group and len(self.group_wire(group)["servers"]) >= GROUP_SIZE:
            raise Refusal("placement_group_member_limit_reached")

    def delete_server(self, server: Server) -> Json:
        if server.protected:
            raise Refusal("protected", "server is protected from deletion")
        if server.locked:
            raise Refusal("locked", "server is locked")
        del self.servers[server.id]
        action = self._start("delete_server", server.id)
        answer = {"action": action.wire()}
        action.finished = self.clock()
        return answer

    def _start(self, command: str, server: int) -> Action:
        action = Action(next(self._ids), command, server, self.clock())
        self.actions[action.id] = action
        return action

    def advance(self) -> None:
        """End the creates whose time has come."""
        now = self.clock()
        for number, (create, start, failure) in list(self._creating.items()):
            if now < create.started + self.create_seconds:
                continue
            del self._creating[number]
            for action in filter(None, (create, start)):
                action.finished, action.error = now, failure
            if server := self.servers.get(number):
                server.status = "running" if start and not failure else "off"

    def group_wire(self, number: int) -> Json:
        members = [s.id for s in self.servers.values() if s.placement_group == number]
        return self.placement_groups[number] | {"servers": members}

    def server_wire(self, server: Server) -> Json:
        group = self.group_wire(server.placement_group) if server.placement_group else None
        return server.wire(self.images.get(server.image), group)


def _named(field: str, body: Json, table: Mapping[int, T]) -> T:
    wanted = str(body.get(field, ""))
    for number, item in table.items():
        if wanted in (str(number), getattr(item, "name", None)):
            return item
    raise invalid(field, "not found")
