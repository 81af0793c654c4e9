"""The rows of the poolRef guard. They hold with no CEL and no webhook, so also on 1.22."""

import json

import pytest

from fakes.cluster.install import crd_manifests
from fakes.cluster.kube import tolerating
from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import (
    ENDPOINTS,
    PAUSED,
    RELEASE,
    RELEASED,
    STATUS,
    annotation,
    conditions,
    findings,
    listed,
    stays_silent_across_a_restart,
    template,
)

REJECTED = "PoolRefUpdateRejected"


def message(requested):
    return (
        f'spec.poolRef "{requested}" cannot replace allocated Pool "a"; '
        "restore spec.poolRef to the allocated Pool"
    )


async def rejected(site, name, requested):
    return await site.until(
        name, lambda s: conditions(s)[REJECTED]["message"] == message(requested)
    )


async def warnings(site, name, count):
    async def said():
        found = await site.events(name, REJECTED)
        assert sum(each["count"] for each in found) == count
        assert {each["type"] for each in found} == {"Warning"}
        return sorted(each["message"] for each in found)

    return await eventually(said)


@pytest.fixture
async def two_pools(site):
    await site.add_pool("a", buffer=(1, 1))
    await site.add_pool("b", buffer=(0, 0), strategy="Noop")


async def test_an_allocation_stays_with_its_pool(plane, site, two_pools, start_service):
    service = await start_service("sandboxes")
    await site.add("s", "a")
    held = await site.running("s")
    before = await site.get("s")

    await site.edit("s", poolRef="b")
    sandbox = await rejected(site, "s", "b")
    assert conditions(sandbox)[REJECTED].items() >= {"status": "True", "reason": REJECTED}.items()
    assert sandbox["status"]["phase"] == "Succeed"
    assert conditions(sandbox)["Ready"] == conditions(before)["Ready"]
    assert sandbox["metadata"]["annotations"] == before["metadata"]["annotations"]
    assert await warnings(site, "s", 1) == [message("b")]
    assert ("s", REJECTED) in await findings(service)

    await site.edit("s", replicas=2)
    more = await site.running("s", 2)
    assert more[0] == held[0]
    assert set(more) <= (await site.pods("a")).keys()
    assert annotation(await site.get("s"), STATUS)["poolRef"] == "a"
    await site.warm("a", 1, 2)
    await site.warm("b", 0)
    await stays_silent_across_a_restart(service, plane)

    for requested in ("nowhere", "*"):
        await site.edit("s", poolRef=requested)
        assert (await rejected(site, "s", requested))["spec"]["poolRef"] == requested
    assert await warnings(site, "s", 3) == sorted(map(message, ("b", "nowhere", "*")))

    await site.edit("s", poolRef="a")
    await site.until("s", lambda s: conditions(s).keys() == {"Ready"})

    await site.annotate("s", {RELEASE: json.dumps({"pods": more})})
    await site.until("s", lambda s: len(listed(s, RELEASED)) == 2 and not annotation(s, ENDPOINTS))
    await site.edit("s", poolRef="b")
    await rejected(site, "s", "b")
    await warnings(site, "s", 4)
    assert await site.events("s", "PoolAssigned") == []
    assert await site.pods("b") == {}


async def test_a_first_binding_is_free(site, two_pools, start_service):
    await start_service("sandboxes")
    await site.add("changed", "nowhere")
    await site.event("changed", "PoolNotFound")
    assert "status" not in await site.get("changed")
    await site.edit("changed", poolRef="b")
    assert set(await site.running("changed")) <= (await site.pods("b")).keys()
    await site.event("changed", "Scheduled")

    await site.add("any", "*")
    assert set(await site.running("any")) <= (await site.pods("a")).keys()
    assert (await site.get("any"))["spec"]["poolRef"] == "a"
    await site.event("any", "PoolAssigned")

    await site.add("own", template=template())
    assert await site.running("own") == []
    for requested in ("a", "*"):
        await site.edit("own", poolRef=requested)
        own = await site.until(
            "own", lambda s, r=requested: f'"{r}"' in conditions(s)[REJECTED]["message"], ready=1
        )
        assert listed(own) == []
    await warnings(site, "own", 2)
    for name in ("changed", "any"):
        assert conditions(await site.get(name)).keys() == {"Ready"}


