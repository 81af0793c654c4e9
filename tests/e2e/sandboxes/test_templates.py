import json

from fakes.cluster.install import NAMESPACE
from fakes.waiting import eventually
from reconciler.features.sandboxes import merge
from tests.e2e.sandboxes.builders import (
    ENDPOINTS,
    RELEASE,
    STATUS,
    annotation,
    conditions,
    findings,
    listed,
    task,
    template,
)


async def test_template_pods_are_patched_recreated_and_collected(kubelet, site, start_service):
    await start_service("sandboxes")
    patch = {"spec": {"containers": [{"name": "sandbox", "env": [{"name": "N", "value": "0"}]}]}}
    with kubelet.hold_starts(lambda pod: pod["metadata"]["name"] == "s-0", reason="ErrImagePull"):
        await site.add("s", replicas=1, template=template(), shardPatches=[patch])
        waiting = await site.until("s", lambda s: annotation(s, ENDPOINTS) == [""], allocated=1)
        assert waiting["status"]["phase"] == "Pending"
        assert conditions(waiting)["Progressing"]["reason"] == "Creating"
    await site.running("s")
    await site.edit("s", replicas=2, template=template("shell:2"))
    await site.running("s", 2)
    pods = await site.pods()
    first, second = (pods[name]["spec"]["containers"][0] for name in ("s-0", "s-1"))
    assert (first["image"], first["env"]) == ("shell:1", [{"name": "N", "value": "0"}])
    assert (second["image"], "env" in second) == ("shell:2", False)
    assert pods["s-1"]["metadata"]["labels"] == {
        "app": "shell",
        "batch-sandbox.sandbox.opensandbox.io/name": "s",
        "batch-sandbox.sandbox.opensandbox.io/pod-index": "1",
    }

    await site.delete("s-1", "Pod")
    uid = pods["s-1"]["metadata"]["uid"]
    await site.until("s-1", lambda pod: pod["metadata"]["uid"] != uid, "Pod")
    await site.remove("s")
    await site.gone("s-0", "Pod")


async def test_any_pool_means_the_best_one_by_the_profile(kube, site, start_service):
    await start_service("sandboxes")
    await site.add("s", "*", template=template("gpu:1"))
    await site.add_pool("a", buffer=(0, 0))
    await site.event("s", "FailedPoolAssign")
    await site.add_pool("b", buffer=(0, 0), size=(0, 0), template=template("gpu:1"))
    await site.until("s", lambda s: "PoolAllocationPending" in conditions(s), phase="Pending")
    await site.edit("b", "Pool", capacitySpec={"poolMax": 5})
    assert set(await site.running("s")) == (await site.pods("b")).keys()

    await site.add("odd", "*", template=template("other:1"))
    await site.event("odd", "FailedPoolAssign")
    profile = {
        "name": "default",
        "plugins": {"predicate": ["capacity"], "score": [{"name": "resbalance", "weight": 1}]},
        "pluginConf": [{"name": "resbalance", "args": {"strategy": "MostAllocated"}}],
    }
    metadata = {"name": "pool-assign-profiles", "namespace": NAMESPACE}
    data = {"profiles": json.dumps([profile])}
    await kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    await site.running("odd")
    assert (await site.get("odd"))["spec"]["poolRef"] == "b"


