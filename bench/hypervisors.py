"""The Node-to-Hypervisor job: a first sync, irrelevant events, edits and a restart."""

import itertools
import statistics
from collections.abc import Mapping
from pathlib import Path

from bench.contenders import contenders, prepared, turn_about
from bench.rig import MIB, Rig, compare, cpu, quiet, rig
from fakes.cluster.fleet import heartbeat, in_parallel
from fakes.cluster.service import Service

_UPDATES = 2000
_EDITS = 100
_FIGURES = (
    "CPU per irrelevant event (µs)",
    "Resident memory (MiB)",
    "CPU for a restart (s)",
    "CPU for the first sync (s)",
    "Time for the first sync (s)",
    "Edit to effect, median (ms)",
)
_beats = itertools.count(1)


async def _measure(fleet: Rig, service: Service) -> list[float]:
    """In the order of `_FIGURES`."""
    sync_time = await fleet.first_sync(service)
    sync_cpu = await quiet(service)

    before = cpu(service)
    await in_parallel(heartbeat(fleet.kube, n % fleet.nodes, next(_beats)) for n in range(_UPDATES))
    per_event = (await quiet(service) - before) / _UPDATES

    async with fleet.editor() as edit:
        before = cpu(service)
        latency = statistics.median([await edit(n % fleet.nodes) for n in range(_EDITS)])
        print(f"CPU for an edit: {(cpu(service) - before) / _EDITS * 1e3:.1f} ms", flush=True)
        memory = service.rss()
        await service.restart(wait=False)
        await edit(fleet.nodes - 1)  # Proves that it is up, and has got to the end of the list.
        restart_cpu = await quiet(service)
    service.kill()
    return [per_event * 1e6, memory / MIB, restart_cpu, sync_cpu, sync_time, latency * 1e3]


async def _compare(fleet: Rig, services: Mapping[str, Service], rounds: int) -> None:
    results: dict[str, list[list[float]]] = {name: [] for name in services}
    for name, service in turn_about(services, rounds):
        results[name].append(await _measure(fleet, service))
        print(name, [round(figure, 2) for figure in results[name][-1]], flush=True)
    compare(_FIGURES, results)


async def run(nodes: int, rounds: int, against: str | None) -> None:
    async with rig(nodes, "hypervisor") as fleet:
        await _compare(fleet, await contenders(fleet.services, against, "hypervisors"), rounds)


async def run_beside_kopf(kopf: Path, nodes: int, rounds: int) -> None:
    async with rig(nodes, "hypervisor") as fleet:
        plane = fleet.kube.plane
        ours = await prepared(fleet.services, "hypervisors")
        job = Path(__file__).with_name("kopf_job.py")
        theirs = await fleet.services(
            "hypervisors",
            command=[kopf, "run", "--standalone", "--all-namespaces", "--quiet", job],
            env={"SERVER": plane.url, "TOKEN": ours.token, "CA": str(plane.ca_file)},
            start=False,
        )
        await _compare(fleet, {"reconciler": ours, "kopf": theirs}, rounds)
