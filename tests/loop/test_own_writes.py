import asyncio
import time

import pytest
from structlog.testing import capture_logs

from fakes.waiting import eventually
from reconciler.kube import errors
from reconciler.kube.selectors import Selector
from reconciler.loop import informers
from tests.loop.virtual import remembered
from tests.wire import Map


async def reconciling(wire, act, first_retry=0.005, **watch):
    """Runs `act` on the first sight of `a`, asks to run again at once, and lists what it saw."""
    store, _ = wire.watch(**watch)
    seen = []

    async def reconcile(key):
        seen.append(store.get(key))
        if len(seen) == 1:
            await act(seen[0])
            return 0
        return None

    controller = wire.controller(reconcile, first_retry=first_retry)
    controller.watch(store, lambda _: [wire.key("a")])
    await wire.synced()
    return store, seen, controller


@pytest.fixture
def patience(monkeypatch):
    return lambda seconds: monkeypatch.setattr(informers, "_PATIENCE_SECONDS", seconds)


async def test_a_key_waits_for_the_stream_to_pass_its_write(wire, patience):
    patience(600)
    await wire.put("a")
    held = wire.watches.hold_events()
    _, seen, _ = await reconciling(wire, lambda a: wire.api.patch(a, {"data": {"n": "1"}}))
    await held.wait()
    assert len(seen) == 1
    held.release()
    await eventually(lambda: len(seen) > 1)
    assert seen[1].data == {"n": "1"}
    assert len(wire.lists.requests) == 1


async def test_a_late_stream_gives_way_to_a_live_read_and_never_turns_the_store_back(wire):
    async def write_twice(a):
        await wire.api.patch(await wire.api.patch(a, {"data": {"n": "1"}}), {"data": {"n": "2"}})

    await wire.put("a")
    held = wire.watches.hold_events()
    started = time.monotonic()
    store, seen, _ = await reconciling(wire, write_twice)
    await eventually(lambda: len(seen) > 1)
    assert time.monotonic() - started >= 5
    shown = []
    store.subscribe(lambda change: shown.append(change.new.data["n"]))
    held.release()
    await wire.put("a", n="3")
    await wire.sees(store, "a", n="3")
    assert (seen[1].data, shown) == ({"n": "2"}, ["2", "3"])


@pytest.mark.parametrize("how", ["delete", "last finalizer"])
@pytest.mark.parametrize("stream", ["late", "lost"])
async def test_a_deletion_is_awaited_by_uid(wire, patience, how, stream):
    patience(600 if stream == "late" else 0.1)
    await wire.put("a")
    act = wire.api.delete
    if how == "last finalizer":
        await wire.kube.patch(
            "ConfigMap", "a", {"metadata": {"finalizers": ["x.io/y"]}}, wire.namespace
        )
        await wire.kube.delete("ConfigMap", "a", wire.namespace)

        def act(a):
            return wire.api.remove_finalizer(a, "x.io/y")

    held = wire.watches.hold_events()
    _, seen, _ = await reconciling(wire, act)
    await held.wait()
    if stream == "late":
        held.release()
    await eventually(lambda: len(seen) > 1)
    assert seen[1] is None


async def test_a_write_outside_every_selector_is_not_waited_for(wire, patience):
    patience(600)
    await wire.put("a", {"ours": "yes"})
    body = {"metadata": {"name": "other", "namespace": wire.namespace}}
    _, seen, _ = await reconciling(
        wire, lambda _: wire.api.create(Map, body), labels=Selector.parse("ours")
    )
    await eventually(lambda: len(seen) > 1, timeout=30)


async def test_after_a_lost_reply_the_key_reads_live_instead_of_resending(wire):
    await wire.put("a")
    wire.watches.hold_events()
    wire.proxy.on(method="PATCH").lose_reply()
    _, seen, _ = await reconciling(wire, lambda a: wire.api.patch(a, {"data": {"n": "1"}}))
    await eventually(lambda: len(seen) > 1)
    assert seen[1].data == {"n": "1"}
    assert len(wire.proxy.on(write=True).requests) == 1


