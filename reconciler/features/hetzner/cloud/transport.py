"""One request to Hetzner, through its blocking SDK, off the event loop."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import hcloud
import requests

from reconciler import __version__
from reconciler.features.hetzner.cloud.allowance import Allowance
from reconciler.features.hetzner.cloud.errors import CloudError, NeedsPerson, classify

Json = dict[str, Any]

_THREADS = 4
# To connect, and to read. A thread cannot be cancelled, so these also bound a shutdown.
_TIMEOUT = (5.0, 20.0)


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

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: Json | None = None,
    ) -> Json:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self._send, method, path, query, body)

    def _send(
        self, method: str, path: str, query: Mapping[str, Any] | None, body: Json | None
    ) -> Json:
        call = f"{method} {path}"
        sdk = self._sdk()
        self._allowance.take()
        if method != "GET":
            # Here and not in the coroutine: the call may have waited for this thread.
            self._guard()
        # The SDK's errors can quote headers and bodies, so none is chained to ours.
        try:
            return sdk.request(method, path, params=query, json=body)
        except hcloud.APIException as error:
            refusal = classify(call, self._local.status, error.code, error.message, error.details)
            refusal.add_note(f"X-Correlation-Id: {error.correlation_id}")
            raise refusal from None
        except requests.RequestException as error:
            raise CloudError(f"Hetzner did not answer {call}: {type(error).__name__}") from None
        except (KeyError, TypeError):
            raise CloudError(f"Hetzner answered {call} with an unreadable error") from None

    def _sdk(self) -> hcloud.Client:
        """This thread's client: its session is not safe to share. A rotated token renews it."""
        try:
            token = self._token().strip()
        except (OSError, UnicodeError) as error:
            raise NeedsPerson(f"HCLOUD_TOKEN_FILE cannot be read: {type(error).__name__}") from None
        if not (token and token.isascii() and token.isprintable()):
            raise NeedsPerson("HCLOUD_TOKEN or HCLOUD_TOKEN_FILE does not hold a token")
        if getattr(self._local, "token", None) != token:
            sdk = hcloud.Client(token, self._endpoint, "reconciler", __version__, timeout=_TIMEOUT)
            # Its retries would send a slow create again, and hide requests from the allowance.
            sdk._client._retry_max_retries = 0
            sdk._client._session.hooks["response"].append(self._observe)
            self._local.sdk, self._local.token = sdk, token
        client: hcloud.Client = self._local.sdk
        return client

    def _observe(self, response: requests.Response, **_: Any) -> None:
        self._local.status = response.status_code
        self._allowance.observe(response.status_code, response.headers)
