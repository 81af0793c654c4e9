"""The service as its manifests ship it, and small real workloads."""

import asyncio
import contextlib
import json

import aiohttp

from fakes.cluster.install import NAMESPACE, build
from fakes.cluster.nodes.supplies import BUSYBOX, IMAGE
from fakes.waiting import eventually

PORT = 8000


def name_of(obj):
    return obj["metadata"]["name"]


def kubectl(kube, *arguments, **how):
    return asyncio.to_thread(kube.plane.kubectl, *arguments, **how)


def shipped(*components, env=None):
    """What a user's overlay gives: the image's name and some variables are all that differs."""
    objects = build(*components)
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    container["image"] = IMAGE
    container["env"] += [{"name": name, "value": value} for name, value in (env or {}).items()]
    return objects


async def apply(kube, *objects):
    await kubectl(kube, "apply", "-f", "-", stdin="\n".join(map(json.dumps, objects)))


async def deploy(kube, *components, env=None):
    await apply(kube, *shipped(*components, env=env))
    return await rolled_out(kube)


async def rolled_out(kube, name="reconciler", namespace=NAMESPACE):
    """A Deployment's pods, once all are new and ready and the old ones have gone."""

    async def pods():
        deployment = await kube.get("Deployment", name, namespace)
        spec, status = deployment["spec"], deployment["status"]
        assert status["observedGeneration"] == deployment["metadata"]["generation"]
        assert status["updatedReplicas"] == status["readyReplicas"] == spec["replicas"], status
        found = await kube.list("Pod", namespace, labels=spec["selector"]["matchLabels"])
        found = [p for p in found if p["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet"]
        assert len(found) == spec["replicas"], list(map(name_of, found))
        return found

    return await eventually(pods, 90)


def missing_rights(plane):
    """The requests of pods that RBAC has refused."""
    by_pods = (e for e in plane.audit.since() if e.user.startswith("system:serviceaccount:"))
    return [each for each in by_pods if each.code == 403 and not each.authorized]


def holder(lease):
    """The name of the pod that leads, or an empty string."""
    return (lease["spec"].get("holderIdentity") or "").partition("_")[0]


def secret(name, namespace=NAMESPACE, **data):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}


def web_server(stop_seconds=0):
    """A container that answers on PORT, and goes on doing so for a while after SIGTERM."""
    script = f"""
        trap 'sleep {stop_seconds}; exit 0' TERM
        hostname >/tmp/index.html
        httpd -f -p {PORT} -h /tmp &
        wait
    """
    probe = {"httpGet": {"port": PORT}, "periodSeconds": 1, "timeoutSeconds": 5}
    command = ["sh", "-c", script]
    return {"name": "main", "image": BUSYBOX, "command": command, "readinessProbe": probe}


async def answers(ip):
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
        timeout = aiohttp.ClientTimeout(total=5)
        async with aiohttp.request("GET", f"http://{ip}:{PORT}/", timeout=timeout) as response:
            return response.status == 200 and bool(await response.text())
    return False


@contextlib.asynccontextmanager
async def meanwhile(*coroutines):
    """They run for as long as the block does, and a failure of theirs is raised at its end."""
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


async def record(kube, kind, namespace, into):
    """Append each state of each object."""
    async for _, obj in kube.watch(kind, namespace):
        into.append(obj)