async def test_the_recorded_pool_recycles_at_the_end(site, two_pools, start_service):
    await start_service("sandboxes")
    pods = {}
    for name in ("deleted", "expired", "same", "moved"):
        await site.add(name, "a")
        (pods[name],) = await site.running(name)
        if name != "same":
            await site.edit(name, poolRef="b")
            await rejected(site, name, "b")
    await site.delete("deleted")
    await site.edit("expired", expireTime="2020-01-01T00:00:00.000001+00:00")
    for name in ("deleted", "expired"):
        await site.gone(name)
        await site.gone(pods[name], "Pod")  # Pool b would have kept it.

    for name in ("same", "moved"):
        await site.marked(name)
    await site.remove("a", "Pool")
    for name in ("same", "moved"):
        await site.event(name, "PoolNotFound")
    await site.remove("moved")
    await site.gone(pods["moved"], "Pod")
    await site.warm("b", 0)

    await site.add_pool("a", buffer=(1, 1))
    await site.warm("a", 1)
    assert await site.running("same") == [pods["same"]]
    await site.remove("same")


async def test_a_detach_gives_the_pods_back_if_there_is_a_template_to_go_on_from(
    site, two_pools, start_service
):
    service = await start_service("sandboxes")
    specs = {"bare": {}, "invalid": {"template": {"spec": {}}}, "own": {"template": template()}}
    for name, spec in specs.items():
        await site.add(name, "a", **spec)
    held = {name: await site.running(name) for name in specs}
    await site.edit("own", poolRef="b")
    await rejected(site, "own", "b")

    service.kill()
    for name, cleared in zip(specs, (None, None, ""), strict=True):
        await site.edit(name, poolRef=cleared)
    await site.add("next", "a", replicas=3)
    await service.restart()
    assert not set(await site.running("next", 3)) & set(held["own"])
    own = await site.until("own", lambda s: conditions(s).keys() == {"Ready"} and not listed(s))
    assert not own["metadata"].get("finalizers")
    assert own["metadata"]["annotations"].keys() == {ENDPOINTS}
    await site.gone(*held["own"], "Pod")
    await site.until("own-0", kind="Pod", phase="Running")
    for name in ("bare", "invalid"):
        await site.until(name, lambda s: "spec.template" in conditions(s)[REJECTED]["message"])
        assert await site.running(name) == held[name]


async def test_a_detach_that_has_begun_finishes_and_the_latest_reference_is_followed(
    site, two_pools, start_service
):
    await start_service("sandboxes")
    await site.add("s", "a", template=template())
    (pod,) = await site.marked("s")
    await site.annotate(pod, {PAUSED: "true"}, "Pod")  # Keeps the detach under way.
    await site.edit("s", poolRef=None)
    await site.until("s", ready=0)
    await site.edit("s", poolRef="b")
    await site.until("s", observedGeneration=3)
    await site.annotate(pod, {PAUSED: None}, "Pod")
    await site.gone(pod, "Pod")
    assert set(await site.running("s")) == (await site.pods("b")).keys()
    assert await site.events("s", REJECTED) == []
    assert await site.get("s-0", "Pod") is None


async def test_a_legacy_record_is_backfilled_or_bound_by_its_pods(site, two_pools, start_service):
    service = await start_service("sandboxes")
    pods = {}
    for name in ("plain", "edited"):
        await site.add(name, "a")
        pods[name] = await site.running(name)
    service.kill()
    for name, held in pods.items():
        await site.annotate(name, {STATUS: json.dumps({"pods": held})})
    await site.edit("edited", poolRef="b")
    await service.restart()

    filled = {"pods": pods["plain"], "poolRef": "a", "generation": 1}
    await site.until("plain", lambda s: annotation(s, STATUS) == filled)
    await site.edit("plain", poolRef="b")
    for name, held in pods.items():
        await rejected(site, name, "b")
        assert await site.running(name) == held
    assert annotation(await site.get("edited"), STATUS) == {"pods": pods["edited"]}
    await site.warm("a", 1, 2)
    assert await site.pods("b") == {}


