"""The HTTP face of the fake: token, rate limit, paging, filters, faults and the request log."""

import asyncio
import json
import math
import re
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from typing import Self

import attrs
from aiohttp import web
from multidict import MultiMapping

from fakes.hetzner import labels
from fakes.hetzner.project import Project
from fakes.hetzner.refusals import Refusal, invalid
from fakes.hetzner.resources import LOCATIONS, Json, location

_SERVER_STATES = "initializing starting running stopping off deleting migrating rebuilding unknown"
_FILTERS: dict[str, dict[str, list[str] | None]] = {
    "servers": {"name": None, "status": _SERVER_STATES.split()},
    "images": {
        "name": None,
        "type": ["snapshot", "system", "backup", "app"],
        "status": ["available", "creating", "unavailable"],
        "architecture": ["x86", "arm"],
    },
    "server_types": {"name": None},
    "locations": {"name": None},
    "placement_groups": {"name": None, "type": ["spread"]},
}


@attrs.define
class Request:
    method: str
    path: str
    """Without the `/v1`, with the query."""
    body: Json | None = attrs.field(repr=False)
    at: float
    status: int = 0


@attrs.define
class Fault:
    """What happens to the requests whose `METHOD /path?query` has a match for `pattern`."""

    pattern: str
    code: str | None = None
    """Refuse with this API error."""
    html: int | None = None
    """Answer as a proxy would, with this status and no JSON."""
    lose_answer: bool = False
    """Take effect, then cut the connection."""
    hold: bool = False
    """Take effect, then keep the answer back until the fault is lifted."""
    times: float = math.inf
    hit: asyncio.Event = attrs.field(factory=asyncio.Event, init=False)
    lifted: asyncio.Event = attrs.field(factory=asyncio.Event, init=False)

    def lift(self) -> None:
        self.times = 0
        self.lifted.set()


