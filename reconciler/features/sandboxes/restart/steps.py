"""Running the restart command in a container."""

import asyncio
from collections.abc import Sequence

import attrs

from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.objects import Object
from reconciler.loop.findings import Effect
from reconciler.loop.steps import Step
from reconciler.telemetry.logs import log

_PROTOCOL = "v4.channel.k8s.io"
_EXEC_SECONDS = 10


@attrs.frozen(kw_only=True, eq=False)
class Exec(Step):
    target: Object
    container: str
    command: Sequence[str]
    effect: Effect = Effect.UPDATE

    async def send(self, api: Client) -> None:
        query = [("container", self.container), ("stdout", "true"), ("stderr", "true")]
        query += [("command", word) for word in self.command]
        try:
            async with (
                asyncio.timeout(_EXEC_SECONDS),
                api.websocket(self.target, "exec", query, _PROTOCOL) as socket,
            ):
                async for _ in socket:
                    pass
        except (errors.Forbidden, errors.WriteRefused):
            raise
        except (errors.Failure, TimeoutError) as error:
            # A command that works ends its own session, so only the container's new id counts.
            log.debug("exec failed", container=self.container, error=str(error))
