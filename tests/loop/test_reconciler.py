"""Applying and rendering a plan."""

import asyncio
import gc
import itertools
import threading
import uuid
import weakref
from contextlib import contextmanager

import attrs
import pytest
from prometheus_client import REGISTRY

from fakes.waiting import eventually, until_passes
from reconciler.kube import errors, events
from reconciler.kube.events import Recorder
from reconciler.kube.objects import PAUSED, Key, Meta
from reconciler.loop.applier import Applier, Outdated
from reconciler.loop.blocked import BlockedWrites
from reconciler.loop.context import Context
from reconciler.loop.feature import Feature
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.informers import Informers
from reconciler.loop.plan import MAX_STEPS, Plan, Retry
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.reporter import Reporter
from reconciler.loop.steps import Create, Delete, Step, Update
from reconciler.settings import ServiceSettings, read
from tests.e2e.outcomes import pause
from tests.loop.virtual import clock, on_virtual_time
from tests.wire import Map

WHY = {"reason": "Test", "message": "it is due"}


class Scripted(Reconciler):
    def __init__(self, ctx, decide, store=None, **how):
        super().__init__(ctx, uuid.uuid4().hex, "ConfigMap", **how)
        self._decide, self._store = decide, store

    def keys(self):
        return self._store.stored_keys()

    async def observe(self, key):
        return key if self._store is None else self._store.get(key)

    def decide(self, snapshot):
        return self._decide(snapshot)


@attrs.frozen(kw_only=True, eq=False)
class Raises(Step):
    error: Exception

    async def send(self, api):
        raise self.error


def raising(error, **how):
    return Raises(target=None, effect=None, error=error, **WHY, **how)


def create(wire, prefix="new-", **how):
    body = {"metadata": {"generateName": prefix, "namespace": wire.namespace}}
    return Create(view=Map, body=body, **WHY, **how)


async def made(wire, name, *, paused=False):
    await wire.put(name)
    await pause(wire.kube, "ConfigMap", name, wire.namespace, on=paused)
    return await wire.api.get(Map, wire.key(name))


async def apply(wire, *steps, **plan):
    return await Applier(
        wire.ctx, Plan(steps=steps, **plan), lambda step: step.send(wire.api)
    ).run()


def unconnected():
    informers = Informers(None, resync=1, watch_timeout=1)
    return Context(None, Recorder(None), informers, read(ServiceSettings, {}), "", True)


async def run_for(seconds, reconciler):
    """On virtual time, with one key."""
    running = asyncio.create_task(reconciler.controller.run())
    reconciler.controller.wake(Key("", "a"))
    await asyncio.sleep(seconds)
    reconciler.controller.stop()
    await running


async def test_a_step_builds_on_what_the_one_before_it_stored(wire):
    imagined = Map(Meta("a", wire.namespace))
    body = {"metadata": {"name": "a", "namespace": wire.namespace}}
    updates = (Update(target=imagined, changes={"data": {key: ""}}, **WHY) for key in "xy")
    applied = await apply(wire, Create(view=Map, body=body, **WHY), *updates)
    assert [stored.data for stored in applied.done.values()] == [{}, {"x": ""}, {"x": "", "y": ""}]


async def test_a_patch_without_a_precondition_lends_its_version_to_no_later_step(wire):
    stale = await made(wire, "a")
    await wire.put("a", edited="since")
    blind = Update(target=stale, changes={"data": {"x": ""}}, unchanged=False, **WHY)
    applied = await apply(wire, blind, Delete(target=stale, unchanged=True, **WHY))
    assert [type(error) for error in applied.failed.values()] == [errors.Conflict]


async def test_a_paused_object_holds_the_steps_after_it_and_status_says_the_same(wire):
    paused, later, free = [await made(wire, name, paused=name == "p") for name in "plf"]
    steps = [
        Delete(target=paused, **WHY),
        Delete(target=later, **WHY),
        Delete(target=free, after=(), **WHY),
    ]
    assert [(f.object.key.name, f.state, f.effect) for f in Plan(steps=steps).render()] == [
        ("p", "paused", None),
        ("l", "paused", "delete"),
        ("f", "pending", "delete"),
    ]
    assert list((await apply(wire, *steps)).done) == steps[2:]
    assert not (await apply(wire, steps[1], subjects=[paused])).done
    assert [f.reason for f in Plan(subjects=[paused], steps=steps).render()] == ["Paused"]


