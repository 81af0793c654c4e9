"""The admission webhook's HTTPS server. Every replica runs it, whether or not it leads."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from reconciler.features.snapshot_cpu import admission
from reconciler.features.snapshot_cpu.admission import Judge, Refusal
from reconciler.features.snapshot_cpu.certificate import Certificate
from reconciler.features.snapshot_cpu.metrics import REFUSALS
from reconciler.features.snapshot_cpu.settings import WEBHOOK_ADDRESS, WEBHOOK_CERT_DIR
from reconciler.kube import errors
from reconciler.kube.objects import JSON
from reconciler.loop.context import Context
from reconciler.loop.prerequisites import Signal, first_blocker
from reconciler.settings import Address, BadSettings
from reconciler.telemetry import endpoints, traces
from reconciler.telemetry.logs import log

PATH = "/validate-snapshot-cpu"
# A review holds an object twice, and the API server accepts objects of up to 3 MiB.
MAX_BYTES = 8 * 2**20
# Judging a review takes a few times its size. Two of the largest leave room for many usual ones.
_BYTES_IN_FLIGHT = 20 * 2**20
# Under the registered timeout, so that the API server hears why.
_DEADLINE_SECONDS = 8
# SIGTERM comes before the pod has left its Service's endpoints, and calls arrive until it has.
_SHUTDOWN_DELAY_SECONDS = 5


class _Budget:
    """Bounds the bytes that are being read and judged. Whoever fits goes first."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._freed = Signal()

    @asynccontextmanager
    async def taking(self, size: int) -> AsyncIterator[None]:
        while size > self._free:
            await self._freed.wait()
        self._free -= size
        try:
            yield
        finally:
            self._free += size
            self._freed.fire()


class Webhook:
    def __init__(self, judge: Judge, ctx: Context) -> None:
        self._judge = judge
        self._ctx = ctx
        self._budget = _Budget(_BYTES_IN_FLIGHT)
        self._synced = False
        self._stopping = False

    async def serve(self, address: Address, cert_dir: Path) -> None:
        try:
            certificate = Certificate(cert_dir)
        except OSError as error:
            expected = "expected a directory with tls.crt and its unencrypted tls.key"
            raise BadSettings([f"{WEBHOOK_CERT_DIR}: {expected}, but: {error}"]) from error
        # A compressed body would be larger than it says.
        app = web.Application(handler_args={"auto_decompress": False})
        app.router.add_post(PATH, self._review)
        async with endpoints.listening(app, address, WEBHOOK_ADDRESS, certificate.context):
            # Only the first sync counts: a new leader lists again, and must answer meanwhile.
            while first_blocker(self._ctx.stores):
                await self._ctx.informers.changed.wait()
            self._synced = True
            await certificate.follow()

    async def stop(self) -> None:
        """Go on answering until callers have moved to another replica."""
        self._stopping = True
        if self._synced:
            await asyncio.sleep(_SHUTDOWN_DELAY_SECONDS)

    async def _review(self, http: web.Request) -> web.Response:
        if (size := http.content_length or MAX_BYTES) > MAX_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BYTES, size)
        try:
            async with asyncio.timeout(_DEADLINE_SECONDS), self._budget.taking(size):
                answer = await self._answer(admission.parse(await _body(http)))
        except admission.Malformed as error:
            raise web.HTTPBadRequest(text=f"malformed AdmissionReview: {error}") from None
        except (errors.Failure, TimeoutError) as error:
            why = str(error) or "it could not be read and judged in time"
            log.warning("cannot judge a request", error=why)
            raise web.HTTPServiceUnavailable(text=why) from None
        response = web.json_response({**admission.REVIEW, "response": answer})
        if self._stopping:
            response.force_close()  # Or the API server keeps this connection until we cut it.
        return response

    async def _answer(self, request: admission.Request) -> JSON:
        if not self._synced:
            raise web.HTTPServiceUnavailable(text="the caches have not synced yet")
        attributes = {"namespace": request.namespace, "operation": request.operation}
        with traces.span("admit snapshot_cpu", attributes, outbound=False):
            return {"uid": request.uid, **self._verdict(await self._judge.refusal(request))}

    def _verdict(self, refusal: Refusal | None) -> JSON:
        if refusal is None:
            return {"allowed": True}
        if self._ctx.service.dry_run:
            log.info("would refuse a request", operation=refusal.operation, why=refusal.message)
            return {"allowed": True, "warnings": [refusal.message]}
        REFUSALS[refusal.operation].inc()
        log.info("refused a request", operation=refusal.operation, why=refusal.message)
        status = {"code": 403, "reason": "Forbidden", "message": refusal.message}
        return {"allowed": False, "status": status}


async def _body(http: web.Request) -> bytes:
    """Read a request's body. `http.read` would keep it until the connection's next request."""
    body = bytearray()
    async for chunk in http.content.iter_any():
        body += chunk
        if len(body) > MAX_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BYTES, len(body))
    return bytes(body)
