"""One namespace's slow admission webhook, with every feature on."""

import asyncio
import base64
import contextlib
import time
from collections import Counter

import aiohttp
import pytest
from aiohttp import web

from fakes import everything
from fakes.cluster.install import create_namespace
from fakes.hetzner import FakeHetzner
from fakes.waiting import eventually
from tests.e2e.policy_hold.builders import FINALIZER, finalizers_are, policy
from tests.e2e.sandboxes.builders import POOL_NAME, Site

# Creates go out in waves of 1, 2, 4 and 8, so holding the first would hold few requests.
_ADMITTED_PER_POOL = 7


@contextlib.asynccontextmanager
async def stalling_webhook(plane, kube, namespace):
    """Admits each Pool's first pods, then answers no more. Gives the calls that it holds."""
    calls, held, ending = Counter(), [], asyncio.Event()

    async def admit(incoming):
        request = (await incoming.json())["request"]
        pool = request["object"]["metadata"].get("labels", {}).get(POOL_NAME)
        calls[pool] += 1
        if pool and calls[pool] > _ADMITTED_PER_POOL:
            held.append(time.monotonic())
            await ending.wait()
        response = {"uid": request["uid"], "allowed": not ending.is_set()}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(review | {"response": response})

    async def is_called():
        metadata = {"name": "probe", "namespace": namespace}
        body = {"metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        await kube.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", body)
        return calls

    app = web.Application()
    app.router.add_post("/", admit)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=plane.serving_context()).start()
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        webhook = {
            "name": "slow.example.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "rules": [rule | {"operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "clientConfig": {
                "url": f"https://127.0.0.1:{runner.addresses[0][1]}/",
                "caBundle": base64.b64encode(plane.ca_file.read_bytes()).decode(),
            },
        }
        await kube.create(
            {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "ValidatingWebhookConfiguration",
                "metadata": {"name": "slow"},
                "webhooks": [webhook],
            }
        )
        await eventually(is_called)
        yield held
    finally:
        ending.set()
        await runner.cleanup()


@pytest.mark.slow
async def test_a_namespace_with_a_stalled_webhook_holds_up_no_other_namespace_or_feature(
    plane, kube, namespace, crds, start_service
):
    await crds(*everything.CRDS)
    neighbour = Site(kube, await create_namespace(kube))
    async with FakeHetzner() as hetzner, stalling_webhook(plane, kube, namespace) as held:
        service = await start_service(*everything.COMPONENTS, env=everything.environment(hetzner))
        await service.idle()
        for number in range(12):  # More than there are workers.
            await Site(kube, namespace).add_pool(f"p{number}", buffer=(300, 300), size=(0, 300))
        await eventually(lambda: len(held) >= 48)

        mark = plane.audit.mark()
        await kube.create(policy("web", namespace))
        await neighbour.add_pool("p", buffer=(1, 1))
        await finalizers_are(kube, "web", namespace, FINALIZER)
        await eventually(neighbour.pods)
        assert time.monotonic() - held[0] < 30  # No call has timed out and freed its slot.
        assert await service.metric("leader_election_master_status") == 1

        # By the server's clock, which leaves out this test's own polling.
        entries = plane.audit.since(mark, writes=True)

        def first(verb, resource, where):
            wanted = (verb, resource, where)
            return min(e.received for e in entries if (e.verb, e.resource, e.namespace) == wanted)

        waits = [
            first("patch", "networkpolicies", namespace)
            - first("create", "networkpolicies", namespace),
            first("create", "pods", neighbour.namespace)
            - first("create", "pools", neighbour.namespace),
        ]
        assert max(waits).total_seconds() < 1
        service.kill()


async def test_the_local_server_applies_priority_and_fairness(plane):
    headers = {"Authorization": f"Bearer {plane.token}"}
    async with aiohttp.request(
        "GET", f"{plane.url}/api/v1/namespaces", headers=headers, ssl=plane.ssl_context()
    ) as response:
        assert "X-Kubernetes-PF-FlowSchema-UID" in response.headers
