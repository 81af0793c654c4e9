"""The same job in the service and in kopf, turn about, on the same cluster."""

import itertools
import statistics
from pathlib import Path

from bench.rig import MIB, Rig, cpu, quiet, rig, table
from fakes.cluster.fleet import heartbeat, in_parallel
from fakes.cluster.service import Service

_UPDATES = 2000
_EDITS = 100
_TARGETS = {
    "CPU per irrelevant event (µs)": 0.15,
    "Resident memory (MiB)": 0.62,
    "CPU for a restart (s)": 0.20,
    "CPU for the first sync (s)": 0.60,
    "Time for the first sync (s)": 0.85,
    "Edit to effect, median (ms)": 0.85,
}
_beats = itertools.count(1)


async def _measure(fleet: Rig, service: Service) -> list[float]:
    """In the order of `_TARGETS`."""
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


async def run(kopf: Path, nodes: int, rounds: int) -> None:
    async with rig(nodes, "hypervisor") as fleet:
        plane = fleet.kube.plane
        ours = await fleet.services("hypervisors", start=False)
        job = Path(__file__).with_name("kopf_job.py")
        theirs = await fleet.services(
            "hypervisors",
            command=[kopf, "run", "--standalone", "--all-namespaces", "--quiet", job],
            env={"SERVER": plane.url, "TOKEN": ours.token, "CA": str(plane.ca_file)},
            start=False,
        )
        results: dict[str, list[list[float]]] = {"reconciler": [], "kopf": []}
        for _ in range(rounds):
            for name, service in zip(results, (ours, theirs), strict=True):
                results[name].append(await _measure(fleet, service))
                print(name, [round(figure, 2) for figure in results[name][-1]], flush=True)
    medians = [map(statistics.median, zip(*runs, strict=True)) for runs in results.values()]
    table(
        ("Figure", "reconciler", "kopf", "Ratio", "Target"),
        (
            (name, round(mine, 2), round(other, 2), f"{mine / other:.2f}", f"{target:.2f}")
            for (name, target), mine, other in zip(_TARGETS.items(), *medians, strict=True)
        ),
    )