async def test_a_live_read_that_keeps_failing_is_a_warning(wire):
    await wire.put("a")
    wire.proxy.on(method="PATCH").lose_reply()
    wire.proxy.on(lambda request: "fieldSelector" in request.query).answer(500, times=2)
    with capture_logs() as lines:
        _, seen, _ = await reconciling(wire, lambda a: wire.api.patch(a, {"data": {"n": "1"}}))
        await eventually(lambda: len(seen) > 1)
    warnings = [line["event"] for line in lines if line["log_level"] == "warning"]
    assert warnings == ["cannot read an object live; its reconciles wait"]


@pytest.mark.parametrize("clash", ["conflict", "exists"])
async def test_a_409_leads_to_a_live_read_and_a_new_decision(wire, clash):
    async def lose_a_race(a):
        if clash == "conflict":
            await wire.put("a", theirs="1")
            await wire.api.patch(a, {"data": {"ours": "1"}})
        else:
            await wire.put("b", theirs="1")
            await wire.api.create(Map, {"metadata": {"name": "b", "namespace": wire.namespace}})

    await wire.put("a")
    wire.watches.hold_events()
    store, seen, _ = await reconciling(wire, lose_a_race)
    await eventually(lambda: len(seen) > 1)
    assert store.get(wire.key("a" if clash == "conflict" else "b")).data == {"theirs": "1"}
    assert [request.status for request in wire.proxy.on(write=True).requests] == [409]


@pytest.mark.parametrize("echo", ["before the reply", "after the reply"])
async def test_the_echo_of_a_failing_reconciles_write_does_not_cut_its_backoff(wire, echo):
    async def report_and_fail(a):
        await wire.api.patch(a, {"data": {"error": "1"}})
        raise errors.Failure("no")

    await wire.put("a")
    held = wire.watches.hold_events()
    reply = asyncio.Event()
    written = wire.proxy.on(method="PATCH").after_write(lambda _: reply.wait())
    store, seen, controller = await reconciling(wire, report_and_fail, first_retry=250)
    await written.wait()
    if echo == "after the reply":
        reply.set()
        await eventually(lambda: remembered(controller) == 2)  # Its entry and its backoff.
    held.release()
    await wire.sees(store, "a", error="1")
    reply.set()
    await eventually(lambda: remembered(controller) == 2 or len(seen) > 1)

    await wire.put("a", theirs="1")
    await eventually(lambda: len(seen) > 1)
    assert seen[1].data == {"error": "1", "theirs": "1"}


@pytest.mark.parametrize(("one_pass", "runs"), [(False, 2), (True, 1)])
async def test_a_write_runs_its_key_again_unless_one_pass_is_enough(wire, one_pass, runs):
    store, _ = wire.watch()
    seen = []

    async def reconcile(key):
        seen.append(store.get(key).data)
        if "ours" not in seen[-1]:
            await wire.api.patch(store.get(key), {"data": {"ours": "1"}})

    controller = wire.controller(reconcile, one_pass=one_pass)
    controller.watch(store)
    await wire.synced()
    await wire.put("a")
    await wire.sees(store, "a", ours="1")
    await eventually(lambda: remembered(controller) == 0)
    assert len(seen) == runs


async def test_one_pass_does_not_miss_an_edit_that_arrives_with_its_echo(wire):
    store, _ = wire.watch()
    seen = []

    async def reconcile(key):
        seen.append(store.get(key).data)
        if len(seen) == 1:
            await wire.api.patch(store.get(key), {"data": {"ours": "1"}})
            await wire.put("a", theirs="1")
            await wire.sees(store, "a", ours="1", theirs="1")

    wire.controller(reconcile, one_pass=True).watch(store)
    await wire.synced()
    await wire.put("a")
    await eventually(lambda: len(seen) > 1)
    assert seen == [{}, {"ours": "1", "theirs": "1"}]
