"""Outcomes and timing, on virtual time. What needs a stream is in test_own_writes.py."""

import asyncio
import contextlib
import uuid

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from reconciler.kube import errors
from reconciler.kube.kinds import PODS
from reconciler.kube.objects import Key, Meta, Object
from reconciler.loop.backoff import Backoff
from reconciler.loop.controller import Controller
from reconciler.loop.informers import Informers
from reconciler.loop.store import Store
from tests.loop.virtual import clock, on_virtual_time, remembered

A = Key("", "a")


class Thing(Object, frozen=True):
    resource = PODS


def thing(name, uid="1", **labels):
    return Thing(Meta(name, uid=uid, resource_version=uuid.uuid4().hex, labels=labels))


class Rig:
    def __init__(self, outcomes, workers):
        self.runs = []
        self.blocker = None
        self.store = Store(Thing)
        self.informers = Informers(None, resync=1, watch_timeout=1)
        self.name = uuid.uuid4().hex
        self._outcomes = list(outcomes)
        backoff = Backoff(1, 300, jitter=(1, 1))
        self.controller = Controller(
            self.name, "T", self._run, self.informers, workers=workers, timeout=60, backoff=backoff
        )
        self.controller.needs(self)

    async def _run(self, key):
        self.runs.append((clock(), key.name))
        outcome = self._outcomes.pop(0) if self._outcomes else None
        if isinstance(outcome, Exception):
            raise outcome
        return await outcome() if callable(outcome) else outcome

    @property
    def times(self):
        return [time for time, _ in self.runs]

    def put(self, obj):
        self.store.put(obj.key, obj)

    def count(self, name, **labels):
        labels = {"controller": self.name, **labels}
        return REGISTRY.get_sample_value(f"controller_runtime_{name}_total", labels)


@contextlib.asynccontextmanager
async def running(*outcomes, workers=2, prepare=None, **watch):
    rig = Rig(outcomes, workers)
    rig.controller.watch(rig.store, **watch)
    if prepare:
        prepare(rig)
    rig.task = asyncio.create_task(rig.controller.run())
    await asyncio.sleep(0)
    yield rig
    await asyncio.sleep(10_000)
    rig.controller.stop()
    await rig.task


@on_virtual_time
async def test_errors_back_off_and_again_after_clears_the_backoff():
    failure = errors.Failure("no")
    async with running(failure, failure, failure, 100, failure) as rig:
        rig.put(thing("a"))
    assert rig.times == [0, 1, 3, 7, 107, 108]
    results = {r: rig.count("reconcile", result=r) for r in ("error", "requeue_after", "success")}
    assert results == {"error": 4, "requeue_after": 1, "success": 1}


@on_virtual_time
async def test_a_terminal_error_waits_for_the_next_event():
    async with running(errors.Terminal("no")) as rig:
        rig.put(thing("a"))
        await asyncio.sleep(5000)
        rig.put(thing("a", mended="yes"))
    assert rig.times == [0, 5000]
    assert rig.count("terminal_reconcile_errors") == 1


@on_virtual_time
async def test_a_crash_or_a_timeout_is_an_error_and_the_worker_lives_on():
    async with running(ZeroDivisionError(), asyncio.Event().wait, workers=1) as rig:
        rig.put(thing("a"))
    assert rig.times == [0, 1, 63]
    assert (rig.count("reconcile_panics"), rig.count("reconcile_timeouts")) == (1, 1)


@on_virtual_time
async def test_a_conflict_is_routine():
    conflict = errors.Conflict("PATCH /", 409, "")
    with capture_logs() as lines:
        async with running(conflict, ExceptionGroup("", [conflict])) as rig:
            rig.put(thing("a"))
    assert (rig.count("reconcile", result="requeue"), rig.count("reconcile_errors")) == (2, 0)
    assert {line["log_level"] for line in lines} <= {"debug"}


