"""Running the restart command in a container."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import aiohttp
import attrs
import msgspec

from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.objects import Object, View
from reconciler.loop.findings import Effect
from reconciler.loop.steps import Step

_PROTOCOL = "v4.channel.k8s.io"
_STATUS_CHANNEL = b"\x03"
_EXEC_SECONDS = 10
# 128 plus SIGKILL or SIGTERM: the container went, and took the command with it.
_KILLED = ("137", "143")


class ExecFailed(errors.Failure):
    """The command could not be started, or it said that it failed."""


class _Details(View, frozen=True):
    causes: tuple[errors.Cause, ...] = ()


class _Status(View, frozen=True):
    status: str = ""
    message: str = ""
    details: _Details = _Details()


@attrs.frozen(kw_only=True, eq=False)
class Exec(Step):
    target: Object
    container: str
    command: Sequence[str]
    effect: Effect = Effect.UPDATE

    async def send(self, api: Client) -> None:
        query = [("container", self.container), ("stdout", "true"), ("stderr", "true")]
        query += [("command", word) for word in self.command]
        deadline = asyncio.timeout(_EXEC_SECONDS)
        try:
            async with deadline, api.websocket(self.target, "exec", query, _PROTOCOL) as socket:
                deadline.reschedule(None)
                why = await _failure(socket)
        except (errors.Forbidden, errors.WriteRefused):
            raise
        except TimeoutError:
            why = f"the kubelet did not answer within {_EXEC_SECONDS} s"
        except errors.Failure as error:
            why = str(error)
        if why:
            raise ExecFailed(f"exec in container {self.container} failed: {why}")


async def _failure(socket: aiohttp.ClientWebSocketResponse) -> str:
    """What the session says went wrong. A command that works may cut its own session short."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_EXEC_SECONDS):
            async for frame in socket:
                data = frame.data if frame.type is aiohttp.WSMsgType.BINARY else b""
                if data.startswith(_STATUS_CHANNEL) and data != _STATUS_CHANNEL:
                    return _reported(data.removeprefix(_STATUS_CHANNEL))
    return ""


def _reported(body: bytes) -> str:
    try:
        status = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError as error:
        return f"its status cannot be read: {error}"
    killed = any(c.reason == "ExitCode" and c.message in _KILLED for c in status.details.causes)
    return "" if status.status == "Success" or killed else status.message
