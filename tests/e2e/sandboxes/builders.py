"""Pools and sandboxes as users write them, and a namespace to look at them in."""

import json

from fakes.waiting import eventually, until_passes

API = "sandbox.opensandbox.io/v1alpha1"
STATUS = "sandbox.opensandbox.io/alloc-status"
RELEASE = "sandbox.opensandbox.io/alloc-release"
RELEASED = "sandbox.opensandbox.io/alloc-released"
ENDPOINTS = "sandbox.opensandbox.io/endpoints"
POOL_NAME = "sandbox.opensandbox.io/pool-name"
REVISION = "sandbox.opensandbox.io/pool-revision"
EVICT = "pool.opensandbox.io/evict"
POOL_ALLOCATION = "pool.sandbox.opensandbox.io/pool-allocation"
TASK_CLEANUP = "batch-sandbox.sandbox.opensandbox.io/task-cleanup"
PAUSED = "reconciler.internal/paused"
REPLACE_LOST = "reconciler.internal/replace-lost-pods"
MARK = "reconciler.internal/sandbox-uid"
SANDBOX_NAME = "batch-sandbox.sandbox.opensandbox.io/name"
KEEP_NODE = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
REGISTRY = "registry.test/snaps"
WITH_SNAPSHOTS = {"RECONCILER_SANDBOXES_SNAPSHOT_REGISTRY": REGISTRY}


def template(image="shell:1", *others, **spec):
    containers = [{"name": name, "image": image} for name in ("sandbox", *others)]
    return {"metadata": {"labels": {"app": "shell"}}, "spec": {"containers": containers, **spec}}


def task(*command, **process):
    return {"spec": {"process": {"command": list(command or ["work"]), **process}}}


def _object(kind, name, namespace, annotations, spec):
    metadata = {"name": name, "namespace": namespace, "annotations": annotations or {}}
    return {"apiVersion": API, "kind": kind, "metadata": metadata, "spec": spec}


def pool(name, namespace="default", buffer=(2, 2), size=(0, 10), strategy="Delete", **spec):
    fields = ("bufferMin", "bufferMax", "poolMin", "poolMax")
    defaults = {
        "template": template(),
        "capacitySpec": dict(zip(fields, (*buffer, *size), strict=True)),
        "scaleStrategy": {"maxUnavailable": "100%"},
        "recycleStrategy": {"type": strategy},
    }
    return _object("Pool", name, namespace, spec.pop("annotations", None), defaults | spec)


def sandbox(name, namespace="default", pool=None, replicas=1, annotations=None, **spec):
    spec = {"replicas": replicas, **({"poolRef": pool} if pool else {}), **spec}
    return _object("BatchSandbox", name, namespace, annotations, spec)


def annotation(obj, key):
    return json.loads(obj["metadata"].get("annotations", {}).get(key) or "null")


def listed(obj, key=STATUS):
    return (annotation(obj, key) or {}).get("pods", [])


def conditions(obj):
    return {each["type"]: each for each in obj.get("status", {}).get("conditions", [])}


def name_of(obj):
    return obj["metadata"]["name"]


def backed_up(obj):
    """As a backup tool restores it: with no uid, status or owners."""
    kept = ("name", "namespace", "labels", "annotations", "finalizers")
    metadata = {key: value for key, value in obj["metadata"].items() if key in kept}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}


class Site:
    """One namespace."""

    def __init__(self, kube, namespace):
        self.kube = kube
        self.namespace = namespace

    async def add_pool(self, name, **how):
        return await self.kube.create(pool(name, self.namespace, **how))

    async def add(self, name, pool=None, **how):
        return await self.kube.create(sandbox(name, self.namespace, pool, **how))

    async def get(self, name, kind="BatchSandbox"):
        return await self.kube.get(kind, name, self.namespace)

    async def edit(self, name, kind="BatchSandbox", **spec):
        return await self.kube.patch(kind, name, {"spec": spec}, self.namespace)

    async def annotate(self, name, annotations, kind="BatchSandbox"):
        patch = {"metadata": {"annotations": annotations}}
        return await self.kube.patch(kind, name, patch, self.namespace)

    async def delete(self, name, kind="BatchSandbox"):
        await self.kube.delete(kind, name, self.namespace)

    async def gone(self, name, kind="BatchSandbox"):
        async def is_gone():
            assert await self.get(name, kind) is None

        await until_passes(is_gone)

    async def remove(self, name, kind="BatchSandbox"):
        await self.delete(name, kind)
        await self.gone(name, kind)

    async def pods(self, pool=None):
        """By name; not those that are terminating."""
        found = await self.kube.list("Pod", self.namespace, labels=pool and {POOL_NAME: pool})
        return {name_of(p): p for p in found if "deletionTimestamp" not in p["metadata"]}

    async def until(self, name, check=bool, kind="BatchSandbox", **status):
        """The object, once its status has these fields and it passes `check`."""

        async def reached():
            obj = await self.get(name, kind)
            assert obj, f"{kind} {name} does not exist"
            obj["metadata"].pop("managedFields", None)
            assert {key: obj["status"].get(key) for key in status} == status, obj["status"]
            assert check(obj), obj
            return obj

        return await eventually(reached, 90)

    async def warm(self, name, available, allocated=0, **status):
        counts = {"available": available, "allocated": allocated, "total": available + allocated}
        return await self.until(name, kind="Pool", **counts | status)

    async def running(self, name, ready=1, **status):
        """The names in its record, once it is delivered."""

        def has_endpoints(obj):
            return len([ip for ip in annotation(obj, ENDPOINTS) or () if ip]) == ready

        return listed(await self.until(name, has_endpoints, phase="Succeed", ready=ready, **status))

    async def marked(self, name):
        """Its pool pods by name, once each has its mark."""
        sandbox = await self.until(name, listed)

        async def all_marked():
            pods = {k: pod for k, pod in (await self.pods()).items() if k in listed(sandbox)}
            marks = [pod["metadata"]["labels"].get(MARK) for pod in pods.values()]
            assert marks == [sandbox["metadata"]["uid"]] * len(listed(sandbox))
            return pods

        return await eventually(all_marked)

    async def events(self, name, reason):
        return await self.kube.events(self.namespace, name=name, reason=reason)

    async def event(self, name, reason):
        """The message of the first one, once there is one."""
        return (await eventually(lambda: self.events(name, reason)))[0]["message"]


async def findings(service, **how):
    """What `reconciler status` says, as a set of (name, reason)."""
    result = await service.cli("status", "-o", "json", **how)
    (feature,) = result.json()["features"]
    return {(each["name"], each["reason"]) for each in feature["findings"]}


async def stays_silent_across_a_restart(service, plane):
    await service.idle()
    mark = plane.audit.mark()
    await service.restart()
    await service.idle()
    assert [w for w in service.writes(mark) if w.resource != "events" or w.code != 409] == []