@on_virtual_time
async def test_a_missing_right_is_said_once_for_all_keys_and_retries():
    refusals = [
        errors.Forbidden("POST /", 403, f'"{n}" is forbidden: User "u" cannot create resource "x"')
        for n in range(6)
    ]
    with capture_logs() as lines:
        async with running(*refusals) as rig:
            rig.put(thing("a"))
            rig.put(thing("b"))
    assert rig.count("reconcile_errors") == 6
    assert [line["log_level"] for line in lines].count("error") == 1


@on_virtual_time
async def test_a_fresh_event_cuts_a_backoff_short_and_a_waiting_key_holds_no_worker():
    async with running(errors.TooManyRequests("", 429, "", retry_after=200), workers=1) as rig:
        rig.put(thing("a"))
        await asyncio.sleep(5)
        rig.put(thing("b"))
        await asyncio.sleep(5)
        rig.put(thing("a", edited="yes"))
    assert rig.runs == [(0, "a"), (5, "b"), (10, "a")]


@on_virtual_time
async def test_changes_during_a_run_give_one_more_and_an_unchanged_view_none():
    async with running(lambda: asyncio.sleep(10)) as rig:
        for number in range(5):
            rig.put(thing("a", number=str(number)))
            await asyncio.sleep(1)
        await asyncio.sleep(100)
        rig.put(thing("a", number="4"))
    assert rig.times == [0, 10]


@on_virtual_time
async def test_a_child_that_moves_queues_both_owners():
    async with running(keys=lambda child: [Key("", child.labels["owner"])]) as rig:
        rig.put(thing("child", owner="x"))
        await asyncio.sleep(1)
        rig.put(thing("child", owner="y"))
    assert rig.runs == [(0, "x"), (1, "x"), (1, "y")]


@on_virtual_time
async def test_no_filter_drops_a_new_object_of_the_same_name():
    async with running(when=lambda old, new: False) as rig:
        for obj in (thing("a"), thing("a", edited="yes"), thing("a", uid="2", edited="yes")):
            rig.put(obj)
            await asyncio.sleep(1)
    assert rig.times == [0, 2]


@on_virtual_time
async def test_startup_items_yield_to_an_edit_and_a_requeue_keeps_its_priority():
    def prepare(rig):
        for name in "abc":
            rig.put(thing(name))

    async def slow_then_again():
        await asyncio.sleep(10)
        return 0

    async with running(slow_then_again, prepare=prepare, workers=1) as rig:
        await asyncio.sleep(1)
        rig.put(thing("edit"))
    assert [name for _, name in rig.runs] == ["a", "edit", "b", "c", "a"]


@on_virtual_time
async def test_a_deleted_key_leaves_no_timer_or_backoff():
    async with running(errors.TooManyRequests("", 429, "", retry_after=200)) as rig:
        rig.put(thing("a"))
        await asyncio.sleep(1)
        assert remembered(rig.controller) > 0
        rig.store.put(A, None)
        await asyncio.sleep(1)
        assert remembered(rig.controller) == 0
    assert rig.times == [0, 1]


@pytest.mark.parametrize("from_the_start", [True, False])
@on_virtual_time
async def test_nothing_runs_while_a_gate_blocks(from_the_start):
    def close(rig):
        rig.blocker = "not synced"

    async with running(prepare=close if from_the_start else None) as rig:
        close(rig)
        rig.put(thing("a"))
        await asyncio.sleep(50)
        rig.blocker = None
        rig.informers.changed.fire()
    assert rig.times == [50]


@on_virtual_time
async def test_stopping_finishes_running_keys_and_takes_no_new_one():
    async with running(lambda: asyncio.sleep(10), workers=1) as rig:
        rig.put(thing("a"))
        rig.put(thing("b"))
        await asyncio.sleep(1)
        rig.controller.stop()
        await rig.task
        assert clock() == 10
    assert rig.runs == [(0, "a")]
    assert rig.count("reconcile", result="success") == 1
