"""The proxy itself: it listens, records, applies the rules and forwards."""

import asyncio
import contextlib
import ssl
from collections.abc import Callable, Mapping
from typing import Any, Self

import aiohttp
import attrs
from aiohttp import web
from yarl import URL

from fakes.cluster.control_plane import ControlPlane
from fakes.cluster.ports import LOOPBACK, Port
from fakes.proxy.request import Request
from fakes.proxy.rules import Fault, Ledger
from fakes.proxy.traffic import Traffic
from fakes.proxy.watch import Watch

# These describe one connection, so each side of the proxy has its own.
_PER_HOP = ("host", "connection", "upgrade", "content-length", "transfer-encoding")
_RENEGOTIATED = ("accept-encoding", "content-encoding", "sec-websocket-")


@attrs.define
class _UpgradeRefusedError(Exception):
    reply: web.Response


class FaultProxy:
    """Leaving the context raises whatever a callback or a predicate raised inside the proxy."""

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._ledger = Ledger()
        self._listener: asyncio.Server | None = None
        self._writes: set[asyncio.Task[web.StreamResponse]] = set()
        self._errors: list[Exception] = []

    async def __aenter__(self) -> Self:
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._tls.load_cert_chain(self._plane.cert_file, self._plane.key_file)
        self._port = Port()
        self.port = self._port.number
        self.url = f"https://{self._port.address}"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._plane.ssl_context(), limit=0),
            timeout=aiohttp.ClientTimeout(),  # Deadlines are the client's business.
            skip_auto_headers=("Accept-Encoding", "Content-Type", "User-Agent"),
            middlewares=(_keep_refusal,),
        )
        await self.up()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.down()
        for write in self._writes:
            write.cancel()
        await asyncio.gather(*self._writes, return_exceptions=True)
        await self._session.close()
        self._port.release()
        if self._errors:
            raise self._errors[0]

    @property
    def requests(self) -> list[Request]:
        """Every request in order of arrival. Clear it to count afresh."""
        return self._ledger.requests

    def on(self, where: Callable[[Request], bool] = lambda _: True, **fields: Any) -> Traffic:
        """Select the requests that pass `where` and whose attributes equal `fields`."""
        if unknown := [field for field in fields if not hasattr(Request, field)]:
            raise TypeError(f"a request has no {', '.join(unknown)}")

        def matches(request: Request) -> bool:
            equal = all(getattr(request, field) == value for field, value in fields.items())
            return equal and where(request)

        return Traffic(self._ledger, matches)

    def heal(self) -> None:
        """Remove every rule."""
        for rule in self._ledger.rules:
            rule.remove()

    async def down(self) -> None:
        """Break every connection and refuse new ones."""
        if self._listener is None:
            return
        self._listener.close()
        self._listener = None
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()
        await self._server.shutdown()

    async def up(self) -> None:
        """Listen again, on the same port."""
        if self._listener is None:
            self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
            self._listener = await asyncio.get_running_loop().create_server(
                self._server, LOOPBACK, self.port, ssl=self._tls
            )

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        if self._listener is None:  # It was still in its TLS handshake when the proxy went down.
            return _hang_up(incoming)
        request = await Request.read(incoming.clone(client_max_size=0))
        self._ledger.requests.append(request)
        self._ledger.changes.notify()
        if not request.write:
            return await self._serve(incoming, request)
        # A write that was sent goes on, with its callbacks, even if the client dies.
        write = asyncio.create_task(self._serve(incoming, request))
        self._writes.add(write)
        write.add_done_callback(self._writes.discard)
        return await asyncio.shield(write)

    async def _serve(self, incoming: web.BaseRequest, request: Request) -> web.StreamResponse:
        try:
            if hold := self._ledger.take(Fault.HOLD, request):
                await self._ledger.changes.until(lambda: hold.removed)
            if answer := self._ledger.take(Fault.ANSWER, request):
                return self._answered(request, answer.detail())
            for rule in self._ledger.due(Fault.BEFORE_WRITE, request) if request.write else ():
                rule.fire(request)
                await rule.detail(request)
            reply = await self._forward(incoming, request)
            if reply is None or (request.write and not await self._deliverable(request)):
                return _hang_up(incoming)
        except Exception as error:
            self._errors.append(error)
            raise
        return reply

    async def _deliverable(self, request: Request) -> bool:
        for rule in self._ledger.due(Fault.AFTER_WRITE, request):
            rule.fire(request)
            await rule.detail(request)
        return not self._ledger.take(Fault.LOSE_REPLY, request)

    async def _forward(
        self, incoming: web.BaseRequest, request: Request
    ) -> web.StreamResponse | None:
        """The server's reply, or None if the connection is to break."""
        url = URL(self._plane.url + incoming.raw_path, encoded=True)
        headers = _end_to_end(request.headers)
        try:
            if request.headers.get("Upgrade", "").lower() == "websocket":
                return await self._tunnel(incoming, request, url)
            async with self._session.request(
                request.method, url, headers=headers, data=request.body, allow_redirects=False
            ) as response:
                if not (request.watch and response.ok):
                    return self._answered(request, await _copy(response))
                stream = web.StreamResponse(headers=_end_to_end(response.headers))
                await self._answered(request, stream).prepare(incoming)
                clean = await Watch(self._ledger, request, stream).relay(response.content)
                return stream if clean else None
        except _UpgradeRefusedError as refusal:
            return self._answered(request, refusal.reply)
        except (aiohttp.ClientError, ConnectionError):
            return None

    async def _tunnel(
        self, incoming: web.BaseRequest, request: Request, url: URL
    ) -> web.StreamResponse:
        offered = request.headers.get("Sec-WebSocket-Protocol", "").replace(",", " ").split()
        async with self._session.ws_connect(
            url, headers=_end_to_end(request.headers), protocols=offered, max_msg_size=0
        ) as server:
            chosen = [server.protocol] if server.protocol else []
            client = web.WebSocketResponse(protocols=chosen, max_msg_size=0)
            await self._answered(request, client).prepare(incoming)
            await asyncio.gather(_pipe(client, server), _pipe(server, client))
        return client

    def _answered(self, request: Request, reply: web.StreamResponse) -> web.StreamResponse:
        request.status = reply.status
        self._ledger.changes.notify()
        return reply


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [
        (name, value)
        for name, value in headers.items()
        if not name.lower().startswith(_PER_HOP + _RENEGOTIATED)
    ]


async def _copy(response: aiohttp.ClientResponse) -> web.Response:
    body = await response.read()
    return web.Response(status=response.status, headers=_end_to_end(response.headers), body=body)


async def _keep_refusal(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """`ws_connect` discards the body of a refused upgrade, and that is where the reason is."""
    response = await send(request)
    if "Upgrade" in request.headers and response.status != 101:
        raise _UpgradeRefusedError(await _copy(response))
    return response


def _hang_up(incoming: web.BaseRequest) -> web.StreamResponse:
    if incoming.transport:
        incoming.transport.close()  # Unlike abort(), it first sends what was written.
    return web.Response()  # aiohttp wants one, and finds the connection closed.


_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def _pipe(source: _Socket, sink: _Socket) -> None:
    with contextlib.suppress(ConnectionError):
        async for message in source:
            if message.type is aiohttp.WSMsgType.BINARY:
                await sink.send_bytes(message.data)
            elif message.type is aiohttp.WSMsgType.TEXT:
                await sink.send_str(message.data)
    await sink.close()
