"""Where a new node goes."""

from datetime import timedelta

import pytest

from reconciler.features.hetzner.kinds import keys, readiness
from reconciler.features.hetzner.standalone import history
from tests.features.hetzner.builders import (
    NOW,
)
from tests.features.hetzner.rolls import (
    ALL_OF_FSN1,
    CURRENT,
    DATABASE,
    IN_FSN1,
    actions,
    leaving,
    member,
    old,
    pins,
    planned,
    roll_after,
    web,
    workers,
    written,
)


@pytest.mark.parametrize(
    ("replicas", "pods", "sold_out", "expected"),
    [
        (1, [], [], [["fsn1"]]),
        (1, [], [("cx23", "fsn1")], [["fsn1"]]),
        (None, [], [("cx23", "fsn1")], [["cx33", "fsn1"]]),
        (1, [web()], ALL_OF_FSN1, [["nbg1"]]),
        (None, [web()], ALL_OF_FSN1, [["cx23", "nbg1"]]),
        (1, [DATABASE], ALL_OF_FSN1, []),
    ],
)
def test_a_replacement_keeps_its_location(replicas, pods, sold_out, expected):
    members, avoided = [old("a", *pods, zone="fsn1")], dict.fromkeys(sold_out, NOW)
    assert pins(planned(members, workers(replicas), around=IN_FSN1, sold_out=avoided)) == expected


def test_a_scale_up_fills_the_emptiest_location_and_a_scale_down_empties_the_fullest():
    members = [member("a", zone="fsn1"), *(member(name) for name in "bcd")]
    assert pins(planned(members, workers(8))) == [["fsn1"], ["fsn1"], ["nbg1"], ["fsn1"]]
    assert actions(planned(members, workers(2))) == [("Remove", "b"), ("Remove", "c")]


@pytest.mark.parametrize("reason", ["InsufficientCapacity", "HetznerUnavailable"])
def test_a_sell_out_or_an_outage_is_no_failure_of_the_roll(reason):
    failure = readiness.false("NodeRegistrationHealthy", reason, "")
    plan = planned([leaving()], launches=history.Launches(latest={"new": failure}))
    assert (actions(plan), roll_after(plan)) == ([("CallOff", "a")], None)


def test_what_holds_launches_back_is_stored_for_those_who_do_not_remember_it():
    later = NOW + timedelta(minutes=1)
    launches = history.Launches(hold_until=later, revision=CURRENT, why="it did not join")
    sold_out = dict.fromkeys(ALL_OF_FSN1, later)
    text = written(planned([], workers(1), launches=launches, sold_out=sold_out), keys.LAUNCHES)
    stored = workers(1, notes={keys.LAUNCHES: text})
    assert history.with_stored(stored, history.Launches(), {}, NOW) == (launches, sold_out)
    assert history.with_stored(stored, history.Launches(), {}, later)[1] == {}
