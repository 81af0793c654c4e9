"""HTTP to the API server: credentials, deadlines, short retries, metrics and spans.

kubernetes-asyncio's client sends each request. What it has no option for is in one aiohttp
middleware, `Transport._exchange`.
"""

import asyncio
import copy
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import aiohttp
import msgspec
import tenacity
from aiohttp.abc import AbstractStreamWriter
from kubernetes_asyncio.client import ApiClient
from yarl import URL

from reconciler import __version__
from reconciler.kube import errors
from reconciler.kube.clock import ServerClock
from reconciler.kube.credentials import Credentials
from reconciler.kube.fairness import FairLimiter
from reconciler.kube.identity import Identity, Tls
from reconciler.telemetry import metrics, traces
from reconciler.turns import in_turns

Guard = Callable[[], None]
"""Raises `WriteRefused` unless this process may write right now. Safe to call in a thread."""

Query = Sequence[tuple[str, str]]

# Waits beyond this belong to the work queue, where they occupy no worker.
_IN_CALL_SECONDS = 5
_REDIRECTS = range(300, 400)
_NO_ANSWER = (aiohttp.ClientError, TimeoutError, OSError)
# `labels` validates and takes a lock on every call.
_requests = cache(metrics.REQUESTS.labels)
_request_time = cache(metrics.REQUEST_TIME.labels)


class _Flow(NamedTuple):
    name: str = ""
    reserved: bool = False


_flow: ContextVar[_Flow] = ContextVar("flow", default=_Flow())  # noqa: B039 (It is immutable.)


@contextmanager
def flow(name: str, *, reserved: bool = False) -> Iterator[None]:
    """Count the requests of this block, and of the tasks that it starts, as `name`'s.

    Flows share the slots fairly, as do the namespaces within one. `reserved` flows have a set of
    slots of their own, and so never queue behind reconciles.
    """
    token = _flow.set(_Flow(name, reserved))
    try:
        yield
    finally:
        _flow.reset(token)


class Request(NamedTuple):
    method: str
    path: str
    query: Query = ()
    body: Any = None
    content_type: str = "application/json"
    guard: Guard | None = None
    label: str = ""
    """The resource, for the span's name."""

    @property
    def namespace(self) -> str:
        return self.path.partition("/namespaces/")[2].partition("/")[0]

    def __str__(self) -> str:
        return f"{self.method} {self.path}"


_sending: ContextVar[tuple[Request, Identity]] = ContextVar("sending")
"""For the middleware, to which the library passes no argument of ours."""


class _GuardedBody(aiohttp.BytesPayload):
    """A body that asks the guard as it goes on the wire: the Lease can run out while we connect."""

    def __init__(self, body: bytes, guard: Guard) -> None:
        super().__init__(body)
        self._guard = guard

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        self._guard()
        await super().write_with_length(writer, content_length)


def _asked_wait(error: BaseException) -> float:
    return error.retry_after if isinstance(error, errors.Failure) else 0