async def test_the_client_refuses_every_write_to_a_paused_object_but_a_release(wire):
    api, paused = wire.api, await made(wire, "a", paused=True)
    for write in (api.delete, api.evict, lambda obj: api.add_finalizer(obj, "example.com/x")):
        with pytest.raises(errors.Paused, match=PAUSED):
            await write(paused)
    with pytest.raises(errors.Paused):
        api.websocket(paused, "exec", (), "")
    assert wire.proxy.on(write=True).requests == []
    assert (await api.patch(paused, {"data": {"x": ""}}, even_if_paused=True)).data == {"x": ""}


@pytest.mark.parametrize(
    ("first", "failed", "cut_short", "goes_on"),
    [
        (raising(errors.Failure()), 1, False, False),
        (raising(errors.Failure(), tolerate=(errors.Failure,)), 0, False, True),
        (raising(Outdated()), 0, True, False),
    ],
)
async def test_a_step_that_fails_holds_up_only_those_that_come_after_it(
    wire, first, failed, cut_short, goes_on
):
    dependent, independent = create(wire, after=[first]), create(wire, after=())
    applied = await apply(wire, first, dependent, independent)
    assert (len(applied.failed), applied.cut_short) == (failed, cut_short)
    assert list(applied.done) == [dependent] * goes_on + [independent]


async def test_a_refused_create_costs_one_request(wire):
    applied = await apply(wire, *(create(wire, "Bad_", after=()) for _ in range(20)))
    assert (len(applied.failed), len(wire.proxy.on(write=True).requests)) == (1, 1)


async def test_a_pass_is_bounded_and_other_steps_still_get_their_turn(wire):
    creates = [create(wire, after=()) for _ in range(MAX_STEPS + 20)]
    other = attrs.evolve(create(wire, after=()), reason="Other")
    applied = await apply(wire, *creates, other)
    assert (set(applied.done), applied.cut_short) == ({*creates[:MAX_STEPS], other}, True)
    assert [(f.reason, f.count) for f in Plan(steps=[*creates, other]).render()] == [
        ("Test", MAX_STEPS + 20),
        ("Other", 1),
    ]


async def test_a_pause_ends_a_pass_between_two_steps(wire):
    subject = await made(wire, "owner")
    store, _ = wire.watch()
    await wire.synced()

    async def pause_it(_request):
        await pause(wire.kube, "ConfigMap", "owner", wire.namespace)
        await eventually(lambda: store.get(subject.key).paused)

    wire.proxy.on(method="POST").after_write(pause_it)
    applied = await apply(wire, *(create(wire, after=()) for _ in range(50)), subjects=[subject])
    assert (len(applied.done), applied.cut_short) == (1, True)


async def test_an_event_is_news_by_its_message_or_else_by_its_occasion(wire):
    obj = await made(wire, "a")
    wire.start()
    for message, occasion in (("x", "1"), ("x", "1"), ("y", "1"), ("y", "2")):
        said = [
            events.warning(obj, "ByMessage", message),
            events.warning(obj, "ByOccasion", message, occasion=occasion),
        ]
        await apply(wire, events=said)
    await wire.ctx.events.flush()
    stored = await wire.kube.list("Event", wire.namespace)
    assert sorted((each["reason"], each["message"], each["count"]) for each in stored) == [
        (reason, message, 1) for reason in ("ByMessage", "ByOccasion") for message in "xy"
    ]


async def test_one_key_that_cannot_be_observed_hides_no_other(wire):
    store, _ = wire.watch()
    for name in "ab":
        await wire.put(name)
    await wire.synced()

    def decide(obj):
        if obj.name == "a":
            raise errors.Failure("no answer")
        return Plan(steps=[Delete(target=obj, **WHY)] if obj.name == "b" else [])

    assert await Scripted(wire.ctx, decide, store).preview() == [
        Finding(None, State.UNKNOWN, "CannotExplain", f"ConfigMap {wire.key('a')}: no answer"),
        Finding(store.get(wire.key("b")).ref, State.PENDING, "Test", "it is due", Effect.DELETE),
    ]


