"""Questions that the Hetzner tests ask of the cluster, the fake and the service."""

import asyncio
import itertools
import json

from fakes.waiting import eventually
from tests.e2e.viewer import stored_by_viewer, viewer_token

QUICK = {"POLL": "1s", "POOL_BACKOFF": "1s"}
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
    token, mark = await viewer_token(kube), kube.plane.audit.mark()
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
