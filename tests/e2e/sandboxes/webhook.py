"""A mutating admission webhook on loopback."""

import base64
import contextlib
import json

from aiohttp import web

from fakes.waiting import eventually


@contextlib.asynccontextmanager
async def altering_pods(kube, patches):
    """Applies `patches[namespace]`, a JSON patch, to each Pool's pod that is created there."""
    calls = []

    async def admit(incoming):
        request = (await incoming.json())["request"]
        calls.append(request["uid"])
        response = {"uid": request["uid"], "allowed": True}
        if not request["dryRun"] and (patch := patches.get(request["namespace"])):
            encoded = base64.b64encode(json.dumps(patch).encode()).decode()
            response |= {"patchType": "JSONPatch", "patch": encoded}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(review | {"response": response})

    async def is_called():
        body = {
            "metadata": {"name": "probe"},
            "spec": {"containers": [{"name": "a", "image": "a"}]},
        }
        await kube.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", body)
        return calls

    app = web.Application()
    app.router.add_post("/", admit)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=kube.plane.serving_context()).start()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    webhook = {
        "name": "alter.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "rules": [rule | {"operations": ["CREATE"]}],
        "clientConfig": {
            "url": f"https://127.0.0.1:{runner.addresses[0][1]}/",
            "caBundle": base64.b64encode(kube.plane.ca_file.read_bytes()).decode(),
        },
    }
    kind = "MutatingWebhookConfiguration"
    try:
        await kube.create(
            {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": kind,
                "metadata": {"name": "alter"},
                "webhooks": [webhook],
            }
        )
        await eventually(is_called)
        yield
    finally:
        await kube.delete(kind, "alter")
        await runner.cleanup()
