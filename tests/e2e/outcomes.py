"""What the commands say, and what the service wrote, in forms that compare."""

import json

from fakes.cluster.install import NAMESPACE, SERVICE_USER
from fakes.waiting import eventually

PAUSED = "reconciler.internal/paused"


async def findings(service, **how):
    result = await service.cli("status", "-o", "json", **how)
    assert result.code != 2, result.stderr
    return [each for feature in result.json()["features"] for each in feature["findings"]]


async def planned(service, obj, **how):
    result = await service.cli("plan", "-f", "-", "-o", "json", stdin=json.dumps(obj), **how)
    assert result.code == 1, result
    return result.json()["findings"]


def gist(found):
    return {(each["name"], each["state"], each["reason"]) for each in found}


def predicted(found):
    """The objects with an effect, named as `changed` names them."""

    def plural(kind):
        return kind.lower().replace("policy", "policie") + "s"

    return {(plural(f["kind"]), f["namespace"] or "", f["name"]) for f in found if f["effect"]}


def stored(plane, mark):
    """The service's writes that took effect, but for its Events and its own Lease."""
    return [
        each
        for each in plane.audit.since(mark, user=SERVICE_USER, writes=True)
        if each.code < 300
        and not each.dry_run
        and each.resource != "events"
        and (each.resource, each.namespace) != ("leases", NAMESPACE)
    ]


def changed(plane, mark):
    return {
        (each.resource, "" if each.resource == "namespaces" else each.namespace, each.name)
        for each in stored(plane, mark)
    }


async def pause(kube, kind, name, namespace=None, *, on=True):
    patch = {"metadata": {"annotations": {PAUSED: "true" if on else None}}}
    await kube.patch(kind, name, patch, namespace)


async def gone(kube, kind, name, namespace=None):
    async def is_gone():
        return await kube.get(kind, name, namespace) is None

    await eventually(is_gone)


async def after_more_reconciles(service, count=2):
    """For a test that something does not happen, while the service polls."""
    metric = "controller_runtime_reconcile_total"
    wanted = await service.metric(metric) + count

    async def has_run():
        return await service.metric(metric) >= wanted

    await eventually(has_run)


async def restart_in_silence(plane, service):
    await service.idle()
    assert await service.stop() == 0
    mark = plane.audit.mark()
    await service.restart()
    await eventually(lambda: service.metric("controller_runtime_reconcile_total"))
    await service.idle()
    assert service.writes(mark) == []