class FakeHetzner:
    """Serves one `Project` for as long as the `async with` lasts."""

    def __init__(
        self, token: str = "token-of-the-fake", clock: Callable[[], float] = time.time
    ) -> None:
        self.token = token
        self.read_only = False
        self.project = Project(clock)
        self.other_projects: dict[str, Project] = {}
        """By token."""
        self.requests: list[Request] = []
        self.rate_limit = 3600
        self.remaining = float(self.rate_limit)
        self.host = "127.0.0.1"
        self.endpoint = ""
        self.after_write: Callable[[Request], Awaitable[bool]] | None = None
        """Awaited between a write and its answer. True loses the answer."""
        self._clock = clock
        self._refilled = clock()
        self._faults: list[Fault] = []

    async def __aenter__(self) -> Self:
        app = web.Application()
        app.router.add_route("*", "/v1/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, self.host, 0).start()
        self.endpoint = f"http://{self.host}:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_: object) -> None:
        for fault in self._faults:
            fault.lift()
        await self._runner.cleanup()

    def add_project(self, token: str) -> Project:
        """Another, empty project. IDs are unique across projects."""
        self.other_projects[token] = project = Project(self._clock)
        project.skip_ids_to(1_000_000 * len(self.other_projects))
        return project

    def inject(self, fault: Fault) -> Fault:
        self._faults.append(fault)
        return fault

    def sent(self, pattern: str = "") -> list[Request]:
        """The requests so far whose `METHOD /path?query` has a match for `pattern`."""
        return [r for r in self.requests if re.search(pattern, f"{r.method} {r.path}")]

    async def _serve(self, http: web.Request) -> web.Response:
        request = Request(http.method, http.path_qs.removeprefix("/v1"), None, self._clock())
        self.requests.append(request)
        text = await http.text()
        fault = self._fault_for(request)
        if fault.html:
            request.status = fault.html
            return web.Response(status=fault.html, text="<h1>Proxy</h1>", content_type="text/html")
        try:
            project = self._admit(http)
            request.body = _parsed(text)
            if fault.code:
                raise Refusal(fault.code)
            project.advance()
            answer = self._route(project, http, request.body)
            request.status = 201 if http.method == "POST" else 200
        except Refusal as refusal:
            request.status, answer = refusal.status, refusal.body
        fault.hit.set()
        if fault.hold:
            await fault.lifted.wait()
        wrote = http.method != "GET" and request.status < 300
        lost = wrote and self.after_write is not None and await self.after_write(request)
        if (lost or fault.lose_answer) and http.transport:
            http.transport.abort()
        refill_seconds = (self.rate_limit - self.remaining) * 3600 / self.rate_limit
        headers = {
            "X-Correlation-Id": uuid.uuid4().hex[:16],
            "RateLimit-Limit": str(self.rate_limit),
            "RateLimit-Remaining": str(int(self.remaining)),
            "RateLimit-Reset": str(math.ceil(self._clock() + refill_seconds)),
        }
        return web.json_response(answer, status=request.status, headers=headers)

    def _fault_for(self, request: Request) -> Fault:
        for fault in self._faults:
            if fault.times > 0 and re.search(fault.pattern, f"{request.method} {request.path}"):
                fault.times -= 1
                if fault.html:
                    fault.hit.set()
                return fault
        return Fault("")

    def _admit(self, http: web.Request) -> Project:
        projects = {self.token: self.project, **self.other_projects}
        scheme, _, token = http.headers.get("Authorization", "").partition(" ")
        if scheme != "Bearer" or token not in projects:
            raise Refusal("unauthorized", "unable to authenticate")
        now = self._clock()
        refill = (now - self._refilled) * self.rate_limit / 3600
        self.remaining, self._refilled = min(self.rate_limit, self.remaining + refill), now
        if self.remaining < 1:
            raise Refusal("rate_limit_exceeded", "limit of requests per hour reached")
        self.remaining -= 1
        if self.read_only and http.method != "GET":
            raise Refusal("token_readonly", "the token is read-only")
        return projects[token]

    def _route(self, project: Project, http: web.Request, body: Json | None) -> Json:
        match http.method, http.match_info["path"].split("/"):
            case _, ["datacenters", *_]:
                raise Refusal("deprecated_api_endpoint")
            case "POST", ["servers"]:
                return project.create_server(body or {})
            case "POST", ["placement_groups"]:
                return project.create_placement_group(body or {})
            case "DELETE", ["servers", number] if number in map(str, project.servers):
                return project.delete_server(project.servers[int(number)])
            case "GET", ["actions"]:
                if not (wanted := http.query.getall("id", [])):
                    raise invalid("id", "is required")
                actions = self._all(project, "actions")
                return {"actions": [a for a in actions if str(a["id"]) in wanted]}
            case "GET", [kind] if kind in _FILTERS:
                found = _filtered(kind, self._all(project, kind), http.query)
                return _page(kind, found, http.query)
            case "GET", [kind, number]:
                for item in self._all(project, kind):
                    if str(item["id"]) == number:
                        return {kind.removesuffix("s"): item}
        raise Refusal("not_found")

    def _all(self, project: Project, kind: str) -> Iterable[Json]:
        tables: dict[str, Iterable[Json]] = {
            "servers": map(project.server_wire, project.servers.values()),
            "images": (image.wire() for image in project.images.values()),
            "server_types": (each.wire() for each in project.server_types.values()),
            "locations": map(location, LOCATIONS),
            "placement_groups": map(project.group_wire, project.placement_groups),
            "actions": (action.wire() for action in project.actions.values()),
            "networks": project.networks.values(),
            "firewalls": project.firewalls.values(),
            "ssh_keys": project.ssh_keys.values(),
        }
        return tables.get(kind, ())


def _parsed(text: str) -> Json | None:
    try:
        return json.loads(text) if text else None
    except ValueError:
        raise Refusal("json_error", "invalid JSON") from None


def _filtered(kind: str, items: Iterable[Json], query: MultiMapping[str]) -> list[Json]:
    selected = labels.selector(query.get("label_selector", ""))
    found = [item for item in items if selected(item.get("labels", {}))]
    for field, allowed in _FILTERS[kind].items():
        if wanted := query.getall(field, []):
            if allowed and not set(wanted) <= set(allowed):
                raise invalid(field, f"must be one of {', '.join(allowed)}")
            found = [item for item in found if item[field] in wanted]
    if kind == "images" and query.get("include_deprecated", "").lower() != "true":
        found = [image for image in found if not image["deprecation"]]
    for order in reversed(query.getall("sort", [])):
        field, _, direction = order.partition(":")
        if field not in ("id", "name", "created") or direction not in ("", "asc", "desc"):
            raise invalid("sort", "unknown order")
        found.sort(key=lambda item: item.get(field) or "", reverse=direction == "desc")
    return found


def _page(kind: str, items: list[Json], query: MultiMapping[str]) -> Json:
    def number(field: str, default: str) -> int:
        if not re.fullmatch("[1-9][0-9]*", text := query.get(field, default)):
            raise invalid(field, "must be a positive integer")
        return int(text)

    page, size = number("page", "1"), min(number("per_page", "25"), 50)
    last = max(1, math.ceil(len(items) / size))
    pagination = {
        "page": page,
        "per_page": size,
        "previous_page": page - 1 or None,
        "next_page": page + 1 if page < last else None,
        "last_page": last,
        "total_entries": len(items),
    }
    return {kind: items[(page - 1) * size : page * size], "meta": {"pagination": pagination}}
