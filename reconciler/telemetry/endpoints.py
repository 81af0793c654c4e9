"""`/healthz`, `/readyz` and `/metrics`."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from reconciler.settings import Address, BadSettings


class Probe(NamedTuple):
    ok: bool
    notes: Sequence[str]


def _handler(probe: Callable[[], Probe]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(_request: web.Request) -> web.Response:
        ok, notes = probe()
        text = "\n".join(["ok" if ok else "failing", *notes, ""])
        return web.Response(status=200 if ok else 503, text=text)

    return handle


async def _metrics(_request: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


@asynccontextmanager
async def serving(
    address: Address, *, health: Callable[[], Probe], readiness: Callable[[], Probe]
) -> AsyncIterator[None]:
    app = web.Application()
    app.router.add_get("/healthz", _handler(health))
    app.router.add_get("/readyz", _handler(readiness))
    app.router.add_get("/metrics", _metrics)
    async with listening(app, address, "RECONCILER_HTTP_ADDRESS"):
        yield


@asynccontextmanager
async def listening(
    app: web.Application, address: Address, variable: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """An address that cannot be bound is a bad value of `variable`."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address, ssl_context=tls).start()
        except OSError as error:
            problem = f"{variable}: expected an address to listen on, but: {error}"
            raise BadSettings([problem]) from error
        yield
    finally:
        await runner.cleanup()