async def test_bad_input_gets_a_warning_and_harms_nothing(site, start_service):
    service = await start_service("sandboxes")
    await site.add_pool("a", buffer=(0, 0))
    pods = {}
    for name in ("cut", "blank", "release", "good"):
        await site.add(name, "a")
        (pods[name],) = await site.running(name)
    good = await site.get("good")
    service.kill()

    await site.annotate("cut", {STATUS: f'{{"pods":["{pods["cut"]}'})
    await site.annotate("blank", {STATUS: "[1]"})
    await site.annotate("release", {RELEASE: '{"pods":"all"}'})
    await site.add("twin", "a", annotations=good["metadata"]["annotations"])
    await site.add("no-template")
    await site.add("scalar", template={"spec": {"containers": "x"}})
    await site.add("patch", template=template(), shardPatches=[{"spec": {"$retainKeys": []}}])
    await site.add("refused", template=template(restartPolicy="Sometimes"))
    bad_task = [{"spec": {"process": {"args": [3600]}}}]
    await site.add("task", "a", taskTemplate=task(), shardTaskPatches=bad_task)
    await site.add_pool("upside-down", buffer=(3, 1))
    await site.add_pool("empty", template={"spec": {}})
    await service.restart()

    expected = {
        "cut": ("InvalidAllocation", "alloc-status is not a JSON object"),
        "blank": ("InvalidAllocation", "alloc-status is not a JSON object"),
        "release": ("InvalidAllocation", "alloc-release has"),
        "twin": ("InvalidAllocation", "belongs to BatchSandbox good"),
        "no-template": ("InvalidSpec", "spec.template is missing"),
        "scalar": ("InvalidSpec", "spec.containers"),
        "patch": ("InvalidSpec", "$retainKeys"),
        "task": ("InvalidSpec", "spec.shardTaskPatches[0]"),
        "upside-down": ("InvalidSpec", "bufferMin 3 is above bufferMax 1"),
        "empty": ("InvalidSpec", "containers"),
    }
    for name, (reason, cause) in expected.items():
        assert cause in await site.event(name, reason)
    assert "restartPolicy" in await site.event("refused", "FailedCreate")
    (pods["task"],) = listed(await site.until("task", phase="Pending", ready=1))
    await site.warm("a", 0, 5)
    assert (await site.pods()).keys() == set(pods.values())
    assert await findings(service) >= {(name, reason) for name, (reason, _) in expected.items()}

    for name in (*expected, "refused"):
        await site.remove(name, "Pool" if name in ("upside-down", "empty") else "BatchSandbox")

    async def only_the_good_one_is_left():
        return (await site.pods()).keys() == {pods["good"]}

    await eventually(only_the_good_one_is_left)
    assert await site.get("good") == good
    assert await service.metric("controller_runtime_reconcile_panics_total") == 0


def _env(*names, **more):
    return {"name": "sandbox", "env": [{"name": n, "value": "new"} for n in names], **more}


PATCHES = [
    {"containers": [_env("C", "X", "A", args=["b"])]},
    {"containers": [_env("X", "B", "Y")]},
    {"containers": [{"name": "new", "image": "i"}]},
    {"containers": [{"name": "side", "$patch": "delete"}]},
    {"containers": [{"name": "only", "image": "i"}, {"$patch": "replace"}]},
    {"containers": [{"name": "side", "ports": [{"containerPort": 2}]}]},
    {"nodeSelector": {"a": None, "c": "3"}, "tolerations": [{"operator": "Exists"}]},
    {"nodeSelector": {"$patch": "replace", "c": "3"}},
]


async def test_shard_patches_merge_as_on_the_api_server(kube, namespace):
    old = [{"name": name, "value": "old"} for name in "ABC"]
    containers = [
        {"name": "sandbox", "image": "i", "env": old, "args": ["a"]},
        {"name": "side", "image": "i", "ports": [{"containerPort": 1}]},
    ]
    spec = {"containers": containers, "nodeSelector": {"a": "1", "b": "2"}}

    async def stored(name, body):
        metadata = {"name": name, "namespace": namespace}
        obj = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": body}
        return (await kube.create(obj))["template"]

    for number, patch in enumerate({"spec": each} for each in PATCHES):
        (ours,) = merge.shards({"spec": spec}, [patch], "patches", merge.POD_KEYS)
        await stored(f"theirs-{number}", {"spec": spec})
        theirs = await kube.patch(
            "PodTemplate", f"theirs-{number}", {"template": patch}, namespace, strategic=True
        )
        assert await stored(f"ours-{number}", ours) == theirs["template"], patch
