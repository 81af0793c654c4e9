import asyncio
import itertools

import pytest
from structlog.testing import capture_logs

from fakes.cluster.install import install_crds, remove_crds
from fakes.waiting import eventually
from reconciler.features.hypervisors.views import Hypervisor
from reconciler.kube import client, errors
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.kube.objects import Object, View
from reconciler.kube.selectors import Selector
from reconciler.loop import reflector
from reconciler.loop.election import Elector


def names(store):
    return sorted(each.name for each in store)


def gaps(requests):
    return [b.time - a.time for a, b in itertools.pairwise(requests)]


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(client, "_PAGE_SIZE", "2")


async def test_a_list_is_paged_without_a_version_and_the_watch_starts_from_it(wire):
    await asyncio.gather(*(wire.put(f"m{number}") for number in range(501)))
    store, changes = wire.watch()
    await wire.synced()

    assert len(store) == 501
    assert not any(change.fresh for change in changes)
    assert [(r.query["limit"], r.continued) for r in wire.lists.requests] == [
        ("500", False),
        ("500", True),
    ]
    assert not any("resourceVersion" in request.query for request in wire.lists.requests)
    query = wire.watches.requests[0].query
    assert int(query["resourceVersion"]) >= max(int(m.metadata.resource_version) for m in store)
    assert query["allowWatchBookmarks"] == "true"
    assert 45 <= int(query["timeoutSeconds"]) <= 60
    await wire.kube.request("DELETE", f"/api/v1/namespaces/{wire.namespace}/configmaps")


async def test_the_store_changes_only_after_the_last_page(wire, small_pages):
    for name in "abc":
        await wire.put(name)
    last_page = wire.proxy.on(continued=True).hold()
    store, _ = wire.watch()
    wire.start()
    await last_page.wait()
    assert (len(store), bool(store.blocker)) == (0, True)
    last_page.release()
    await eventually(lambda: names(store) == ["a", "b", "c"])


async def test_after_two_expired_pages_the_list_is_taken_whole(wire, small_pages):
    for name in "abc":
        await wire.put(name)
    wire.proxy.on(continued=True).answer(410, times=None)
    store, changes = wire.watch()
    await wire.synced()
    assert [r.query.get("limit") for r in wire.lists.requests] == ["2", "2", "2", "2", None]
    assert (names(store), len(changes)) == (["a", "b", "c"], 3)


@pytest.mark.parametrize("fault", ["end", "cut", "mid_line"])
async def test_a_stream_that_ends_resumes_without_a_list(wire, fault):
    store, changes = wire.watch()
    await wire.synced()
    seen = await wire.put("a", n="1")
    await wire.sees(store, "a", n="1")
    if fault == "mid_line":
        wire.watches.cut(mid_line=True)
    else:
        await getattr(wire.watches, fault)().wait()
    await wire.put("a", n="2")
    await wire.sees(store, "a", n="2")

    resumed = await wire.watches.seen(2)
    assert int(resumed.query["resourceVersion"]) >= int(seen["metadata"]["resourceVersion"])
    assert (len(wire.lists.requests), len(changes)) == (1, 2)


async def test_a_bookmark_moves_the_position_and_wakes_nobody(wire):
    _, changes = wire.watch(labels=Selector.parse("wanted"))
    await wire.synced()
    version = (await wire.put("other"))["metadata"]["resourceVersion"]
    await wire.watches.bookmark(version).wait()
    wire.watches.end()
    assert (await wire.watches.seen(2)).query["resourceVersion"] == version
    assert changes == []


async def test_streams_that_end_at_once_back_off(wire):
    wire.watches.end_empty(times=2)
    wire.watch()
    await wire.synced()
    await wire.watches.seen(3)
    first, second = gaps(wire.watches.requests)
    assert first >= 0.8
    assert second >= 1.6
    assert len(wire.lists.requests) == 1


