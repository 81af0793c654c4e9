"""Pools and sandboxes whose numbers or sizes are out of all proportion, as bodies to create.

The caller refuses the namespace's pods, as with `no_pods`: the valid ones ask for a million.
"""

import json

from fakes.cluster.install import NAMESPACE
from tests.e2e.sandboxes.builders import STATUS, pool, sandbox, task, template

INT32 = 2**31 - 1


def env(count):
    return [{"name": f"V{number}", "value": "x"} for number in range(count)]


def task_patches(namespace, name="task-patches", patches=10_000, variables=1_000):
    """730 KB as it stands."""
    shards = [
        {"spec": {"process": {"env": [{"name": "SHARD", "value": str(number)}]}}}
        for number in range(patches)
    ]
    tasks = task(env=env(variables))
    return sandbox(name, namespace, "absent", taskTemplate=tasks, shardTaskPatches=shards)


def pod_patches(namespace, name="pod-patches", patches=10_000, variables=1_000, replicas=1):
    base = template()
    base["spec"]["containers"][0]["env"] = env(variables)
    shards = [
        {"spec": {"containers": [{"name": "sandbox", "env": [{"name": "SHARD", "value": str(n)}]}]}}
        for n in range(patches)
    ]
    return sandbox(name, namespace, replicas=replicas, template=base, shardPatches=shards)


def long_record(namespace, name, pods):
    """None of the pods exists."""
    record = {"pods": [f"{number:x}" for number in range(pods)], "poolRef": "absent"}
    text = json.dumps(record, separators=(",", ":"))
    return sandbox(name, namespace, "absent", annotations={STATUS: text})


def beyond_the_limits(namespace):
    """Each with the reason of the Warning that it gets."""
    invalid = [
        task_patches(namespace),
        pod_patches(namespace),
        sandbox("replicas", namespace, replicas=INT32, template=template()),
        sandbox("pooled-replicas", namespace, "no-maximum", replicas=INT32),
        pool("buffer", namespace, buffer=(INT32, INT32), size=(0, INT32)),
    ]
    record = long_record(namespace, "record", 37_000)
    return [*((each, "InvalidSpec") for each in invalid), (record, "InvalidAllocation")]


def at_the_limits(namespace):
    """Valid, and about as costly as a valid object can be."""
    one_by_one = {"scaleStrategy": {"maxUnavailable": 1}}
    return [
        task_patches(namespace, "most-task-patches", patches=1_000),
        pod_patches(namespace, "most-pod-patches", patches=1_000, replicas=1_000),
        long_record(namespace, "longest-record", 5_000),
        pool("no-maximum", namespace, buffer=(1, INT32), size=(0, INT32)),
        pool("largest", namespace, buffer=(10_000, 10_000), size=(0, INT32), **one_by_one),
    ]


def many_replicas(namespace, count=200):
    return [
        sandbox(f"wide-{n}", namespace, replicas=5_000, template=template()) for n in range(count)
    ]


def many_pools(namespace, count=300):
    """Empty Pools, and a sandbox that is compared with each and fits none."""
    pools = [pool(f"empty-{n}", namespace, buffer=(0, 0)) for n in range(count)]
    return [*pools, sandbox("choosy", namespace, "*", template=template("other:1"))]


def long_profile():
    """Nearly the 1 MiB that a ConfigMap may hold."""
    profile = {"name": "default", "plugins": {"predicate": ["image"] * 110_000}}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "pool-assign-profiles", "namespace": NAMESPACE},
        "data": {"profiles": json.dumps([profile])},
    }


def all_of_them(namespace):
    return [
        long_profile(),
        *(each for each, _ in beyond_the_limits(namespace)),
        *at_the_limits(namespace),
        *many_replicas(namespace),
        *many_pools(namespace),
    ]


async def no_pods(kube, namespace):
    """A ResourceQuota named `no-pods`. The test plane has no controller to write its status."""
    none = {"pods": "0"}
    metadata = {"name": "no-pods", "namespace": namespace}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata}
    stored = await kube.create(quota | {"spec": {"hard": none}})
    await kube.replace(stored | {"status": {"hard": none, "used": none}}, "status")
