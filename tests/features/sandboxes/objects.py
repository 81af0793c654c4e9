"""Views for the tests of decisions, made from the same bodies that the cluster tests create."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec

from reconciler.features.sandboxes import views
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.pod.controller import PodReconciler
from reconciler.features.sandboxes.pool.controller import PoolReconciler
from reconciler.features.sandboxes.preview import Preview
from reconciler.features.sandboxes.sandbox.controller import SandboxReconciler
from reconciler.features.sandboxes.settings import SandboxSettings
from reconciler.features.sandboxes.snapshot.controller import SnapshotReconciler
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.tasks.executors import Executors
from reconciler.loop.context import Context
from reconciler.loop.store import Store
from reconciler.settings import ServiceSettings, read
from tests.e2e.sandboxes import builders

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def settings(**env):
    return read(SandboxSettings, {f"RECONCILER_SANDBOXES_{k}": v for k, v in env.items()})


def owner(kind, name):
    reference = {"apiVersion": builders.API, "kind": kind, "name": name, "uid": f"uid-{name}"}
    return [reference | {"controller": True}]


def _view(view, body, status=None, **metadata):
    name = body["metadata"]["name"]
    given = {"uid": f"uid-{name}", "generation": 1, "resourceVersion": "1", "namespace": "default"}
    given["creationTimestamp"] = NOW.isoformat()
    body["metadata"] = given | body["metadata"] | metadata
    return msgspec.convert(body | {"status": status or {}}, view)


def pool(name="a", metadata=None, **how):
    return _view(views.Pool, builders.pool(name, **how), **metadata or {})


def sandbox(name="s", pool="a", record=None, status=None, metadata=None, **how):
    notes = how.pop("annotations", {})
    if record is not None:
        notes[builders.STATUS] = record
    notes = {k: v if isinstance(v, str) else json.dumps(v) for k, v in notes.items()}
    body = builders.sandbox(name, pool=pool, annotations=notes, **how)
    return _view(views.Sandbox, body, status, **metadata or {})


def pod(name="p", of=("Pool", "a"), ready=True, status=None, spec=None, **metadata):
    running = {
        "phase": "Running",
        "podIP": "127.0.0.9",
        "conditions": [{"type": "Ready", "status": str(ready)}],
    }
    labels = {builders.POOL_NAME: of[1]} | metadata.pop("labels", {})
    body = {
        "metadata": {"name": name, "ownerReferences": owner(*of), "labels": labels},
        "spec": {"nodeName": "n", "containers": [{"name": "sandbox"}], **(spec or {})},
    }
    return _view(views.Pod, body, running | (status or {}), **metadata)


def snapshot(phase, name="s-pause", owned=True, annotations=None, **status):
    metadata = {"name": name, "ownerReferences": owner("BatchSandbox", "s") if owned else []}
    body = {"metadata": metadata, "spec": {"sandboxName": "s"}}
    return _view(
        views.SandboxSnapshot, body, {"phase": phase, **status}, annotations=annotations or {}
    )


def _ignore(*_, **__):
    pass


class _Unconnected(Context):
    """Its stores are filled by the test, which also calls the reconciles."""

    def watch(self, view, keep=None, trim=None, **_):
        self.stores.append(store := Store(view, keep=keep, trim=trim))
        return store

    def controller(self, name, kind, reconcile, **_):
        return SimpleNamespace(
            name=name, reconcile=reconcile, watch=_ignore, needs=_ignore, wake=_ignore
        )


def wired(api, *objects, wake_pod=_ignore):
    """The stores, with these objects in them, and the controllers by kind."""
    events = SimpleNamespace(normal=_ignore, warning=_ignore, record=_ignore)
    ctx = _Unconnected(api, events, None, read(ServiceSettings, {}), "x", serving=True)
    ctx.damper.delay = lambda *_: 0  # Minutes of use pass in an instant here.
    stores = Stores(settings(SNAPSHOT_REGISTRY="r.test"), ctx)
    for obj in objects:
        next(each for each in ctx.stores if each.view is type(obj)).put(obj.key, obj)
    executors = Executors(stores.settings, _ignore, _ignore)
    return stores, {
        "BatchSandbox": SandboxReconciler(ctx, stores, executors, wake_pod),
        "Pool": PoolReconciler(ctx, stores, _ignore, _ignore, _ignore),
        "SandboxSnapshot": SnapshotReconciler(ctx, stores),
        "Pod": PodReconciler(ctx, stores),
    }


async def shown(*objects):
    """What `status` says of these, as a set of (name, state, effect, reason)."""
    stores, controllers = wired(None, *objects)
    found = await Preview(stores, *controllers.values()).findings()
    return {(f.object.key.name, f.state, f.effect, f.reason) for f in found if not f.minor}


def ledger(*objects):
    ledger = Ledger()
    see = {
        views.Pool: ledger.see_pool,
        views.Pod: ledger.see_pod,
        views.Sandbox: ledger.see_sandbox,
    }
    for obj in objects:
        see[type(obj)](obj.key, obj)
    ledger.settle()
    return ledger
