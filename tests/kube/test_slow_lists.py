"""Lists with a selector that outlast a timeout, as they do among very many objects."""

import pytest

from fakes.cluster.fleet import in_parallel
from reconciler.kube import client, errors
from reconciler.kube.credentials import Credentials
from reconciler.kube.kinds import PODS
from reconciler.kube.objects import metadata_view
from reconciler.kube.selectors import Field, Selector, named
from reconciler.wiring import connect
from tests.e2e.snapshot_cpu.builders import pod
from tests.wire import Map

OURS = Selector.parse("ours")
SEARCHES = [
    {"labels": Selector.parse("app in (a,b),!skip")},
    {"labels": Selector.parse("app!=a")},
    {"labels": Selector.parse("nobody")},
    {"fields": [Field("spec.nodeName", "x")]},
    {"fields": [Field("spec.nodeName", "", False), Field("status.phase", "Failed", False)]},
    {"fields": [named("p3")], "labels": Selector.parse("app")},
]


def has_selector(request):
    return request.list and bool(request.query.keys() & {"labelSelector", "fieldSelector"})


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    monkeypatch.setattr(client, "_PAGE_SIZE", "3")


async def test_unfiltered_pages_give_what_the_server_would_have_selected(wire):
    for number in range(10):
        body = pod(f"p{number}", wire.namespace, node=(None, "x", "y")[number % 3])
        labels = ({}, {"app": "a"}, {"app": "b", "skip": ""}, {"app": "b"})[number % 4]
        await wire.kube.create(body | {"metadata": body["metadata"] | {"labels": labels}})
    await wire.kube.patch("Pod", "p1", {"status": {"phase": "Failed"}}, wire.namespace, "status")

    async def listed():
        found = [await wire.api.list(metadata_view(PODS), **how) for how in SEARCHES]
        return [[each.name for each in pods] for pods in found]

    by_the_server = await listed()
    assert [len(names) for names in by_the_server] == [5, 7, 0, 3, 5, 1]
    wire.proxy.requests.clear()
    timeout = wire.proxy.on(has_selector).answer(504, times=None)
    assert await listed() == by_the_server
    assert timeout.fired == len(SEARCHES)
    assert {request.query["limit"] for request in wire.proxy.requests} == {"3"}


async def test_a_store_syncs_and_then_watches_with_its_selector(wire):
    await in_parallel(wire.put(f"other-{number}") for number in range(7))
    await wire.put("z", {"ours": ""})
    wire.proxy.on(has_selector).answer(504, times=None)
    store, _ = wire.watch(labels=OURS)
    await wire.synced()
    assert [each.name for each in store] == ["z"]
    await wire.put("z", {"ours": ""}, n="1")
    await wire.sees(store, "z", n="1")
    assert [request.query["labelSelector"] for request in wire.watches.requests] == ["ours"]


async def test_a_list_that_is_never_answered_counts_as_timed_out(wire, plane, monkeypatch):
    monkeypatch.setattr(client, "_SLOW_LIST_SECONDS", 0.5)
    await wire.put("a", {"ours": ""})
    credentials = await Credentials.load(
        {"KUBECONFIG": str(plane.kubeconfig(server=wire.proxy.url))}
    )
    async with connect(credentials, timeout=2) as api:
        with wire.proxy.on(has_selector).hold():
            assert [each.name for each in await api.list(Map, wire.namespace, labels=OURS)] == ["a"]


@pytest.mark.parametrize(
    ("code", "how"),
    [
        (403, {"labels": OURS}),
        (500, {"labels": OURS}),
        (504, {}),
        (504, {"fields": [named("a")]}),
        (504, {"fields": [Field("status.successful", "0")]}),
    ],
)
async def test_no_other_failure_makes_it_read_everything(wire, code, how):
    wire.lists.answer(code)
    with pytest.raises(errors.ApiError, match=str(code)):
        await wire.api.list(Map, wire.namespace, **how)
    assert len(wire.lists.requests) == 1


@pytest.mark.parametrize(("code", "reported"), [(403, 504), (410, 410), (500, 500)])
async def test_unfiltered_pages_that_fail_midway_give_an_error_and_no_part(wire, code, reported):
    await in_parallel(wire.put(f"m{number}", {"ours": ""}) for number in range(5))
    wire.proxy.on(has_selector).answer(504, times=None)
    wire.proxy.on(continued=True).answer(code)
    with pytest.raises(errors.ApiError) as raised:
        await wire.api.list(Map, wire.namespace, labels=OURS)
    assert raised.value.code == reported