@pytest.mark.parametrize(
    ("steps", "recheck", "longest"),
    [([], None, 4), ([], 3, 3), ([raising(errors.Failure())], None, 4)],
)
@on_virtual_time
async def test_a_retry_backs_off_up_to_its_bound(steps, recheck, longest):
    times = []

    def decide(_key):
        times.append(clock())
        return Plan(steps=steps, retry=Retry(1, 4), recheck=recheck)

    await run_for(100, Scripted(unconnected(), decide))
    waits = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert waits[0] <= 1
    assert 3 <= min(waits[-5:]) <= max(waits) <= longest + 0.001


@on_virtual_time
async def test_a_failed_pass_is_freed_without_the_garbage_collector():
    steps = weakref.WeakSet()

    @attrs.frozen(kw_only=True, eq=False)
    class Refused(Step):
        async def send(self, api):
            raise errors.Failure

    def decide(_key):
        plan = Plan(steps=[Refused(target=None, effect=None, after=(), **WHY) for _ in range(2)])
        steps.update(plan.steps)
        passes.append(clock())
        return plan

    passes = []
    gc.disable()
    try:
        await run_for(10, Scripted(unconnected(), decide))
        assert len(passes) > 2
        assert not steps
    finally:
        gc.enable()


@pytest.mark.parametrize("answered", [True, False])
@on_virtual_time
async def test_a_follow_up_is_a_plan_like_the_first_with_its_findings_and_recheck(answered):
    calls, passes = [], []

    def decide(snapshot):
        calls.append("decide")
        if isinstance(snapshot, Key):
            passes.append(clock())
            said = [Finding(None, State.WARNING, "First", "")]
            return Plan(steps=[raising(errors.Failure())], findings=said)
        said = [Finding(None, State.WARNING, "Second", "")]
        return Plan(findings=said, recheck=7, answers=list(snapshot) if answered else ())

    class FollowedUp(Scripted):
        @contextmanager
        def reserve(self, key):
            calls.append("reserve")
            yield
            calls.append("release")

        async def confirm(self, snapshot, plan):
            calls.append("confirm")
            return snapshot

        def record(self, snapshot, plan, applied):
            calls.append("record")

        def follow_up(self, snapshot, plan, applied):
            return applied.failed

    await run_for(10, reconciler := FollowedUp(unconnected(), decide))
    assert calls[:8] == ["reserve", *["decide", "confirm", "record"] * 2, "release"]
    assert [each.reason for each in reconciler.ctx.last_plans.findings()] == ["First", "Second"]
    if answered:
        assert passes[1:] == [pytest.approx(passes[0] + 7)]
    else:
        assert passes[1] - passes[0] < 1


async def test_the_loop_runs_on_while_a_threaded_decision_is_made():
    began, loop_ran = threading.Event(), threading.Event()

    def decide(_snapshot):
        began.set()
        return Plan(recheck=loop_ran.wait(60))

    deciding = asyncio.create_task(Scripted(unconnected(), decide, threaded=True).plan(None))
    await eventually(began.is_set)
    loop_ran.set()
    assert (await deciding).recheck is True


async def started(wire, decide):
    """A reconciler for the ConfigMap `owner`, and what a command beside it would show."""
    await wire.put("owner")
    store, _ = wire.watch()
    reconciler = Scripted(
        wire.ctx, lambda o: decide(o, store) if o.name == "owner" else Plan(), store
    )
    reconciler.controller.watch(store, lambda _: [wire.key("owner")])
    await wire.synced()

    async def shown():
        command = BlockedWrites(wire.api, remote=True)
        return [(f.state, f.reason) for f in await command.shown_in(await reconciler.preview())]

    return store, shown


async def becomes(check, expected):
    async def is_expected():
        assert await check() == expected

    await until_passes(is_expected)


@pytest.mark.parametrize("code", [403, 409])
async def test_a_write_that_keeps_failing_is_not_shown_as_pending(wire, code, monkeypatch):
    monkeypatch.setattr("reconciler.loop.reconciler._STALE_SECONDS", 0.2)

    def decide(owner, _store):
        step = Update(target=owner, changes={"data": {"done": "yes"}}, **WHY)
        return Plan(subjects=[owner], steps=[] if owner.data else [step], retry=Retry(0.1, 0.2))

    async def labels():
        events = await wire.kube.events(wire.namespace, reason="WriteFailed")
        return [(each["type"], *each["metadata"]["labels"].values()) for each in events]

    with wire.proxy.on(method="PATCH", resource="configmaps").answer(code, times=None):
        store, shown = await started(wire, decide)
        await becomes(shown, [("refused", "WriteFailed"), ("waiting", "Test")])
        assert await labels() == [("Warning", "true")]
    await wire.sees(store, "owner", done="yes")
    await becomes(labels, [("Warning", "false")])


