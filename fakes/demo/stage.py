"""What a scene works with.

async def play(stage):
    await stage.crds("hypervisor")
    cloud = await stage.keep(SomeFake())            # Lives until the demo ends.
    service = await stage.start("hypervisors", env={...})
    stage.edit("kubectl annotate node ...")         # What the user does.
    stage.reply("Hypervisor a has ...")             # What the cluster did, as read back.
    await stage.run(service, "status")              # One of our commands, and its output.
"""

import textwrap
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar

import attrs
from rich.console import Console
from rich.text import Text

from fakes.cluster.control_plane import ControlPlane
from fakes.cluster.install import install_crds
from fakes.cluster.kube import Kube
from fakes.cluster.service import Environment, Result, Service, Services
from fakes.kubelet import Kubelet

T = TypeVar("T")


def _aligned(output: str) -> str:
    """A command sees a pipe here, and so separates its columns with tabs."""
    rows = [line.split("\t") for line in output.splitlines()]
    widths = [max(map(len, column)) for column in zip(*(r for r in rows if r[1:]), strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) if row[1:] else row[0] for row in rows)
    return "\n".join(line.rstrip() for line in lines)


@attrs.frozen
class Stage:
    plane: ControlPlane
    kube: Kube
    kubelet: Kubelet
    services: Services
    console: Console
    _stack: AsyncExitStack

    async def crds(self, *folders: str) -> None:
        await install_crds(self.kube, *folders)

    async def keep(self, fake: AbstractAsyncContextManager[T]) -> T:
        return await self._stack.enter_async_context(fake)

    async def start(self, *components: str, env: Environment | None = None, **how: Any) -> Service:
        """A Deployment of its own, with its own Lease, so that all scenes can stay up together."""
        lease = {"RECONCILER_LEASE": f"reconciler-{components[0]}"}
        return await self.services(*components, env={**lease, **(env or {})}, **how)

    def say(self, text: str) -> None:
        self._line(" ", text, "dim")

    def edit(self, text: str) -> None:
        self._line("$", text, "bold")

    def reply(self, text: str) -> None:
        self._line("→", text, "green")

    async def run(self, service: Service, *arguments: str, stdin: str = "") -> Result:
        self.edit(" ".join(["reconciler", *arguments]))
        # As the user, since the service itself may not read the CRDs that `plan` needs.
        result = await service.cli(*arguments, stdin=stdin, token=self.plane.token)
        if result.code == 2:
            raise RuntimeError(result.stderr)
        self.console.print(Text(textwrap.indent(_aligned(result.stdout), "    ")), soft_wrap=True)
        return result

    def _line(self, sign: str, text: str, style: str) -> None:
        self.console.print(Text(f"  {sign} {text}", style), soft_wrap=True)
