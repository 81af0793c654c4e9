import asyncio
import importlib
import pkgutil
import shlex
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from types import ModuleType

import click
from rich.console import Console

from fakes import demo
from fakes.cluster.control_plane import ControlPlane
from fakes.cluster.install import NAMESPACE, create_namespace
from fakes.cluster.kube import Kube
from fakes.cluster.service import Services
from fakes.demo.stage import Stage
from fakes.kubelet import Kubelet


def _scenes() -> dict[str, ModuleType]:
    names = (found.name for found in pkgutil.iter_modules(demo.__path__) if found.name[0] != "_")
    # The simplest first.
    ordered = sorted(names, key=lambda name: (name != "hypervisors", name))
    modules = {name: importlib.import_module(f"{demo.__name__}.{name}") for name in ordered}
    return {name: module for name, module in modules.items() if hasattr(module, "play")}


async def _perform(
    plane: ControlPlane, scenes: Sequence[ModuleType], keep: bool, console: Console
) -> None:
    async with AsyncExitStack() as stack:
        kube = await stack.enter_async_context(Kube(plane))
        await create_namespace(kube, NAMESPACE)
        await create_namespace(kube, "default")
        kubelet = await stack.enter_async_context(Kubelet(kube))
        services = await stack.enter_async_context(Services(kube))
        stage = Stage(plane, kube, kubelet, services, console, stack)
        for scene in scenes:
            console.print()
            console.print(f"== {scene.TITLE}", style="bold cyan", soft_wrap=True)
            await scene.play(stage)
        console.print()
        if not keep:
            console.print("Done. With --keep, the cluster stays up to play with.")
            return
        console.print("The cluster and the services stay up until Ctrl-C. In another terminal:")
        print(f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig(namespace=NAMESPACE)))}")
        for service in services.started:
            if service.running:
                print(f"  # {service.env['RECONCILER_LEASE']}: {service.url}/metrics {service.log}")
        sys.stdout.flush()
        await asyncio.Future()


@click.command()
@click.option("--keep", is_flag=True, help="Stay up afterwards, and print a KUBECONFIG.")
@click.argument("names", nargs=-1, metavar="[SCENE]...")
def main(keep: bool, names: tuple[str, ...]) -> None:
    """Start a local Kubernetes control plane, run the service on it, and play each scene."""
    scenes = _scenes()
    if unknown := set(names) - scenes.keys():
        raise click.UsageError(f"no scene {min(unknown)}; there are {', '.join(scenes)}")
    console = Console(markup=False, highlight=False)
    console.print("Starting etcd, kube-apiserver, the controller manager and the scheduler ...")
    try:
        with ControlPlane() as plane:
            console.print(f"Kubernetes {plane.version} is up at {plane.url}")
            asyncio.run(_perform(plane, [scenes[name] for name in names or scenes], keep, console))
    except KeyboardInterrupt:
        sys.exit(130)


main(prog_name="python3 dev.py demo")
