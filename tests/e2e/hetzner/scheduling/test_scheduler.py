"""The fit check beside kube-scheduler. For more fleets, set FIT_SEEDS=60; `-s` shows the counts."""

import asyncio
import math
import os
import secrets
from collections import Counter

import pytest

from fakes.cluster.install import create_namespace
from fakes.cluster.wipe import wipe
from fakes.waiting import eventually, until_passes
from reconciler.features.hetzner.kinds.keys import DISRUPTED
from reconciler.features.hetzner.scheduling.constraints import daemon_sets_on
from tests.e2e.hetzner.scheduling.fleets import EDITS, PeerScenario, Scenario
from tests.features.hetzner.scheduling.builders import (
    VIEWS,
    container,
    csi_node,
    fit_of,
    node,
    stored,
)

SEEDS = int(os.environ.get("FIT_SEEDS", len(EDITS)))
PROBE = {"key": "probe", "effect": "NoSchedule"}
HEAVY = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "heavy"},
    "handler": "heavy",
    "overhead": {"podFixed": {"cpu": "250m"}},
}


def named_by(labels):
    return labels.get("replica", labels["app"])


def app_of(pod):
    return named_by(pod["metadata"]["labels"])


def node_of(pod):
    return pod["spec"].get("nodeName")


def was_tried(pod):
    reasons = [each.get("reason") for each in pod["status"].get("conditions", ())]
    return node_of(pod) or "Unschedulable" in reasons


async def add_node(kube, info, volume_limit=None):
    if volume_limit:
        await kube.create(csi_node(info.name, volume_limit))
    metadata = {"name": info.name, "labels": info.labels}
    status = {"allocatable": info.allocatable, "capacity": info.allocatable | info.capacity}
    await kube.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
    # This also removes the not-ready taint that admission added.
    await kube.patch("Node", info.name, {"spec": {"taints": list(info.taints)}})


async def scheduler_has_seen_the_nodes(kube):
    """It sees Nodes change in order, so it is enough that it has seen one more."""
    name = f"probe-{secrets.token_hex(4)}"
    await add_node(kube, node(name, {"probe": name}, [PROBE]))
    spec = {"containers": [container()], "nodeSelector": {"probe": name}, "tolerations": [PROBE]}
    await kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
    await eventually(lambda: kube.list("Pod", "default", fields={"spec.nodeName": name}))


async def daemons_match(kube, namespace, nodes):
    """Wait until the DaemonSet controller has put its pods where we say that they belong."""
    daemon_sets = [stored(each) for each in await kube.list("DaemonSet", namespace)]
    expected = {(info.name, ds.name) for info in nodes for ds in daemon_sets_on(info, daemon_sets)}
    names = {info.name for info in nodes}

    async def match():
        running = {(node_of(pod), app_of(pod)) for pod in await kube.list("Pod", namespace)}
        assert {(at, app) for at, app in running if at in names and "daemon" in app} == expected

    await until_passes(match)


async def settled(kube, namespace, apps, must_run=()):
    """Each of these apps' node, or None, once the scheduler has tried them all."""
    found = {}

    async def tried():
        pods = {app_of(pod): pod for pod in await kube.list("Pod", namespace)}
        assert all(was_tried(pods[app]) for app in apps)
        found.update({app: node_of(pods[app]) for app in apps})
        assert not [app for app in must_run if not found[app]], "placed pods stay Pending"

    await until_passes(tried)
    return found


async def at_last(kube, namespace, apps, must_run):
    """As `settled`, once a fresh attempt at each Pending pod places none.

    The scheduler makes one by itself only after five minutes, if it has missed what freed a pod.
    """
    before, found = None, await settled(kube, namespace, apps)
    while found != before:
        for pod in await kube.list("Pod", namespace):
            if app_of(pod) in apps and not node_of(pod):
                await kube.delete("Pod", pod["metadata"]["name"], namespace, grace=0)
        before, found = found, await settled(kube, namespace, apps)
    return await settled(kube, namespace, apps, must_run)


