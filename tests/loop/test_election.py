"""Timing, on virtual time and so against a Lease in memory. tests/e2e uses the real one."""

import asyncio
import contextlib
import copy
import itertools
import random
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.kube import errors
from reconciler.kube.objects import Key
from reconciler.loop.election import Elector, LeadershipLost
from tests.loop.virtual import clock, on_virtual_time


class Server:
    def __init__(self, **spec):
        self.versions = itertools.count(1)
        self.record = {"metadata": {"name": "l", "resourceVersion": "0"}, "spec": spec}
        if not spec:
            self.record = None


class Link:
    """One candidate's way to the server."""

    def __init__(self, server):
        self.server = server
        self.fault = None
        self.latency = 0

    async def _trip(self, act):
        fault = self.fault
        await asyncio.sleep(self.latency)
        if fault == "down":
            raise errors.Unreachable("down")
        if fault == "hang":
            await asyncio.Event().wait()
        result = act()
        await asyncio.sleep(self.latency)
        if fault == "lose" and not isinstance(result, dict | None):
            raise errors.Unreachable("reply lost")
        return result

    async def get_json(self, _resource, _key):
        return await self._trip(lambda: copy.deepcopy(self.server.record))

    async def replace(self, view, body):
        def store():
            stored = (self.server.record or {"metadata": {}})["metadata"].get("resourceVersion")
            if body["metadata"].get("resourceVersion") != stored:
                raise errors.Conflict("PUT", 409, "")
            self.server.record = copy.deepcopy(body)
            self.server.record["metadata"]["resourceVersion"] = str(next(self.server.versions))
            return msgspec.convert(self.server.record, view)

        return await self._trip(store)

    create = replace


def candidate(server):
    link = Link(server)
    return Elector(link, Key("n", "l"), {"v": "1"}, duration=15, clock=clock), link


@on_virtual_time
async def test_the_record_names_its_holder_and_counts_changes_of_holder():
    server = Server()
    first, second = candidate(server)[0], candidate(server)[0]
    await first.attempt()
    await first.attempt()
    spec = server.record["spec"]
    assert re.fullmatch(r".+_[-0-9a-f]{36}", spec["holderIdentity"])
    assert re.fullmatch(r"[-\d]{10}T[:\d]{8}\.\d{6}Z", spec["renewTime"])
    assert (spec["leaseDurationSeconds"], spec["leaseTransitions"]) == (15, 0)

    assert await second.attempt() == first.identity
    await first.release()
    assert not first.leading
    assert server.record["spec"]["leaseDurationSeconds"] == 1
    await second.acquire()
    assert clock() <= 4.4
    assert server.record["spec"]["leaseTransitions"] == 1


@pytest.mark.parametrize("renewed", ["1999-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z"])
@on_virtual_time
async def test_a_lease_runs_out_by_its_own_duration_on_our_clock(renewed):
    elector, _ = candidate(Server(holderIdentity="x", leaseDurationSeconds=40, renewTime=renewed))
    await elector.attempt()
    await elector.acquire()
    assert 40 <= clock() <= 44.4


@on_virtual_time
async def test_a_deleted_lease_is_not_free_until_its_holder_must_have_noticed():
    server = Server(holderIdentity="x")
    elector, _ = candidate(server)
    await elector.attempt()
    server.record = None
    await elector.acquire()
    assert clock() >= 15


@pytest.mark.parametrize("fault", ["down", "hang", "lose"])
@on_virtual_time
async def test_the_lease_is_lost_ten_seconds_after_the_last_good_renewal_was_sent(fault):
    elector, link = candidate(Server())
    link.latency = 1
    await elector.attempt()  # Reads until 2, then writes until 4.
    link.fault = fault
    elector.guard()
    with pytest.raises(LeadershipLost):
        await elector.hold()
    assert clock() == 12
    with pytest.raises(errors.WriteRefused):
        elector.guard()


@on_virtual_time
async def test_the_guard_refuses_before_any_task_has_noticed_the_loss():
    elector, _ = candidate(Server())
    await elector.attempt()
    await asyncio.sleep(10)
    with pytest.raises(errors.WriteRefused):
        elector.guard()


@on_virtual_time
async def test_a_leader_that_finds_another_holder_gives_up_and_releases_nothing():
    server = Server()
    elector, _ = candidate(server)
    await elector.attempt()
    server.record["spec"]["holderIdentity"] = "other"
    with pytest.raises(LeadershipLost, match="other holds it"):
        await elector.hold()
    await elector.release()
    assert (clock(), server.record["spec"]["holderIdentity"]) == (2, "other")


faults = st.tuples(
    st.integers(0, 2),
    st.sampled_from([None, "down", "hang", "lose"]),
    st.sampled_from([0, 0.5, 2]),
    st.integers(1, 25),
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(faults, max_size=10), st.integers(0, 1000))
@on_virtual_time
async def test_two_never_lead_at_once_and_one_leads_once_faults_end(script, seed):
    random.seed(seed)
    server = Server()
    electors, links = zip(*(candidate(server) for _ in range(3)), strict=True)

    async def campaign(elector):
        while True:
            await elector.acquire()
            with contextlib.suppress(LeadershipLost):
                await elector.hold()

    async def observe(seconds):
        for _ in range(seconds * 2):
            await asyncio.sleep(0.5)
            assert sum(elector.leading for elector in electors) <= 1

    tasks = [asyncio.create_task(campaign(elector)) for elector in electors]
    for who, fault, latency, seconds in script:
        links[who].fault, links[who].latency = fault, latency
        await observe(seconds)
    for link in links:
        link.fault, link.latency = None, 0
    await observe(40)
    assert sum(elector.leading for elector in electors) == 1
    assert not any(task.done() for task in tasks)