async def test_objects_that_somebody_else_keeps_deleting_are_created_slowly(wire):
    async def delete_them(_request):
        for each in await wire.kube.list("ConfigMap", wire.namespace):
            if each["metadata"].get("generateName"):
                await wire.kube.delete("ConfigMap", each["metadata"]["name"], wire.namespace)

    def decide(owner, store):
        # A pass can come between the event of a create and that of its deletion.
        present = any(each.name.startswith("new-") for each in store)
        return Plan(subjects=[owner], steps=[] if present else [create(wire)])

    creates = wire.proxy.on(method="POST", resource="configmaps")
    creates.after_write(delete_them, times=None)
    _, shown = await started(wire, decide)
    await becomes(shown, [("held", "WriteLoop"), ("waiting", "Test")])
    assert len(creates.requests) <= 3


async def test_the_last_plan_keeps_what_a_failing_write_leaves_undone_and_no_more(wire):
    def decide(owner, _store):
        step = Update(target=owner, changes={"data": {"done": "yes"}}, **WHY)
        notice = Finding(owner.ref, State.WARNING, "Notice", "")
        steps = [] if owner.data else [step]
        return Plan(subjects=[owner], steps=steps, findings=[notice], retry=Retry(0.1, 0.2))

    async def recalled():
        found = await wire.ctx.blocked.shown_in(wire.ctx.last_plans.findings())
        return [(each.state, each.reason) for each in found]

    notice = ("warning", "Notice")
    with wire.proxy.on(method="PATCH", resource="configmaps").answer(403, times=None):
        await started(wire, decide)
        await becomes(recalled, [("refused", "WriteFailed"), ("waiting", "Test"), notice])
    await becomes(recalled, [notice])
    await wire.kube.delete("ConfigMap", "owner", wire.namespace)
    await becomes(recalled, [])


async def test_other_tasks_run_while_many_pending_writes_are_checked_for_blockers(monkeypatch):
    monkeypatch.setattr("reconciler.turns._TURN_SECONDS", 0)
    owner = Map(Meta("owner", "a", uid="1"))
    blocked = BlockedWrites(None, remote=False)
    for _ in range(2):  # One failure is no blocker yet.
        blocked.failed(("test", owner.key), owner, frozenset({"Test"}), "no quota")
    pending = [Finding(None, State.PENDING, "Test", str(n), subject=owner) for n in range(5000)]
    showing, turns = asyncio.create_task(blocked.shown_in(pending)), 0
    while not showing.done():
        turns += 1
        await asyncio.sleep(0)
    assert turns >= 10
    assert [each.state for each in showing.result()] == ["refused", *["waiting"] * 5000]


async def test_a_key_that_cannot_be_decided_is_recalled_as_unknown_until_it_can(wire):
    def decide(owner, _store):
        if not owner.data:
            raise errors.Failure("no answer")
        return Plan()

    async def recalled():
        return [(each.reason, each.message) for each in wire.ctx.last_plans.findings()]

    await started(wire, decide)
    await becomes(recalled, [("CannotExplain", f"ConfigMap {wire.key('owner')}: no answer")])
    await wire.put("owner", mended="yes")
    await becomes(recalled, [])


async def test_what_a_feature_notices_beside_its_plans_is_counted(wire):
    class Plain(Feature):
        def rights(self):
            return ()

        def summary(self):
            return ""

        async def notices(self):
            return [Finding(each.ref, State.HELD, "Mine", "") for each in store]

    async def counted():
        labels = {"feature": "plain", "state": "held", "reason": "Mine"}
        return REGISTRY.get_sample_value("reconciler_findings", labels)

    store, _ = wire.watch(keep=lambda each: each.name == "a")
    await wire.synced()
    wire.tasks.append(asyncio.create_task(Reporter({"plain": Plain(None, wire.ctx)}, 0.05).run()))
    await wire.put("a")
    await becomes(counted, 1)
    await wire.kube.delete("ConfigMap", "a", wire.namespace)
    await becomes(counted, 0)
