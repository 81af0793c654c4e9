"""The workloads of a story, and the controllers that the control plane lacks for them."""

import asyncio
import itertools

from fakes.cluster.kube import tolerating
from tests.e2e.hetzner.builders import is_deleting, is_ready, pdb, pod
from tests.e2e.hetzner.stories.world import STORY, name_of, node_of
from tests.features.hetzner.scheduling import builders as wire

LOCATION = "csi.hetzner.cloud/location"
WEEK = 7 * 24 * 3600


def _spec(story, **more):
    usual = {"containers": [wire.container(cpu="100m")], "terminationGracePeriodSeconds": 5}
    return usual | {"nodeSelector": {STORY: story.name}} | more


def _budget(story, app, labels=None, **spec):
    made = pdb(story.name, None)
    made["metadata"]["name"] = app
    made["spec"] = {"selector": {"matchLabels": labels or {"app": app}}, **spec}
    return made


async def _owner(story, obj):
    made = await story.kube.create(obj)
    named = {key: made["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "controller": True} | named


def _owned_pod(story, name, owner, labels, **spec):
    made = pod(story.name, name, None, labels, **_spec(story, **spec))
    made["metadata"]["ownerReferences"] = [owner]
    return made


async def deploy(story, app):
    """Returns how many pods it has."""
    kube, name, size = story.kube, story.name, story.script.replicas
    node = story.dice.choice(sorted(story.all("Node"), key=name_of))
    honour = {"nodeTaintsPolicy": "Honor"} if story.dice.random() < 0.5 else {}
    deployments = {
        "web": (size + 1, {}),
        "spread-by-host": (size, {"topologySpreadConstraints": [wire.spread(app, **honour)]}),
        "spread-by-zone": (
            4,
            {"topologySpreadConstraints": [wire.spread(app, LOCATION, **honour)]},
        ),
        "apart": (2, {"affinity": wire.apart(app)}),
    }
    if app in deployments:
        replicas, more = deployments[app]
        spec = _spec(story, **more)
        await kube.create(wire.workload("Deployment", app, spec, name, replicas=replicas))
        if story.script.guarded:
            await kube.create(_budget(story, app, maxUnavailable=1))
        return replicas
    if app == "db":
        there = wire.term(LOCATION, "In", node["metadata"]["labels"][LOCATION])
        for obj in wire.bound_volume(f"{name}-db", there, namespace=name):
            await kube.create(obj)
        spec = _spec(story, volumes=wire.mounts(f"{name}-db"), terminationGracePeriodSeconds=WEEK)
        await kube.create(wire.workload("StatefulSet", app, spec, name, serviceName=app))
        return 1
    if app == "operator":
        meta = {"name": app, "namespace": name}
        owner = await _owner(story, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta})
        await kube.create(_budget(story, app, {"role": "primary"}, minAvailable=1))
        story.spawn(_operate(story, owner))
        return 2
    if app == "job":
        job = wire.workload(
            "Job", app, _spec(story, restartPolicy="Never"), name, manualSelector=True
        )
        owner = await _owner(story, job | {"apiVersion": "batch/v1"})
        await kube.create(_owned_pod(story, app, owner, {"app": app}, restartPolicy="Never"))
        return 1
    story.precious.add(name_of(node))
    if app == "bare":
        await kube.create(pod(name, app, name_of(node), {"app": app}))
        return 1
    here = wire.term(wire.HOSTNAME, "In", name_of(node))
    for obj in wire.bound_volume(f"{name}-local", here, namespace=name):
        await kube.create(obj)
    return 0


async def _operate(story, owner):
    """As CloudNativePG: two instances, whose primary is switched over only for a cordon."""
    kube, numbers = story.kube, itertools.count()
    while True:
        await asyncio.sleep(0.3)
        closed = {name_of(n) for n in story.all("Node") if n["spec"].get("unschedulable")}
        closed |= story.world.dead
        pods = [p for p in story.pods("operator") if not is_deleting(p)]
        fit = [p for p in pods if is_ready(p) and node_of(p) not in closed]
        primary = next((p for p in pods if p["metadata"]["labels"].get("role")), None)
        with tolerating(404, 409):
            if len(pods) < 2:
                name = f"operator-{next(numbers)}"
                await kube.create(_owned_pod(story, name, owner, {"app": "operator"}))
                await story.until(lambda name=name: name in story.monitor.pods_seen)
            elif fit and (primary is None or primary not in fit):
                for each, role in ((primary, None), (fit[0], "primary")):
                    if each:
                        labels = {"metadata": {"labels": {"role": role}}}
                        await kube.patch("Pod", name_of(each), labels, story.name)
            elif not fit and (
                stuck := [p for p in pods if p is not primary and node_of(p) in closed]
            ):
                await kube.delete("Pod", name_of(stuck[0]), story.name)
