"""One request to Hetzner, through its blocking SDK, off the event loop."""

import asyncio
import math
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import hcloud
import requests
from prometheus_client import Counter, Gauge

from reconciler import __version__
from reconciler.features.hetzner.cloud.allowance import Allowance
from reconciler.features.hetzner.cloud.errors import CloudError, NeedsPerson, NotFound, classify
from reconciler.kube.objects import JSON
from reconciler.settings import Secret
from reconciler.telemetry import traces
from reconciler.telemetry.logs import log

Query = Mapping[str, Any] | None

_THREADS = 4
# To connect, and to read. A thread cannot be cancelled, so these also bound a shutdown.
_TIMEOUT = (5.0, 20.0)
# A NAT may forget a connection between two polls without a word, and using it would time out.
_IDLE_SECONDS = 30

_REQUESTS = Counter("reconciler_hetzner_requests_total", "Requests to Hetzner", ("method", "code"))
_LIMIT = Gauge("reconciler_hetzner_rate_limit", "The project's requests an hour")
_REMAINING = Gauge("reconciler_hetzner_rate_limit_remaining", "What is left of that allowance")


class Transport:
    def __init__(
        self,
        endpoint: str,
        token: Callable[[], str],
        allowance: Allowance,
        guard: Callable[[], None],
    ) -> None:
        self._endpoint = endpoint.rstrip("/")
        self._token = token
        self._allowance = allowance
        self._guard = guard
        self._threads = ThreadPoolExecutor(_THREADS, "hetzner")
        self._local = threading.local()
        _REQUESTS.labels("GET", "200")
        _LIMIT.set_function(lambda: allowance.limit if allowance.known else math.nan)
        _REMAINING.set_function(lambda: int(allowance.remaining) if allowance.known else math.nan)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def current_token(self) -> Secret:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._read_token)

    async def request(
        self,
        method: str,
        path: str,
        query: Query = None,
        body: JSON | None = None,
        token: Secret | None = None,
    ) -> JSON:
        """Without a `token`, it goes with the one that is current when it is sent."""
        name = f"hetzner {method} {re.sub('[0-9]+', '{id}', path)}"
        with traces.span(name, {"http.request.method": method, "url.path": path}):
            try:
                return await asyncio.get_running_loop().run_in_executor(
                    self._threads, self._send, method, path, query, body, token
                )
            except CloudError as error:
                if error.correlation_id and not isinstance(error, NotFound):
                    trail = {"error": str(error), "correlation_id": error.correlation_id}
                    traces.annotate("hetzner.correlation_id", error.correlation_id)
                    log.warning("Hetzner refused a request", **trail)
                raise

    def _send(
        self, method: str, path: str, query: Query, body: JSON | None, token: Secret | None
    ) -> JSON:
        call = f"{method} {path}"
        sdk = self._sdk((token or self._read_token()).value)
        self._allowance.take()
        if method != "GET":
            # Here and not in the coroutine: the call may have waited for this thread.
            self._guard()
        self._local.status = 0
        # The SDK's errors can quote headers and bodies, so none is chained to ours.
        try:
            answer: object = sdk.request(method, path, params=query, json=body)
        except hcloud.APIException as error:
            refusal = classify(call, self._local.status, error.code, error.message, error.details)
            refusal.correlation_id = error.correlation_id or ""
            raise refusal from None
        except requests.RequestException as error:
            raise CloudError(f"Hetzner did not answer {call}: {type(error).__name__}") from None
        except (KeyError, TypeError):
            answer = None
        finally:
            _REQUESTS.labels(method, self._local.status or "<error>").inc()
        if not isinstance(answer, dict):
            raise CloudError(f"Hetzner's answer to {call} cannot be read")
        return answer

    def _read_token(self) -> Secret:
        try:
            token = self._token().strip()
        except (OSError, UnicodeError) as error:
            raise NeedsPerson(f"HCLOUD_TOKEN_FILE cannot be read: {type(error).__name__}") from None
        if not (token and token.isascii() and token.isprintable()):
            raise NeedsPerson("neither HCLOUD_TOKEN nor HCLOUD_TOKEN_FILE holds a Hetzner token")
        return Secret(token)

    def _sdk(self, token: str) -> hcloud.Client:
        """This thread's client: its session is not safe to share. A rotated token renews it."""
        if getattr(self._local, "token", None) != token:
            sdk = hcloud.Client(token, self._endpoint, "reconciler", __version__, timeout=_TIMEOUT)
            # Its retries would send a slow create again, and hide requests from the allowance.
            sdk._client._retry_max_retries = 0
            sdk._client._session.hooks["response"].append(self._observe)
            self._local.sdk, self._local.token = sdk, token
        elif time.monotonic() - self._local.used > _IDLE_SECONDS:
            self._local.sdk._client._session.close()
        self._local.used = time.monotonic()
        client: hcloud.Client = self._local.sdk
        return client

    def _observe(self, response: requests.Response, **_: Any) -> None:
        self._local.status = response.status_code
        self._allowance.observe(response.status_code, response.headers)
