"""Mid-change cluster states, as a release left them. Every later release must resume them.

    python -m tests.disturb.states SCENARIO     # Adds states/<scenario>-<version>.json.

A file is never edited or removed: it stands for the clusters that its release has written to.
"""

import asyncio
import json
import re
import sys
from datetime import UTC, datetime
from pathlib import Path

from fakes.cluster.control_plane import ControlPlane
from fakes.cluster.install import create_namespace
from fakes.cluster.kube import tolerating
from reconciler import __version__
from tests.disturb import scenarios
from tests.disturb.run import Fault, site_of, staged

FOLDER = Path(__file__).parent / "states"
_SERVERS = ("managedFields", "resourceVersion", "selfLink")
_NOT_SETTABLE = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")
_TIME = re.compile(r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\dZ")
# A uid with a generation names a spec that cannot be restored, so it stays as it is.
_UID = re.compile(r"[-0-9a-f]{36}(?!\.\d)")


class _StopAtMidpoint(Fault):
    def __init__(self):
        self.reached = asyncio.Event()
        self._last = None

    async def prepare(self, run):
        def comes_later(request):
            site = site_of(request)
            if site and self._last is None and run.scenario.is_midpoint(site):
                self._last = request
            return bool(site) and self._last not in (None, request)

        # Writes that are sent together could otherwise finish the change before the kill.
        run.proxy.on(comes_later).hold(times=None)

    async def after_write(self, run, site):
        if run.changing and not self.reached.is_set() and run.scenario.is_midpoint(site):
            run.replicas[0].kill()
            self.reached.set()


def is_the_servers(obj):
    meta = obj["metadata"]
    names = ("kube-root-ca.crt", "kubernetes", *(["default"] * (obj["kind"] == "ServiceAccount")))
    return (
        meta["name"] in names
        or meta.get("namespace", meta["name"]).startswith("kube-")
        or "kubernetes.io/bootstrapping" in meta.get("labels", {})
        or obj.get("type") == "kubernetes.io/service-account-token"
    )


async def capture(plane, kind):
    fault = _StopAtMidpoint()
    async with staged(plane, kind, fault) as run:
        playing = asyncio.create_task(run.play())
        await asyncio.wait_for(fault.reached.wait(), 120)
        playing.cancel()
        objects = [obj for each in kind.kinds for obj in await run.world.kube.list(each)]
        for obj in objects:
            for field in _SERVERS:
                obj["metadata"].pop(field, None)
        return {
            "saved": datetime.now(UTC).isoformat(timespec="seconds"),
            "fakes": run.scenario.save(),
            "objects": [obj for obj in objects if not is_the_servers(obj)],
        }


async def restore(run, text):
    """As of a moment ago: times move up to now, and uids become those that the server gives."""
    kube = run.world.kube
    shift = datetime.now(UTC) - datetime.fromisoformat(json.loads(text)["saved"])
    text = _TIME.sub(lambda m: f"{datetime.fromisoformat(m[0]) + shift:%Y-%m-%dT%H:%M:%SZ}", text)
    state = json.loads(text)
    await run.scenario.load(state["fakes"])
    # These get their status back, and starting them meanwhile would give each a second address.
    started = [
        obj["metadata"]["name"] for obj in state["objects"] if "podIP" in obj.get("status", ())
    ]
    run.world.kubelet.hold_starts(lambda pod: pod["metadata"]["name"] in started)
    uids = {}
    # Or the controllers would act on half a state: a Deployment, say, without its pods.
    with kube.plane.controllers_stopped():
        for saved in state["objects"]:
            body = json.dumps(saved)
            obj = json.loads(_UID.sub(lambda m: uids.get(m[0], m[0]), body))
            uids[saved["metadata"]["uid"]] = await _restore_one(kube, obj)


async def _restore_one(kube, obj):
    kind, meta = obj["kind"], obj["metadata"]
    dropped = {field: meta.pop(field, None) for field in _NOT_SETTABLE}
    where = (meta["name"], meta.get("namespace"))
    if namespace := meta["name"] if kind == "Namespace" else meta.get("namespace"):
        await create_namespace(kube, namespace)
    if kind == "Namespace":
        created = await kube.patch(kind, where[0], {"metadata": meta})
    else:
        created = await kube.create(obj)
    if kind == "Node":  # Admission has tainted it.
        await kube.patch(kind, where[0], {"spec": {"taints": obj["spec"].get("taints")}})
    if obj.get("status"):
        # A generation cannot be set, so what observed the saved one now observes the new one.
        old, new = meta.get("generation"), created["metadata"].get("generation")
        status = re.sub(
            rf'(bservedGeneration": ){old}\b', rf"\g<1>{new}", json.dumps(obj["status"])
        )
        with tolerating(404):  # It has no status subresource.
            patch = {"status": json.loads(status)}
            await kube.patch(kind, where[0], patch, where[1], subresource="status")
    if dropped["deletionTimestamp"]:
        await kube.delete(kind, *where)
    return created["metadata"]["uid"]


if __name__ == "__main__":
    with ControlPlane() as local:
        captured = asyncio.run(capture(local, scenarios.ALL[sys.argv[1]]))
    with (FOLDER / f"{sys.argv[1]}-{__version__}.json").open("x") as file:
        # An object to a line, which keeps these files out of a reader's way.
        objects = ",\n".join(map(json.dumps, captured.pop("objects")))
        file.write(f'{json.dumps(captured)[:-1]}, "objects": [\n{objects}\n]}}\n')
