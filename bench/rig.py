"""What the benchmarks share: a cluster with a fleet, and ways to time a process on it."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import attrs

from fakes.cluster.control_plane import ControlPlane
from fakes.cluster.fleet import AGGREGATES, compute_node, in_parallel, node_name
from fakes.cluster.install import NAMESPACE, create_namespace, install_crds
from fakes.cluster.kube import Kube, Object
from fakes.cluster.service import Service, Services

MIB = 2**20


def cpu(service: Service) -> float:
    """Seconds, from the process's CPU clock: /proc counts only in hundredths."""
    return time.clock_gettime(~service.pid << 3 | 2)


async def quiet(service: Service) -> float:
    """Wait until it uses under 2% of a core for a second, and return its CPU time until then."""
    while True:
        before = cpu(service)
        await asyncio.sleep(1)
        if cpu(service) - before < 0.02:
            return before


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{x:.3g}" if isinstance(x, float) else str(x) for x in row), "|")


def compare(figures: Sequence[str], results: Mapping[str, Sequence[Sequence[float]]]) -> None:
    """Medians over the rounds and, of two contenders, the ratio of the first to the second."""
    medians = [map(statistics.median, zip(*runs, strict=True)) for runs in results.values()]
    rows = []
    for figure, mine, *other in zip(figures, *medians, strict=True):
        ratio = [f"{mine / each:.2f}" if each else "" for each in other]
        rows.append((figure, *(f"{each:.2f}" for each in (mine, *other)), *ratio))
    table(("Figure", *results, *["Ratio"] * (len(results) - 1)), rows)


@attrs.define
class Rig:
    kube: Kube
    services: Services
    nodes: int
    _edits: int = 0

    async def forget_hypervisors(self) -> None:
        names = [each["metadata"]["name"] for each in await self.kube.list("Hypervisor")]
        await in_parallel(self.kube.delete("Hypervisor", name) for name in names)

    async def first_sync(self, service: Service) -> float:
        """Start it on a fleet with no Hypervisors; the seconds until each has its status."""
        await self.forget_hypervisors()
        done = set()
        started = time.perf_counter()
        await service.restart(wait=False)
        async for _, obj in self.kube.watch("Hypervisor"):
            if obj.get("status", {}).get("internalIp"):
                done.add(obj["metadata"]["name"])
            if len(done) == self.nodes:
                break
        return time.perf_counter() - started

    @asynccontextmanager
    async def editor(self) -> AsyncIterator[Callable[[int], "asyncio.Future[float]"]]:
        """Gives a function that annotates a Node and times the way to its Hypervisor."""
        arrivals: dict[str, asyncio.Future[float]] = {}
        watching = asyncio.Event()

        async def watch() -> None:
            async for _, obj in self.kube.watch("Hypervisor"):
                watching.set()
                if arrival := arrivals.pop(_first_aggregate(obj), None):
                    arrival.set_result(time.perf_counter())

        async def edit(number: int) -> float:
            self._edits += 1
            value = f"edit-{self._edits}"
            arrival = arrivals[value] = asyncio.get_running_loop().create_future()
            patch = {"metadata": {"annotations": {AGGREGATES: value}}}
            started = time.perf_counter()
            await self.kube.patch("Node", node_name(number), patch)
            return await asyncio.wait_for(arrival, 600) - started

        task = asyncio.create_task(watch())
        try:
            await watching.wait()
            yield lambda number: asyncio.ensure_future(edit(number))
        finally:
            task.cancel()


def _first_aggregate(hypervisor: Object) -> str:
    return next(iter(hypervisor["spec"]["aggregates"]), "")


@asynccontextmanager
async def rig(
    nodes: int, *crds: str, controllers: bool = False, clusters: int = 1
) -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        plane = stack.enter_context(ControlPlane(controllers=controllers, clusters=clusters))
        kube = await stack.enter_async_context(Kube(plane))
        await create_namespace(kube, NAMESPACE)
        await install_crds(kube, *crds)
        print(f"Kubernetes {plane.version}; creating {nodes} Nodes ...", flush=True)
        await in_parallel(kube.create(compute_node(number)) for number in range(nodes))
        yield Rig(kube, await stack.enter_async_context(Services(kube)), nodes)
