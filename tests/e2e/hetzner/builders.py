"""Questions that the Hetzner tests ask of the cluster, the fake and the service."""

import asyncio
import itertools
import json

from fakes.waiting import eventually
from tests.e2e.viewer import checker_token, stored_by_viewer, viewer_token

QUICK = {"POLL": "1s", "POOL_BACKOFF": "1s", "SHORTEST_DRAIN": "200ms"}
FIRST_PAGE = r"GET /servers\?label_selector=[^,&]*cluster(=|%3D)prod&page=1&"


def condition(obj, type_):
    return next((c for c in obj.get("status", {}).get("conditions", []) if c["type"] == type_), {})


def names(objects):
    return {obj["metadata"]["name"] for obj in objects}


async def polls(fleet, count=2, pattern=FIRST_PAGE):
    """Wait until the service has asked Hetzner again, and so has acted on the answer before."""
    target = len(fleet.api.sent(pattern)) + count
    await eventually(lambda: len(fleet.api.sent(pattern)) >= target)


async def view(service, *arguments, **how):
    """Run a read-only command as a viewer, and see that it stores nothing."""
    kube = service._kube
    token = await (checker_token if arguments[0] == "check" else viewer_token)(kube)
    mark = kube.plane.audit.mark()
    result = await service.cli(*arguments, token=token, **how)
    assert stored_by_viewer(kube.plane, mark) == []
    return result


async def findings(service, **how):
    result = await view(service, "status", "-o", "json", **how)
    assert result.code == 0, result.stderr
    (feature,) = result.json()["features"]
    return feature["findings"]


async def reasons(service, **how):
    return {(finding["name"], finding["reason"]) for finding in await findings(service, **how)}


async def plan(service, *objects, **how):
    text = "\n---\n".join(map(json.dumps, objects))
    result = await view(service, "plan", "-f", "-", "-o", "json", stdin=text, **how)
    assert result.code != 2, result.stderr
    return result.json()["findings"]


def with_effect(found, effect):
    return {finding["name"] for finding in found if finding["effect"] == effect}


async def inherit(fleet, count, **fields):
    for batch in range(0, count, 20):
        numbers = range(batch, min(batch + 20, count))
        await asyncio.gather(*(fleet.add_inherited(f"n{n}", **fields) for n in numbers))


async def hourly_requests(fleet, poll):
    """What an hour costs at the default poll of 5 minutes, measured over four short ones."""
    await polls(fleet, 6)
    starts = fleet.api.sent(FIRST_PAGE)[-5:]
    assert min(b.at - a.at for a, b in itertools.pairwise(starts)) >= poll
    periodic = [r for r in fleet.api.requests if starts[0].at <= r.at < starts[-1].at]
    once = set(map(id, fleet.api.sent("/server_types|/locations")))
    return len(periodic) / 4 * 12 + len(once)


def deployment(namespace, replicas, annotations=None):
    pod = {
        "metadata": {"labels": {"app": "web"}, "annotations": annotations or {}},
        "spec": {"containers": [{"name": "web", "image": "web"}]},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": namespace},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": "web"}},
            "template": pod,
        },
    }


def filling(namespace, replicas):
    """A Deployment of which a cx23 holds one pod, so that Karpenter must launch for each."""
    web = deployment(namespace, replicas)
    web["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1500m"}}
    return web


def pdb(namespace, min_available):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web", "namespace": namespace},
        "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": "web"}}},
    }


def pod(namespace, name, node, labels=None, annotations=None, **spec):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    spec |= {"nodeName": node, "containers": [{"name": "main", "image": "main"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def is_ready(obj):
    return condition(obj, "Ready").get("status") == "True"


def is_deleting(obj):
    return "deletionTimestamp" in obj["metadata"]


def is_tainted(node):
    return any(taint["key"] == "karpenter.sh/disrupted" for taint in node["spec"].get("taints", []))


async def at_rest(fleet, count, holds=lambda server: True):
    """The claims, if there are `count`, each Ready with one Node and one server that `holds`."""
    claims, nodes = await fleet.kube.list("NodeClaim"), await fleet.kube.list("Node")
    servers = list(fleet.project.servers.values())
    assert len(claims) == len(nodes) == len(servers) == count, (names(claims), names(nodes))
    assert all(map(holds, servers)), servers
    assert all(is_ready(claim) and not is_deleting(claim) for claim in claims)
    assert not any(
        condition(claim, "Drifted") or condition(claim, "DisruptionReason") for claim in claims
    )
    assert not any(map(is_tainted, nodes))
    assert {c["status"]["providerID"] for c in claims} == {f"hcloud://{s.id}" for s in servers}
    return claims


async def settled(fleet, count, holds=lambda server: True, timeout=180):
    return await eventually(lambda: at_rest(fleet, count, holds), timeout)


async def every_state(kube, kind, look):
    """Call `look` with all objects of a kind after each change, from the first to the last."""
    known = {}
    async for change, obj in kube.watch(kind):
        known[obj["metadata"]["uid"]] = obj
        if change == "DELETED":
            del known[obj["metadata"]["uid"]]
        look(list(known.values()))


def disrupted(claims):
    """How many working nodes are being replaced or drained, as a budget counts them."""
    return sum(
        bool(condition(claim, "DisruptionReason") or is_deleting(claim))
        for claim in claims
        if condition(claim, "Initialized").get("status") == "True"
        and condition(claim, "InstanceTerminating").get("status") != "True"
    )


def cloud_writes(fleet):
    return fleet.api.sent("^(POST|DELETE) /servers")


async def reaches(kube, kind, name, type_, reason):
    """Wait for a condition to have a reason, and return its message."""

    async def check():
        found = condition(await kube.get(kind, name), type_)
        assert found["reason"] == reason, found
        return found

    return (await eventually(check)).get("message")
