"""Replacing on purpose, and the annotations that ask for it."""

import pytest

from reconciler.features.hetzner.kinds import keys
from tests.features.hetzner.builders import (
    ago,
)
from tests.features.hetzner.rolls import (
    SOAK,
    begun,
    leaving,
    member,
    new,
    old,
    planned,
    roll_after,
    said,
    workers,
)

REPLACE, REPAIR = {keys.REPLACE: "true"}, {keys.REPAIR_AFTER: "10m"}


@pytest.mark.parametrize(
    ("subject", "notes", "reasons"),
    [
        (member("a", notes=REPLACE), {}, {"Requested"}),
        (member("a", on_node=REPLACE), {}, {"Requested"}),
        (member("a", on_node={keys.REPLACE: "false"}), {}, set()),
        (member("a"), {keys.REPLACE_OLDER_THAN: ago(59)}, {"Requested"}),
        (member("a"), {keys.REPLACE_OLDER_THAN: ago(61)}, set()),
        (member("a"), {keys.REPLACE_OLDER_THAN: ago(-60)}, set()),
        (member("a", down=59), {}, set()),
        (member("a", down=9999), {}, {"NodeUnhealthy"}),
        (member("a", down=599), REPAIR, {"NodeUnhealthy"}),
        (member("a", down=600), REPAIR, {"NodeUnhealthy", "Unhealthy"}),
    ],
)
def test_a_node_is_replaced_on_request_or_for_repair(subject, notes, reasons):
    plan = planned([subject], workers(1, "1", notes))
    assert {reason for name, reason in said(plan) if name == "a"} == reasons
    assert begun(plan) == ["a"] * bool(reasons - {"NodeUnhealthy"})


@pytest.mark.parametrize(("down", "started"), [(2, ["n0"]), (3, [])])
def test_repair_stops_when_over_a_fifth_of_the_pool_is_down(down, started):
    members = [member(f"n{n}", down=999 if n < down else None) for n in range(6)]
    plan = planned(members, workers(6, "1", REPAIR))
    assert (begun(plan), ("n0", "TooManyUnhealthy") in said(plan)) == (started, not started)


@pytest.mark.parametrize(
    ("on_pool", "on_node", "message", "rolls"),
    [
        ({keys.SOAK: "1d"}, {}, 'soak is "1d"; expected a duration', False),
        ({keys.REPAIR_AFTER: "-1m"}, {}, "expected a duration", True),
        ({keys.REPLACE_OLDER_THAN: "2030-01-01"}, {}, "expected a time", True),
        (REPLACE, {}, "belongs on a Node or NodeClaim", True),
        ({}, {keys.REPLACE: "yes"}, 'expected "true" or "false"', True),
        ({}, SOAK, "belongs on a NodePool", True),
    ],
)
def test_a_malformed_annotation_is_a_finding(on_pool, on_node, message, rolls):
    plan = planned([old("a", on_node=on_node)], workers(1, notes=on_pool))
    (invalid,) = (each for each in plan.findings if each.state == "invalid")
    assert (message in invalid.message, bool(begun(plan))) == (True, rolls)


def test_a_new_node_that_asks_to_be_replaced_pauses_the_roll():
    assert roll_after(planned([leaving(), new(on_node=REPLACE)])).paused
