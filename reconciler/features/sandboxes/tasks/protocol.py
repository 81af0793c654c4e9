"""The task executor's HTTP protocol."""

import asyncio

import aiohttp
import msgspec
from yarl import URL

from reconciler.features.sandboxes.views import Terminated
from reconciler.kube.objects import JSON, View

_PORT = 5758
_CALL_SECONDS = 3
# Whatever runs in the sandbox can answer on that port.
_MAX_ANSWER_BYTES = 2**21

NO_ANSWER = (aiohttp.ClientError, OSError, ValueError, RecursionError)


class ProcessStatus(View, frozen=True):
    running: View | None = None
    terminated: Terminated | None = None


class Task(View, frozen=True):
    name: str
    process_status: ProcessStatus | None = None


def new_session() -> aiohttp.ClientSession:
    # A connection kept for each of thousands of pods would use up our file descriptors.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    # Each call has its own deadline; aiohttp's default of five minutes would cut a hook short.
    return aiohttp.ClientSession(
        connector=connector, auto_decompress=False, timeout=aiohttp.ClientTimeout()
    )


async def call(
    session: aiohttp.ClientSession,
    ip: str,
    method: str,
    path: str,
    body: list[JSON] | None,
    hook_seconds: int = 0,
) -> list[Task]:
    """The executor's tasks. Raises one of `NO_ANSWER`."""
    url = URL.build(scheme="http", host=ip, port=_PORT, path=path)
    async with (
        asyncio.timeout(hook_seconds + _CALL_SECONDS),
        session.request(
            method, url, json=body, allow_redirects=False, skip_auto_headers=["Accept-Encoding"]
        ) as response,
    ):
        if response.status != 200:
            raise ValueError(f"it answered {response.status}")
        answer = bytearray()
        async for chunk in response.content.iter_any():
            answer += chunk
            if len(answer) > _MAX_ANSWER_BYTES:
                raise ValueError("its answer is too long")
    try:
        return msgspec.json.decode(answer, type=list[Task] | None) or []
    except msgspec.DecodeError:
        raise ValueError("its answer is not a list of tasks") from None
