"""Which writes are slowed down, on virtual time."""

import asyncio
import itertools

import pytest

from reconciler.kube.objects import Meta
from reconciler.loop.damping import INTERVAL, Damper
from reconciler.loop.steps import Create, Delete, Update, UpdateStatus
from tests.loop.virtual import clock, on_virtual_time
from tests.wire import Map

WHY = {"reason": "Test", "message": ""}
OWNER = Map(Meta("owner", uid="owner", generation=1))
CREATE = Create(view=Map, body={"metadata": {"generateName": "new-"}}, **WHY)
_uids = map(str, itertools.count())


def update(**data):
    return Update(target=OWNER, changes={"data": data}, **WHY)


def made(name="new"):
    return Map(Meta(name, uid=next(_uids)))


async def take(damper, step, stored=None):
    await asyncio.sleep(max(0, damper.delay(step, OWNER)))
    damper.took(step, OWNER, stored)
    return stored


def stamped(number):
    condition = {"type": "Ready", "lastTransitionTime": str(number)}
    return [UpdateStatus(target=OWNER, status={"conditions": [condition]})]


@pytest.mark.parametrize(
    ("steps", "is_damped"),
    [
        (lambda _: [update(a="1")], True),
        (lambda _: [update(a="1"), update(b="1")], True),
        (stamped, True),
        (lambda _: [Delete(target=made("same"), **WHY)], True),
        (lambda _: [Create(view=Map, body={"metadata": {"name": "same"}}, **WHY)], True),
        (lambda number: [update(a=str(number % 2))], False),
        (lambda _: [update(a="1", b="1"), update(a=None)], False),
        (lambda _: [Update(target=made("namesake"), changes={"data": {"a": ""}}, **WHY)], False),
        (lambda _: [CREATE], False),
    ],
)
@on_virtual_time
async def test_only_a_write_that_repeats_our_last_one_is_damped(steps, is_damped):
    damper, times = Damper(), []
    for number in range(50):
        for step in steps(number):
            await take(damper, step)
            times.append(clock())
    assert sum(time < 20 for time in times) <= 15 if is_damped else clock() == 0
    assert times[-1] - times[-2] == (INTERVAL if is_damped else 0)


@on_virtual_time
async def test_a_new_value_passes_in_the_middle_of_a_fight():
    damper = Damper()
    for _ in range(20):
        await take(damper, update(a="1"))
    assert damper.delay(update(a="1"), OWNER) > 0 == damper.delay(update(a="2"), OWNER)


async def churn(damper, rounds, width=1, **how):
    for _ in range(rounds):
        batch = [await take(damper, CREATE, made()) for _ in range(width)]
        await asyncio.sleep(0.1)
        for obj in batch:
            await take(damper, Delete(target=obj, **WHY, **how))
        await asyncio.sleep(0.1)


@on_virtual_time
async def test_churn_is_slowed_until_an_object_lasts_or_the_owner_is_edited():
    damper = Damper()
    await churn(damper, 5)
    assert clock() > 3 * INTERVAL
    assert damper.delay(CREATE, Map(Meta("owner", uid="owner", generation=2))) == 0
    ended = clock()
    for _ in range(100):
        await take(damper, CREATE, made())
    assert INTERVAL < clock() - ended <= 2 * INTERVAL


@pytest.mark.parametrize("how", [{"rounds": 1, "width": 50}, {"rounds": 50, "served": True}])
@on_virtual_time
async def test_one_round_of_deletions_or_objects_that_served_are_no_churn(how):
    damper = Damper()
    await churn(damper, **how)
    assert damper.delay(CREATE, OWNER) == 0
