"""Other controllers and webhooks that undo, alter or stall the service's writes."""

import asyncio
import base64
import contextlib
import time
from collections import Counter

from aiohttp import web

from fakes.cluster.kube import tolerating
from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import EVICT, POOL_NAME, REVISION

MERGE = "application/merge-patch+json"


@contextlib.asynccontextmanager
async def reverting(kube, kind, is_ours, patch):
    async def revert():
        resource = await kube.resource(kind)
        async for change, obj in kube.watch(kind):
            if change != "DELETED" and is_ours(obj):
                path = (
                    f"{resource.path(obj['metadata'].get('namespace'))}/{obj['metadata']['name']}"
                )
                with tolerating(404, 409):
                    manager = {"fieldManager": "gitops"}
                    await kube.request("PATCH", path, patch, params=manager, content_type=MERGE)

    task = asyncio.create_task(revert())
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


def label_path(label):
    return "/metadata/labels/" + label.replace("/", "~1")


ALTERATIONS = {
    "no-revision": [{"op": "remove", "path": label_path(REVISION)}],
    "no-owner": [{"op": "remove", "path": "/metadata/ownerReferences"}],
    "born-evicted": [{"op": "add", "path": label_path(EVICT), "value": ""}],
}


# Creates go out in waves of 1, 2, 4 and 8, so holding the first would hold few requests.
_ADMITTED_PER_POOL = 7


@contextlib.asynccontextmanager
async def stalling_webhook(kube, namespace):
    """Admits each Pool's first pods, then answers no more. Gives the calls that it holds."""
    plane = kube.plane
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
