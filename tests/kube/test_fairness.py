import asyncio
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.kube.fairness import FairLimiter
from reconciler.kube.objects import Key
from reconciler.kube.transport import flow
from tests.loop.virtual import clock, on_virtual_time
from tests.wire import Map


class Calls:
    def __init__(self, slots):
        self.limiter = FairLimiter(slots)
        self.running = Counter()
        self.most = 0
        self.tasks = []

    async def call(self, group, member, seconds):
        """How long it waited."""
        asked = clock()
        async with self.limiter.slot(group, member):
            waited = clock() - asked
            self.running[group, member] += 1
            self.most = max(self.most, self.running.total())
            try:
                await asyncio.sleep(seconds)
            finally:
                self.running[group, member] -= 1
        return waited

    async def start(self, count, group, member, seconds=8):
        self.tasks += [asyncio.create_task(self.call(group, member, seconds)) for _ in range(count)]
        await asyncio.sleep(0)


@on_virtual_time
async def test_slow_calls_of_one_member_leave_room_for_other_members_and_groups():
    calls = Calls(64)
    await calls.start(1200, "sandboxes", "slow")
    assert calls.running.total() == 48
    assert await calls.call("sandboxes", "neighbour", 0.01) == 0
    assert await calls.call("policy_hold", "slow", 0.01) == 0


@on_virtual_time
async def test_any_number_of_slow_members_leave_room_for_other_groups():
    calls = Calls(64)
    for member in range(100):
        await calls.start(10, "sandboxes", member)
    assert calls.running.total() == 56
    assert await calls.call("policy_hold", "any", 0.01) == 0


@on_virtual_time
async def test_slots_even_out_between_groups_and_then_between_members():
    calls = Calls(64)
    for group, member in ("a1", "a2", "a3", "b1"):
        await calls.start(500, group, member)
    await asyncio.sleep(20)
    assert calls.running == {("a", "1"): 8, ("a", "2"): 8, ("a", "3"): 8, ("b", "1"): 24}


@on_virtual_time
async def test_equals_take_turns():
    calls, order = Calls(1), []

    async def call(name):
        async with calls.limiter.slot(*name):
            order.append(name)
            await asyncio.sleep(1)

    await asyncio.gather(*map(call, ["a1", "a1", "a1", "a2", "a2", "b1", "b1"]))
    assert order == ["a1", "b1", "a1", "b1", "a2", "a1", "a2"]


@on_virtual_time
async def test_a_waiter_that_is_cancelled_as_its_slot_comes_gives_it_back():
    calls = Calls(1)
    async with calls.limiter.slot("a"):
        await calls.start(2, "b", None)
    calls.tasks[0].cancel()
    assert await asyncio.wait_for(calls.tasks[1], 100) == 0


moments = st.integers(0, 4)
callers = st.tuples(st.sampled_from("abc"), st.integers(0, 2), moments, st.none() | moments)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(1, 9), st.lists(callers, max_size=40))
@on_virtual_time
async def test_the_limit_holds_and_no_slot_or_caller_is_lost_to_a_cancellation(slots, script):
    calls, patient = Calls(slots), []
    for group, member, seconds, cancel_after in script:
        await calls.start(1, group, member, seconds)
        if cancel_after is None:
            patient.append(calls.tasks[-1])
        else:
            asyncio.get_running_loop().call_later(cancel_after, calls.tasks[-1].cancel)
    await asyncio.sleep(1000)
    assert all(task.result() >= 0 for task in patient)
    assert calls.most <= slots
    waits = await asyncio.gather(*(calls.call(group, None, 1) for group in range(slots)))
    assert waits == [0] * slots


async def test_requests_are_shared_by_flow_and_by_the_namespace_that_they_name(wire):
    held = wire.proxy.on(namespace="slow", name="a").hold(times=None)
    with flow("one"):
        slow = asyncio.gather(*(wire.api.get(Map, Key("slow", "a")) for _ in range(100)))
        await held.wait(18)
        assert await asyncio.wait_for(wire.api.get(Map, wire.key("a")), 20) is None
    with flow("another"):
        assert await asyncio.wait_for(wire.api.get(Map, Key("slow", "b")), 20) is None
    assert held.fired == 18
    held.release()
    assert await slow == [None] * 100


async def test_lists_and_rival_checks_go_ahead_while_work_holds_every_slot(wire):
    async def work(number):
        with flow(str(number)):
            await wire.api.get(Map, wire.key("slow"))

    held = wire.proxy.on(name="slow").hold(times=None)
    slow = asyncio.gather(*map(work, range(80)))
    await held.wait(24)
    store, _ = wire.watch()
    rival = wire.ctx.rival(wire.key("theirs"))
    await rival.look()
    await wire.synced()
    assert (rival.blocker, store.blocker, held.fired) == (None, None, 24)
    held.release()
    await slow
