"""The findings gauge, which is kept from the controllers' last plans and costs no request."""

import asyncio
from collections import Counter

import pytest

from fakes import everything
from fakes.cluster.install import NAMESPACE
from fakes.hetzner import Fault
from fakes.hetzner.fleet import Fleet
from fakes.proxy import FaultProxy
from fakes.waiting import eventually, until_passes
from tests.e2e.hypervisors.builders import node
from tests.e2e.outcomes import pause
from tests.e2e.policy_hold.builders import policy
from tests.e2e.sandboxes.builders import Site
from tests.e2e.snapshot_cpu.builders import class_map
from tests.e2e.teardown.builders import SMALL, condition, deploy, hive_config, obj
from tests.e2e.viewer import viewer_token

PERIOD = {"RECONCILER_FINDINGS_PERIOD": "100ms"}


async def gauge(service):
    return {
        (each.labels["feature"], each.labels["state"], each.labels["reason"]): each.value
        for each in await service.samples()
        if each.name == "reconciler_findings" and each.value
    }


async def counts(service, **expected):
    async def check():
        found = {r: await service.metric("reconciler_findings", reason=r) for r in expected}
        assert found == expected, await gauge(service)

    await until_passes(check)


def gate():
    """Ours, as far as its label and rules go. It matches no pod, so it is never called."""
    webhook = {
        "name": "gate.reconciler.internal",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "clientConfig": {"service": {"namespace": NAMESPACE, "name": "absent"}},
        "objectSelector": {"matchLabels": {"never": "true"}},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["pods"],
            }
        ],
    }
    labels = {"reconciler.internal/gate": "snapshot-cpu"}
    return obj("ValidatingWebhookConfiguration", "gate", labels=labels, webhooks=[webhook])


@pytest.mark.slow
async def test_at_rest_it_only_watches_and_the_gauge_follows_each_cause(
    plane, kube, kubelet, crds, namespace, start_service
):
    await crds(*everything.CRDS)
    await kubelet.add_node("worker")
    await kube.create(node("compute"))
    await kube.create(class_map(compute="A", late="A"))
    await kube.create(policy("own", NAMESPACE))
    await deploy(kube, "former", SMALL)
    await deploy(kube, "target", SMALL)
    await kube.create(hive_config("target"))
    site = Site(kube, namespace)
    await site.add_pool("p")
    await site.add("s", "p")
    async with Fleet(kube, kubelet) as fleet:
        fleet.api.rate_limit = fleet.api.remaining = 1_000_000
        await fleet.add_class()
        await fleet.add_pool(replicas=1)
        env = fleet.env | PERIOD | {"RECONCILER_HETZNER_POLL": "1s"}
        service = await start_service(*everything.COMPONENTS, env=env)
        await condition(kube, "Removed")
        await site.running("s")
        await site.warm("p", 2, 1)

        async def is_rolled_out():
            found = (await kube.get("NodePool", "workers"))["status"]["conditions"]
            return any((c["type"], c["status"]) == ("RolledOut", "True") for c in found)

        await eventually(is_rolled_out)
        await pause(kube, "BatchSandbox", "s", namespace)
        await pause(kube, "Node", "compute")
        await counts(service, NotEnforced=1, NodeAbsent=1, OwnNamespace=1)

        status = await service.cli("status", "-o", "json", token=await viewer_token(kube))
        listed = Counter(
            (feature["name"], each["state"], each["reason"])
            for feature in status.json()["features"]
            for each in feature["findings"]
        )
        assert ("sandboxes", "paused", "Paused") in listed

        async def agrees_with_status():
            assert await gauge(service) == listed

        await until_passes(agrees_with_status)
        await service.idle()

        mark, polled = plane.audit.mark(), len(fleet.api.sent("GET /servers"))
        asked = len(fleet.api.requests)
        await eventually(lambda: len(fleet.api.sent("GET /servers")) >= polled + 4)
        requests = plane.audit.since(mark, user=service.user)
        assert any(each.resource == "leases" for each in requests)
        others = Counter(
            (r.verb, r.resource) for r in requests if r.verb != "watch" and r.resource != "leases"
        )
        # A class's poll reads its user data, which no store keeps.
        assert others.keys() == {("get", "hcloudnodeclasses")}
        assert others.total() <= len(fleet.api.requests) - asked

        await site.remove("p", "Pool")
        await pause(kube, "BatchSandbox", "s", namespace, on=False)
        await pause(kube, "Node", "compute", on=False)
        await kube.delete("NetworkPolicy", "own", NAMESPACE)
        await kube.create(node("late"))
        await counts(service, Paused=0, OwnNamespace=0, NodeAbsent=0, NotEnforced=2)
        await kube.delete("Node", "late")
        await site.remove("s")
        await kube.create(gate())
        await counts(service, NodeAbsent=1, NotEnforced=0)
        await kube.delete("ValidatingWebhookConfiguration", "gate")
        await counts(service, NotEnforced=1)

        outage = fleet.api.inject(Fault("", html=502))
        await eventually(lambda: service.metric("reconciler_findings", reason="HetznerUnavailable"))
        outage.lift()

        async def only_these_are_left():
            assert {reason for *_, reason in await gauge(service)} == {"NodeAbsent", "NotEnforced"}

        await until_passes(only_these_are_left)


async def test_gates_that_cannot_be_watched_are_listed_and_hold_nothing_up(
    plane, kube, start_service
):
    await kube.create(node("a"))
    async with FaultProxy(plane) as proxy:
        gates = "validatingwebhookconfigurations"
        refusal = proxy.on(resource=gates, watch=True).answer(403, times=None)
        env = PERIOD | {"VK_NODE_NAME": "absent", "VK_SNAPSHOT_CPU_CLASS": "A"}
        service = await start_service("snapshot-cpu", env=env, server=proxy.url)
        await asyncio.gather(refusal.wait(), counts(service, NodeAbsent=1))
        await kube.create(class_map(a="A"))
        await counts(service, NotEnforced=1)
        await kube.create(gate())
        await counts(service, NotEnforced=0)
        with proxy.on(resource=gates, list=True).answer(403, times=None):
            await counts(service, GatesUnknown=1)
            assert (await service.get("/readyz")).status == 200
        await counts(service, GatesUnknown=0)