@pytest.mark.parametrize("fault", ["in_stream", "status", "too_large"])
async def test_an_unusable_version_relists_and_finds_what_the_gap_hid(wire, fault):
    for name in ("same", "gone", "reborn", "edited"):
        await wire.put(name)
    store, changes = wire.watch()
    await wire.synced()
    changes.clear()
    held = wire.watches.hold_events(times=1)
    for name in ("gone", "reborn"):
        await wire.kube.delete("ConfigMap", name, wire.namespace)
    await wire.put("reborn")
    await wire.put("edited", n="1")
    await held.wait()
    if fault == "status":
        wire.watches.answer(410)
        wire.watches.cut()
    else:
        (wire.watches.expire if fault == "in_stream" else wire.watches.version_too_large)()

    await wire.sees(store, "edited", n="1")
    assert [(c.old and c.old.name, c.new and c.new.name, c.fresh) for c in changes] == [
        ("gone", None, True),
        ("edited", "edited", True),
        ("reborn", None, True),
        (None, "reborn", True),
        ("same", "same", False),
    ]


async def test_an_object_that_leaves_the_selector_leaves_the_store(wire):
    await wire.put("a", {"wanted": "yes"})
    store, _ = wire.watch(labels=Selector.parse("wanted"))
    await wire.synced()
    assert names(store) == ["a"]
    await wire.put("a")
    await eventually(lambda: len(store) == 0)


async def test_a_silently_dead_stream_is_given_up_at_our_own_deadline(wire, monkeypatch):
    monkeypatch.setattr(client, "_WATCH_SLACK_SECONDS", 1)
    wire.tune(watch_timeout=2)
    store, _ = wire.watch()
    dead = wire.watches.go_silent()
    await wire.synced()
    await dead.wait()
    await wire.put("a", n="1")
    await wire.sees(store, "a", n="1")
    assert len(wire.lists.requests) == 1


@pytest.mark.parametrize(
    ("status", "body"), [(401, None), (403, None), (502, "<html>"), (200, "<html>")]
)
async def test_any_failure_is_said_once_and_outlived(wire, status, body):
    await wire.put("a")
    wire.lists.answer(status, body, times=4 if status == 401 else 2)
    store, _ = wire.watch()
    with capture_logs() as lines:
        await wire.synced()
    assert names(store) == ["a"]
    assert [line["event"] for line in lines] == [
        "cannot watch a resource; retrying",
        "watching a resource again",
    ]


async def test_a_line_that_is_no_event_does_not_end_the_informer(wire):
    store, _ = wire.watch()
    await wire.synced()
    await wire.watches.inject("<html>").wait()
    await wire.put("a", n="1")
    await wire.sees(store, "a", n="1")


async def test_a_throttled_watch_waits_as_told_and_keeps_its_version(wire):
    wire.watches.answer(429, headers={"Retry-After": "2"})
    wire.watch()
    await wire.synced()
    first, second = wire.watches.requests[:2]
    assert second.time - first.time >= 1.99
    assert second.query["resourceVersion"] == first.query["resourceVersion"]


async def test_an_absent_crd_blocks_only_its_own_store_and_heals(wire, monkeypatch):
    monkeypatch.setattr(reflector, "_ABSENT_POLL_SECONDS", 0.2)
    await remove_crds(wire.kube, "hypervisor")
    needed, optional = wire.ctx.watch(Hypervisor), wire.ctx.watch(Hypervisor, optional=True)
    maps, _ = wire.watch()
    wire.start()
    for _ in range(2):
        await eventually(lambda: needed.absent and not maps.blocker)
        assert "CRD is not installed" in needed.blocker
        assert (optional.absent, optional.blocker) == (True, None)
        await install_crds(wire.kube, "hypervisor")
        await eventually(lambda: not needed.blocker and not needed.absent)
        await remove_crds(wire.kube, "hypervisor")


class _Data(View, frozen=True):
    mode: bool = False


class Strict(Object, frozen=True):
    """A ConfigMap's values are text, so any that has `mode` does not fit."""

    resource = CONFIG_MAPS
    data: _Data = _Data()


async def test_features_share_a_stream_each_with_its_own_view_and_filter(wire):
    whole, _ = wire.watch()
    strict, changes = wire.watch(Strict, keep=lambda each: each.name != "dropped")
    await wire.synced()
    for name in ("a", "dropped"):
        await wire.put(name, n="1")
    version = (await wire.put("a", n="2"))["metadata"]["resourceVersion"]
    await wire.sees(whole, "a", n="2")

    assert (names(whole), names(strict)) == (["a", "dropped"], ["a"])
    assert len(changes) == 1
    assert strict.get(wire.key("a")).metadata.resource_version == version
    assert (len(wire.lists.requests), len(wire.watches.requests)) == (1, 1)


