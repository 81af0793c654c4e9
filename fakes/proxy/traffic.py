"""A selection of requests: what to read about them, and the faults to give them."""

import json
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any

import attrs
from aiohttp import web

from fakes.changes import PATIENCE
from fakes.proxy.request import Request
from fakes.proxy.rules import Fault, Ledger, Rule

Json = dict[str, Any]

# Where the API server's reason is not the HTTP phrase.
_REASONS = {410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout"}


@attrs.frozen
class Traffic:
    """Made by `FaultProxy.on`. In every fault, `times=None` means until it is removed."""

    _ledger: Ledger
    _matches: Callable[[Request], bool]

    @property
    def requests(self) -> list[Request]:
        return [request for request in self._ledger.requests if self._matches(request)]

    @property
    def open_watches(self) -> list[Request]:
        return [request for request in self._ledger.watches if self._matches(request)]

    async def seen(self, count: int = 1, *, timeout: float = PATIENCE) -> Request:
        """Wait until `count` requests have arrived, earlier ones included; return that one."""
        return await self._nth(lambda: self.requests, count, "requests arrived", timeout)

    async def watching(self, count: int = 1, *, timeout: float = PATIENCE) -> Request:
        """Wait until `count` watches are open at once; return that one."""
        return await self._nth(lambda: self.open_watches, count, "watches are open", timeout)

    # Faults of a request. `times` counts requests.

    def answer(
        self,
        status: int,
        body: Json | str | bytes | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        times: int | None = 1,
    ) -> Rule:
        """Answer in the server's place: a dict as JSON, text as HTML, by default a Status."""
        content_type = "text/html" if isinstance(body, str) else "application/json"
        content = _encode(_status(status) if body is None else body)
        sent = {"Content-Type": content_type, **(headers or {})}
        return self._add(
            Fault.ANSWER, times, lambda: web.Response(status=status, body=content, headers=sent)
        )

    def hold(self, *, times: int | None = 1) -> Rule:
        """Keep a request from the server until released. A write outlives its client."""
        return self._add(Fault.HOLD, times)

    def lose_reply(self, *, times: int | None = 1) -> Rule:
        """Let a write land, then close the connection. The matcher sees the server's status.

        An aiohttp client resends a PUT or DELETE once by itself when that happens.
        """
        return self._add(Fault.LOSE_REPLY, times)

    def before_write(
        self, callback: Callable[[Request], Awaitable[object]], *, times: int | None = 1
    ) -> Rule:
        """Await `callback` just before the server gets a write, so after any hold."""
        return self._add(Fault.BEFORE_WRITE, times, callback)

    def after_write(
        self, callback: Callable[[Request], Awaitable[object]], *, times: int | None = 1
    ) -> Rule:
        """Await `callback` between the server's answer to a write and the client seeing it.

        The matcher sees the server's status. The rule fires as the callback starts.
        """
        return self._add(Fault.AFTER_WRITE, times, callback)

    def end_empty(self, *, times: int | None = 1) -> Rule:
        """End new watches at once, with 200 and no event. Open ones are left alone."""
        watches = Traffic(self._ledger, lambda request: request.watch and self._matches(request))
        return watches.answer(200, b"", times=times)

    # Faults of a watch. `times` counts watches: the open ones first, then those to come.

    def hold_events(self, *, times: int | None = None) -> Rule:
        """Keep events back until released. Fires when a watch first has one to keep.

        Injected lines, cuts and ends overtake what is held.
        """
        return self._add(Fault.HOLD_EVENTS, times)

    def drop_events(
        self, where: Callable[[Json], bool] = lambda _: True, *, times: int | None = 1
    ) -> Rule:
        """Lose `ADDED`, `MODIFIED` and `DELETED` events. Here `times` counts events."""
        return self._add(Fault.DROP_EVENTS, times, where)

    def cut(self, *, mid_line: bool = False, times: int | None = 1) -> Rule:
        """Break the connection: now, or with `mid_line` halfway through the next event."""
        return self._add(Fault.CUT_MID_LINE if mid_line else Fault.CUT, times)

    def end(self, *, times: int | None = 1) -> Rule:
        """End the stream cleanly, as the server does at `timeoutSeconds`."""
        return self._add(Fault.END, times)

    def go_silent(self, *, times: int | None = 1) -> Rule:
        """Keep the connection open and never send on it again, not even its end."""
        return self._add(Fault.GO_SILENT, times)

    def inject(self, line: Json | str | bytes, *, end: bool = False, times: int | None = 1) -> Rule:
        """Send a line that the server did not, and with `end` close the stream after it."""
        return self._add(Fault.INJECT, times, (_encode(line) + b"\n", end))

    def bookmark(self, version: str, *, times: int | None = 1) -> Rule:
        event = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version}}}
        return self.inject(event, times=times)

    def expire(self, *, times: int | None = 1) -> Rule:
        """End with an in-stream 410."""
        return self.inject({"type": "ERROR", "object": _status(410)}, end=True, times=times)

    def version_too_large(self, *, times: int | None = 1) -> Rule:
        """End with an in-stream 504 whose cause is `ResourceVersionTooLarge`."""
        cause = {"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}
        status = _status(504) | {"details": {"causes": [cause], "retryAfterSeconds": 1}}
        return self.inject({"type": "ERROR", "object": status}, end=True, times=times)

    def _add(self, fault: Fault, times: int | None, detail: Any = None) -> Rule:
        rule = Rule(fault, self._matches, times, detail, self._ledger.changes)
        self._ledger.rules.append(rule)
        self._ledger.changes.notify()
        return rule

    async def _nth(
        self, found: Callable[[], list[Request]], count: int, what: str, timeout: float
    ) -> Request:
        await self._ledger.changes.until(
            lambda: len(found()) >= count, timeout, lambda: f"{len(found())} of {count} {what}"
        )
        return found()[count - 1]


def _status(code: int) -> Json:
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": f"the fault proxy answered {code}",
        "reason": _REASONS.get(code) or HTTPStatus(code).phrase.replace(" ", ""),
        "code": code,
    }


def _encode(content: Json | str | bytes) -> bytes:
    if isinstance(content, dict):
        content = json.dumps(content)
    return content.encode() if isinstance(content, str) else content
