"""Every oversized object, write loop, stalled webhook and hung executor of the tests at once."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from bench.rig import MIB, rig, table
from fakes import everything
from fakes.cluster.fleet import in_parallel
from fakes.cluster.install import create_namespace
from fakes.cluster.kube import Kube
from fakes.cluster.service import Service
from fakes.hetzner.fleet import Fleet
from fakes.kubelet import Kubelet
from fakes.sandboxes.executor import TaskExecutors
from fakes.waiting import eventually
from tests.e2e.hypervisors.builders import AGGREGATES, TRAITS, node
from tests.e2e.isolation import sandbox_objects
from tests.e2e.isolation.interference import ALTERATIONS, reverting, stalling_webhook
from tests.e2e.policy_hold.builders import policy
from tests.e2e.sandboxes.builders import Site, name_of, task, template
from tests.e2e.sandboxes.webhook import altering_pods
from tests.e2e.snapshot_cpu.builders import class_map

_LAG = "reconciler_event_loop_lag_seconds_bucket"
_HUNG_SANDBOXES, _REPLICAS = 200, 4


async def _oversized(kube: Kube, fleet: Fleet) -> None:
    namespace = await create_namespace(kube)
    await sandbox_objects.no_pods(kube, namespace)
    await in_parallel(kube.create(body) for body in sandbox_objects.all_of_them(namespace))

    await fleet.add_class(placementGroupStrategy="none")
    await fleet.add_pool(replicas=1_000_000)

    words = [f"w{number:x}" for number in range(20_000)]
    await kube.create(class_map(**dict.fromkeys(words, "A")))
    await kube.create(node("annotated", annotations={AGGREGATES: ",".join(words)}))
    terms = [{"key": word, "operator": "DoesNotExist"} for word in words]
    selecting = {"spec": {"podSelector": {"matchExpressions": terms}}}
    await kube.create(policy("selective", namespace) | selecting)


@asynccontextmanager
async def _write_loops(kube: Kube) -> AsyncIterator[None]:
    altered = {await create_namespace(kube): patch for patch in ALTERATIONS.values()}
    stripped = {"metadata": {"finalizers": None}}
    theirs = {"spec": {"customTraits": ["B"]}}
    async with (
        altering_pods(kube, altered),
        reverting(kube, "NetworkPolicy", lambda o: o["metadata"].get("finalizers"), stripped),
        reverting(kube, "Hypervisor", lambda o: o["spec"]["customTraits"] == ["A"], theirs),
    ):
        for namespace in altered:
            await Site(kube, namespace).add_pool("p", buffer=(4, 4))
        await kube.create(policy("reverted", "default"))
        await kube.create(node("reverted", annotations={TRAITS: "A"}))
        yield


@asynccontextmanager
async def _stalls(kube: Kube, kubelet: Kubelet) -> AsyncIterator[None]:
    stalled = Site(kube, await create_namespace(kube))
    hung = Site(kube, await create_namespace(kube))
    async with (
        stalling_webhook(kube, stalled.namespace),
        TaskExecutors(kubelet, hung=lambda pod: name_of(pod).startswith("hung")) as executors,
    ):
        for number in range(4):
            await stalled.add_pool(f"p{number}", buffer=(300, 300), size=(0, 300))
        how = {"replicas": _REPLICAS, "template": template(nodeName="a"), "taskTemplate": task()}
        for number in range(_HUNG_SANDBOXES):
            await hung.add(f"hung-{number}", **how)

        def all_are_called() -> bool:
            called = sum(each.hung and each.calls > 0 for each in executors.living().values())
            return called == _HUNG_SANDBOXES * _REPLICAS

        await eventually(all_are_called, 600)
        yield


async def _row(label: str, service: Service, kube: Kube, mark: int) -> Sequence[object]:
    counts = {float(s.labels["le"]): s.value for s in await service.samples() if s.name == _LAG}
    total = max(counts.values())
    longest = min(bound for bound, count in counts.items() if count == total)
    renewals = [
        entry.received
        for entry in kube.plane.audit.since(mark, user=service.user, writes=True)
        if entry.resource == "leases" and entry.code == 200
    ]
    gap = max(later - earlier for earlier, later in itertools.pairwise(renewals))
    return (
        label,
        f"{longest * 1000:.0f} ms",
        f"{total - counts[0.1]:.0f} of {total:.0f}",
        f"{gap.total_seconds():.1f} s",
        # A process that loses the Lease exits, and would not have answered.
        "yes" if await service.metric("leader_election_master_status") else "NO",
        f"{service.rss(peak=True) / MIB:.0f} MiB",
    )


async def run(seconds: float) -> None:
    async with AsyncExitStack() as stack:
        cluster = await stack.enter_async_context(rig(0, *everything.CRDS))
        kube = cluster.kube
        await create_namespace(kube, "default")
        kubelet = await stack.enter_async_context(Kubelet(kube))
        await kubelet.add_node("a", capacity={"pods": "5000"})
        fleet = await stack.enter_async_context(Fleet(kube, kubelet))
        env = everything.environment(fleet.api)
        service = await cluster.services(*everything.COMPONENTS, env=env)

        mark = kube.plane.audit.mark()
        await _oversized(kube, fleet)
        await stack.enter_async_context(_write_loops(kube))
        await stack.enter_async_context(_stalls(kube, kubelet))
        await asyncio.sleep(seconds)
        rows = [await _row("They arrive, and stay", service, kube, mark)]

        await service.restart()
        mark = kube.plane.audit.mark()
        await asyncio.sleep(seconds)
        rows.append(await _row("A restart among them", service, kube, mark))
        service.kill()
    header = ("", "Lag at most", "Over 100 ms", "Longest between renewals", "Leading", "Peak")
    table(header, rows)