class Transport:
    """One connection pool. A watch holds its connection, so watches get a pool of their own."""

    def __init__(
        self, credentials: Credentials, *, connections: int, timeout: float, compress: bool = False
    ) -> None:
        cluster = credentials.selection.cluster
        self.url = cluster.server
        self.clock = ServerClock()
        self._credentials = credentials
        self._connections = 2 * connections  # For both sets of slots.
        self._tls = credentials.identity.tls
        self._client = self._new_client(self._tls)
        self._former: ApiClient | None = None
        # Within a cluster, inflating costs more than the bytes that it saves.
        compress = compress and not cluster.disable_compression
        self._headers = {
            "Accept": "application/json",
            "Accept-Encoding": "gzip" if compress else "identity",
            "User-Agent": f"reconciler/{__version__}",
        }
        self._timeout = aiohttp.ClientTimeout(total=timeout, sock_connect=min(timeout, 10))
        # Requests queue here, not in the pool, so that no wait lies between guard and send.
        self._slots = FairLimiter(connections)
        self._reserved_slots = FairLimiter(connections)
        self._host = urlsplit(self.url).netloc
        _requests(200, "GET", self._host)

    def _new_client(self, tls: Tls) -> ApiClient:
        """The library's client, with our middleware on its connections."""
        configuration = copy.copy(tls.configuration)
        configuration.connection_pool_maxsize = self._connections
        configuration.proxy = str(proxy) if (proxy := self._credentials.proxy) else None
        configuration.tls_server_name = self._credentials.selection.cluster.tls_server_name or None
        client = ApiClient(configuration)
        # A session takes middlewares only as it is made. Ours also leaves `trust_env` off, with
        # which aiohttp looks for a proxy and a netrc on every request, in two thread hops.
        plain = client.rest_client.pool_manager
        client.rest_client.pool_manager = aiohttp.ClientSession(
            connector=plain.connector, middlewares=[self._exchange], read_bufsize=2**21
        )
        plain.detach()
        return client

    async def _identity(self) -> Identity:
        """What to present now. New certificates get a new pool: a connection keeps its first."""
        identity = await self._credentials.current()
        if identity.tls != self._tls:
            client, self._tls = self._new_client(identity.tls), identity.tls
            # Requests in flight have until the next rotation to finish.
            oldest, self._former, self._client = self._former, self._client, client
            if oldest:
                await oldest.close()
        return identity

    async def close(self) -> None:
        await self._client.close()
        if self._former:
            await self._former.close()

    async def send(self, request: Request) -> bytes:
        """Send a request, and return the body of its 2xx answer. Any other is an `ApiError`."""
        try:
            return await self._attempt(request)
        except errors.Unauthorized:
            return await self._attempt(request)
        except errors.ApiError as error:
            if not self._worth_waiting(request, error):
                raise
            await asyncio.sleep(error.retry_after)
        # Built only now: nearly every call succeeds at once.
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: self._worth_waiting(request, error)),
            wait=tenacity.wait_exception(_asked_wait),
            stop=tenacity.stop_after_attempt(9) | tenacity.stop_before_delay(_IN_CALL_SECONDS),
            reraise=True,
        )
        return await retrying(self._attempt, request)

    @staticmethod
    def _worth_waiting(request: Request, error: BaseException) -> bool:
        if not isinstance(error, errors.ApiError) or not 0 < error.retry_after <= 2:
            return False
        # A 429 was not carried out, but a write that got a 5xx may have been.
        return error.code == 429 or (error.code >= 500 and request.method == "GET")

    async def _attempt(self, request: Request) -> bytes:
        attributes = {"http.request.method": request.method, "url.path": request.path}
        with traces.child_span(f"{request.method} {request.label}", attributes):
            async with self._slot(request):
                started = time.perf_counter()
                response = await self._open(request, self._timeout)
                traces.annotate("http.response.status_code", response.status)
                body = await self._read(request, response)
            elapsed = time.perf_counter() - started
            _request_time(request.method, self._host).observe(elapsed)
            if response.status >= 300:
                raise self._error(request, response, body)
            return body

    def _slot(self, request: Request) -> AbstractAsyncContextManager[None]:
        name, reserved = _flow.get()
        return (self._reserved_slots if reserved else self._slots).slot(name, request.namespace)

    def _locate(self, request: Request) -> URL:
        query = f"?{urlencode(request.query)}" if request.query else ""
        return URL(self.url + request.path + query, encoded=True)

    async def _open(
        self, request: Request, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        """Send a request through the library, and return the answer with its body unread."""
        sending = _sending.set((request, await self._identity()))
        try:
            # `call_api` would only add passes over the body in Python, and keep the last answer.
            response: aiohttp.ClientResponse = await self._client.request(
                request.method,
                self._locate(request),
                headers={**self._headers, "Content-Type": request.content_type},
                body=msgspec.to_builtins(request.body),
                _preload_content=False,
                _request_timeout=timeout,
            )
        except _NO_ANSWER as error:  # The deadline, which is kept outside the middleware.
            raise self._unanswered(request, error) from None
        finally:
            _sending.reset(sending)
        return response

    async def _exchange(
        self, outgoing: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Send one request, as our identity and past its guard, exactly once.

        Around this, aiohttp would resend a PUT or DELETE whose reply was lost, and follow a
        redirect. It does neither when it meets an error of ours instead.
        """
        request, identity = _sending.get()
        outgoing.headers.extend(identity.headers)  # Some repeat, which the library's dict cannot.
        if request.guard is not None:
            request.guard()
            if outgoing.body:
                body = await outgoing.body.as_bytes()
                await outgoing.update_body(_GuardedBody(body, request.guard))
        try:
            response = await send(outgoing)
        except _NO_ANSWER as error:
            raise self._unanswered(request, error) from None
        _requests(response.status, request.method, self._host).inc()
        self.clock.observe(response.headers.get("Date", ""))
        if response.status == 401:
            self._credentials.rejected(identity)
        elif response.status in _REDIRECTS:
            raise self._error(request, response, await self._read(request, response))
        return response

    def _unanswered(self, request: Request, error: Exception) -> errors.Failure:
        if isinstance(error.__cause__, errors.WriteRefused):
            return error.__cause__
        if isinstance(error, aiohttp.ClientSSLError):
            self._credentials.read_again()  # The CA may have rotated.
        _requests("<error>", request.method, self._host).inc()
        return self._unreachable(request, error)

    async def _read(self, request: Request, response: aiohttp.ClientResponse) -> bytes:
        try:
            return await response.read()
        except _NO_ANSWER as error:
            raise self._unreachable(request, error) from None
        finally:
            response.release()

    def _unreachable(self, request: Request, error: Exception) -> errors.Unreachable:
        # Callers do not chain `error`: some of aiohttp's carry the request's headers.
        why = str(error) or type(error).__name__
        if isinstance(error, aiohttp.ClientResponseError):
            why = f"{error.status} {error.message}"  # Its text has the proxy's password.
        route = self._host
        if proxy := self._credentials.proxy:
            route += f" through the proxy {proxy.origin()}"
        return errors.Unreachable(f"{request}: no answer from the API server {route}: {why}")

    @staticmethod
    def _error(request: Request, response: aiohttp.ClientResponse, body: bytes) -> errors.ApiError:
        return errors.from_response(
            str(request),
            response.status,
            body,
            response.headers.get("Retry-After", ""),
            confidential=request.label == "secrets",
        )

    @asynccontextmanager
    async def stream(
        self, request: Request, deadline: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The answer's lines as they come. A cut or the deadline ends them, without a half line."""
        timeout = aiohttp.ClientTimeout(total=deadline, sock_connect=10)
        response = await self._open(request, timeout)
        self.clock.observe(response.headers.get("Date", ""))
        if response.status == 401:
            response.close()
            response = await self._open(request, timeout)
        try:
            if response.status >= 300:
                raise self._error(request, response, await self._read(request, response))
            yield _lines(response)
        finally:
            response.close()

    @asynccontextmanager
    async def websocket(
        self, request: Request, protocol: str
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """Open a WebSocket on the library's connections. The caller sets the deadline."""
        with traces.child_span(f"CONNECT {request.label}", {"url.path": request.path}):
            sending = _sending.set((request, await self._identity()))
            rest = self._client.rest_client
            try:
                async with rest.pool_manager.ws_connect(
                    self._locate(request),
                    # The kubelet answers 406 to a handshake that accepts only JSON.
                    headers={**self._headers, "Accept": "*/*"},
                    protocols=[protocol],
                    proxy=rest.proxy,
                    server_hostname=rest.server_hostname,
                ) as socket:
                    yield socket
            except aiohttp.WSServerHandshakeError as error:
                refusal = b"the WebSocket handshake was refused"
                raise errors.from_response(str(request), error.status, refusal) from None
            except aiohttp.ClientError as error:
                raise self._unreachable(request, error) from None
            finally:
                _sending.reset(sending)


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    rest = b""
    while True:
        try:
            chunk = await response.content.readany()
        except _NO_ANSWER:
            return
        if not chunk:
            return
        *lines, rest = (rest + chunk).split(b"\n")
        async for line in in_turns(lines):
            yield line