async def _age_crds(plane, kube, site):
    """As before `PoolRefUpdateRejected`, `taskLastErrorMessage` and `updated` were added."""
    for crd in crd_manifests(plane, "opensandbox"):
        schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        status = schema["properties"]["status"]
        status.pop("x-kubernetes-preserve-unknown-fields", None)
        for field in ("updated", "taskLastErrorMessage"):
            status["properties"].pop(field, None)
        if crd["spec"]["names"]["kind"] == "BatchSandbox":
            types = ["Ready", "Progressing", "Paused", "PauseFailed", "ResumeFailed", "PodFailed"]
            status["properties"]["conditions"]["items"]["properties"]["type"]["enum"] = types
        patch = [{"op": "replace", "path": "/spec/versions", "value": crd["spec"]["versions"]}]
        await kube.patch("CustomResourceDefinition", crd["metadata"]["name"], patch)

    await site.add_pool("probe", buffer=(0, 0))
    await site.add("probe", replicas=0)
    counts = ["replicas", "allocated", "ready", "taskPending", "taskRunning", "taskSucceed"]
    zeros = dict.fromkeys([*counts, "taskFailed", "taskUnknown"], 0)
    probes = (
        ("Pool", {"total": 0, "allocated": 0, "available": 0, "revision": ""}, "updated", 1),
        ("BatchSandbox", zeros, "taskLastErrorMessage", "x"),
    )
    for kind, status, field, value in probes:

        async def is_pruned(kind=kind, body=status | {field: value}, field=field):
            with tolerating(429, 503):
                stored = await kube.patch(kind, "probe", {"status": body}, site.namespace, "status")
                return field not in stored["status"]

        await eventually(is_pruned)
        await site.remove("probe", kind)


async def test_an_older_crd_still_gets_the_guard_and_silence(
    plane, kube, kubelet, site, start_service
):
    await _age_crds(plane, kube, site)
    await site.add_pool("a", buffer=(1, 1))
    # Its pods take as long to start as we like.
    kubelet.hold_starts(lambda pod: pod["metadata"]["name"].startswith("slow"))
    await site.add_pool("slow", buffer=(2, 4))
    service = await start_service("sandboxes")
    await site.add("s", "a")
    held = await site.running("s")

    await site.edit("s", poolRef="slow", replicas=2)
    assert (await site.running("s", 2, observedGeneration=2))[0] == held[0]
    assert conditions(await site.get("s")).keys() == {"Ready"}
    assert await warnings(site, "s", 1) == [message("slow")]
    assert len(service.logs(condition=REJECTED)) == 1
    assert "updated" not in (await site.warm("a", 1, 2))["status"]
    await site.until("slow", kind="Pool", total=2, available=0)
    await service.idle()

    mark = plane.audit.mark()
    for kind, name in (("Pool", "a"), ("Pool", "slow"), ("BatchSandbox", "s")):
        before = await service.metric("controller_runtime_reconcile_total")
        await site.annotate(name, {"poke": "1"}, kind)

        async def has_looked(before=before):
            return await service.metric("controller_runtime_reconcile_total") > before

        await eventually(has_looked)
    await service.idle()
    assert service.writes(mark) == []

    await service.restart()
    await eventually(lambda: len(service.logs(condition=REJECTED)) == 2)
    await service.idle()
    await warnings(site, "s", 1)
    stored = [w for w in service.writes(mark) if w.resource != "events"]
    assert [(w.name, w.code) for w in stored] == [("s", 422)]