async def test_an_undecodable_object_is_unknown_and_stops_no_other(wire):
    await wire.put("listed", mode="x")
    await wire.put("turns")
    store, changes = wire.watch(Strict)
    with capture_logs() as lines:
        await wire.synced()
        await wire.put("turns", mode="x")
        await wire.put("good")
        await eventually(lambda: store.get(wire.key("good")))
    assert [line["event"] for line in lines] == ["cannot read an object"] * 2
    assert all(change.new for change in changes)
    for name in ("listed", "turns"):
        with pytest.raises(errors.Undecodable, match=r"\$\.data\.mode"):
            store.get(wire.key(name))

    await wire.put("turns")
    await wire.kube.delete("ConfigMap", "listed", wire.namespace)
    await eventually(lambda: not store.broken)
    assert changes[-1].new.name == "turns"


async def test_a_resync_is_a_real_list_that_repairs_a_lost_event(wire):
    wire.tune(resync=1)
    wire.watches.drop_events(times=None)
    store, _ = wire.watch()
    await wire.synced()
    await wire.put("a", n="1")
    await wire.sees(store, "a", n="1")
    assert len(wire.lists.requests) > 1


async def test_a_live_read_notices_that_the_stream_is_in_the_future(wire):
    """As after an etcd restore, which would otherwise go unnoticed until the next resync."""
    store, _ = wire.watch()
    await wire.synced()
    await wire.watches.bookmark(str(10**12)).wait()
    wire.watches.end()
    await wire.watches.seen(2)
    await wire.put("a", n="1")
    await store.refresh(wire.key("other"))
    await wire.sees(store, "a", n="1")


@pytest.mark.parametrize(
    ("fault", "lists"), [("unreachable", 2), (502, 2), (503, 2), (429, 1), (403, 1)]
)
async def test_an_outage_is_followed_by_a_list_since_it_may_have_been_a_restore(wire, fault, lists):
    store, _ = wire.watch()
    await wire.synced()
    await wire.put("a", n="1")
    await wire.sees(store, "a", n="1")
    if fault == "unreachable":
        await wire.proxy.down()
    else:
        wire.watches.answer(fault)
        wire.watches.cut()
    (only,) = wire.ctx.informers
    await eventually(lambda: only.problem)
    # Until that list, its controllers wait: another kind may already show the restored state.
    assert (store.blocker is not None) == (lists == 2)
    if fault == "unreachable":
        await wire.proxy.up()
    await wire.put("a", n="2")
    await wire.sees(store, "a", n="2")
    assert len(wire.lists.requests) == lists


@pytest.mark.parametrize("sign", ["an older version", "no Lease"])
async def test_a_lease_that_goes_back_is_a_sign_of_a_restore_and_a_renewal_is_not(wire, sign):
    signs, key = [], wire.key("lease")
    elector = Elector(wire.api, key, {}, duration=60, on_restore=lambda: signs.append(1))
    await elector.attempt()
    backup = await wire.kube.get("Lease", key.name, key.namespace)
    await elector.attempt()
    assert signs == []
    if sign == "no Lease":
        await wire.kube.delete("Lease", key.name, key.namespace)
    else:
        wire.proxy.on(method="GET", resource="leases").answer(200, backup)
    for _ in range(2):
        await elector.attempt()
    assert (signs, elector.leading) == ([1], True)


async def test_a_relist_blocks_the_store_until_a_new_list_is_in(wire):
    store, _ = wire.watch()
    await wire.synced()
    wire.watches.hold_events()
    await wire.put("a")
    for each in wire.ctx.informers:
        each.relist()
    assert store.blocker
    await eventually(lambda: not store.blocker)
    assert names(store) == ["a"]


async def test_a_burst_and_an_object_of_a_megabyte_arrive_whole(wire):
    store, changes = wire.watch()
    by_size = store.index(lambda each: [len(each.data["n"])])
    await wire.synced()
    with wire.watches.hold_events():
        for number in range(20):
            await wire.put("a", n=str(number))
        await wire.put("a", n="x" * 1_000_000)
    await eventually(lambda: by_size[1_000_000])
    assert (len(changes), by_size[1], by_size[2]) == (21, [], [])
