"""An image edit replaces three real nodes, under an application and under the service itself."""

import asyncio
import itertools

import pytest

from fakes.cluster.install import NAMESPACE, SERVICE_USER
from fakes.cluster.nodes.plane import HOST
from fakes.hetzner.fleet import Fleet
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import deployment, pdb, settled
from tests.nodes.builders import (
    PORT,
    answers,
    apply,
    holder,
    meanwhile,
    name_of,
    record,
    rolled_out,
    secret,
    shipped,
    web_server,
)


class Load:
    """What a load balancer does: steady requests to a Service's ready endpoints, with no retry."""

    def __init__(self, kube, namespace):
        self.answered, self.failed = [], []
        self._kube, self._namespace = kube, namespace
        self._ready = {}

    async def follow_endpoints(self):
        async for change, each in self._kube.watch("EndpointSlice", self._namespace):
            endpoints = [] if change == "DELETED" else each.get("endpoints") or []
            self._ready[name_of(each)] = [e for e in endpoints if e["conditions"]["ready"]]

    async def send(self):
        await eventually(lambda: self._ready)
        async with asyncio.TaskGroup() as requests:
            for turn in itertools.count():
                requests.create_task(self._request(turn))
                await asyncio.sleep(0.05)

    async def _request(self, turn):
        if not (ready := list(itertools.chain(*self._ready.values()))):
            self.failed.append("no endpoint is ready")
            return
        endpoint = ready[turn % len(ready)]
        answered = await answers(endpoint["addresses"][0])
        (self.answered if answered else self.failed).append(endpoint["nodeName"])


async def run_application(kube, namespace):
    web = deployment(namespace, 3)
    # As any application must, it serves on while its endpoint's removal gets around.
    web["spec"]["template"]["spec"]["containers"] = [web_server(stop_seconds=3)]
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "web", "namespace": namespace},
        "spec": {"selector": {"app": "web"}, "ports": [{"port": PORT}]},
    }
    await apply(kube, web, service, pdb(namespace, 2))
    return await rolled_out(kube, "web", namespace)


@pytest.fixture
async def fleet(kube, kubelets, crds):
    await crds("hetzner")
    fleet = Fleet(kube, kubelets)
    fleet.api.host = HOST
    async with fleet:
        yield fleet


@pytest.mark.timeout(600)
async def test_a_roll_evicts_the_leader_and_fails_no_request(
    plane, kube, kubelets, fleet, namespace, start_service
):
    # With no node to run on yet, the service makes the first three from outside the cluster.
    bootstrap = await start_service("hetzner-standalone", env=fleet.env)
    await fleet.add_class()
    await fleet.add_pool(replicas=3)
    await settled(fleet, 3)
    assert await bootstrap.stop() == 0
    old_nodes = set(map(name_of, await kube.list("Node")))

    env = fleet.env
    token = secret("hcloud-token", token=env.pop("HCLOUD_TOKEN"))
    await apply(kube, *shipped("hetzner-standalone", env=env), token)
    await run_application(kube, namespace)
    replicas = set(map(name_of, await rolled_out(kube)))

    load, leases, mark = Load(kube, namespace), [], plane.audit.mark()
    async with meanwhile(
        load.follow_endpoints(), load.send(), record(kube, "Lease", NAMESPACE, leases)
    ):
        await eventually(lambda: holder(leases[-1]) in replicas and len(set(load.answered)) == 3)
        leader = holder(leases[-1])
        image = fleet.project.add_image("Talos v1.10.0")
        await fleet.edit_class(imageSelector={"family": "talos", "version": "v1.10"})
        await settled(fleet, 3, lambda server: server.image == image.id, timeout=400)
        pods = await rolled_out(kube, "web", namespace)
        hosts = {pod["spec"]["nodeName"] for pod in pods}
        await eventually(lambda: hosts <= set(load.answered))

        assert load.failed == []
        assert old_nodes.isdisjoint(map(name_of, await kube.list("Node")))
        writes = plane.audit.since(mark, user=SERVICE_USER, writes=True)
        assert leader in {w.name for w in writes if (w.subresource, w.code) == ("eviction", 201)}
        assert not any((w.verb, w.resource) == ("delete", "pods") for w in writes)
        assert holder(leases[-1]) in set(map(name_of, await rolled_out(kube))) - replicas
        print(f"{len(load.answered)} requests were answered")  # Shown with -s.

        # The load would have noticed: here a node goes with no drain.
        await kubelets.remove_node(hosts.pop())
        await eventually(lambda: load.failed)