async def fill(kube, scenario):
    namespace, nodes = scenario.namespace, [each.info for each in (scenario.old, *scenario.others)]
    await asyncio.gather(*map(kube.create, [HEAVY, *scenario.volumes]))
    await asyncio.gather(*(add_node(kube, info, scenario.volume_limit) for info in nodes))
    await scheduler_has_seen_the_nodes(kube)
    await asyncio.gather(*map(kube.create, scenario.first))
    await daemons_match(kube, namespace, nodes)
    await settled(kube, namespace, {"named"}.intersection(scenario.pinned or ()))
    await asyncio.gather(*map(kube.create, scenario.apps))
    placed = await settled(kube, namespace, [app["metadata"]["name"] for app in scenario.apps])
    # Pods that are Pending already would compete for the new node, which is not modelled.
    pending = [app for app, at in placed.items() if not at]
    await asyncio.gather(*(kube.delete("ReplicaSet", app, namespace, grace=0) for app in pending))

    async def none_is_left():
        for pod in await kube.list("Pod", namespace):
            if app_of(pod) in pending:
                await kube.delete("Pod", pod["metadata"]["name"], namespace, grace=0)
                raise AssertionError(f"{app_of(pod)} is left")

    await until_passes(none_is_left)


async def compare(kube, scenario):
    """Predict, then replace the node whatever the prediction, and count what happened."""
    namespace, old, new = scenario.namespace, scenario.old, scenario.new
    await fill(kube, scenario)
    objects = [obj for kind in VIEWS for obj in await kube.list(kind, namespace)]
    fit = fit_of([each.info for each in scenario.others], objects, [old.info])
    move = fit.check(old.info, new and new.imagined_from(old))
    placed = {named_by(pod.labels) for pod, _ in move.placed}
    held = {named_by(each.pod.labels): each.cause for each in move.stranded}

    await kube.patch("Node", "old", {"spec": {"taints": [DISRUPTED]}})
    joined = [new.info] if new else []
    await asyncio.gather(*(add_node(kube, info, scenario.volume_limit) for info in joined))
    await scheduler_has_seen_the_nodes(kube)
    await daemons_match(kube, namespace, joined)
    on_old = await kube.list("Pod", namespace, fields={"spec.nodeName": "old"})
    evicted = {app_of(pod): pod for pod in on_old if "daemon" not in app_of(pod)}
    assert evicted.keys() == placed | held.keys()
    await asyncio.gather(
        *(kube.delete("Pod", p["metadata"]["name"], namespace, grace=0) for p in evicted.values())
    )
    landed = await at_last(kube, namespace, evicted, placed)
    await daemons_match(kube, namespace, joined)

    stranded = {app for app, at in landed.items() if at in (None, "old")}
    assert stranded <= held.keys()
    assert {app for app, cause in held.items() if cause != "Contended"} <= stranded
    if scenario.edit == "same" and scenario.pinned is not None:
        assert held.keys() == scenario.pinned & evicted.keys()
    outcome = ("held, rightly" if stranded else "held, though all ran") if held else "let go"
    if held and not stranded:
        print("held, though all ran:", move.stranded[0].message)
    return [
        f"fleets {outcome}",
        f"edit {scenario.edit}: {outcome}",
        *["pods placed"] * len(placed),
        *(
            f"pods {cause}, {'stranded' if app in stranded else 'ran'}"
            for app, cause in held.items()
        ),
    ]


@pytest.mark.slow
@pytest.mark.timeout(120 + 30 * SEEDS)
@pytest.mark.parametrize(
    "kind", [Scenario, pytest.param(PeerScenario, marks=pytest.mark.min_kube("1.26"))]
)
async def test_the_fit_check_agrees_with_the_scheduler(kube, kind):
    counts = Counter()
    for seed in range(SEEDS):
        try:
            counts.update(await compare(kube, kind(seed, await create_namespace(kube))))
        except AssertionError as error:
            error.add_note(f"with seed {seed}")
            raise
        await wipe(kube)
    print(*(f"{count:5} {what}" for what, count in sorted(counts.items())), sep="\n")
    assert counts["pods placed"]
    assert counts["fleets held, rightly"]
    needless = counts["fleets held, though all ran"]
    assert needless <= math.ceil((needless + counts["fleets held, rightly"]) / 10)
