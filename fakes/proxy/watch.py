"""Relays one watch line by line, asking the rules before each step."""

import asyncio
import json
from collections import deque

import aiohttp
from aiohttp import web

from fakes.proxy.request import Request
from fakes.proxy.rules import Fault, Ledger, Rule


class Watch:
    def __init__(self, ledger: Ledger, request: Request, client: web.StreamResponse) -> None:
        self._ledger = ledger
        self._request = request
        self._client = client
        self._lines: deque[bytes] = deque()
        self._met: list[Rule] = []

    async def relay(self, server: aiohttp.StreamReader) -> bool:
        """Return whether the stream is to end cleanly; if not, it is to be cut."""
        reader = asyncio.create_task(self._read(server))
        reader.add_done_callback(lambda _: self._ledger.changes.notify())
        self._ledger.watches.append(self._request)
        self._ledger.changes.notify()
        try:
            return await self._send(reader)
        finally:
            reader.cancel()
            self._ledger.watches.remove(self._request)
            self._ledger.changes.notify()

    async def _read(self, server: aiohttp.StreamReader) -> bool:
        rest = b""
        try:
            async for chunk in server.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                self._lines.extend(line + b"\n" for line in lines)
                self._ledger.changes.notify()
        except aiohttp.ClientError:
            return False
        return True

    async def _send(self, reader: asyncio.Task[bool]) -> bool:
        while True:
            if self._meet(Fault.GO_SILENT):
                reader.cancel()
                await asyncio.Future()  # Cancelled when the client hangs up.
            elif rule := self._meet(Fault.INJECT):
                line, end = rule.detail
                await self._client.write(line)
                if end:
                    return True
            elif self._meet(Fault.CUT):
                return False
            elif self._meet(Fault.END):
                return True
            elif self._lines and not self._held():
                line = self._lines.popleft()
                if self._dropped(line):
                    continue
                if self._meet(Fault.CUT_MID_LINE):
                    await self._client.write(line[: len(line) // 2])
                    return False
                await self._client.write(line)
            elif reader.done() and not self._lines:
                return reader.result()
            else:
                await self._ledger.changes.next()

    def _meet(self, fault: Fault) -> Rule | None:
        """Fire the oldest rule of a kind that this watch has not met yet."""
        for rule in self._ledger.due(fault, self._request):
            if rule not in self._met:
                self._met.append(rule)
                rule.fire(self._request)
                return rule
        return None

    def _held(self) -> bool:
        self._meet(Fault.HOLD_EVENTS)
        return any(rule.fault is Fault.HOLD_EVENTS and not rule.removed for rule in self._met)

    def _dropped(self, line: bytes) -> bool:
        for rule in self._ledger.due(Fault.DROP_EVENTS, self._request):
            event = json.loads(line)
            if event["type"] in ("ADDED", "MODIFIED", "DELETED") and rule.detail(event):
                rule.fire(self._request)
                return True
        return False
